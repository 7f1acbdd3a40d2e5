//! Knows the proxy's own connections, in case redirection rules send one back to it.

use std::{
    collections::BTreeSet,
    io,
    net::SocketAddr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustix::io::Errno;
use socket2::{Domain, Type};
use tokio::net::TcpStream;

use super::{descriptors, socket::canonical};

/// Set by the first redirected connection, so that a proxy that sees none pays nothing.
static WATCHING: AtomicBool = AtomicBool::new(false);

/// The source and destination of each open connection.
static OPEN: Mutex<BTreeSet<(SocketAddr, SocketAddr)>> = Mutex::new(BTreeSet::new());

/// A connection's place among the open ones.
pub(super) struct OwnDial((SocketAddr, SocketAddr));

/// Whether a redirected connection is one that this process made.
pub(crate) fn is_own(source: SocketAddr, destination: SocketAddr) -> bool {
    WATCHING.store(true, Relaxed);
    open().contains(&(source, destination))
}

pub(super) async fn connect(to: SocketAddr) -> io::Result<(TcpStream, Option<Box<OwnDial>>)> {
    if !WATCHING.load(Relaxed) {
        return Ok((descriptors::tcp_socket(to)?.connect(to).await?, None));
    }
    // It must be on record before this thread can accept it, which tokio's `connect` would allow.
    let socket = socket2::Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
    descriptors::check(&socket)?;
    match socket.connect(&to.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        _ => {}
    }
    let stream = TcpStream::from_std(socket.into())?;
    let dial = OwnDial((canonical(stream.local_addr()?), canonical(to)));
    open().insert(dial.0);
    stream.writable().await?;
    stream.take_error()?.map_or(Ok((stream, Some(Box::new(dial)))), Err)
}

impl Drop for OwnDial {
    fn drop(&mut self) {
        open().remove(&self.0);
    }
}

fn open() -> MutexGuard<'static, BTreeSet<(SocketAddr, SocketAddr)>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}
