//! Finds the parts of a certificate that webpki does not show, and decodes only those asked for.
//!
//! A handshake has no time for x509-parser, which decodes every name and extension.

use std::iter;

use x509_parser::{
    asn1_rs::{Any, Class, FromDer, Tag},
    certificate::Validity,
};

/// The first byte of `keyUsage` (RFC 5280, section 4.2.1.3).
pub(super) mod key_usage {
    pub(crate) const DIGITAL_SIGNATURE: u8 = 0x80;
    pub(crate) const KEY_ENCIPHERMENT: u8 = 0x20;
    pub(crate) const KEY_AGREEMENT: u8 = 0x08;
    pub(crate) const KEY_CERT_SIGN: u8 = 0x04;
    pub(crate) const CRL_SIGN: u8 = 0x02;
}

const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 17];

pub(super) struct Outline<'a> {
    validity: &'a [u8],
    /// The contents of its sequence.
    pub subject: &'a [u8],
    /// A whole `SubjectPublicKeyInfo`.
    pub key: &'a [u8],
    extensions: &'a [u8],
}

impl<'a> Outline<'a> {
    /// Of any version.
    pub(super) fn of(certificate: &'a [u8]) -> Option<Self> {
        let fields = elements(contents(contents(certificate)?)?);
        // The version may be left out. The serial number, the algorithm and the issuer follow.
        let mut fields = fields.skip_while(|(field, _)| is_tagged(field, 0)).skip(3);
        let (validity, subject, key) = (fields.next()?.1, fields.next()?.0.data, fields.next()?.1);
        let extensions = match fields.find(|(field, _)| is_tagged(field, 3)) {
            Some((field, _)) => contents(field.data)?,
            None => &[],
        };
        Some(Self { validity, subject, key, extensions })
    }

    /// In seconds since 1970.
    pub(super) fn expiry(&self) -> Option<i64> {
        Some(Validity::from_der(self.validity).ok()?.1.not_after.timestamp())
    }

    /// `None` if it has no such limit.
    fn key_usage(&self) -> Option<u8> {
        // A bit string starts with the number of its unused bits.
        Some(contents(self.extension(KEY_USAGE)?).and_then(|bits| bits.get(1)).map_or(0, |it| *it))
    }

    /// Whether its key may be used in at least one of these ways.
    pub(super) fn may(&self, usages: u8) -> bool {
        self.key_usage().is_none_or(|allowed| allowed & usages != 0)
    }

    pub(super) fn alternative_names(&self) -> Option<&'a [u8]> {
        self.extension(SUBJECT_ALT_NAME)
    }

    fn extension(&self, oid: &[u8]) -> Option<&'a [u8]> {
        elements(self.extensions).find_map(|(extension, _)| {
            let mut parts = elements(extension.data).map(|(part, _)| part.data);
            parts.next().filter(|id| *id == oid).and_then(|_| parts.last())
        })
    }
}

/// The values in `der`, each with all of its bytes, as far as they are sound.
pub(super) fn elements(mut der: &[u8]) -> impl Iterator<Item = (Any<'_>, &[u8])> {
    iter::from_fn(move || {
        let (rest, value) = Any::from_der(der).ok()?;
        Some((value, der.split_off(..der.len() - rest.len())?))
    })
}

/// Of the first value in `der`.
fn contents(der: &[u8]) -> Option<&[u8]> {
    Some(Any::from_der(der).ok()?.1.data)
}

fn is_tagged(value: &Any<'_>, tag: u32) -> bool {
    (value.class(), value.tag()) == (Class::ContextSpecific, Tag(tag))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose};
    use x509_parser::certificate::X509Certificate;

    use super::*;
    use crate::tls::Names;

    #[test]
    fn it_agrees_with_a_full_parser_and_no_damage_makes_it_panic() {
        let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::CrlSign];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let sound = params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec();

        let (ours, full) = (Outline::of(&sound).unwrap(), X509Certificate::from_der(&sound));
        let full = full.unwrap().1;
        assert_eq!(ours.key, full.public_key().raw);
        assert_eq!(Some(ours.subject), contents(full.subject().as_raw()));
        assert_eq!(ours.expiry(), Some(full.validity().not_after.timestamp()));
        assert_eq!(ours.key_usage(), Some(key_usage::DIGITAL_SIGNATURE | key_usage::CRL_SIGN));

        let mut random = fastrand::Rng::with_seed(1);
        let still_named = (0..5000).filter(|_| {
            let mut damaged = sound.clone();
            damaged[random.usize(..sound.len())] = random.u8(..);
            let Some(outline) = Outline::of(&damaged) else { return false };
            let _ = (outline.expiry(), outline.key_usage());
            Names::of(&outline).is_some_and(|names| !names.subject.as_str().contains('\n'))
        });
        assert!(still_named.count() > 2500);
    }
}
