//! Datadog's propagation headers, and spans in the MessagePack of its agent's v0.4 API.

use std::time::SystemTime;

use http::HeaderMap;

use super::{Context, Inherited, Span, header, hex_id, set_header, w3c};
use crate::observe::otlp::nanoseconds;

/// The priority of a trace that configuration chose not to keep.
pub(super) const USER_DROP: i32 = -1;

const TRACE_ID: &str = "x-datadog-trace-id";
const PARENT_ID: &str = "x-datadog-parent-id";
const PRIORITY: &str = "x-datadog-sampling-priority";
const TAGS: &str = "x-datadog-tags";

/// The tag that carries the upper half of a trace's id.
const HIGH_BITS: &str = "_dd.p.tid";

/// For a new trace: the time in seconds, then zeros.
pub(super) fn high_bits() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() << 32
}

/// Datadog's own headers count first, then W3C's.
pub(super) fn extract(headers: &HeaderMap) -> Inherited {
    let w3c = w3c::extract(headers).unwrap_or_default();
    let id = |name| header(headers, name)?.parse::<u64>().ok().filter(|id| *id != 0);
    let Some(low) = id(TRACE_ID) else { return w3c };
    let high = tags(headers).find_map(|tag| tag.strip_prefix(HIGH_BITS)?.strip_prefix('='));
    let high: u64 = high.and_then(hex_id).unwrap_or(0);
    let parent = Context {
        trace_id: u128::from(high) << 64 | u128::from(low),
        // Synthetic tests start a trace with no span.
        span_id: id(PARENT_ID).unwrap_or(0),
        state: w3c.parent.map(|parent| parent.state).unwrap_or_default(),
        ..Context::default()
    };
    let priority = header(headers, PRIORITY).and_then(|priority| priority.parse().ok());
    Inherited { parent: Some(parent), priority }
}

pub(super) fn inject(context: &Context, headers: &mut HeaderMap) {
    let (Context { span_id, priority, .. }, (high, low)) = (context, context.halves());
    set_header(headers, TRACE_ID, low.to_string());
    set_header(headers, PARENT_ID, span_id.to_string());
    set_header(headers, PRIORITY, priority.to_string());
    if high != 0 {
        let own = format!("{HIGH_BITS}={high:016x}");
        let others = tags(headers).filter(|tag| !tag.starts_with(HIGH_BITS));
        let all = [own.as_str()].into_iter().chain(others).collect::<Vec<_>>().join(",");
        set_header(headers, TAGS, all);
    }
    let own = format!("dd=s:{priority};p:{span_id:016x}");
    let others = context.state.split(',').map(str::trim);
    let others = others.filter(|vendor| !vendor.is_empty() && !vendor.starts_with("dd="));
    let state = [own.as_str()].into_iter().chain(others).collect::<Vec<_>>().join(",");
    w3c::inject(context, &state, headers);
}

fn tags(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    header(headers, TAGS).into_iter().flat_map(|tags| tags.split(','))
}

/// The body of a request: a list of trace chunks.
pub(crate) fn list(chunks: &[Vec<u8>]) -> Vec<u8> {
    let mut pack = Pack::default();
    pack.header(ARRAY, chunks.len());
    pack.0.extend(chunks.concat());
    pack.0
}

/// A trace chunk of one span.
pub(super) fn encode(mut span: Span<'_>, service: &str) -> Vec<u8> {
    let (context, (high, low)) = (span.context, span.context.halves());
    span.tags.remove("error");
    span.tags.extend((high != 0).then(|| (HIGH_BITS, format!("{high:016x}"))));
    // Monitors and dashboards select by the operation's name, so it stays Envoy's.
    let texts =
        [("service", service), ("name", "envoy.proxy"), ("resource", &span.name), ("type", "web")];
    let numbers = [
        ("trace_id", low),
        ("span_id", context.span_id),
        ("parent_id", context.parent_id.unwrap_or(0)),
        ("start", nanoseconds(span.started)),
        ("duration", nanoseconds(span.duration)),
        ("error", span.failed.into()),
    ];
    let mut pack = Pack::default();
    pack.header(ARRAY, 1).header(MAP, texts.len() + numbers.len() + 2);
    for (key, text) in texts {
        pack.text(key).text(text);
    }
    for (key, number) in numbers {
        pack.text(key).scalar(UNSIGNED, number.to_be_bytes());
    }
    pack.text("meta").header(MAP, span.tags.len());
    for (key, value) in &span.tags {
        pack.text(key).text(value);
    }
    pack.text("metrics").header(MAP, 1).text("_sampling_priority_v1");
    pack.scalar(FLOAT, f64::from(context.priority).to_be_bytes());
    pack.0
}

/// MessagePack in each type's widest form, which every reader takes.
#[derive(Default)]
struct Pack(Vec<u8>);

const FLOAT: u8 = 0xcb;
const UNSIGNED: u8 = 0xcf;
const TEXT: u8 = 0xdb;
const ARRAY: u8 = 0xdd;
const MAP: u8 = 0xdf;

impl Pack {
    fn scalar<const N: usize>(&mut self, marker: u8, bytes: [u8; N]) -> &mut Self {
        self.0.push(marker);
        self.0.extend(bytes);
        self
    }

    fn header(&mut self, marker: u8, length: usize) -> &mut Self {
        self.scalar(marker, (length as u32).to_be_bytes())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.header(TEXT, text.len()).0.extend(text.bytes());
        self
    }
}
