//! The HTTP protocol options that connection managers and clusters share.

use std::{mem, time::Duration};

use envoy_types::pb::{envoy::config::core::v3 as pb, google::protobuf::UInt32Value};

use super::{
    report::{Harmless, Report, take},
    value::{self, allow_false, count, flag, text, within},
};
use crate::config::{Http1Options, Http2Keepalive, Http2Options};

const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_HEADERS: u32 = 100;
const MAX_HEAD_KIB: u32 = 60;
/// HTTP/2 counts streams and windows in 31 bits.
const MAX_HTTP2: u32 = i32::MAX as u32;
const MIN_WINDOW: u32 = 65_535;

/// What holds for every version of HTTP.
pub(super) struct AnyVersion {
    pub idle_timeout: Option<Duration>,
    pub max_connection_duration: Option<Duration>,
    pub max_stream_duration: Option<Duration>,
    pub max_requests_per_connection: Option<u32>,
    pub max_headers: u32,
    pub max_response_head_bytes: u32,
}

pub(super) fn any_version(cx: &mut Report, options: Option<pb::HttpProtocolOptions>) -> AnyVersion {
    let mut pb = options.unwrap_or_default();
    let options = cx.beside_access(|cx| AnyVersion {
        idle_timeout: take!(cx.optional, pb.idle_timeout, value::timeout)
            .unwrap_or(Some(IDLE_TIMEOUT)),
        max_connection_duration: take!(cx.optional, pb.max_connection_duration, value::timeout)
            .flatten(),
        max_stream_duration: take!(cx.optional, pb.max_stream_duration, value::timeout).flatten(),
        max_requests_per_connection: count(&mut pb.max_requests_per_connection).filter(|n| *n > 0),
        max_headers: take!(cx.optional, pb.max_headers_count, within(1..=u32::MAX))
            .unwrap_or(MAX_HEADERS),
        max_response_head_bytes: take!(cx.field, pb.max_response_headers_kb, head_bytes),
    });
    cx.finish_but(&pb, Harmless::tuning(&["max_connection_duration_jitter"]));
    options
}

pub(super) fn head_bytes(cx: &mut Report, kib: Option<UInt32Value>) -> u32 {
    kib.and_then(|kib| within(1..=8192)(cx, kib)).unwrap_or(MAX_HEAD_KIB) * 1024
}

pub(super) fn http1(cx: &mut Report, options: Option<pb::Http1ProtocolOptions>) -> Http1Options {
    let mut pb = options.unwrap_or_default();
    let host = text(&mut pb.default_host_for_http_10);
    let options = Http1Options {
        accept_http10: mem::take(&mut pb.accept_http_10),
        http10_host: cx.optional("default_host_for_http_10", host, value::header_value),
        absolute_urls: flag(&mut pb.allow_absolute_url).unwrap_or(true),
        trailers: mem::take(&mut pb.enable_trailers),
        half_close: false,
    };
    allow_false(&mut pb.override_stream_error_on_invalid_http_message);
    let harmless = Harmless {
        no_effect: &["use_balsa_parser", "allow_custom_methods"],
        tuning: &[
            "header_key_format",
            "allow_chunked_length",
            "override_stream_error_on_invalid_http_message",
            "ignore_http_11_upgrade",
        ],
    };
    cx.finish_but(&pb, harmless);
    options
}

pub(super) fn http2(cx: &mut Report, options: Option<pb::Http2ProtocolOptions>) -> Http2Options {
    let mut pb = options.unwrap_or_default();
    let default = Http2Options::default();
    let window = within(MIN_WINDOW..=MAX_HTTP2);
    let options = Http2Options {
        max_streams: take!(cx.optional, pb.max_concurrent_streams, within(1..=MAX_HTTP2))
            .unwrap_or(default.max_streams),
        stream_window: take!(cx.optional, pb.initial_stream_window_size, &window)
            .unwrap_or(default.stream_window),
        connection_window: take!(cx.optional, pb.initial_connection_window_size, &window)
            .unwrap_or(default.connection_window),
        keepalive: take!(cx.optional, pb.connection_keepalive, keepalive),
    };
    let harmless = Harmless {
        no_effect: &["use_oghttp2_codec"],
        tuning: &[
            "hpack_table_size",
            "enable_huffman_encoding",
            "allow_metadata",
            "max_metadata_size",
            "max_header_field_size_kb",
            "max_outbound_frames",
            "max_outbound_control_frames",
            "max_consecutive_inbound_frames_with_empty_payload",
            "max_inbound_priority_frames_per_stream",
            "max_inbound_window_update_frames_per_data_frame_sent",
            "stream_error_on_invalid_http_messaging",
            "override_stream_error_on_invalid_http_message",
            "custom_settings_parameters",
            "stream_reset_burst",
            "stream_reset_rate",
        ],
    };
    cx.finish_but(&pb, harmless);
    options
}

/// Without an interval, no pings are sent.
fn keepalive(cx: &mut Report, mut pb: pb::KeepaliveSettings) -> Option<Http2Keepalive> {
    let interval = take!(cx.optional, pb.interval, value::positive_duration);
    let timeout = take!(cx.required, pb.timeout, value::positive_duration);
    cx.finish_but(&pb, Harmless::tuning(&["interval_jitter", "connection_idle_interval"]));
    Some(Http2Keepalive { interval: interval?, timeout: timeout? })
}
