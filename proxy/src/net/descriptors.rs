//! Keeps the last descriptors from traffic, for the admin port, the control plane, DNS and files.
//!
//! The kernel gives out the lowest number that is free. So a high one shows that all below it are
//! in use, and nothing need be counted.

use std::{cell::Cell, io, net::SocketAddr, os::fd::AsRawFd};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};
use tokio::net::TcpSocket;

/// Or a quarter of all, if that is fewer.
const RESERVE: u64 = 256;

thread_local! {
    static CEILING: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// How many may be open before traffic gets no more.
pub(crate) fn for_traffic() -> usize {
    let all = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(all - RESERVE.min(all / 4)).unwrap_or(usize::MAX)
}

/// Makes [`check`] refuse the reserve to the current thread.
pub(crate) fn leave_reserve() {
    CEILING.set(for_traffic());
}

/// For a descriptor that has just been opened, and is to be closed if this fails.
pub(super) fn check(descriptor: &impl AsRawFd) -> io::Result<()> {
    match usize::try_from(descriptor.as_raw_fd()) {
        Ok(number) if number >= CEILING.get() => Err(Errno::MFILE.into()),
        _ => Ok(()),
    }
}

pub(super) fn tcp_socket(peer: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if peer.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    check(&socket).map(|()| socket)
}

pub(super) fn ran_out(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
