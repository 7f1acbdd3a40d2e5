//! TLS versions, cipher suites and key exchanges.

use envoy_types::pb::envoy::extensions::transport_sockets::tls::v3::{
    self as pb, tls_parameters::TlsProtocol,
};

use super::report::{Report, take};
use crate::config::{CipherSuite, Code, KeyExchange, TlsParameters, TlsVersion};

const CIPHER_SUITES: [(&str, CipherSuite); 6] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", CipherSuite::EcdsaAes128Gcm),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", CipherSuite::EcdsaAes256Gcm),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", CipherSuite::EcdsaChacha20),
    ("ECDHE-RSA-AES128-GCM-SHA256", CipherSuite::RsaAes128Gcm),
    ("ECDHE-RSA-AES256-GCM-SHA384", CipherSuite::RsaAes256Gcm),
    ("ECDHE-RSA-CHACHA20-POLY1305", CipherSuite::RsaChacha20),
];

const KEY_EXCHANGES: [(&str, KeyExchange); 6] = [
    ("X25519", KeyExchange::X25519),
    ("P-256", KeyExchange::P256),
    ("prime256v1", KeyExchange::P256),
    ("P-384", KeyExchange::P384),
    ("secp384r1", KeyExchange::P384),
    ("X25519MLKEM768", KeyExchange::X25519MlKem768),
];

pub(super) fn parameters(
    cx: &mut Report,
    mut pb: pb::TlsParameters,
    default_max: TlsVersion,
) -> TlsParameters {
    let min_version = match take!(cx.variant, pb.tls_minimum_protocol_version) {
        Some(TlsProtocol::TlSv13) => TlsVersion::V1_3,
        Some(TlsProtocol::TlSv10 | TlsProtocol::TlSv11) => {
            let message = "allows TLS below 1.2, which is never negotiated";
            cx.warn_at("tls_minimum_protocol_version", Code::Insecure, message);
            TlsVersion::V1_2
        }
        Some(TlsProtocol::TlsAuto | TlsProtocol::TlSv12) | None => TlsVersion::V1_2,
    };
    let max_version = match take!(cx.variant, pb.tls_maximum_protocol_version) {
        Some(TlsProtocol::TlSv13) => TlsVersion::V1_3,
        Some(TlsProtocol::TlSv12) => TlsVersion::V1_2,
        Some(TlsProtocol::TlSv10 | TlsProtocol::TlSv11) => {
            let message = "TLS below 1.2 is not supported";
            cx.error_at("tls_maximum_protocol_version", Code::Unsupported, message);
            min_version
        }
        Some(TlsProtocol::TlsAuto) | None => default_max.max(min_version),
    };
    if min_version > max_version {
        cx.error(Code::Invalid, "the minimum version is above the maximum");
    }
    let cipher_suites = take!(cx.field, pb.cipher_suites, |cx, names| match min_version {
        TlsVersion::V1_2 => choose(cx, &names, &CIPHER_SUITES),
        TlsVersion::V1_3 => Vec::new(),
    });
    let key_exchanges =
        take!(cx.field, pb.ecdh_curves, |cx, names| choose(cx, &names, &KEY_EXCHANGES));
    cx.finish(&pb);
    TlsParameters { min_version, max_version, cipher_suites, key_exchanges, alpn: Vec::new() }
}

/// Leaves out what rustls lacks, as long as something remains: an empty list would allow all.
fn choose<T: Copy + PartialEq>(cx: &mut Report, list: &[String], known: &[(&str, T)]) -> Vec<T> {
    let mut chosen = Vec::new();
    // `[A|B]` is a group of equal preference.
    let names = list.iter().flat_map(|item| item.split([':', '[', '|', ']']));
    for name in names.filter(|name| !name.is_empty()) {
        match known.iter().find(|(known, _)| *known == name) {
            Some((_, choice)) if chosen.contains(choice) => {}
            Some((_, choice)) => chosen.push(*choice),
            None if name.starts_with(['!', '-']) => {
                cx.error(Code::Unsupported, format!("the exclusion {name:?} is not supported"));
            }
            None => {
                cx.warn(Code::Unsupported, format!("{name:?} is not supported, and is left out"))
            }
        }
    }
    if chosen.is_empty() && !list.is_empty() {
        cx.error(Code::Unsupported, "none of these is supported");
    }
    chosen
}
