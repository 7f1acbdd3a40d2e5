//! Chooses the requests to trace, as Envoy does.
//!
//! The choice follows from `x-request-id` and is written into it, in place of the UUID's version,
//! so that all the proxies on a request's way agree.

use http::HeaderMap;

use super::{header, set_header};
use crate::{
    config::Sampling,
    observe::stats::{Counter, Group, Reading, group},
};

const REQUEST_ID: &str = "x-request-id";
const UUID_LENGTH: usize = 36;
const MARK_AT: usize = 14;

const NOT_TRACED: u8 = b'4';
const SAMPLED: u8 = b'9';
const SERVICE_FORCED: u8 = b'a';
const CLIENT_FORCED: u8 = b'b';

group! {
    /// Under `http.<name>.tracing`.
    SamplingStats {
        random_sampling: Counter,
        client_enabled: Counter,
        service_forced: Counter,
        not_traceable: Counter,
    }
}

pub(super) fn decide(sampling: Sampling, headers: &mut HeaderMap, stats: &SamplingStats) -> bool {
    let mark = choose(sampling, headers).unwrap_or(NOT_TRACED);
    match mark {
        SAMPLED => stats.random_sampling.inc(),
        SERVICE_FORCED => stats.service_forced.inc(),
        CLIENT_FORCED => stats.client_enabled.inc(),
        _ => stats.not_traceable.inc(),
    }
    mark != NOT_TRACED
}

/// `None` if the request's id does not begin as a UUID does.
fn choose(sampling: Sampling, headers: &mut HeaderMap) -> Option<u8> {
    let id = header(headers, REQUEST_ID)?;
    let lot = u32::from_str_radix(id.get(..8)?, 16).ok()? % Sampling::ALL;
    let is_uuid = id.len() == UUID_LENGTH;
    let carried = match id.as_bytes().get(MARK_AT) {
        Some(&mark @ (SAMPLED | SERVICE_FORCED | CLIENT_FORCED)) if is_uuid => mark,
        _ => NOT_TRACED,
    };
    let asked = || {
        headers.contains_key("x-client-trace-id")
            && fastrand::u32(..Sampling::ALL) < sampling.client
    };
    let mark = match carried {
        _ if lot >= sampling.overall => NOT_TRACED,
        NOT_TRACED if asked() => CLIENT_FORCED,
        NOT_TRACED if lot < sampling.random => SAMPLED,
        carried => carried,
    };
    if is_uuid && mark != carried {
        let marked = format!("{}{}{}", id.get(..MARK_AT)?, mark as char, id.get(MARK_AT + 1..)?);
        set_header(headers, REQUEST_ID, marked);
    }
    Some(mark)
}
