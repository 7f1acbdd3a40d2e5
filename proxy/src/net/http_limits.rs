//! Limits on the head of a request or a response.

use http::{HeaderMap, header::TRANSFER_ENCODING};

/// The most that hyper buffers for one connection and direction, unless a head needs more.
const HTTP1_BUFFER: usize = 256 * 1024;

/// hyper's own limit, at which it parses headers without setting up a table first.
const HTTP1_HEADERS: u32 = 100;

/// hyper sets aside room for this many on every parse, whatever the message holds.
const MOST_HTTP1_HEADERS: u32 = 8192;

/// What RFC 9113 adds to the size of each header.
const HTTP2_HEADER_OVERHEAD: u32 = 32;

pub(crate) fn http1_buffer(head_bytes: u32) -> usize {
    HTTP1_BUFFER.max(head_bytes as usize)
}

/// `None` if hyper is best left at its default.
pub(crate) fn http1_headers(count: u32) -> Option<usize> {
    (count != HTTP1_HEADERS).then_some(count.min(MOST_HTTP1_HEADERS) as usize)
}

pub(crate) fn http2_header_list(head_bytes: u32, count: u32) -> u32 {
    head_bytes.saturating_add(count.saturating_mul(HTTP2_HEADER_OVERHEAD))
}

/// hyper's limit on HTTP/2 heads cannot tell one large header from many small ones.
pub(crate) fn is_over(headers: &HeaderMap, count: u32, bytes: u32) -> bool {
    let size: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    headers.len() > count as usize || size > bytes as usize
}

/// `None` if there is no transfer coding. Any other than `chunked` would be lost on the next hop.
pub(crate) fn is_chunked_alone(headers: &HeaderMap) -> Option<bool> {
    let mut codings = headers.get_all(TRANSFER_ENCODING).into_iter();
    Some(codings.next()?.as_bytes().eq_ignore_ascii_case(b"chunked") && codings.next().is_none())
}
