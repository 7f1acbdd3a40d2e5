//! TLS ClientHellos as bytes, for the names that rustls will neither send nor read.

use std::sync::Arc;

use bytes::Buf;
use rustls::ClientConnection;

use crate::tls::TlsSettings;

/// The first record of a handshake that asks for `sni`, whatever it is. It cannot be continued.
pub fn client_hello(sni: Option<&str>, alpn: &[&str]) -> Vec<u8> {
    let alpn = alpn.iter().map(|name| name.to_string()).collect();
    let mut config = TlsSettings { alpn, ..TlsSettings::default() }.client();
    config.enable_sni = sni.is_some();
    let stand_in = dns_name_of_length(sni.map_or(1, str::len));
    let name = stand_in.clone().try_into().unwrap();

    let mut record = Vec::new();
    ClientConnection::new(Arc::new(config), name).unwrap().write_tls(&mut record).unwrap();
    if let Some(sni) = sni {
        let start = record.len() - from_server_name(&record).unwrap().1.len();
        record[start..][..sni.len()].copy_from_slice(sni.as_bytes());
    }
    record
}

/// The SNI in a record that holds a whole ClientHello.
pub fn server_name(record: &[u8]) -> Option<String> {
    let (length, rest) = from_server_name(record)?;
    Some(String::from_utf8_lossy(&rest[..length]).into())
}

/// The length of the name, and the record from its first byte on.
fn from_server_name(mut rest: &[u8]) -> Option<(usize, &[u8])> {
    // The record's header, the message's header, the version and the random.
    rest.advance(5 + 4 + 2 + 32);
    // The session ID, the cipher suites and the compression methods.
    for length_bytes in [1, 2, 1] {
        let length = rest.get_uint(length_bytes);
        rest.advance(length as usize);
    }
    rest.advance(2);
    while rest.has_remaining() {
        let (extension, length) = (rest.get_u16(), rest.get_u16());
        if extension == 0 {
            // The list's length and the name's type.
            rest.advance(2 + 1);
            return Some((rest.get_u16().into(), rest));
        }
        rest.advance(length.into());
    }
    None
}

fn dns_name_of_length(length: usize) -> String {
    (1..=length).map(|at| if at % 32 == 0 && at < length { '.' } else { 'x' }).collect()
}
