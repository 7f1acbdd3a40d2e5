//! The form of a log's entries: text, JSON, or OTLP's values.

use std::{collections::BTreeMap, mem};

use envoy_types::pb::{
    envoy::config::core::v3::{
        SubstitutionFormatString, data_source::Specifier, substitution_format_string::Format,
    },
    google::protobuf::{self as pb, value::Kind},
    opentelemetry::proto::common::v1::{AnyValue, KeyValueList, any_value::Value as Otlp},
};
use serde_json::Value;

use crate::{
    config::{Code, LineFormat, Structure, Template},
    envoy::report::{Harmless, Report},
};

pub(super) const DEFAULT: &str = "[%START_TIME%] \"%REQ(:METHOD)% \
    %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%\" %RESPONSE_CODE% %RESPONSE_FLAGS% \
    %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% \
    \"%REQ(X-FORWARDED-FOR)%\" \"%REQ(USER-AGENT)%\" \"%REQ(X-REQUEST-ID)%\" \
    \"%REQ(:AUTHORITY)%\" \"%UPSTREAM_HOST%\"\n";

/// Also gives whether empty values are omitted.
pub(super) fn line(
    cx: &mut Report,
    mut pb: SubstitutionFormatString,
) -> Option<(LineFormat, bool)> {
    let format = match pb.format.take() {
        Some(Format::TextFormat(source)) => {
            Some(LineFormat::Text(cx.field("text_format", source, template)))
        }
        Some(Format::TextFormatSource(source)) => {
            cx.field("text_format_source", source, |cx, mut source| {
                let text = match source.specifier.take() {
                    Some(Specifier::InlineString(text)) => Some(template(cx, text)),
                    other => cx.other(&mut source.specifier, other, "inline_string"),
                };
                cx.finish(&source);
                text.map(LineFormat::Text)
            })
        }
        Some(Format::JsonFormat(fields)) => Some(cx.field("json_format", fields, json)),
        None => cx.invalid("needs text_format_source or json_format"),
    };
    let omit_empty = mem::take(&mut pb.omit_empty_values);
    // Only local replies have a content type, and keys are always sorted.
    let no_effect = &["content_type", "json_format_options"];
    cx.finish_but(&pb, Harmless { no_effect, tuning: &["formatters"] });
    Some((format?, omit_empty))
}

pub(super) fn template(cx: &mut Report, source: String) -> Template {
    Template::parse(&source, |complaint| cx.warn(Code::Unsupported, complaint))
}

pub(super) fn json(cx: &mut Report, fields: pb::Struct) -> LineFormat {
    LineFormat::Json(json_value(cx, Some(Kind::StructValue(fields))))
}

fn json_value(cx: &mut Report, value: Option<Kind>) -> Structure {
    match value {
        None | Some(Kind::NullValue(_)) => Structure::Constant(Value::Null),
        Some(Kind::BoolValue(flag)) => Structure::Constant(flag.into()),
        Some(Kind::NumberValue(number)) if number == (number as i64) as f64 => {
            Structure::Constant((number as i64).into())
        }
        Some(Kind::NumberValue(number)) => Structure::Constant(number.into()),
        Some(Kind::StringValue(source)) => Structure::Text(template(cx, source)),
        Some(Kind::ListValue(list)) => {
            Structure::List(list.values.into_iter().map(|item| json_value(cx, item.kind)).collect())
        }
        Some(Kind::StructValue(map)) => {
            let sorted = BTreeMap::from_iter(map.fields).into_iter();
            Structure::Map(sorted.map(|(key, value)| (key, json_value(cx, value.kind))).collect())
        }
    }
}

pub(super) fn otlp_map(cx: &mut Report, list: KeyValueList) -> Vec<(String, Structure)> {
    let pairs = list.values.into_iter();
    pairs.map(|pair| (pair.key, otlp_value(cx, pair.value.unwrap_or_default()))).collect()
}

pub(super) fn otlp_value(cx: &mut Report, value: AnyValue) -> Structure {
    match value.value {
        Some(Otlp::StringValue(source)) => Structure::Text(template(cx, source)),
        Some(Otlp::KvlistValue(list)) => Structure::Map(otlp_map(cx, list)),
        Some(Otlp::ArrayValue(list)) => {
            Structure::List(list.values.into_iter().map(|item| otlp_value(cx, item)).collect())
        }
        _ => Structure::Constant(otlp_constant(value)),
    }
}

pub(super) fn otlp_constants<C: FromIterator<(String, Value)>>(list: KeyValueList) -> C {
    let pairs = list.values.into_iter();
    pairs.map(|pair| (pair.key, otlp_constant(pair.value.unwrap_or_default()))).collect()
}

fn otlp_constant(value: AnyValue) -> Value {
    match value.value {
        Some(Otlp::StringValue(text)) => text.into(),
        Some(Otlp::BoolValue(flag)) => flag.into(),
        Some(Otlp::IntValue(number)) => number.into(),
        Some(Otlp::DoubleValue(number)) => number.into(),
        Some(Otlp::BytesValue(bytes)) => String::from_utf8_lossy(&bytes).into(),
        Some(Otlp::ArrayValue(list)) => list.values.into_iter().map(otlp_constant).collect(),
        Some(Otlp::KvlistValue(list)) => otlp_constants(list),
        Some(Otlp::StringValueStrindex(_)) | None => Value::Null,
    }
}
