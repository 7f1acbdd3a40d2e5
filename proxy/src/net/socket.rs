//! A connected TCP or Unix socket, to which bytes that were read too early can be given back.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, UnixStream},
};

use super::{CloseNotify, Duplex, descriptors, own_dials::OwnDial, pressure};
use crate::config::Keepalive;

pub(crate) struct Socket {
    io: Io,
    unread: Bytes,
    pub(super) own_dial: Option<Box<OwnDial>>,
}

enum Io {
    Tcp(TcpStream),
    Unix(UnixStream),
    Layered(Box<dyn Layer>),
}

/// Something that stands in for the socket beneath it, such as TLS to a parent proxy. Like a
/// socket, it needs no flush.
pub(crate) trait Layer: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    fn beneath(&self) -> &Socket;

    /// See [`Socket::try_write`].
    fn try_write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize>;

    /// See [`Duplex::close_notify`].
    fn close_notify(&mut self) -> Option<&mut CloseNotify>;
}

macro_rules! either {
    ($io:expr, $stream:ident => $call:expr) => {
        match $io {
            Io::Tcp($stream) => $call,
            Io::Unix($stream) => $call,
            Io::Layered($stream) => $call,
        }
    };
}

impl Socket {
    pub(crate) fn layered(layer: impl Layer + 'static) -> Self {
        Self { io: Io::Layered(Box::new(layer)), unread: Bytes::new(), own_dial: None }
    }

    /// Makes `bytes` the next thing that is read.
    pub(crate) fn unread(&mut self, mut bytes: Vec<u8>) {
        if !bytes.is_empty() {
            bytes.extend_from_slice(&self.unread);
            self.unread = bytes.into();
        }
    }

    /// See [`descriptors::check`].
    pub(crate) fn check_descriptor(&self) -> io::Result<()> {
        match &self.io {
            Io::Tcp(stream) => descriptors::check(stream),
            Io::Unix(stream) => descriptors::check(stream),
            Io::Layered(layer) => layer.beneath().check_descriptor(),
        }
    }

    /// `None` for a Unix socket. An IPv4 address is never in its IPv6-mapped form.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        match &self.io {
            Io::Tcp(stream) => stream.local_addr().ok().map(canonical),
            Io::Unix(_) => None,
            Io::Layered(layer) => layer.beneath().local_address(),
        }
    }

    /// Where the connection was going, if NAT on this host has redirected it to `local`.
    pub(crate) fn redirected_from(&self, local: SocketAddr) -> Option<SocketAddr> {
        let Io::Tcp(stream) = &self.io else { return None };
        // The family is the connection's: a dual-stack socket has IPv4 ones too.
        let original = match local {
            SocketAddr::V4(_) => SockRef::from(stream).original_dst_v4(),
            SocketAddr::V6(_) => SockRef::from(stream).original_dst_v6(),
        };
        original.ok()?.as_socket().filter(|original| canonical(*original) != local)
    }

    pub(crate) fn peer_address(&self) -> Option<SocketAddr> {
        let Io::Tcp(stream) = &self.io else { return None };
        stream.peer_addr().ok().map(canonical)
    }

    pub(crate) fn set_keepalive(&self, keepalive: Keepalive) -> io::Result<()> {
        let Io::Tcp(stream) = &self.io else { return Ok(()) };
        let mut options = TcpKeepalive::new();
        if let Some(time) = keepalive.time {
            options = options.with_time(time);
        }
        if let Some(interval) = keepalive.interval {
            options = options.with_interval(interval);
        }
        if let Some(probes) = keepalive.probes {
            options = options.with_retries(probes);
        }
        SockRef::from(stream).set_tcp_keepalive(&options)
    }

    /// Makes closing send a reset, which a peer cannot take for the end of its data.
    pub(crate) fn reset_on_close(&self) {
        match &self.io {
            // Failing leaves an ordinary close, and there is nothing better to do.
            Io::Tcp(stream) => {
                _ = SockRef::from(stream).set_linger(Some(std::time::Duration::ZERO))
            }
            Io::Layered(layer) => layer.beneath().reset_on_close(),
            Io::Unix(_) => {}
        }
    }

    /// Takes a socket that has not been read from off this thread's runtime.
    pub(crate) fn detach(self) -> io::Result<Detached> {
        match self.io {
            Io::Tcp(stream) => stream.into_std().map(Detached::Tcp),
            Io::Unix(stream) => stream.into_std().map(Detached::Unix),
            Io::Layered(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Writes without registering interest, so another task's wait for room is not disturbed.
    pub(crate) fn try_write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.io {
            Io::Tcp(stream) => stream.try_write_vectored(parts),
            Io::Unix(stream) => stream.try_write_vectored(parts),
            Io::Layered(layer) => layer.try_write(parts),
        }
    }
}

/// A connection on its way to another thread.
pub(crate) enum Detached {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Detached {
    pub(crate) fn attach(self) -> io::Result<Socket> {
        match self {
            Self::Tcp(stream) => TcpStream::from_std(stream).map(Socket::from),
            Self::Unix(stream) => UnixStream::from_std(stream).map(Socket::from),
        }
    }
}

pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self { io: Io::Tcp(stream), unread: Bytes::new(), own_dial: None }
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self { io: Io::Unix(stream), unread: Bytes::new(), own_dial: None }
    }
}

impl Duplex for Socket {
    fn bare(&self) -> Option<&TcpStream> {
        match &self.io {
            Io::Tcp(stream) if self.unread.is_empty() => Some(stream),
            _ => None,
        }
    }

    fn close_notify(&mut self) -> Option<&mut CloseNotify> {
        let Io::Layered(layer) = &mut self.io else { return None };
        layer.close_notify()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let room = buf.remaining();
            let polled = either!(&mut self.io, stream => Pin::new(stream).poll_read(cx, buf));
            pressure::pace(cx, room - buf.remaining());
            return polled;
        }
        match self.unread.get(..buf.remaining()).filter(|part| part.len() < self.unread.len()) {
            Some(part) => {
                let len = part.len();
                buf.put_slice(part);
                self.unread.advance(len);
            }
            None => buf.put_slice(&std::mem::take(&mut self.unread)),
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(&mut self.io, stream => Pin::new(stream).poll_write(cx, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match parts {
            // `send` skips the file layer that `writev` goes through.
            [only] => self.poll_write(cx, only),
            _ => either!(&mut self.io, stream => Pin::new(stream).poll_write_vectored(cx, parts)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(&mut self.io, stream => Pin::new(stream).poll_shutdown(cx))
    }
}
