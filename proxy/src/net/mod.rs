//! Sockets, and what is done to a stream of bytes whatever protocol it carries.

mod alarm;
mod bind;
mod close_notify;
mod coalesce;
pub(crate) mod descriptors;
mod dial;
mod failure;
mod frame_watch;
mod head;
mod head_watch;
pub(crate) mod hello;
pub(crate) mod http_limits;
pub(crate) mod own_dials;
mod pipe;
pub(crate) mod pressure;
pub(crate) mod proxy_header;
mod relay;
pub(crate) mod request_line;
mod request_watch;
mod socket;
mod tether;
pub(crate) mod unused_memory;

pub(crate) use self::{
    alarm::Alarm,
    bind::{Acceptor, Bound, bind_udp},
    close_notify::CloseNotify,
    coalesce::Coalesced,
    dial::{dial, dial_from, is_local},
    failure::{Cause, Failure},
    frame_watch::FrameWatch,
    head::{Head, header_satisfies, is_grpc, join_header},
    head_watch::ResponseWatch,
    relay::{Broken, Duplex, Relay, SPLICE_FROM},
    request_watch::RequestWatch,
    socket::{Detached, Layer, Socket},
    tether::Tether,
};

/// Runs hyper's background tasks on the current thread.
#[derive(Clone, Copy)]
pub(crate) struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        // Spawning would copy its kilobyte several times.
        tokio::task::spawn_local(Box::pin(task));
    }
}
