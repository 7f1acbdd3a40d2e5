//! A distinguished name as Envoy spells it: RFC 2253, in the manner of BoringSSL.

use std::{fmt::Write, sync::OnceLock};

use data_encoding::HEXUPPER;
use x509_parser::asn1_rs::{Any, Oid, Tag};

use super::outline::elements;

/// Any other attribute goes by its number, with its value in hexadecimal.
const SHORT_NAMES: [(&str, &str); 25] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.20", "telephoneNumber"),
    ("2.5.4.41", "name"),
    ("2.5.4.42", "GN"),
    ("2.5.4.43", "initials"),
    ("2.5.4.44", "generationQualifier"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.65", "pseudonym"),
    ("2.5.4.72", "role"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("1.2.840.113549.1.9.2", "unstructuredName"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// It is spelt out when it is first read, which for most callers is never.
#[derive(Clone, Debug, Default)]
pub(crate) struct Subject {
    der: Box<[u8]>,
    text: OnceLock<String>,
}

impl Subject {
    /// `der` is the contents of the name's sequence.
    pub(super) fn new(der: &[u8]) -> Self {
        Self { der: der.into(), text: OnceLock::new() }
    }

    pub(crate) fn as_str(&self) -> &str {
        self.text.get_or_init(|| spell(&self.der))
    }
}

/// Most specific part first, and escaped, so that one part cannot pose as several.
pub(super) fn spell(der: &[u8]) -> String {
    fn backwards(parts: impl Iterator<Item = String>, separator: &str) -> String {
        let mut parts = Vec::from_iter(parts);
        parts.reverse();
        parts.join(separator)
    }
    let attributes = |set| elements(set).filter_map(|(pair, _)| attribute(pair.data));
    backwards(elements(der).map(|(set, _)| backwards(attributes(set.data), "+")), ",")
}

fn attribute(pair: &[u8]) -> Option<String> {
    let mut pair = elements(pair);
    let number = Oid::new(pair.next()?.0.data.into()).to_id_string();
    let (value, whole) = pair.next()?;
    let name = SHORT_NAMES.iter().find(|(known, _)| *known == number).map(|(_, name)| *name);
    let value = match name.and_then(|_| decode(&value)) {
        Some(text) => escape(&text),
        None => format!("#{}", HEXUPPER.encode(whole)),
    };
    Some(format!("{}={value}", name.unwrap_or(&number)))
}

/// `None` for what is not text.
fn decode(value: &Any<'_>) -> Option<String> {
    let width = match value.tag() {
        Tag::Utf8String => return String::from_utf8(value.data.to_vec()).ok(),
        Tag::PrintableString | Tag::Ia5String | Tag::T61String | Tag::NumericString => 1,
        Tag::BmpString => 2,
        Tag::UniversalString => 4,
        _ => return None,
    };
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | u32::from(*byte));
    value.data.chunks(width).map(number).map(char::from_u32).collect()
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (at, byte) in text.bytes().enumerate() {
        let (is_first, is_last) = (at == 0, at + 1 == text.len());
        let is_special = match byte {
            b' ' => is_first || is_last,
            b'#' => is_first,
            _ => b",+\"\\<>;".contains(&byte),
        };
        if (b' '..=b'~').contains(&byte) {
            escaped.extend(is_special.then_some('\\').into_iter().chain([char::from(byte)]));
        } else {
            let _infallible = write!(escaped, "\\{byte:02X}");
        }
    }
    escaped
}
