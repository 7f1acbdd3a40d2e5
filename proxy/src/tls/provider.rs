//! The cipher suites, key exchanges and versions that a context offers.

use std::sync::{Arc, LazyLock};

use rustls::{
    CipherSuite as Id, SupportedCipherSuite, SupportedProtocolVersion, Tls12CipherSuite,
    Tls13CipherSuite,
    crypto::{
        CipherSuiteCommon, CryptoProvider, SupportedKxGroup,
        aws_lc_rs::{self, cipher_suite, kx_group},
    },
    version,
};

use super::alias::TranscriptHash;
use crate::config::{CipherSuite, KeyExchange, TlsParameters, TlsVersion};

/// Everything on offer, best first. AES-128 leads, as in Envoy: it is the cheapest.
pub(super) static FULL: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let suites = [
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    ];
    Arc::new(CryptoProvider {
        cipher_suites: suites.map(with_transcript_hash).to_vec(),
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..aws_lc_rs::default_provider()
    })
});

/// Leaks, once for each suite, because rustls wants them `'static`.
fn with_transcript_hash(suite: SupportedCipherSuite) -> SupportedCipherSuite {
    let wrap = |common: &CipherSuiteCommon| CipherSuiteCommon {
        hash_provider: Box::leak(Box::new(TranscriptHash(common.hash_provider))),
        ..*common
    };
    match suite {
        SupportedCipherSuite::Tls12(suite) => {
            SupportedCipherSuite::Tls12(Box::leak(Box::new(Tls12CipherSuite {
                common: wrap(&suite.common),
                ..*suite
            })))
        }
        SupportedCipherSuite::Tls13(suite) => {
            SupportedCipherSuite::Tls13(Box::leak(Box::new(Tls13CipherSuite {
                common: wrap(&suite.common),
                ..*suite
            })))
        }
    }
}

pub(super) fn provider(parameters: &TlsParameters) -> Arc<CryptoProvider> {
    let mut provider = FULL.clone();
    if !parameters.cipher_suites.is_empty() {
        let all = || FULL.cipher_suites.iter().copied();
        let chosen = parameters.cipher_suites.iter();
        let chosen = chosen.filter_map(|wanted| all().find(|suite| suite.suite() == id(*wanted)));
        Arc::make_mut(&mut provider).cipher_suites =
            all().filter(|suite| suite.tls13().is_some()).chain(chosen).collect();
    }
    if !parameters.key_exchanges.is_empty() {
        Arc::make_mut(&mut provider).kx_groups =
            parameters.key_exchanges.iter().map(group).collect();
    }
    provider
}

pub(super) fn versions(parameters: &TlsParameters) -> Vec<&'static SupportedProtocolVersion> {
    let allowed = parameters.min_version..=parameters.max_version;
    [(TlsVersion::V1_3, &version::TLS13), (TlsVersion::V1_2, &version::TLS12)]
        .into_iter()
        .filter_map(|(ours, theirs)| allowed.contains(&ours).then_some(theirs))
        .collect()
}

fn id(suite: CipherSuite) -> Id {
    match suite {
        CipherSuite::EcdsaAes128Gcm => Id::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        CipherSuite::EcdsaAes256Gcm => Id::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        CipherSuite::EcdsaChacha20 => Id::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        CipherSuite::RsaAes128Gcm => Id::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        CipherSuite::RsaAes256Gcm => Id::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        CipherSuite::RsaChacha20 => Id::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    }
}

fn group(exchange: &KeyExchange) -> &'static dyn SupportedKxGroup {
    match exchange {
        KeyExchange::X25519 => kx_group::X25519,
        KeyExchange::P256 => kx_group::SECP256R1,
        KeyExchange::P384 => kx_group::SECP384R1,
        KeyExchange::X25519MlKem768 => kx_group::X25519MLKEM768,
    }
}

/// A digest of several values, which cannot be confused with any other split of the same bytes.
pub(super) fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut digest = ::aws_lc_rs::digest::Context::new(&::aws_lc_rs::digest::SHA256);
    for part in parts {
        digest.update(&part.len().to_be_bytes());
        digest.update(part);
    }
    digest.finish().as_ref().try_into().unwrap_or_default()
}
