//! Moves bytes both ways between two streams until both directions have ended.
//!
//! Bytes pass through the worker's one buffer, or through a kernel pipe when neither side has
//! TLS. A stream holds memory only for what its receiver has not yet taken.

use std::{
    cell::RefCell,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

use super::{CloseNotify, pipe::Pipe};

/// Large enough to spread a system call over many TLS records, small enough to stay in cache.
const BUFFER: usize = 256 * 1024;

/// Splicing needs an extra call to learn that a socket is drained, so small messages are copied.
pub(crate) const SPLICE_FROM: usize = 16 * 1024;

/// What one direction may move before the worker's other connections get a turn.
const TURN: u64 = BUFFER as u64;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER]);
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin {
    /// The socket itself, if reading and writing it directly is the same as going through `self`.
    fn bare(&self) -> Option<&TcpStream>;

    /// How many of its next bytes may be taken from the bare socket, unseen by `self`.
    fn opaque(&self) -> usize {
        usize::MAX
    }

    /// Is told of the bytes that were.
    fn skip(&mut self, _length: usize) {}

    /// Of its innermost TLS session, if it has one.
    fn close_notify(&mut self) -> Option<&mut CloseNotify>;
}

#[derive(Default)]
pub(crate) struct Relay {
    upload: Direction,
    download: Direction,
}

/// The side whose connection failed.
#[derive(Debug)]
pub(crate) enum Broken {
    Caller(io::Error),
    Origin(io::Error),
}

impl Relay {
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut impl Duplex,
        origin: &mut impl Duplex,
    ) -> Poll<Result<(), Broken>> {
        let upload = self.upload.poll(cx, caller, origin).map_err(Broken::Caller)?;
        let download = self.download.poll(cx, origin, caller).map_err(Broken::Origin)?;
        ready!(upload);
        ready!(download);
        Poll::Ready(match (self.upload.undelivered.take(), self.download.undelivered.take()) {
            (Some(error), _) => Err(Broken::Origin(error)),
            (_, Some(error)) => Err(Broken::Caller(error)),
            (None, None) => Ok(()),
        })
    }

    /// The bytes delivered so far to the origin, and to the caller.
    pub(crate) fn delivered(&self) -> (u64, u64) {
        (self.upload.delivered, self.download.delivered)
    }
}

#[derive(Default)]
struct Direction {
    state: State,
    /// Whether the last read was large enough for splicing to pay.
    bulk: bool,
    delivered: u64,
    /// Why the sink stopped taking bytes.
    undelivered: Option<io::Error>,
}

#[derive(Default)]
enum State {
    #[default]
    Reading,
    Writing(Bytes),
    Splicing(Pipe),
    ShuttingDown,
    Ended,
}

impl Direction {
    /// Fails if the source does. A failed sink only ends this direction, since what it sent
    /// before it failed may still be waiting to be read.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut impl Duplex,
        sink: &mut impl Duplex,
    ) -> Poll<io::Result<()>> {
        let turn_ends = self.delivered + TURN;
        loop {
            let written = match self.state {
                State::Ended => return Poll::Ready(Ok(())),
                State::Reading if self.delivered >= turn_ends => {
                    // Unlike a plain wake, this also lets the runtime look for new events first.
                    let _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
                    return Poll::Pending;
                }
                State::Reading => ready!(self.poll_take(cx, source, sink))?,
                _ => ready!(self.poll_deliver(cx, sink)),
            };
            if let Err(error) = written {
                self.undelivered = Some(error);
                self.state = State::Ended;
            }
        }
    }

    /// Reads once. The outer result is the source's, and the inner one the sink's.
    fn poll_take(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut impl Duplex,
        sink: &mut impl Duplex,
    ) -> Poll<io::Result<io::Result<()>>> {
        if self.bulk
            && source.opaque() >= SPLICE_FROM
            && let (Some(socket), Some(_)) = (source.bare(), sink.bare())
        {
            ready!(socket.poll_read_ready(cx))?;
            if let Some(pipe) = Pipe::borrow() {
                let moved = self.fill(pipe, socket, source.opaque())?;
                source.skip(moved);
                return Poll::Ready(Ok(Ok(())));
            }
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(scratch);
            ready!(Pin::new(&mut *source).poll_read(cx, &mut read))?;
            let mut data = read.filled();
            self.bulk = data.len() >= SPLICE_FROM;
            if data.is_empty() {
                if let Some((theirs, ours)) = source.close_notify().zip(sink.close_notify()) {
                    ours.withheld = theirs.missed;
                }
                self.state = State::ShuttingDown;
                return Poll::Ready(Ok(Ok(())));
            }
            if let Poll::Ready(Err(error)) = self.poll_write(cx, sink, &mut data) {
                return Poll::Ready(Ok(Err(error)));
            }
            self.state = State::Writing(Bytes::copy_from_slice(data));
            Poll::Ready(Ok(Ok(())))
        })
    }

    fn fill(&mut self, mut pipe: Pipe, source: &TcpStream, most: usize) -> io::Result<usize> {
        let moved = match source.try_io(Interest::READABLE, || pipe.fill(source, most)) {
            // Zero may be the end or urgent data. An ordinary read tells which.
            Ok(moved) => {
                self.bulk = moved >= SPLICE_FROM;
                moved
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            Err(error) => return Err(error),
        };
        self.state = State::Splicing(pipe);
        Ok(moved)
    }

    /// Finishes handing the sink what was read.
    fn poll_deliver(
        &mut self,
        cx: &mut Context<'_>,
        sink: &mut impl Duplex,
    ) -> Poll<io::Result<()>> {
        match std::mem::take(&mut self.state) {
            State::Writing(mut rest) => {
                let mut written = self.poll_write(cx, sink, &mut rest)?;
                if written.is_ready() {
                    written = Pin::new(sink).poll_flush(cx)?;
                }
                if written.is_pending() {
                    self.state = State::Writing(rest);
                }
                written.map(Ok)
            }
            State::Splicing(mut pipe) => {
                let written = self.poll_drain(cx, &mut pipe, sink)?;
                match written {
                    Poll::Ready(()) => pipe.give_back(),
                    Poll::Pending => self.state = State::Splicing(pipe),
                }
                written.map(Ok)
            }
            _ => {
                // A peer that has already gone needs no word of the end.
                let done = Pin::new(sink).poll_shutdown(cx).map(|_| Ok(()));
                self.state = if done.is_ready() { State::Ended } else { State::ShuttingDown };
                done
            }
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        sink: &mut impl Duplex,
        data: &mut impl Buf,
    ) -> Poll<io::Result<()>> {
        while data.has_remaining() {
            let written = ready!(Pin::new(&mut *sink).poll_write(cx, data.chunk()))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            data.advance(written);
            self.delivered += written as u64;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        sink: &impl Duplex,
    ) -> Poll<io::Result<()>> {
        let socket = sink.bare().ok_or(io::ErrorKind::Unsupported)?;
        while !pipe.is_empty() {
            ready!(socket.poll_write_ready(cx))?;
            match socket.try_io(Interest::WRITABLE, || pipe.drain(socket)) {
                Ok(moved) => self.delivered += moved as u64,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests;
