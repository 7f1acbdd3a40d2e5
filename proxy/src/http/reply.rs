//! The body that a caller gets: the origin's, or the proxy's own.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use hyper::body::{Body, Frame, SizeHint};

use super::exchange::Ticket;
use crate::net::Failure;

pub(super) enum Content {
    Local(Bytes),
    /// The body that the exchange holds.
    Origin {
        trailers: bool,
    },
}

impl Content {
    pub(super) fn text(status: StatusCode, body: Bytes) -> Response<Self> {
        let mut response = Response::new(Self::Local(body.clone()));
        *response.status_mut() = status;
        if !body.is_empty() {
            response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        }
        response
    }
}

pub(super) struct Reply {
    content: Content,
    ticket: Ticket,
}

impl Reply {
    pub(super) fn new(content: Content, ticket: Ticket, is_head: bool) -> Self {
        Self { content: if is_head { Content::Local(Bytes::new()) } else { content }, ticket }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self { content, ticket } = self.get_mut();
        match content {
            Content::Local(body) => {
                Poll::Ready((!body.is_empty()).then(|| Ok(Frame::data(std::mem::take(body)))))
            }
            Content::Origin { trailers } => (ticket.poll_download(cx)).map(|frame| {
                frame.filter(|frame| *trailers || !frame.as_ref().is_ok_and(Frame::is_trailers))
            }),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Local(body) => body.is_empty(),
            Content::Origin { .. } => self.ticket.download_progress().0,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Local(body) => SizeHint::with_exact(body.len() as u64),
            Content::Origin { .. } => self.ticket.download_progress().1,
        }
    }
}
