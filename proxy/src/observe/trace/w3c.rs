//! W3C Trace Context: the `traceparent` and `tracestate` headers.

use http::HeaderMap;

use super::{Context, Inherited, hex_id, set_header};

/// `None` if `traceparent` is malformed.
pub(super) fn extract(headers: &HeaderMap) -> Option<Inherited> {
    let Some(parent) = headers.get("traceparent") else { return Some(Inherited::default()) };
    let mut parts = parent.to_str().ok()?.split('-');
    let mut part = |length| parts.next().filter(|part| part.len() == length);
    let (version, trace_id, span_id, flags) = (part(2)?, part(32)?, part(16)?, part(2)?);
    // Later versions may add parts.
    if u8::from_str_radix(version, 16).ok()? == 0xff || version == "00" && parts.next().is_some() {
        return None;
    }
    let states = headers.get_all("tracestate").into_iter().filter_map(|state| state.to_str().ok());
    let parent = Context {
        trace_id: hex_id(trace_id)?,
        span_id: hex_id(span_id)?,
        state: states.collect::<Vec<_>>().join(","),
        ..Context::default()
    };
    let sampled = u8::from_str_radix(flags, 16).ok()? & 1;
    Some(Inherited { parent: Some(parent), priority: Some(sampled.into()) })
}

pub(super) fn inject(context: &Context, state: &str, headers: &mut HeaderMap) {
    let (Context { trace_id, span_id, .. }, flags) = (context, u8::from(context.is_sampled()));
    set_header(headers, "traceparent", format!("00-{trace_id:032x}-{span_id:016x}-{flags:02x}"));
    match state {
        "" => drop(headers.remove("tracestate")),
        state => set_header(headers, "tracestate", state.into()),
    }
}
