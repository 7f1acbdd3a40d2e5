//! Checks that a peer holds its certificate's key.
//!
//! rustls would parse the whole certificate again for this, and refuse one of version 1, or with an
//! unknown critical extension, even where it is pinned or nothing is to be verified.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, PeerMisbehaved,
    client::danger::HandshakeSignatureValid,
    crypto::verify_tls13_signature_with_raw_key,
    pki_types::{CertificateDer, SubjectPublicKeyInfoDer},
};
use webpki::RawPublicKeyEntity;

use super::{outline::Outline, provider::FULL};

pub(super) fn tls13(
    message: &[u8],
    leaf: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let algorithms = &FULL.signature_verification_algorithms;
    verify_tls13_signature_with_raw_key(message, &key(leaf)?, signature, algorithms)
}

/// Here a scheme does not name its curve, so it may stand for several algorithms.
pub(super) fn tls12(
    message: &[u8],
    leaf: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let mut schemes = FULL.signature_verification_algorithms.mapping.iter();
    // ML-DSA, whose code points start here, is not defined for TLS 1.2.
    let is_allowed = u16::from(signature.scheme) < 0x0900;
    let (_, algorithms) = schemes
        .find(|(scheme, _)| is_allowed && *scheme == signature.scheme)
        .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    let key = key(leaf)?;
    let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let mut algorithms = algorithms.iter();
    match algorithms.any(|it| key.verify_signature(*it, message, signature.signature()).is_ok()) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

fn key<'a>(leaf: &'a CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'a>, Error> {
    Ok(Outline::of(leaf).ok_or(CertificateError::BadEncoding)?.key.into())
}
