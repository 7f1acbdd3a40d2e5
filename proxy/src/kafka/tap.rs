//! A stream whose frames are judged as they are read, so that the plain relay can carry Kafka.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{Sender, Session, wire::Framer};
use crate::{
    net::{CloseNotify, Duplex, SPLICE_FROM},
    tls::Stream,
};

/// After a frame this long the next is likely to be too, so only its start is copied.
const LONG_FRAME: usize = 128 * 1024;

/// A read fails with an error that wraps a [`crate::net::Failure`] if a frame is refused.
pub(crate) struct Tap<'a> {
    stream: &'a mut Stream,
    session: &'a Session<'a>,
    sender: Sender,
    framer: Framer,
    can_splice: bool,
}

impl<'a> Session<'a> {
    pub(crate) fn tap(&'a self, client: &'a mut Stream, broker: &'a mut Stream) -> [Tap<'a>; 2] {
        let can_splice = client.is_plain() && broker.is_plain();
        [(client, Sender::Client), (broker, Sender::Broker)].map(|(stream, sender)| Tap {
            stream,
            session: self,
            sender,
            framer: Framer::default(),
            can_splice,
        })
    }
}

impl Tap<'_> {
    fn poll_frames(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, session, sender, framer, can_splice } = self;
        let judge = |bytes: &[u8]| session.judge(*sender, bytes).map_err(io::Error::other);
        loop {
            let room = buf.initialize_unfilled();
            let (size, mut unused) = (room.len(), &mut *room);
            framer.release(&mut unused, judge)?;
            let mut given = size - unused.len();
            if given == 0 {
                let mut most = size;
                if *sender == Sender::Client && session.is_congested() {
                    // The frame in hand may be finished, and no other begun.
                    most = most.min(framer.opaque());
                    if most == 0 {
                        let is_hopeless = session.broker_has_ended.get();
                        return if is_hopeless { Poll::Ready(Ok(())) } else { Poll::Pending };
                    }
                }
                if *can_splice
                    && framer.opaque() < SPLICE_FROM
                    && framer.latest_length() >= LONG_FRAME
                {
                    most = most.min(SPLICE_FROM);
                }
                let mut read = ReadBuf::new(room.get_mut(..most).unwrap_or_default());
                ready!(Pin::new(&mut **stream).poll_read(cx, &mut read))?;
                given = framer.admit(read.filled(), judge)?;
                if read.filled().is_empty() {
                    session.broker_has_ended.update(|was| was || *sender == Sender::Broker);
                } else if given == 0 {
                    continue;
                }
            }
            buf.advance(given);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncRead for Tap<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_held_up =
            |session: &Session<'_>| session.is_congested() && !session.broker_has_ended.get();
        let was_held_up = is_held_up(self.session);
        let outcome = self.poll_frames(cx, buf);
        // One task drives both directions, and the client's may have stopped with no waker.
        if was_held_up && !is_held_up(self.session) {
            cx.waker().wake_by_ref();
        }
        outcome
    }
}

impl Duplex for Tap<'_> {
    fn bare(&self) -> Option<&TcpStream> {
        self.stream.bare()
    }

    fn opaque(&self) -> usize {
        self.framer.opaque()
    }

    fn skip(&mut self, length: usize) {
        self.framer.skip(length);
    }

    fn close_notify(&mut self) -> Option<&mut CloseNotify> {
        self.stream.close_notify()
    }
}

impl AsyncWrite for Tap<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
