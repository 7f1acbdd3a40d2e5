//! Gathers the frames of an HTTP/2 connection into few writes.
//!
//! The codec flushes after every data frame, which would cost a TLS record and a system call
//! each. Here a flush only wakes a writer task. That task runs after all the streams that are
//! ready now, so one write carries all of their frames and no frame waits for a timer.

use std::{
    cell::RefCell,
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::JoinHandle,
};

/// Past this, writers wait. Four full TLS records make the cost of a system call small.
const MOST_QUEUED: usize = 64 * 1024;

/// Enough for a small response or two without growing.
const FIRST_CAPACITY: usize = 4096;

/// How many emptied queues a worker keeps, none of them over twice `MOST_QUEUED`.
const MOST_SPARES: usize = 16;

thread_local! {
    /// So that a busy connection need not grow a queue on each turn, nor an idle one hold any.
    static SPARES: RefCell<Vec<Vec<u8>>> = RefCell::default();
}

pub(crate) struct Coalesced<T: AsyncWrite + Unpin> {
    shared: Rc<RefCell<Shared<T>>>,
    writer: JoinHandle<()>,
}

struct Shared<T> {
    io: T,
    queue: Vec<u8>,
    sent: usize,
    /// Whether `io` has been given bytes since it was last flushed.
    unflushed: bool,
    error: Option<io::ErrorKind>,
    idle_writer: Option<Waker>,
    blocked_codec: Option<Waker>,
}

impl<T: AsyncWrite + Unpin + 'static> Coalesced<T> {
    pub(crate) fn new(io: T) -> Self {
        let shared = Rc::new(RefCell::new(Shared {
            io,
            queue: Vec::new(),
            sent: 0,
            unflushed: false,
            error: None,
            idle_writer: None,
            blocked_codec: None,
        }));
        let for_writer = shared.clone();
        let writer =
            tokio::task::spawn_local(poll_fn(move |cx| for_writer.borrow_mut().poll_writer(cx)));
        Self { shared, writer }
    }
}

impl<T: AsyncWrite + Unpin> Shared<T> {
    fn poll_writer(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let outcome = ready!(self.poll_send(cx));
        if let Some(codec) = self.blocked_codec.take() {
            codec.wake();
        }
        if let Err(error) = outcome {
            self.error = Some(error.kind());
            return Poll::Ready(());
        }
        self.idle_writer = Some(cx.waker().clone());
        Poll::Pending
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(rest @ [_, ..]) = self.queue.get(self.sent..) {
            match ready!(Pin::new(&mut self.io).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
            self.unflushed = true;
        }
        self.sent = 0;
        keep_spare(std::mem::take(&mut self.queue));
        if self.unflushed {
            ready!(Pin::new(&mut self.io).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn wake_writer(&mut self) -> io::Result<()> {
        if !self.queue.is_empty()
            && let Some(writer) = self.idle_writer.take()
        {
            writer.wake();
        }
        self.error.map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn wait_for_writer<R>(&mut self, cx: &Context<'_>) -> Poll<io::Result<R>> {
        self.wake_writer()?;
        self.blocked_codec = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl<T: AsyncWrite + Unpin> Drop for Coalesced<T> {
    fn drop(&mut self) {
        self.writer.abort();
        // The codec believes that its last frames, such as a GOAWAY, were sent.
        let _ = self.shared.borrow_mut().poll_send(&mut Context::from_waker(Waker::noop()));
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Coalesced<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.shared.borrow_mut().io).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Coalesced<T> {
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
        let mut shared = self.shared.borrow_mut();
        if shared.queue.len() >= MOST_QUEUED {
            return shared.wait_for_writer(cx);
        }
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        if shared.queue.capacity() == 0 {
            let spare = SPARES.with_borrow_mut(Vec::pop);
            shared.queue = spare.unwrap_or_else(|| Vec::with_capacity(FIRST_CAPACITY));
        }
        shared.queue.reserve(len);
        for part in parts {
            shared.queue.extend_from_slice(part);
        }
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.shared.borrow_mut().wake_writer())
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.shared.borrow_mut();
        if !shared.queue.is_empty() || shared.unflushed {
            return shared.wait_for_writer(cx);
        }
        Pin::new(&mut shared.io).poll_shutdown(cx)
    }
}

pub(super) fn drop_spares() {
    SPARES.take();
}

fn keep_spare(mut queue: Vec<u8>) {
    if (1..=2 * MOST_QUEUED).contains(&queue.capacity()) {
        queue.clear();
        // A connection may be dropped as its thread ends.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MOST_SPARES {
                spares.push(queue);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        task::LocalSet,
    };

    use super::*;

    #[tokio::test]
    async fn frames_flushed_in_one_turn_arrive_in_one_write() {
        let test = async {
            let (near, mut far) = duplex(1024);
            let mut near = Coalesced::new(near);
            let reader = tokio::task::spawn_local(async move { far.read(&mut [0; 64]).await });
            for frame in [b"one", b"two"] {
                near.write_all(frame).await.unwrap();
                near.flush().await.unwrap();
            }
            assert_eq!(reader.await.unwrap().unwrap(), 6);
        };
        LocalSet::new().run_until(test).await;
    }

    #[test]
    fn spares_are_bounded_and_go_with_other_unused_memory() {
        (0..100).for_each(|_| keep_spare(vec![0; MOST_QUEUED]));
        assert_eq!(SPARES.with_borrow(Vec::len), MOST_SPARES);
        crate::net::unused_memory::release();
        assert_eq!(SPARES.with_borrow(Vec::len), 0);
    }

    #[tokio::test]
    async fn a_slow_reader_holds_the_writer_back_and_misses_nothing() {
        let test = async {
            let (near, mut far) = duplex(100);
            let mut near = Coalesced::new(near);
            let (frames, mut received) = (0..=255, Vec::new());
            let write = async {
                for frame in frames.clone() {
                    near.write_all(&[frame; 1000]).await.unwrap();
                    near.flush().await.unwrap();
                    assert!(near.shared.borrow().queue.len() < MOST_QUEUED + 1000);
                }
                near.shutdown().await.unwrap();
            };
            tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
            assert!(received.into_iter().eq(frames.flat_map(|frame| [frame; 1000])));
        };
        LocalSet::new().run_until(test).await;
    }
}
