//! Turns YAML or JSON into an encoded proto, accepting the spellings that Envoy accepts.

use envoy_types::pb::google::protobuf::value::Kind as Untyped;
use prost::Message as _;

use super::{
    scalar,
    schema::{Field, Message, Shape, type_name},
    wire,
};
use crate::{
    config::{Code, Diagnostic},
    document::{Key, Node, Scalar, Value, same_field},
    envoy::path::Path,
};

/// `message_name` is a full name, such as `envoy.config.listener.v3.Listener`, or a type URL.
///
/// An `Any` of an unknown type is left empty, for the translator to report where it stands.
pub(crate) fn encode(node: &Node, message_name: &str) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let Some(message) = Message::named(type_name(message_name)) else {
        let message = format!("the type {message_name:?} is not supported");
        return Err(vec![Diagnostic::error(Code::Unsupported, "", message)]);
    };
    let mut encoder = Encoder::default();
    let body = encoder.message(message, node);
    if encoder.errors.is_empty() { Ok(body) } else { Err(encoder.errors) }
}

#[derive(Default)]
struct Encoder {
    path: Path,
    errors: Vec<Diagnostic>,
}

impl Encoder {
    fn message(&mut self, message: &Message, node: &Node) -> Vec<u8> {
        match (message.name().strip_prefix("google.protobuf."), &node.value) {
            (Some("Value"), _) => scalar::untyped(node).encode_to_vec(),
            (Some(name @ ("Struct" | "ListValue")), _) => match scalar::untyped(node).kind {
                Some(Untyped::StructValue(map)) if name == "Struct" => map.encode_to_vec(),
                Some(Untyped::ListValue(list)) if name == "ListValue" => list.encode_to_vec(),
                _ => self.fail(if name == "Struct" { "expected a map" } else { "expected a list" }),
            },
            (Some("Any"), Value::Map(entries)) if !entries.is_empty() => self.any(node),
            (_, Value::Map(entries)) => self.fields(message, entries),
            (Some("Duration"), _) => match node.as_str().and_then(scalar::duration) {
                Some(duration) => duration.encode_to_vec(),
                None => self.fail("expected a duration in seconds, such as 5s or 0.25s"),
            },
            (Some(wrapper), _) if wrapper.ends_with("Value") => {
                let mut out = Vec::new();
                message.fields().iter().for_each(|field| self.value(&mut out, field, node));
                out
            }
            _ => self.fail("expected a map of fields"),
        }
    }

    fn any(&mut self, node: &Node) -> Vec<u8> {
        let Some(url) = node.get("@type").and_then(Node::as_str) else {
            return self.fail("needs an @type");
        };
        let mut out = Vec::new();
        wire::put_bytes(&mut out, 1, url.as_bytes());
        if let Some(message) = Message::named(type_name(url)) {
            // A type that is not written as a map of fields stands under the key `value`.
            let boxed = node.get("value").filter(|_| message.name().starts_with("google.protobuf"));
            wire::put_bytes(&mut out, 2, &self.message(message, boxed.unwrap_or(node)));
        }
        out
    }

    fn fields(&mut self, message: &Message, entries: &[(Key, Node)]) -> Vec<u8> {
        let mut out = Vec::new();
        let mut seen: Vec<&Field> = Vec::new();
        for (Key { text: key, .. }, node) in entries {
            if key == "@type" && node.as_str().map(type_name) == Some(message.name()) {
                continue;
            }
            let Some(field) = message.fields().iter().find(|field| same_field(key, field.name()))
            else {
                self.unknown_field(message, key);
                continue;
            };
            if node.is_null() {
                continue;
            }
            let outer = self.path.len();
            self.path.push_field(field.name());
            let exclusive = matches!(field.shape, Shape::OneOf(_));
            if seen.iter().any(|other| other.number == field.number) {
                self.fail("is given twice, in different spellings");
            } else if let Some(other) = seen.iter().find(|o| exclusive && o.shape == field.shape) {
                self.fail(format!("cannot be set together with {}", other.name()));
            }
            seen.push(field);
            self.field(&mut out, field, node);
            self.path.truncate(outer);
        }
        out
    }

    fn field(&mut self, out: &mut Vec<u8>, field: &Field, node: &Node) {
        let outer = self.path.len();
        match (field.shape, field.message().map(Message::fields), node.as_map()) {
            (Shape::Single | Shape::OneOf(_), ..) => self.value(out, field, node),
            (Shape::List, ..) => {
                let items = node.as_list().unwrap_or(std::slice::from_ref(node));
                for (index, item) in items.iter().enumerate() {
                    self.path.push_index(index);
                    self.value(out, field, item);
                    self.path.truncate(outer);
                }
            }
            (Shape::Map, Some([key_field, value_field]), Some(entries)) => {
                for (key, value) in entries {
                    self.path.push_key(&key.text);
                    let mut entry = Vec::new();
                    let key = Scalar { text: key.text.clone(), quoted: true };
                    self.scalar(&mut entry, key_field, &key);
                    self.value(&mut entry, value_field, value);
                    wire::put_bytes(out, field.number, &entry);
                    self.path.truncate(outer);
                }
            }
            (Shape::Map, ..) => _ = self.fail("expected a map"),
        }
    }

    fn value(&mut self, out: &mut Vec<u8>, field: &Field, node: &Node) {
        match (field.message(), &node.value) {
            (Some(message), _) => wire::put_bytes(out, field.number, &self.message(message, node)),
            (None, Value::Scalar(scalar)) => self.scalar(out, field, scalar),
            (None, _) => _ = self.fail("expected a single value"),
        }
    }

    fn scalar(&mut self, out: &mut Vec<u8>, field: &Field, scalar: &Scalar) {
        if let Err(expected) = scalar::put(out, field, scalar) {
            self.fail(expected);
        }
    }

    fn unknown_field(&mut self, message: &Message, key: &str) {
        let mut text = format!("{} has no field {key:?}", message.name());
        if let Some(near) = nearest(key, message.fields().iter().map(Field::name)) {
            text = format!("{text}; did you mean {near}?");
        }
        self.errors.push(Diagnostic::error(Code::Invalid, self.path.join(key), text));
    }

    /// Returns an empty message, to stand in for the one that could not be read.
    fn fail(&mut self, message: impl Into<String>) -> Vec<u8> {
        self.errors.push(Diagnostic::error(Code::Invalid, self.path.to_string(), message));
        Vec::new()
    }
}

/// The name that the key is most likely a slip for, in either spelling.
fn nearest<'a>(key: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |text: &str| text.replace(['_', '-'], "").to_ascii_lowercase();
    let key = letters(key);
    names
        .filter(|name| name.len() + 2 >= key.len())
        .map(|name| (strsim::osa_distance(&key, &letters(name)), name))
        .min()
        .and_then(|(distance, name)| (distance <= 2).then_some(name))
}
