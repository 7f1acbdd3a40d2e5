//! A request's body on its way to the origin.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// Follows a request's body, which a task of the origin's connection reads.
pub(crate) trait UploadObserver {
    /// Whether the body is still wanted. `task` is to be woken when it no longer is.
    fn is_wanted(&self, task: &Waker) -> bool;
    /// `bytes` is 0 for trailers.
    fn received(&self, bytes: usize);
    fn finished(&self);
    fn failed(&self, error: &hyper::Error);
}

pub(crate) struct Upload {
    source: Option<(Incoming, Rc<dyn UploadObserver>)>,
    pub(super) trailers: bool,
}

impl Upload {
    pub(crate) fn new(body: Incoming, observer: Rc<dyn UploadObserver>, trailers: bool) -> Self {
        Self { source: Some((body, observer)), trailers }
    }

    pub(crate) fn empty() -> Self {
        Self { source: None, trailers: false }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // Over HTTP/1.1 hyper stops at the stated length, before an HTTP/2 caller's end of stream.
        if let Some((body, observer)) = &self.source
            && body.size_hint().exact() == Some(0)
        {
            observer.finished();
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    /// hyper resets an HTTP/2 stream with the reason that it finds in the error.
    type Error = h2::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Self { source, trailers } = self.get_mut();
        let Some((body, observer)) = source else { return Poll::Ready(None) };
        if !observer.is_wanted(cx.waker()) {
            return Poll::Ready(Some(Err(h2::Reason::CANCEL.into())));
        }
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose().map_err(|error| {
            observer.failed(&error);
            h2::Reason::CANCEL
        })?;
        observer.received(frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len));
        if frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream() {
            observer.finished();
            *source = None;
        }
        Poll::Ready(frame.filter(|frame| frame.is_data() || *trailers).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
