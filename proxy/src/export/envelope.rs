//! How a batch of encoded entries becomes a request to a collector.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue,
    header::{CONTENT_TYPE, TE},
};
use serde_json::Value;

use crate::observe::{
    otlp,
    trace::{datadog, zipkin},
};

const PROTOBUF: &str = "application/x-protobuf";

#[derive(Clone, PartialEq)]
pub(super) enum Envelope {
    Otlp { resource: Vec<(String, Value)> },
    ZipkinJson,
    ZipkinProto,
    Datadog,
}

impl Envelope {
    /// Gives the body, and adds the headers that describe it.
    pub(super) fn wrap(&self, entries: &[Vec<u8>], grpc: bool, headers: &mut HeaderMap) -> Bytes {
        let (content_type, body) = match self {
            Self::Otlp { resource } if grpc => {
                headers.insert(TE, HeaderValue::from_static("trailers"));
                ("application/grpc", grpc_frame(&otlp::export(resource, entries)))
            }
            Self::Otlp { resource } => (PROTOBUF, otlp::export(resource, entries)),
            Self::ZipkinJson => ("application/json", zipkin::json_list(entries)),
            Self::ZipkinProto => (PROTOBUF, zipkin::proto_list(entries)),
            Self::Datadog => {
                headers.insert("x-datadog-trace-count", entries.len().into());
                ("application/msgpack", datadog::list(entries))
            }
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        body.into()
    }
}

/// An uncompressed message, after its length.
fn grpc_frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}
