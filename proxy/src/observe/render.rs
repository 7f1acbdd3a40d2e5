//! Fills in templates, as text or as JSON, so that a peer's bytes stay inside their field.

use serde_json::Value as Json;

use super::{
    Call,
    operators::{Value, value},
};
use crate::config::{Piece, Structure, Template};

/// The characters that formats put after a field to end it, apart from quotes and controls.
const DELIMITERS: [char; 7] = [' ', '|', ',', ';', '\'', ']', ')'];

pub(super) fn text(template: &Template, call: &Call, omit_empty: bool) -> String {
    let mut out = String::new();
    for (index, piece) in template.0.iter().enumerate() {
        let (operator, max_bytes) = match piece {
            Piece::Literal(literal) => {
                out.push_str(literal);
                continue;
            }
            Piece::Value { operator, max_bytes } => (operator, *max_bytes),
        };
        match value(operator, call) {
            None if omit_empty => {}
            None => out.push('-'),
            Some(Value::Number(number)) => out.push_str(&number.to_string()),
            Some(Value::Own(text)) => out.push_str(&lossy(text.as_bytes(), max_bytes)),
            Some(Value::Foreign(bytes)) => {
                let delimiter = match template.0.get(index + 1) {
                    Some(Piece::Literal(next)) => next.chars().next(),
                    _ => None,
                };
                let delimiter = delimiter.filter(|next| DELIMITERS.contains(next));
                escape(&mut out, cut(&bytes, max_bytes), delimiter);
            }
        }
    }
    out
}

/// A template of one operator gives that operator's own value. `None` if it has none.
pub(super) fn scalar(template: &Template, call: &Call, omit_empty: bool) -> Option<Json> {
    let [Piece::Value { operator, max_bytes }] = template.0.as_slice() else {
        return Some(text(template, call, omit_empty).into());
    };
    Some(match value(operator, call)? {
        Value::Number(number) => number.into(),
        Value::Own(text) => lossy(text.as_bytes(), *max_bytes).into(),
        Value::Foreign(bytes) => lossy(&bytes, *max_bytes).into(),
    })
}

/// As [`scalar`], where every value is a string.
pub(super) fn string(template: &Template, call: &Call) -> String {
    match scalar(template, call, false) {
        Some(Json::String(text)) => text,
        Some(number) => number.to_string(),
        None => "-".into(),
    }
}

/// With `omit_empty`, nulls are left out, and so are maps that lose all their members.
pub(super) fn tree(
    structure: &Structure,
    omit_empty: bool,
    leaf: &impl Fn(&Template) -> Json,
) -> Option<Json> {
    let branch = |inner| tree(inner, omit_empty, leaf);
    let filled = match structure {
        Structure::Text(template) => leaf(template),
        Structure::Constant(constant) => constant.clone(),
        Structure::List(items) => items.iter().filter_map(branch).collect(),
        Structure::Map(members) => {
            members.iter().filter_map(|(key, inner)| Some((key.clone(), branch(inner)?))).collect()
        }
    };
    let is_empty = filled.is_null() || filled.as_object().is_some_and(|map| map.is_empty());
    (!(omit_empty && is_empty)).then_some(filled)
}

fn cut(bytes: &[u8], max_bytes: Option<usize>) -> &[u8] {
    max_bytes.and_then(|max| bytes.get(..max)).unwrap_or(bytes)
}

pub(super) fn lossy(bytes: &[u8], max_bytes: Option<usize>) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(cut(bytes, max_bytes))
}

/// Writes as `\xNN` whatever could end the field or the line, or is not UTF-8.
fn escape(out: &mut String, bytes: &[u8], delimiter: Option<char>) {
    let hex = |out: &mut String, bytes: &[u8]| {
        out.extend(bytes.iter().map(|byte| format!("\\x{byte:02x}")));
    };
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let breaks_out = matches!(letter, '"' | '\\' | '\u{2028}' | '\u{2029}');
            if breaks_out || letter.is_control() || Some(letter) == delimiter {
                hex(out, letter.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                out.push(letter);
            }
        }
        hex(out, chunk.invalid());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_bytes_cannot_end_their_field_and_can_be_read_back() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(..)).collect();
            let mut escaped = String::new();
            escape(&mut escaped, &bytes, Some(' '));
            assert!(!escaped.contains(|it: char| it.is_control() || it == '"' || it == ' '));

            let mut parts = escaped.split("\\x");
            let mut restored = parts.next().unwrap().as_bytes().to_vec();
            for (digits, rest) in parts.map(|part| part.split_at(2)) {
                restored.push(u8::from_str_radix(digits, 16).unwrap());
                restored.extend(rest.bytes());
            }
            assert_eq!(restored, bytes);
        }
    }
}
