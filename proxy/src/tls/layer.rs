//! TLS beneath or inside other TLS: to a parent proxy, or from a caller that is in a tunnel.
//!
//! Those who write to a socket do not flush it. So a write counts as done only once its records are
//! with the kernel, and until then the writer must offer the same bytes again, as all of them do.

use std::{
    io::{self, IoSlice, Read, Write},
    pin::Pin,
    task::{Context, Poll, ready},
};

use rustls::Connection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::records::Records;
use crate::net::{CloseNotify, Layer, Socket};

pub(super) struct TlsLayer {
    socket: Socket,
    connection: Connection,
    /// How many bytes were encrypted for a write that is not done.
    taken: usize,
    records: Records,
    close_notify: CloseNotify,
}

impl TlsLayer {
    pub(super) fn new(socket: Socket, connection: Connection) -> Self {
        let (records, close_notify) = Default::default();
        Self { socket, connection, taken: 0, records, close_notify }
    }

    /// With no `cx`, nothing is woken when there is room.
    fn write(&mut self, cx: Option<&mut Context<'_>>, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.taken == 0 {
            self.taken = self.connection.writer().write_vectored(parts)?;
        } else if parts.iter().map(|part| part.len()).sum::<usize>() < self.taken {
            // To report more than was offered would make the writer panic.
            return Err(io::Error::other("an earlier write was given up half way"));
        }
        self.send(cx)?;
        Ok(std::mem::take(&mut self.taken))
    }

    fn send(&mut self, cx: Option<&mut Context<'_>>) -> io::Result<()> {
        let mut wire = Outflow { socket: &mut self.socket, cx };
        while self.connection.wants_write() {
            if self.connection.write_tls(&mut wire)? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> io::Result<()> {
        loop {
            match self.connection.reader().into_first_chunk() {
                Ok(chunk) => {
                    let part = chunk.get(..buf.remaining()).unwrap_or(chunk);
                    let length = part.len();
                    buf.put_slice(part);
                    io::BufRead::consume(&mut self.connection.reader(), length);
                    return Ok(());
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return self.records.closed(&mut self.close_notify);
                }
                Err(error) => return Err(error),
            }
            let (socket, records) = (&mut self.socket, &mut self.records);
            self.connection.read_tls(&mut Inflow { socket, records, cx: &mut *cx })?;
            self.connection.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Layer for TlsLayer {
    fn beneath(&self) -> &Socket {
        &self.socket
    }

    fn try_write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write(None, parts)
    }

    fn close_notify(&mut self) -> Option<&mut CloseNotify> {
        Some(&mut self.close_notify)
    }
}

impl AsyncRead for TlsLayer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        polled(self.read(cx, buf))
    }
}

impl AsyncWrite for TlsLayer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        polled(self.write(Some(cx), parts))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.close_notify.withheld {
            self.connection.send_close_notify();
        }
        ready!(polled(self.send(Some(cx))))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// The socket as rustls reads it, which says `WouldBlock` for `Pending`.
struct Inflow<'a, 'c> {
    socket: &'a mut Socket,
    records: &'a mut Records,
    cx: &'a mut Context<'c>,
}

impl Read for Inflow<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        blocking(Pin::new(&mut *self.socket).poll_read(self.cx, &mut buffer))?;
        self.records.follow(buffer.filled());
        Ok(buffer.filled().len())
    }
}

/// Likewise, as rustls writes it.
struct Outflow<'a, 'c> {
    socket: &'a mut Socket,
    cx: Option<&'a mut Context<'c>>,
}

impl Write for Outflow<'_, '_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.cx {
            Some(cx) => blocking(Pin::new(&mut *self.socket).poll_write_vectored(cx, parts)),
            None => self.socket.try_write(parts),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn blocking<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

fn polled<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}
