//! Zipkin's B3 propagation, in one header or in several.

use http::HeaderMap;

use super::{Context, Inherited, header, hex_id, set_header};

const SINGLE: &str = "b3";
const TRACE_ID: &str = "x-b3-traceid";
const SPAN_ID: &str = "x-b3-spanid";
const PARENT_ID: &str = "x-b3-parentspanid";
const SAMPLED: &str = "x-b3-sampled";

/// `None` if an id is malformed.
pub(super) fn extract(headers: &HeaderMap) -> Option<Inherited> {
    let [trace_id, span_id, sampled, parent_id] = match header(headers, SINGLE) {
        Some(sampled) if !sampled.contains('-') => [None, None, Some(sampled), None],
        Some(all) => {
            let mut parts = all.split('-');
            std::array::from_fn(|_| parts.next())
        }
        None => [TRACE_ID, SPAN_ID, SAMPLED, PARENT_ID].map(|name| header(headers, name)),
    };
    let priority = sampled.map(|sampled| matches!(sampled, "1" | "d" | "true").into());
    let (Some(trace_id), Some(span_id)) = (trace_id, span_id) else {
        return Some(Inherited { parent: None, priority });
    };
    let parent = Context {
        trace_id: hex_id(trace_id)?,
        span_id: hex_id(span_id)?,
        parent_id: parent_id.and_then(hex_id),
        ..Context::default()
    };
    Some(Inherited { parent: Some(parent), priority })
}

/// It keeps to the form that the caller used.
pub(super) fn inject(context: &Context, headers: &mut HeaderMap) {
    let (trace_id, span_id) = (context.hex_trace_id(), format!("{:016x}", context.span_id));
    let parent_id = context.parent_id.map(|id| format!("{id:016x}"));
    let sampled = u8::from(context.is_sampled()).to_string();
    if headers.contains_key(SINGLE) {
        let parts: Vec<_> = [trace_id, span_id, sampled].into_iter().chain(parent_id).collect();
        return set_header(headers, SINGLE, parts.join("-"));
    }
    set_header(headers, TRACE_ID, trace_id);
    set_header(headers, SPAN_ID, span_id);
    match parent_id {
        Some(id) => set_header(headers, PARENT_ID, id),
        None => drop(headers.remove(PARENT_ID)),
    }
    set_header(headers, SAMPLED, sampled);
}
