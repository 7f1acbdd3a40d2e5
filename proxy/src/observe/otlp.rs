//! The few OTLP messages that logs and spans need. `envoy-types` has only the common ones.

use std::time::Duration;

use envoy_types::pb::opentelemetry::proto::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList, any_value::Value,
};
use prost::Message;
use serde_json::Value as Json;

use super::{Call, render, trace};
use crate::config::OtlpLog;

/// `ExportLogsServiceRequest` and `ExportTraceServiceRequest`, which have the same layout.
#[derive(Message)]
struct Export {
    #[prost(message, required, tag = "1")]
    of_resource: OfResource,
}

#[derive(Message)]
struct OfResource {
    /// A `Resource`, as far as its attributes go.
    #[prost(message, required, tag = "1")]
    resource: KeyValueList,
    #[prost(message, required, tag = "2")]
    of_scope: OfScope,
}

#[derive(Message)]
struct OfScope {
    #[prost(message, required, tag = "1")]
    scope: InstrumentationScope,
    /// Each is a [`LogRecord`] or a [`Span`], which a worker has encoded.
    #[prost(bytes = "vec", repeated, tag = "2")]
    entries: Vec<Vec<u8>>,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(message, optional, tag = "5")]
    body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<KeyValue>,
    #[prost(bytes = "vec", tag = "9")]
    trace_id: Vec<u8>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(string, tag = "3")]
    trace_state: String,
    #[prost(bytes = "vec", tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

const KIND_SERVER: i32 = 2;
const KIND_CLIENT: i32 = 3;
const STATUS_ERROR: i32 = 2;

pub(crate) fn export(resource: &[(String, Json)], entries: &[Vec<u8>]) -> Vec<u8> {
    let scope = InstrumentationScope {
        name: "postern".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    let resource = KeyValueList { values: attributes(resource.iter().cloned()) };
    let of_scope = OfScope { scope, entries: entries.to_vec() };
    Export { of_resource: OfResource { resource, of_scope } }.encode_to_vec()
}

pub(super) fn log_record(log: &OtlpLog, call: &Call) -> Vec<u8> {
    let leaf = |template: &_| render::string(template, call).into();
    let fill = |structure| render::tree(structure, false, &leaf).unwrap_or_default();
    let trace_id = call.trace_id.as_ref().and_then(|id| u128::from_str_radix(id, 16).ok());
    let record = LogRecord {
        time_unix_nano: nanoseconds(call.started),
        body: log.body.as_ref().map(|body| any(fill(body))),
        attributes: attributes(log.attributes.iter().map(|(key, it)| (key.clone(), fill(it)))),
        trace_id: trace_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
    };
    record.encode_to_vec()
}

pub(super) fn span(span: trace::Span<'_>) -> Vec<u8> {
    let context = span.context;
    let span = Span {
        trace_id: context.trace_id.to_be_bytes().into(),
        span_id: context.span_id.to_be_bytes().into(),
        trace_state: context.state.clone(),
        parent_span_id: context.parent_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        name: span.name,
        kind: if span.is_client { KIND_CLIENT } else { KIND_SERVER },
        start_time_unix_nano: nanoseconds(span.started),
        end_time_unix_nano: nanoseconds(span.started + span.duration),
        attributes: attributes(span.tags.into_iter().map(|(key, it)| (key.into(), it.into()))),
        status: span.failed.then_some(Status { code: STATUS_ERROR }),
    };
    span.encode_to_vec()
}

pub(super) fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

fn attributes(pairs: impl IntoIterator<Item = (String, Json)>) -> Vec<KeyValue> {
    let pair = |(key, value)| KeyValue { key, value: Some(any(value)), ..KeyValue::default() };
    pairs.into_iter().map(pair).collect()
}

fn any(value: Json) -> AnyValue {
    let value = match value {
        Json::Null => None,
        Json::Bool(flag) => Some(Value::BoolValue(flag)),
        Json::Number(number) => {
            number.as_i64().map(Value::IntValue).or(number.as_f64().map(Value::DoubleValue))
        }
        Json::String(text) => Some(Value::StringValue(text)),
        Json::Array(items) => {
            Some(Value::ArrayValue(ArrayValue { values: items.into_iter().map(any).collect() }))
        }
        Json::Object(map) => Some(Value::KvlistValue(KeyValueList { values: attributes(map) })),
    };
    AnyValue { value }
}
