//! Listening sockets. One thread binds, another accepts, and any may serve the connection.

use std::{
    fs, io,
    net::SocketAddr,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use socket2::{Domain, SockAddr, Type};
use tokio::net::{TcpListener, UnixListener};

use super::{Socket, socket::canonical};
use crate::config::{Address, Binding};

/// A listening socket that belongs to no runtime.
pub(crate) struct Bound {
    socket: socket2::Socket,
    serial: usize,
}

impl Bound {
    pub(crate) fn new(binding: &Binding) -> io::Result<Self> {
        let socket = match &binding.address {
            Address::Ip(address) => bind_tcp(*address, binding)?,
            Address::Unix(path) => bind_unix(path)?,
            Address::Unresolved(..) => return Err(io::ErrorKind::AddrNotAvailable.into()),
        };
        Self::set_mode(binding)?;
        socket.set_nonblocking(true)?;
        // The kernel caps the backlog at `net.core.somaxconn`.
        socket.listen(binding.backlog.and_then(|n| n.try_into().ok()).unwrap_or(i32::MAX))?;
        static BOUND: AtomicUsize = AtomicUsize::new(0);
        Ok(Self { socket, serial: BOUND.fetch_add(1, Ordering::Relaxed) })
    }

    /// Gives the file of a bound Unix socket its permissions.
    pub(crate) fn set_mode(binding: &Binding) -> io::Result<()> {
        match (&binding.address, binding.mode) {
            (Address::Unix(path), Some(mode)) => {
                fs::set_permissions(path, fs::Permissions::from_mode(mode))
            }
            _ => Ok(()),
        }
    }

    /// `None` for a Unix socket.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    /// How many sockets were bound before this one.
    pub(crate) fn serial(&self) -> usize {
        self.serial
    }

    /// Registers the socket with the current thread's runtime.
    pub(crate) fn acceptor(&self) -> io::Result<Acceptor> {
        let socket = self.socket.try_clone()?;
        match socket.local_addr()?.is_unix() {
            true => UnixListener::from_std(socket.into()).map(Acceptor::Unix),
            false => TcpListener::from_std(socket.into()).map(Acceptor::Tcp),
        }
    }
}

fn bind_tcp(address: SocketAddr, binding: &Binding) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(binding.reuse_port)?;
    // Accepted sockets inherit this, which saves a system call on each.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!binding.dual_stack)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

pub(crate) fn bind_udp(binding: &Binding) -> io::Result<std::net::UdpSocket> {
    let Address::Ip(address) = binding.address else {
        return Err(io::Error::other("UDP needs an IP address"));
    };
    let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_reuse_port(binding.reuse_port)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!binding.dual_stack)?;
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn bind_unix(path: &Path) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // A socket's file outlives its process. Any other kind of file is not ours to remove.
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    socket.bind(&SockAddr::unix(kernel_path(path))?)?;
    Ok(socket)
}

/// The kernel marks an abstract name with a leading NUL where configuration has `@`.
pub(super) fn kernel_path(path: &Path) -> PathBuf {
    match path.as_os_str().as_bytes() {
        [b'@', name @ ..] => std::ffi::OsStr::from_bytes(&[&[0], name].concat()).into(),
        _ => path.to_owned(),
    }
}

pub(crate) enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    /// Out of descriptors, the listener stays readable: retrying at once would spin.
    const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

    /// The next connection, and its source unless it came over a Unix socket.
    pub(crate) async fn accept(&self) -> (Socket, Option<SocketAddr>) {
        loop {
            let accepted = match self {
                Self::Tcp(listener) => {
                    listener.accept().await.map(|(io, source)| (io.into(), Some(canonical(source))))
                }
                Self::Unix(listener) => listener.accept().await.map(|(io, _)| (io.into(), None)),
            };
            match accepted {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Self::PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}
