//! A request's body on its way to the origin.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// Follows a request's body, which a task of the origin's connection reads.
pub(crate) trait UploadObserver {
    /// Whether the body is still wanted. `task` is to be woken when it no longer is.
    fn is_wanted(&self, task: &Waker) -> bool;
    /// `None` for an end that brings nothing.
    fn received(&self, frame: Option<&Frame<Bytes>>);
    /// Removes the trailers that may not pass. Returns whether the request may end with the rest.
    fn admit_trailers(&self, trailers: &mut HeaderMap) -> bool;
    fn finished(&self);
    fn failed(&self, error: &hyper::Error);
}

pub(crate) struct Upload {
    source: Source,
    pub(super) trailers: bool,
}

enum Source {
    Ended,
    Caller {
        body: Incoming,
        observer: Rc<dyn UploadObserver>,
        settled: bool,
    },
    /// A caller's body at one remove, as a retry or a mirror has it.
    Other(Pin<Box<dyn Body<Data = Bytes, Error = h2::Error>>>),
}

impl Upload {
    pub(crate) fn new(body: Incoming, observer: Rc<dyn UploadObserver>, trailers: bool) -> Self {
        Self { source: Source::Caller { body, observer, settled: false }, trailers }
    }

    pub(crate) fn from_body(body: impl Body<Data = Bytes, Error = h2::Error> + 'static) -> Self {
        Self { source: Source::Other(Box::pin(body)), trailers: true }
    }

    pub(crate) fn empty() -> Self {
        Self { source: Source::Ended, trailers: false }
    }

    /// For when its reader stops. Over HTTP/1.1 hyper does so at the stated length, before an
    /// HTTP/2 caller's end of stream.
    pub(crate) fn settle(&mut self) {
        if let Source::Caller { body, observer, settled: settled @ false } = &mut self.source
            && body.size_hint().exact() == Some(0)
        {
            *settled = true;
            observer.finished();
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.settle();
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
        let frame = match source {
            Source::Ended => None,
            Source::Other(body) => ready!(body.as_mut().poll_frame(cx)).transpose()?,
            Source::Caller { body, observer, .. } => {
                if !observer.is_wanted(cx.waker()) {
                    return Poll::Ready(Some(Err(h2::Reason::CANCEL.into())));
                }
                let frame = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose();
                let mut frame = frame.map_err(|error| {
                    observer.failed(&error);
                    h2::Reason::CANCEL
                })?;
                if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut)
                    && !observer.admit_trailers(trailers)
                {
                    return Poll::Ready(Some(Err(h2::Reason::CANCEL.into())));
                }
                observer.received(frame.as_ref());
                if frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream() {
                    observer.finished();
                    *source = Source::Ended;
                }
                frame
            }
        };
        Poll::Ready(frame.filter(|frame| frame.is_data() || *trailers).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Ended => true,
            Source::Caller { .. } => false,
            Source::Other(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Ended => SizeHint::with_exact(0),
            Source::Caller { body, .. } => body.size_hint(),
            Source::Other(body) => body.size_hint(),
        }
    }
}
