//! Passes a request's body on to its copies, as the origin takes it.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::Notify;

use crate::{
    net::{Cause, Failure},
    upstream::http::{Upload, UploadObserver},
};

/// What one copy has yet to send.
pub(super) struct Feed {
    data: RefCell<Vec<u8>>,
    trailers: RefCell<Option<HeaderMap>>,
    limit: usize,
    /// How much of a stated length is still to be sent.
    remaining: Cell<Option<u64>>,
    /// Set when no more will come.
    outcome: RefCell<Option<Result<(), Failure>>>,
    ended: Notify,
    reader: Cell<Option<Waker>>,
}

impl Feed {
    pub(super) fn new(body: &Incoming, limit: usize) -> Rc<Self> {
        let (data, trailers, outcome, ended, reader) = Default::default();
        let remaining = body.size_hint().exact().into();
        Rc::new(Self { data, trailers, limit, remaining, outcome, ended, reader })
    }

    pub(super) fn into_upload(self: Rc<Self>) -> Upload {
        Upload::from_body(Reader(self))
    }

    /// Waits for the end of the request, and fails if the copy will not get all of it.
    pub(super) async fn complete(&self) -> Result<(), Failure> {
        loop {
            if let Some(outcome) = self.outcome.borrow().clone() {
                return outcome;
            }
            self.ended.notified().await;
        }
    }

    fn push(&self, frame: &Frame<Bytes>) {
        let held = self.data.borrow().len();
        match frame.data_ref() {
            _ if self.outcome.borrow().is_some() => {}
            Some(data) if held + data.len() > self.limit => self.end(|| {
                let why = format!("a copy fell more than {} bytes behind its request", self.limit);
                Err(Failure::new(Cause::Overloaded, why))
            }),
            Some(data) => self.data.borrow_mut().extend_from_slice(data),
            None => drop(self.trailers.replace(frame.trailers_ref().cloned())),
        }
        self.wake();
    }

    fn end(&self, outcome: impl FnOnce() -> Result<(), Failure>) {
        if self.outcome.borrow_mut().get_or_insert_with(outcome).is_err() {
            self.data.take();
        }
        self.ended.notify_one();
        self.wake();
    }

    fn wake(&self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

/// Observes a request's body for its exchange, and for the copies that are still under way.
pub(super) struct Tap {
    pub observer: Rc<dyn UploadObserver>,
    pub feeds: Vec<Weak<Feed>>,
}

impl Tap {
    fn each(&self, act: impl Fn(&Feed)) {
        self.feeds.iter().filter_map(Weak::upgrade).for_each(|feed| act(&feed));
    }
}

impl UploadObserver for Tap {
    fn is_wanted(&self, task: &Waker) -> bool {
        self.observer.is_wanted(task)
    }

    fn received(&self, frame: Option<&Frame<Bytes>>) {
        self.observer.received(frame);
        frame.inspect(|frame| self.each(|feed| feed.push(frame)));
    }

    fn admit_trailers(&self, trailers: &mut HeaderMap) -> bool {
        self.observer.admit_trailers(trailers)
    }

    fn finished(&self) {
        self.observer.finished();
        self.each(|feed| feed.end(|| Ok(())));
    }

    fn failed(&self, error: &hyper::Error) {
        self.observer.failed(error);
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let why = "the request that was being copied was not read to its end";
        self.each(|feed| feed.end(|| Err(Failure::new(Cause::CallerClosed, why))));
    }
}

struct Reader(Rc<Feed>);

impl Body for Reader {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let feed = &*self.0;
        let data = feed.data.take();
        if !data.is_empty() {
            feed.remaining.update(|rest| rest.map(|rest| rest.saturating_sub(data.len() as u64)));
            return Poll::Ready(Some(Ok(Frame::data(data.into()))));
        }
        match &*feed.outcome.borrow() {
            Some(Ok(())) => Poll::Ready(feed.trailers.take().map(Frame::trailers).map(Ok)),
            Some(Err(_)) => Poll::Ready(Some(Err(h2::Reason::CANCEL.into()))),
            None => {
                feed.reader.set(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.0.remaining.get().map(SizeHint::with_exact).unwrap_or_default()
    }
}
