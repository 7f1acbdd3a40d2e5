//! Limits on the head and the trailers of a request or a response, and on what hyper buffers.

use http::{
    HeaderMap,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};

use crate::config::{Http, UpstreamHttp};

/// The most that hyper buffers for one connection and direction, unless a head needs more.
const HTTP1_BUFFER: usize = 256 * 1024;

/// While a stream has this much unsent, it takes no more. It is enough for one coalesced write.
pub(crate) const HTTP2_SEND_BUFFER: usize = 64 * 1024;

/// hyper's own limit, at which it parses headers without setting up a table first.
const HTTP1_HEADERS: u32 = 100;

/// hyper sets aside room for this many on every parse, whatever the message holds.
const MOST_HTTP1_HEADERS: u32 = 8192;

/// What RFC 9113 adds to the size of each header.
const HTTP2_HEADER_OVERHEAD: u32 = 32;

/// The most that HPACK spends on a header, besides its name and value.
const HPACK_OVERHEAD: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct HeadLimits {
    pub count: u32,
    pub bytes: u32,
}

impl HeadLimits {
    pub(crate) fn of_requests(options: &Http) -> Self {
        Self { count: options.max_request_headers, bytes: options.max_request_head_bytes }
    }

    pub(crate) fn of_responses(options: &UpstreamHttp) -> Self {
        Self { count: options.max_response_headers, bytes: options.max_response_head_bytes }
    }

    pub(crate) fn http1_buffer(self) -> usize {
        HTTP1_BUFFER.max(self.bytes as usize)
    }

    /// `None` if hyper is best left at its default.
    pub(crate) fn http1_headers(self) -> Option<usize> {
        (self.count != HTTP1_HEADERS).then_some(self.count.min(MOST_HTTP1_HEADERS) as usize)
    }

    /// Past this h2 drops trailers without a word. It is so far above our limit that either what h2
    /// keeps is over that, or one field is twice as large. HPACK shrinks a field to no less than
    /// 5/8, so its block is then over [`Self::http2_block`].
    pub(crate) fn http2_header_list(self) -> u32 {
        let overhead = self.count.saturating_add(1).saturating_mul(HTTP2_HEADER_OVERHEAD);
        self.bytes.saturating_mul(3).saturating_add(overhead)
    }

    /// The most that fields within the limits take on the wire.
    pub(super) fn http2_block(self) -> usize {
        (self.bytes as usize).saturating_add((self.count as usize).saturating_mul(HPACK_OVERHEAD))
    }

    pub(crate) fn admit(self, survey: &Survey) -> bool {
        survey.count <= self.count as usize && survey.bytes <= self.bytes as usize
    }
}

/// What one pass over some headers tells of their size and their message's framing.
#[derive(Default)]
pub(crate) struct Survey {
    count: usize,
    pub bytes: usize,
    /// A transfer coding other than `chunked`, once, would be lost on the next hop.
    pub has_other_coding: bool,
    /// Whether `Content-Length` is anything but one number.
    pub has_bad_length: bool,
}

impl Survey {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut survey = Self { count: headers.len(), ..Self::default() };
        let (mut has_coding, mut has_length) = (false, false);
        for (name, value) in headers {
            let value = value.as_bytes();
            survey.bytes += name.as_str().len() + value.len();
            if name == CONTENT_LENGTH {
                survey.has_bad_length |=
                    has_length || value.is_empty() || !value.iter().all(u8::is_ascii_digit);
                has_length = true;
            } else if name == TRANSFER_ENCODING {
                survey.has_other_coding |= has_coding || !value.eq_ignore_ascii_case(b"chunked");
                has_coding = true;
            }
        }
        survey
    }
}
