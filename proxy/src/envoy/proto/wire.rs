//! Reads and writes the fields of an encoded message, without knowing its type.

use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};

/// The number of each field, with its content if that is a string or a message. Stops at the first
/// malformed field, which decoding the message reports.
pub(crate) fn fields(body: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    raw_fields(body).map(|(number, wire_type, content)| match wire_type {
        WireType::LengthDelimited => (number, content),
        _ => (number, &[][..]),
    })
}

/// Like [`fields`], with the encoded value of a number too.
pub(crate) fn raw_fields(mut body: &[u8]) -> impl Iterator<Item = (u32, WireType, &[u8])> {
    std::iter::from_fn(move || {
        if body.is_empty() {
            return None;
        }
        let (number, wire_type) = decode_key(&mut body).ok()?;
        if wire_type == WireType::StartGroup {
            skip_field(wire_type, number, &mut body, DecodeContext::default()).ok()?;
            return Some((number, wire_type, &[][..]));
        }
        Some((number, wire_type, take(wire_type, &mut body)?))
    })
}

/// Splits one value off the front of `body`.
pub(crate) fn take<'a>(wire_type: WireType, body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match wire_type {
        WireType::LengthDelimited => usize::try_from(decode_varint(body).ok()?).ok()?,
        WireType::Varint => body.iter().position(|byte| *byte < 0x80)? + 1,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    body.split_off(..length)
}

/// The content of a string or message field, which is empty if the field is absent.
pub(crate) fn field(body: &[u8], number: u32) -> &[u8] {
    fields(body).filter(|field| field.0 == number).last().map_or(&[], |field| field.1)
}

/// The items of a list of messages, and the message without them. What is malformed stays in it.
pub(crate) fn take_out(mut body: &[u8], list: u32) -> (Vec<&[u8]>, Vec<u8>) {
    let (mut items, mut rest) = (Vec::new(), Vec::new());
    loop {
        let mut after = body;
        let Ok((number, wire_type)) = decode_key(&mut after) else { break };
        let Some(content) = take(wire_type, &mut after) else { break };
        match (number, wire_type) == (list, WireType::LengthDelimited) {
            true => items.push(content),
            false => rest.extend(body.iter().take(body.len() - after.len())),
        }
        body = after;
    }
    rest.extend_from_slice(body);
    (items, rest)
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, number: u32, content: &[u8]) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(content.len() as u64, out);
    out.extend_from_slice(content);
}

pub(crate) fn put_varint(out: &mut Vec<u8>, number: u32, value: u64) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value, out);
}
