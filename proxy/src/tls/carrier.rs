//! A caller's stream as the socket beneath a TLS session that starts part of the way through it.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;
use crate::net::{CloseNotify, Duplex, Layer, Socket};

pub(super) struct Carrier {
    stream: Stream,
    /// How many bytes it has taken for a write that is done only once they are flushed.
    taken: usize,
}

impl Carrier {
    pub(super) fn new(stream: Stream) -> Self {
        Self { stream, taken: 0 }
    }
}

impl Layer for Carrier {
    fn beneath(&self) -> &Socket {
        self.stream.socket()
    }

    /// Only alerts are sent so, and they can go with the next write.
    fn try_write(&mut self, _: &[IoSlice<'_>]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn close_notify(&mut self) -> Option<&mut CloseNotify> {
        self.stream.close_notify()
    }
}

impl AsyncRead for Carrier {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Carrier {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, taken } = self.get_mut();
        if *taken == 0 {
            *taken = ready!(Pin::new(&mut *stream).poll_write_vectored(cx, parts))?;
        }
        Pin::new(stream).poll_flush(cx).map_ok(|()| std::mem::take(taken))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
