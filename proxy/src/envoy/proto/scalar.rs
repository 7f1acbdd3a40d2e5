//! Reads the scalars of a YAML or JSON file as the types that proto fields have.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use envoy_types::pb::google::protobuf::{self as pb, value};
use prost::encoding::{double, float};

use super::{
    schema::{Enum, Field, Kind},
    wire,
};
use crate::document::{Node, Scalar, Value};

/// Stands in for a data source's bytes that are not base64, such as a placeholder for a key. The
/// translator reports it in place, so that the rest of the file is still judged.
pub(crate) const NOT_BASE64: &[u8] = b"\0not base64";

/// Appends the field. The error says what was expected, and never quotes the text.
pub(super) fn put(out: &mut Vec<u8>, field: &Field, scalar: &Scalar) -> Result<(), String> {
    let (number, text) = (field.number, scalar.text.as_str());
    let mut put_integer = |min: i128, max: i128| {
        // A field may allow less than its type, so the type's range is no advice for other mistakes.
        let value = integer(scalar).ok_or("expected a whole number")?;
        if !(min..=max).contains(&value) {
            return Err(format!("expected a whole number from {min} to {max}"));
        }
        wire::put_varint(out, number, value as u64);
        Ok(())
    };
    match field.kind {
        Kind::Int32 => return put_integer(i32::MIN.into(), i32::MAX.into()),
        Kind::Int64 => return put_integer(i64::MIN.into(), i64::MAX.into()),
        Kind::Uint32 => return put_integer(0, u32::MAX.into()),
        Kind::Uint64 => return put_integer(0, u64::MAX.into()),
        Kind::Double => double::encode(number, &text.parse().or(Err("expected a number"))?, out),
        Kind::Float => float::encode(number, &text.parse().or(Err("expected a number"))?, out),
        Kind::Bool => {
            wire::put_varint(out, number, boolean(text).ok_or("expected true or false")?.into());
        }
        Kind::Enum(values) => wire::put_varint(out, number, variant(values, text)? as u64),
        Kind::String => wire::put_bytes(out, number, text.as_bytes()),
        Kind::Bytes => match base64(text) {
            Some(bytes) => wire::put_bytes(out, number, &bytes),
            None if field.name() == "inline_bytes" => wire::put_bytes(out, number, NOT_BASE64),
            None => return Err("expected base64".into()),
        },
        Kind::Message(_) => return Err("expected a map of fields".into()),
    }
    Ok(())
}

/// Reads `1.5s`.
pub(super) fn duration(text: &str) -> Option<pb::Duration> {
    let text = text.strip_suffix('s')?;
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if fraction.len() > 9 || !seconds.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
        return None;
    }
    Some(pb::Duration {
        seconds: i64::from(sign) * seconds.parse::<i64>().ok()?,
        nanos: sign * format!("{fraction:0<9}").parse::<i32>().ok()?,
    })
}

/// Reads a value that has no schema, so that only its spelling tells its type.
pub(super) fn untyped(node: &Node) -> pb::Value {
    let kind = match &node.value {
        Value::Null => value::Kind::NullValue(0),
        Value::List(items) => {
            value::Kind::ListValue(pb::ListValue { values: items.iter().map(untyped).collect() })
        }
        Value::Map(entries) => value::Kind::StructValue(pb::Struct {
            fields: entries.iter().map(|(key, node)| (key.text.clone(), untyped(node))).collect(),
        }),
        Value::Scalar(Scalar { text, quoted }) => match (quoted, text.as_str()) {
            (false, "true" | "True" | "TRUE") => value::Kind::BoolValue(true),
            (false, "false" | "False" | "FALSE") => value::Kind::BoolValue(false),
            _ => match serde_json::from_str::<f64>(text) {
                // Past this size a float loses digits.
                Ok(number) if !quoted && number.abs() < 2f64.powi(53) => {
                    value::Kind::NumberValue(number)
                }
                _ => value::Kind::StringValue(text.clone()),
            },
        },
    };
    pb::Value { kind: Some(kind) }
}

fn integer(Scalar { text, quoted }: &Scalar) -> Option<i128> {
    if let Some(digits) = text.strip_prefix("0x") {
        return i128::from_str_radix(digits, 16).ok();
    }
    // YAML reads a file mode such as `0600` as octal.
    if let Some(digits) = text.strip_prefix("0o").or(text.strip_prefix('0').filter(|_| !quoted))
        && let Ok(value) = i128::from_str_radix(digits, 8)
    {
        return Some(value);
    }
    text.parse().ok().or_else(|| {
        text.parse::<f64>().ok().filter(|value| value.fract() == 0.0).map(|value| value as i128)
    })
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn variant(values: Enum, text: &str) -> Result<i64, String> {
    let number = text.parse().ok();
    (values.variants())
        .find(|variant| variant.0.eq_ignore_ascii_case(text) || Some(variant.1) == number)
        .map(|variant| variant.1.into())
        .ok_or_else(|| {
            let names: Vec<_> = values.variants().map(|variant| variant.0).collect();
            format!("expected one of {}", names.join(", "))
        })
}

/// Either alphabet, padded or not, on any number of lines.
fn base64(text: &str) -> Option<Vec<u8>> {
    let text: String = text.split_ascii_whitespace().collect();
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    [alphabet::STANDARD, alphabet::URL_SAFE]
        .iter()
        .find_map(|alphabet| GeneralPurpose::new(alphabet, config).decode(&text).ok())
}
