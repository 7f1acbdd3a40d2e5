//! Turns an encoded proto into the JSON that Envoy prints, with secrets redacted.

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::encoding::{WireType, decode_varint};
use serde_json::{Map, Value, json};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{
    schema::{Field, Kind, Message, Shape, type_name},
    wire,
};

const REDACTED: &str = "[redacted]";

/// As deep as prost decodes, so only a resource that was rejected is cut short.
const MAX_DEPTH: usize = 100;

/// Fields that hold credentials, though Envoy's API does not mark them as sensitive.
const CREDENTIALS: [(&str, &str); 8] = [
    ("CallCredentials", "access_token"),
    ("CallCredentials", "google_refresh_token"),
    ("ServiceAccountJWTAccessCredentials", "json_key"),
    ("GoogleIAMCredentials", "authorization_token"),
    ("AccessTokenCredentials", "token"),
    ("GrpcService", "initial_metadata"),
    ("HttpService", "request_headers_to_add"),
    ("TcpHealthCheck", "send"),
];

/// A header is taken for a credential if its name holds one of these.
const SECRET_HEADERS: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];

/// Likewise a map's entry, such as node metadata, if its key ends in one of these.
const SECRET_METADATA: [&str; 2] = ["password", "token"];

/// `message_name` is a full name or a type URL. Nothing is printed of a type or a field that the
/// schema lacks, since there is no telling whether it is secret.
pub(crate) fn print(message_name: &str, body: &[u8]) -> Value {
    let printer = Printer { depth: 0, secret: false };
    Message::named(type_name(message_name)).map_or(json!({}), |it| printer.message(it, body))
}

#[derive(Clone, Copy)]
struct Printer {
    depth: usize,
    /// Whether this is inside a sensitive field.
    secret: bool,
}

impl Printer {
    fn message(self, message: &Message, body: &[u8]) -> Value {
        if self.depth > MAX_DEPTH {
            return json!({});
        }
        let inner = Self { depth: self.depth + 1, ..self };
        let well_known = message.name().strip_prefix("google.protobuf.");
        if well_known == Some("Any") {
            return inner.any(body);
        }
        let mut fields = inner.fields(message, body);
        let mut take = |name| fields.shift_remove(name);
        match (well_known, message.fields()) {
            (Some("Struct"), _) => take("fields").unwrap_or(json!({})),
            (Some("ListValue"), _) => take("values").unwrap_or(json!([])),
            (Some("Value"), _) if take("null_value").is_some() => Value::Null,
            (Some("Value"), _) => fields.into_values().next().unwrap_or_default(),
            (Some("FieldMask"), _) => {
                let paths = take("paths").unwrap_or_default();
                let paths = paths.as_array().into_iter().flatten().filter_map(Value::as_str);
                Vec::from_iter(paths).join(",").into()
            }
            (Some(name @ ("Duration" | "Timestamp")), _) => {
                let seconds = take("seconds").and_then(|it| it.as_str()?.parse().ok()).unwrap_or(0);
                let nanos = take("nanos").and_then(|it| it.as_i64()).unwrap_or(0);
                if name == "Duration" { duration(seconds, nanos) } else { timestamp(seconds) }
            }
            (Some(name), [field]) if name.ends_with("Value") => {
                take("value").unwrap_or_else(|| inner.default(field))
            }
            _ => fields.into(),
        }
    }

    fn any(self, body: &[u8]) -> Value {
        let url = String::from_utf8_lossy(wire::field(body, 1));
        if url.is_empty() {
            return json!({});
        }
        let mut any = Map::from_iter([("@type".to_owned(), json!(url))]);
        if let Some(message) = Message::named(type_name(&url)) {
            match self.message(message, wire::field(body, 2)) {
                Value::Object(fields) if !message.name().starts_with("google.protobuf.") => {
                    any.extend(fields);
                }
                value => any.extend([("value".to_owned(), value)]),
            }
        }
        any.into()
    }

    fn fields(self, message: &Message, body: &[u8]) -> Map<String, Value> {
        let short_name = message.name().rsplit('.').next().unwrap_or_default();
        let mut printed = Map::new();
        for (number, wire_type, content) in wire::raw_fields(body) {
            let Some(field) = message.field(number) else { continue };
            let secret = match (short_name, field.name()) {
                // It is some extension's settings, with none of that extension's markings.
                ("TypedStruct", "value") => continue,
                ("HeaderValue", "key")
                | ("HeaderMatcher", "name" | "invert_match" | "present_match") => false,
                ("HeaderValue" | "HeaderMatcher", _) if is_secret_header(wire::field(body, 1)) => {
                    true
                }
                ("HttpUri", "uri") if content.iter().any(|byte| b"@?".contains(byte)) => true,
                name => self.secret || field.sensitive || CREDENTIALS.contains(&name),
            };
            let printer = Self { secret, ..self };
            match field.shape {
                Shape::Single | Shape::OneOf(_) => {
                    let value = printer.value(field, wire_type, content);
                    printed.extend(value.map(|value| (field.name().to_owned(), value)));
                }
                Shape::List => {
                    if let Value::Array(list) = printed.entry(field.name()).or_insert(json!([])) {
                        list.extend(printer.values(field, wire_type, content));
                    }
                }
                Shape::Map => {
                    if let Value::Object(map) = printed.entry(field.name()).or_insert(json!({})) {
                        map.extend(printer.entry(field, content));
                    }
                }
            }
        }
        printed
    }

