//! Puts stand-ins where a dump has hidden a value, so that the rest can still be judged.

use std::net::Ipv4Addr;

use crate::{
    config::{Code, Diagnostic},
    document::{Node, Value, child_path, same_field},
};

/// `[redacted]`, which Envoy's own dumps have in place of a key.
const REDACTED_BYTES: &str = "W3JlZGFjdGVkXQ==";

/// Replaces values such as `IP_REDACTED`, with one warning for the whole resource.
pub(super) fn fill_in(resource: &mut Node) -> Option<Diagnostic> {
    let mut paths = Vec::new();
    visit(resource, "", &mut paths);
    let message = format!("redacted values were not checked; this resource has {}", paths.len());
    Some(Diagnostic::warning(Code::Invalid, paths.first()?, message))
}

fn visit(node: &mut Node, path: &str, filled: &mut Vec<String>) {
    match &mut node.value {
        Value::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit(item, &format!("{path}[{index}]"), filled);
            }
        }
        Value::Map(entries) => {
            for (key, value) in entries {
                let path = child_path(path, &key.text);
                if let Value::Scalar(scalar) = &mut value.value
                    && (scalar.text.ends_with("_REDACTED") || scalar.text == "[redacted]")
                    && let Some(text) = stand_in(&key.text, filled.len())
                {
                    scalar.text = text;
                    filled.push(path);
                } else {
                    visit(value, &path, filled);
                }
            }
        }
        Value::Null | Value::Scalar(_) => {}
    }
}

/// Addresses differ from each other, or chains that match on them would seem to clash.
fn stand_in(field: &str, serial: usize) -> Option<String> {
    if same_field(field, "inline_bytes") {
        Some(REDACTED_BYTES.to_owned())
    } else if field == "address" || same_field(field, "address_prefix") {
        Some(Ipv4Addr::from_bits(0xf000_0000 | serial as u32).to_string())
    } else if field == "text" {
        Some("00".to_owned())
    } else if field == "uri" {
        Some("http://redacted/".to_owned())
    } else {
        None
    }
}
