//! Tells the origin who the caller is, in `x-forwarded-client-cert`.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{
    config::{CertificateDetails, Claims, ClientCertificateHeader},
    tls::Peer,
};

static HEADER: HeaderName = HeaderName::from_static("x-forwarded-client-cert");

/// Whether what the caller sent in the header may stay.
pub(super) fn believes(rules: &ClientCertificateHeader, peer: Option<&Peer>) -> bool {
    match rules.claims {
        Claims::Removed => false,
        Claims::KeptWithCertificate => peer.is_some(),
        Claims::Kept => true,
    }
}

pub(super) fn add(headers: &mut HeaderMap, rules: &ClientCertificateHeader, peer: Option<&Peer>) {
    let (Some(details), Some(peer)) = (rules.details, peer) else { return };
    let own = element(details, peer);
    let claimed = headers.get_all(&HEADER).into_iter().map(HeaderValue::as_bytes);
    let elements: Vec<_> = claimed.chain([own.as_bytes()]).collect();
    if let Ok(value) = HeaderValue::try_from(elements.join(&b',')) {
        headers.insert(&HEADER, value);
    }
}

fn element(details: CertificateDetails, peer: &Peer) -> String {
    let mut text = String::with_capacity(256);
    for uri in peer.own_uris.iter() {
        push_name(&mut text, "By=", uri);
    }
    text.extend(["Hash=", peer.digest(), ";"]);
    if details.certificate {
        push_pem(&mut text, "Cert=", peer.chain().take(1));
    }
    if details.chain {
        push_pem(&mut text, "Chain=", peer.chain());
    }
    if details.subject {
        // Its quotes and backslashes are escaped already.
        text.push_str("Subject=\"");
        push_escaped(&mut text, peer.names.subject.as_str(), b"");
        text.push_str("\";");
    }
    if details.uris {
        peer.names.uris.iter().for_each(|uri| push_name(&mut text, "URI=", uri));
        text.extend(peer.names.uris.is_empty().then_some("URI=;"));
    }
    if details.dns_names {
        peer.names.dns.iter().for_each(|name| push_name(&mut text, "DNS=", name));
    }
    text.pop();
    text
}

/// A name must not be able to pose as a further field or element.
fn push_name(text: &mut String, key: &str, name: &str) {
    text.push_str(key);
    push_escaped(text, name, b",;\"\\ ");
    text.push(';');
}

fn push_pem<'a>(text: &mut String, key: &str, certificates: impl Iterator<Item = &'a [u8]>) {
    text.extend([key, "\""]);
    for certificate in certificates {
        let lines: String = certificate.chunks(48).map(|it| STANDARD.encode(it) + "\n").collect();
        let pem = format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
        push_escaped(text, &pem, b" +/=");
    }
    text.push_str("\";");
}

/// Percent-encodes the `special` bytes, and any that is not printable ASCII.
fn push_escaped(text: &mut String, value: &str, special: &[u8]) {
    for byte in value.bytes() {
        match byte {
            b' '..=b'~' if !special.contains(&byte) => text.push(byte.into()),
            _ => text.push_str(&format!("%{byte:02X}")),
        }
    }
}
