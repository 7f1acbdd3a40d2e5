//! Tracing: whether a request is sampled, the context that passes through it, and its spans.

mod b3;
pub(crate) mod datadog;
mod sampling;
mod span;
mod w3c;
pub(crate) mod zipkin;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use self::sampling::SamplingStats;
pub(super) use self::span::Span;
use super::{Call, Queue, Stats, otlp};
use crate::{
    config::{self, Dialect, Name, Node},
    net::Head,
};

pub(crate) struct Tracer {
    config: config::Tracing,
    node: Arc<Node>,
    queue: Queue,
    stats: Stats<SamplingStats>,
}

/// One request's part in a trace.
pub(crate) struct Trace {
    own: Context,
    /// That of the call to the origin, if it is a span of its own.
    upstream: Option<Context>,
    /// The host that the caller asked for, which a route may rewrite.
    host: http::uri::Authority,
}

/// What identifies a span, and what it hands on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Context {
    pub trace_id: u128,
    pub span_id: u64,
    pub parent_id: Option<u64>,
    /// As in Datadog, a trace is sampled if this is above zero.
    priority: i32,
    /// W3C's `tracestate`.
    pub state: String,
}

/// What a request's headers say of its trace.
#[derive(Debug, Default, PartialEq)]
struct Inherited {
    parent: Option<Context>,
    priority: Option<i32>,
}

impl Tracer {
    /// `scope` is the prefix of its connection manager's stats.
    pub(crate) fn new(
        config: config::Tracing,
        node: Arc<Node>,
        queue: Queue,
        scope: &Name,
    ) -> Self {
        Self { config, node, queue, stats: Stats::new(format!("http.{scope}.tracing")) }
    }

    /// Marks the decision in the request's id. `None` if its context is malformed, which is then
    /// passed on as it is.
    pub(crate) fn begin(&self, head: &mut Head) -> Option<Trace> {
        let chosen = sampling::decide(self.config.sampling, &mut head.headers, &self.stats);
        let dialect = &self.config.dialect;
        let Inherited { parent, priority } = match dialect {
            Dialect::OpenTelemetry { .. } => w3c::extract(&head.headers)?,
            Dialect::Zipkin { .. } => b3::extract(&head.headers)?,
            Dialect::Datadog { .. } => datadog::extract(&head.headers),
        };
        let mut own = match (parent, dialect) {
            (Some(parent), Dialect::Zipkin { shares_spans: true, .. })
                if !self.config.acts_as_client() =>
            {
                parent
            }
            (Some(parent), _) => parent.child(),
            (None, dialect) => Context::root(dialect),
        };
        own.priority = match (chosen, dialect) {
            (true, _) => priority.unwrap_or(1),
            // As in Envoy, with this provider a caller can only veto.
            (false, Dialect::OpenTelemetry { .. }) => 0,
            (false, Dialect::Zipkin { .. }) => priority.unwrap_or(0),
            (false, Dialect::Datadog { .. }) => priority.unwrap_or(datadog::USER_DROP),
        };
        Some(Trace { own, upstream: None, host: head.authority.clone() })
    }

    /// Writes the context into a request that is about to be sent.
    pub(crate) fn propagate(&self, trace: &mut Trace, headers: &mut HeaderMap) {
        trace.upstream = self.config.upstream_span.then(|| trace.own.child());
        let context = trace.upstream.as_ref().unwrap_or(&trace.own);
        match self.config.dialect {
            Dialect::OpenTelemetry { .. } => w3c::inject(context, &context.state, headers),
            Dialect::Zipkin { .. } => b3::inject(context, headers),
            Dialect::Datadog { .. } => datadog::inject(context, headers),
        }
    }

    pub(crate) fn finish(&self, trace: &Trace, call: &Call) {
        // Datadog's agent computes its metrics from all traces, and then discards the unsampled.
        if !trace.own.is_sampled() && !matches!(self.config.dialect, Dialect::Datadog { .. }) {
            return;
        }
        if let Some(context) = &trace.upstream {
            self.queue.push(|| self.encode(Span::client(self, context, call), call));
        }
        self.queue.push(|| self.encode(Span::request(self, trace, call), call));
    }

    fn encode(&self, span: Span<'_>, call: &Call) -> Vec<u8> {
        match &self.config.dialect {
            Dialect::OpenTelemetry { .. } => otlp::span(span),
            Dialect::Datadog { service } => datadog::encode(span, service),
            &Dialect::Zipkin { json, shares_spans, .. } => {
                let ip = call.caller.destination().map(|address| address.ip());
                let local = zipkin::Local { service: &self.node.cluster, ip, shares_spans };
                if json { zipkin::json(span, local) } else { zipkin::proto(span, local) }
            }
        }
    }
}

impl Trace {
    pub(crate) fn id(&self) -> String {
        self.own.hex_trace_id()
    }
}

impl Context {
    /// Ids have to be unique, not secret.
    fn root(dialect: &Dialect) -> Self {
        let span_id = fastrand::u64(1..);
        let high = match dialect {
            Dialect::Zipkin { wide_ids: false, .. } => 0,
            Dialect::Datadog { .. } => datadog::high_bits(),
            _ => fastrand::u64(1..),
        };
        Self { trace_id: u128::from(high) << 64 | u128::from(span_id), span_id, ..Self::default() }
    }

    fn child(&self) -> Self {
        Self { span_id: fastrand::u64(1..), parent_id: Some(self.span_id), ..self.clone() }
    }

    fn is_sampled(&self) -> bool {
        self.priority > 0
    }

    /// The upper and the lower half of the trace's id.
    fn halves(&self) -> (u64, u64) {
        ((self.trace_id >> 64) as u64, self.trace_id as u64)
    }

    fn hex_trace_id(&self) -> String {
        match self.halves() {
            (0, low) => format!("{low:016x}"),
            _ => format!("{:032x}", self.trace_id),
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn set_header(headers: &mut HeaderMap, name: &'static str, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.insert(name, value);
    }
}

/// An id in hexadecimal. Zero is none.
fn hex_id<T: TryFrom<u128>>(digits: &str) -> Option<T> {
    let id =
        u128::from_str_radix(digits, 16).ok().filter(|id| *id != 0 && !digits.starts_with('+'));
    id?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_reads_back_the_context_that_it_wrote() {
        type Inject = fn(&Context, &mut HeaderMap);
        type Extract = fn(&HeaderMap) -> Option<Inherited>;
        let dialects: [(Inject, Extract); 3] = [
            (|context, headers| w3c::inject(context, "", headers), w3c::extract),
            (b3::inject, b3::extract),
            (datadog::inject, |headers| Some(datadog::extract(headers))),
        ];
        let mut rng = fastrand::Rng::with_seed(5);
        for (inject, extract) in dialects.into_iter().cycle().take(600) {
            let trace_id = rng.u128(1 << 127..) >> if rng.bool() { 64 } else { 0 };
            let (span_id, priority) = (rng.u64(1..), rng.i32(0..=1));
            let mut headers = HeaderMap::new();
            inject(&Context { trace_id, span_id, priority, ..Context::default() }, &mut headers);

            let inherited = extract(&headers).unwrap();
            let parent = inherited.parent.unwrap();
            assert_eq!((parent.trace_id, parent.span_id), (trace_id, span_id), "{headers:?}");
            assert_eq!(inherited.priority, Some(priority));
        }
    }
}
