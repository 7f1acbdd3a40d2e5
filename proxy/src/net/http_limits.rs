//! Limits on a message's head, in the terms that hyper wants them.

/// The most that hyper buffers for one connection and direction, unless a head needs more.
const HTTP1_BUFFER: usize = 256 * 1024;

/// hyper's own limit, at which it parses headers without setting up a table first.
const HTTP1_HEADERS: u32 = 100;

/// What RFC 9113 adds to the size of each header.
const HTTP2_HEADER_OVERHEAD: u32 = 32;

pub(crate) fn http1_buffer(head_bytes: u32) -> usize {
    HTTP1_BUFFER.max(head_bytes as usize)
}

/// `None` if hyper is best left at its default.
pub(crate) fn http1_headers(count: u32) -> Option<usize> {
    (count != HTTP1_HEADERS).then_some(count as usize)
}

pub(crate) fn http2_header_list(head_bytes: u32, count: u32) -> u32 {
    head_bytes.saturating_add(count.saturating_mul(HTTP2_HEADER_OVERHEAD))
}
