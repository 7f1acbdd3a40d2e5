//! A response on its way from the origin, and its hold on the connection.

use std::{
    mem,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Instant;

use super::{
    channel::{Channel, classify},
    pool::Pool,
};
use crate::{
    config::UpstreamHttp,
    net::{
        Cause, Failure,
        http_limits::{HeadLimits, Survey},
    },
    upstream::{
        Host,
        breakers::{Permit, Resource},
        health::{Busy, Outcome},
    },
};

/// Dropping it before its end cancels the request, which closes an HTTP/1.1 connection.
pub(crate) struct Download {
    body: Source,
    /// `None` once the body has ended.
    hold: Option<(InFlight, Channel, Rc<Pool>)>,
    trailers: bool,
}

enum Source {
    Origin(Incoming),
    /// What is left of a body that the proxy has put together.
    Whole(Bytes),
}

impl Download {
    pub(in crate::upstream) fn whole(body: Bytes) -> Self {
        Self { body: Source::Whole(body), hold: None, trailers: false }
    }

    pub(super) fn begin(
        response: Response<Incoming>,
        in_flight: InFlight,
        mut channel: Channel,
        pool: Rc<Pool>,
    ) -> Result<Response<Self>, Failure> {
        let options = in_flight.host.http();
        if let Some(fault) = fault(&response, options) {
            return Err(Failure::new(Cause::OriginProtocol, fault));
        }
        // A function is judged by its result, which is in the body.
        if in_flight.host.invoker.is_none() {
            in_flight.host.record(|| Outcome::of_response(&response));
        }
        let trailers = options.http1_trailers || channel.is_http2();
        channel.note_read(Some(0));
        let (is_empty, hold) = (response.body().is_end_stream(), Some((in_flight, channel, pool)));
        let mut response = response.map(|body| Self { body: Source::Origin(body), hold, trailers });
        if is_empty {
            response.body_mut().finish();
        }
        Ok(response)
    }

    /// The host that the rest of the body is awaited from.
    pub(crate) fn host(&self) -> Option<&Host> {
        self.hold.as_ref().map(|(in_flight, ..)| &*in_flight.host)
    }

    fn finish(&mut self) {
        if let Some((mut in_flight, channel, pool)) = self.hold.take() {
            in_flight.over = true;
            in_flight.host.stats().upstream_rq_time.record(in_flight.started.elapsed());
            pool.give_back(channel);
        }
    }
}

/// What makes a response that hyper accepted unsafe to pass on.
fn fault(response: &Response<Incoming>, options: &UpstreamHttp) -> Option<&'static str> {
    let survey = Survey::of(response.headers());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        Some("the origin switched protocols unasked")
    } else if !HeadLimits::of_responses(options).admit(&survey) {
        Some("the response's headers are too many or too large")
    } else if survey.has_bad_length {
        Some("the response's Content-Length is not one number")
    } else {
        survey.has_other_coding.then_some("the response has a transfer coding other than chunked")
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let body = match &mut self.body {
            Source::Origin(body) => body,
            Source::Whole(body) => return Poll::Ready(Some(Ok(Frame::data(mem::take(body))))),
        };
        let (polled, ended) = (Pin::new(&mut *body).poll_frame(cx), body.is_end_stream());
        let Some((in_flight, channel, _)) = &mut self.hold else { return Poll::Ready(None) };
        let Poll::Ready(frame) = polled else {
            channel.note_read(None);
            return Poll::Pending;
        };
        let frame = frame
            .transpose()
            .map_err(|error| classify(&error))
            .inspect_err(|failure| in_flight.fail(failure))?;
        channel.note_read(frame.as_ref().and_then(Frame::data_ref).map(Bytes::len));
        if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref)
            && (channel.may_have_lost_trailers()
                || !HeadLimits::of_responses(in_flight.host.http()).admit(&Survey::of(trailers)))
        {
            let why = "the response's trailers are too many or too large";
            return Poll::Ready(Some(Err(Failure::new(Cause::OriginProtocol, why))));
        }
        if frame.as_ref().is_none_or(Frame::is_trailers) || ended {
            self.finish();
        }
        Poll::Ready(frame.filter(|frame| frame.is_data() || self.trailers).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.hold.is_none() && !matches!(&self.body, Source::Whole(body) if !body.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            Source::Origin(body) => body.size_hint(),
            Source::Whole(body) => SizeHint::with_exact(body.len() as u64),
        }
    }
}

/// A request's place in its cluster's counts.
pub(super) struct InFlight {
    host: Arc<Host>,
    started: Instant,
    /// Whether giving it up closes its connection.
    exclusive: bool,
    /// Whether it has ended, or the origin has failed it. If not, dropping it gives it up.
    over: bool,
    _permit: Permit,
    _busy: Option<Busy>,
}

impl InFlight {
    pub(super) fn new(host: &Arc<Host>, channel: &Channel) -> Result<Self, Failure> {
        let stats = host.stats();
        let permit = host.link.breakers.try_take(Resource::Request).ok_or_else(|| {
            stats.upstream_rq_active_overflow.inc();
            // Kuma's dashboards chart only this one, which older Envoys counted here.
            stats.upstream_rq_pending_overflow.inc();
            host.overloaded(Resource::Request, "requests")
        })?;
        stats.upstream_rq_total.inc();
        stats.upstream_rq_active.inc();
        Ok(Self {
            host: host.clone(),
            started: Instant::now(),
            exclusive: !channel.is_http2(),
            over: false,
            _permit: permit,
            _busy: host.occupy(),
        })
    }

    pub(super) fn fail(&mut self, failure: &Failure) {
        let stats = self.host.stats();
        match failure.cause() {
            Cause::OriginClosed => stats.upstream_cx_destroy_remote_with_active_rq.inc(),
            Cause::OriginReset => stats.upstream_rq_rx_reset.inc(),
            _ => return,
        }
        self.over = true;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let stats = self.host.stats();
        stats.upstream_rq_active.dec();
        match (self.over, self.exclusive) {
            (true, _) => {}
            (false, true) => stats.upstream_cx_destroy_local_with_active_rq.inc(),
            (false, false) => stats.upstream_rq_tx_reset.inc(),
        }
    }
}