    fn entry(self, map: &Field, body: &[u8]) -> Option<(String, Value)> {
        let [key, value] = map.message()?.fields() else { return None };
        let read = |printer: Self, field: &Field| {
            let found = wire::raw_fields(body).filter(|it| it.0 == field.number).last();
            match found {
                Some((_, wire_type, content)) => printer.value(field, wire_type, content),
                None => Some(printer.default(field)),
            }
        };
        let key = match read(Self { secret: false, ..self }, key)? {
            Value::String(key) => key,
            other => other.to_string(),
        };
        let is_credential = |suffix| key.to_ascii_lowercase().ends_with(suffix);
        let secret = self.secret || SECRET_METADATA.into_iter().any(is_credential);
        Some((key, read(Self { secret, ..self }, value)?))
    }

    /// One occurrence of a repeated field, which may pack many numbers.
    fn values(self, field: &Field, wire_type: WireType, mut content: &[u8]) -> Vec<Value> {
        let own = wire_type_of(field.kind);
        if wire_type != WireType::LengthDelimited || own == wire_type {
            return Vec::from_iter(self.value(field, wire_type, content));
        }
        let packed = std::iter::from_fn(|| wire::take(own, &mut content));
        packed.filter_map(|number| self.value(field, own, number)).collect()
    }

    fn default(self, field: &Field) -> Value {
        let zero: &[u8] = match wire_type_of(field.kind) {
            WireType::LengthDelimited => &[],
            _ => &[0; 8],
        };
        let printer = Self { secret: false, ..self };
        printer.value(field, wire_type_of(field.kind), zero).unwrap_or_default()
    }

    fn value(self, field: &Field, wire_type: WireType, content: &[u8]) -> Option<Value> {
        if wire_type != wire_type_of(field.kind) {
            return None;
        }
        let varint = || decode_varint(&mut &*content).ok();
        Some(match field.kind {
            Kind::Message(_) => self.message(field.message()?, content),
            Kind::String if self.secret => REDACTED.into(),
            Kind::Bytes if self.secret => STANDARD.encode(REDACTED).into(),
            _ if self.secret => return None,
            Kind::String => String::from_utf8_lossy(content).into(),
            Kind::Bytes => STANDARD.encode(content).into(),
            Kind::Bool => (varint()? != 0).into(),
            Kind::Int32 => (varint()? as i32).into(),
            Kind::Uint32 => (varint()? as u32).into(),
            Kind::Int64 => (varint()? as i64).to_string().into(),
            Kind::Uint64 => varint()?.to_string().into(),
            Kind::Double => float(f64::from_le_bytes(*content.first_chunk()?)),
            // By way of text, or 0.1 would come out as 0.10000000149011612.
            Kind::Float => {
                float(f32::from_le_bytes(*content.first_chunk()?).to_string().parse().ok()?)
            }
            Kind::Enum(values) => {
                let number = varint()? as i32;
                values.variants().find(|it| it.1 == number).map_or(number.into(), |it| it.0.into())
            }
        })
    }
}

fn is_secret_header(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    SECRET_HEADERS.iter().any(|part| name.contains(part))
}

fn wire_type_of(kind: Kind) -> WireType {
    match kind {
        Kind::Message(_) | Kind::String | Kind::Bytes => WireType::LengthDelimited,
        Kind::Double => WireType::SixtyFourBit,
        Kind::Float => WireType::ThirtyTwoBit,
        _ => WireType::Varint,
    }
}

fn float(number: f64) -> Value {
    match number {
        _ if number.is_nan() => "NaN".into(),
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => (number as i64).into(),
        _ => number.into(),
    }
}

/// With 0, 3, 6 or 9 decimals.
fn duration(seconds: i64, nanos: i64) -> Value {
    let sign = if seconds < 0 || nanos < 0 { "-" } else { "" };
    let fraction = format!(".{:09}", nanos.unsigned_abs());
    let fraction = fraction.trim_end_matches("000").trim_end_matches('.');
    format!("{sign}{}{fraction}s", seconds.unsigned_abs()).into()
}

fn timestamp(seconds: i64) -> Value {
    let at = OffsetDateTime::from_unix_timestamp(seconds).ok();
    at.and_then(|at| at.format(&Rfc3339).ok()).into()
}
