//! What the progress of a request's body means for its exchange.

use std::{error::Error, io, task::Waker};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Frame;

use super::{Exchange, remember};
use crate::{
    http::headers,
    net::{Cause, Failure, http_limits::Survey},
    upstream::http::UploadObserver,
};

impl UploadObserver for Exchange {
    fn is_wanted(&self, task: &Waker) -> bool {
        // The route's timeout does not run while the caller is still sending.
        self.awaited_since.set(None);
        remember(&self.uploader, task);
        self.key.get().is_some()
    }

    fn received(&self, frame: Option<&Frame<Bytes>>) {
        self.moved();
        if let Some(data) = frame.and_then(Frame::data_ref) {
            self.record(|record| record.call.bytes_received += data.len() as u64);
            self.grpc.get().inspect(|meter| meter.received(data));
        }
    }

    fn admit_trailers(&self, trailers: &mut HeaderMap) -> bool {
        if self.session.may_have_lost_trailers()
            || !self.session.limits().admit(&Survey::of(trailers))
        {
            let why = "the request's trailers are too many or too large";
            self.abort(Failure::new(Cause::BadRequest, why));
            return false;
        }
        headers::prepare_request_trailers(trailers);
        true
    }

    fn finished(&self) {
        self.uploaded.set(true);
        self.uploader.take();
        self.awaited_since.set(Some(self.moved.get()));
        self.session
            .alarm
            .ring_by(self.response_timeout.get().map(|limit| self.moved.get() + limit));
        self.enforce_attempt_timeout(self.moved.get());
    }

    fn failed(&self, error: &hyper::Error) {
        let cause =
            match error.source().and_then(|source| source.downcast_ref()).map(io::Error::kind) {
                Some(io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData) => Cause::BadRequest,
                _ => Cause::CallerClosed,
            };
        self.abort(Failure::from_error(cause, error));
    }
}
