//! Finds certificates and keys in PEM as tools write it and people paste it.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};

use super::trust::Role;

/// None of these quotes its input, which may be a key.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum PemError {
    #[error("found no PEM certificate")]
    NoCertificate,
    #[error("found no PEM private key")]
    NoKey,
    #[error("a PEM block is cut short, or is not base64")]
    Damaged,
    #[error("the private key is encrypted; decrypt it with `openssl pkey`")]
    Encrypted,
    #[error("the private key is in OpenSSH's format; convert it with `ssh-keygen -p -m PKCS8`")]
    OpenSsh,
    #[error("found DER, not PEM; convert it with `openssl x509` or `openssl pkey -inform DER`")]
    Der,
    #[error("found PKCS#12, not PEM; convert it with `openssl pkcs12 -nodes`")]
    Pkcs12,
    #[error("found PKCS#7, not certificates; convert it with `openssl pkcs7 -print_certs`")]
    Pkcs7,
    #[error("found UTF-16 text; save it as UTF-8")]
    Utf16,
    #[error("every certificate is marked as not trusted for TLS")]
    Distrusted,
    #[error("found a revocation list (X509 CRL), which would not be checked; remove it")]
    Revocations,
}

pub(super) struct Authority {
    pub der: CertificateDer<'static>,
    /// The peers that it may vouch for.
    pub roles: Vec<Role>,
}

impl From<CertificateDer<'static>> for Authority {
    fn from(der: CertificateDer<'static>) -> Self {
        Self { der, roles: Role::BOTH.into() }
    }
}

/// The certificates of a CA bundle. OpenSSL would enforce a revocation list among them.
pub(super) fn authorities(pem: &[u8]) -> Result<Vec<Authority>, PemError> {
    match blocks(&text(pem)?)?.iter().any(|block| block.label.ends_with("CRL")) {
        true => Err(PemError::Revocations),
        false => with_roles(pem),
    }
}

/// At least one, in the order of the text.
pub(super) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    Ok(with_roles(pem)?.into_iter().map(|certificate| certificate.der).collect())
}

fn with_roles(pem: &[u8]) -> Result<Vec<Authority>, PemError> {
    let (mut found, mut if_none) = (Vec::new(), PemError::NoCertificate);
    for block in blocks(&text(pem)?)? {
        match block.label {
            "CERTIFICATE" | "X509 CERTIFICATE" => {
                found.push(CertificateDer::from(block.decode()?).into())
            }
            "TRUSTED CERTIFICATE" => {
                let mut der = block.decode()?;
                let (settings, _) = Any::from_der(&der).map_err(|_| PemError::Damaged)?;
                let roles = trusted_roles(settings).ok_or(PemError::Damaged)?;
                if !roles.is_empty() {
                    der.truncate(der.len() - settings.len());
                    found.push(Authority { der: der.into(), roles });
                }
                if_none = PemError::Distrusted;
            }
            "PKCS7" => if_none = PemError::Pkcs7,
            _ => {}
        }
    }
    if found.is_empty() { Err(if_none) } else { Ok(found) }
}

/// The first, if there are several.
pub(super) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, PemError> {
    let text = text(pem)?;
    let block = blocks(&text)?.into_iter().find(|block| block.label.ends_with("PRIVATE KEY"));
    let block = block.ok_or(PemError::NoKey)?;
    match block.label {
        "ENCRYPTED PRIVATE KEY" => Err(PemError::Encrypted),
        _ if block.body.contains(",ENCRYPTED") => Err(PemError::Encrypted),
        "OPENSSH PRIVATE KEY" => Err(PemError::OpenSsh),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(block.decode()?.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(block.decode()?.into())),
        _ => Ok(PrivateKeyDer::Pkcs8(block.decode()?.into())),
    }
}

struct Block<'a> {
    label: &'a str,
    body: &'a str,
}

impl Block<'_> {
    fn decode(&self) -> Result<Vec<u8>, PemError> {
        let base64: String = self.body.split_whitespace().collect();
        BASE64_STANDARD_NO_PAD.decode(base64.trim_end_matches('=')).map_err(|_| PemError::Damaged)
    }
}

fn text(pem: &[u8]) -> Result<String, PemError> {
    // Files that were joined each bring their own BOM.
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
    match pem {
        _ if text.contains(BEGIN) => Ok(text),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(PemError::Utf16),
        // A sequence, of a stated or an open length, that starts with the version, 3.
        [0x30, 0x82, _, _, 2, 1, 3, ..] | [0x30, 0x80, 2, 1, 3, ..] => Err(PemError::Pkcs12),
        _ if Any::from_der(pem).is_ok_and(|(_, any)| any.tag() == Tag::Sequence) => {
            Err(PemError::Der)
        }
        _ => Ok(text),
    }
}

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";

/// A block starts a line, or follows another that had no final newline. Any other is in a comment.
fn blocks(text: &str) -> Result<Vec<Block<'_>>, PemError> {
    let mut pieces = text.split(BEGIN);
    let mut starts_block = pieces.next().is_some_and(ends_in_blank_line);
    let mut blocks = Vec::new();
    for piece in pieces {
        if !starts_block {
            starts_block = piece.contains('\n') && ends_in_blank_line(piece);
            continue;
        }
        let (label, rest) = piece.split_once(DASHES).ok_or(PemError::Damaged)?;
        let end = format!("-----END {label}{DASHES}");
        let (body, after) = rest.split_once(&end).ok_or(PemError::Damaged)?;
        blocks.push(Block { label, body });
        starts_block = ends_in_blank_line(after);
    }
    Ok(blocks)
}

fn ends_in_blank_line(text: &str) -> bool {
    text.rsplit(['\n', '\r']).next().is_some_and(|line| line.trim().is_empty())
}

/// Reads what OpenSSL appends to a trusted certificate: the purposes that it is trusted for, and
/// under the tag `[0]` those that it is not. Some system bundles list distrusted CAs in this way.
fn trusted_roles(settings: &[u8]) -> Option<Vec<Role>> {
    const ANY_PURPOSE: &[u8] = &[0x55, 0x1d, 0x25, 0];
    let mut roles = Vec::from(Role::BOTH);
    if settings.is_empty() {
        return Some(roles);
    }
    let has = |list: &[Any<'_>], role: &Role| {
        list.iter().any(|listed| [role.purpose(), ANY_PURPOSE].contains(&listed.data))
    };
    for setting in items(Any::from_der(settings).ok()?.1.data)? {
        match (setting.class(), setting.tag()) {
            (Class::Universal, Tag::Sequence) => {
                let trusted = items(setting.data)?;
                roles.retain(|role| has(&trusted, role));
            }
            // One that is distrusted for either side of TLS is not believed on the other.
            (Class::ContextSpecific, Tag(0)) => {
                let rejected = items(setting.data)?;
                roles.retain(|_| !Role::BOTH.iter().any(|role| has(&rejected, role)));
            }
            _ => {}
        }
    }
    Some(roles)
}

fn items(mut sequence: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut items = Vec::new();
    while !sequence.is_empty() {
        let (rest, item) = Any::from_der(sequence).ok()?;
        items.push(item);
        sequence = rest;
    }
    Some(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "-----BEGIN CERTIFICATE-----\nAQID\nBA==\n-----END CERTIFICATE-----\n";

    fn count(pem: &str) -> Result<usize, PemError> {
        let found = certificates(pem.as_bytes())?;
        assert!(found.iter().all(|der| **der == [1, 2, 3, 4]), "{pem}");
        Ok(found.len())
    }

    #[test]
    fn the_way_that_a_file_was_saved_changes_nothing() {
        for one in [
            ONE.replace('\n', "\r\n"),
            ONE.replace('\n', " "),
            ONE.replace('\n', " \n\t  "),
            ONE.trim_end().to_owned(),
            format!("\u{feff}{ONE}"),
            format!("# Café\nBag Attributes\n    localKeyID: 01\nsubject=CN = a\n{ONE}\n"),
        ] {
            assert_eq!(count(&one.repeat(2)), Ok(2), "{one}");
        }
    }

    #[test]
    fn a_certificate_that_is_commented_out_is_not_read() {
        let lines: String = ONE.lines().map(|line| format!("# {line}\n")).collect();
        let one_line = format!("# {}\n", ONE.replace('\n', " ").repeat(2));
        for comment in [lines, one_line, format!("#{ONE}")] {
            assert_eq!(count(&comment), Err(PemError::NoCertificate));
            assert_eq!(count(&format!("{ONE}{comment}{ONE}")), Ok(2));
        }
    }

    #[test]
    fn a_bundle_that_is_cut_short_or_garbled_is_refused_whole() {
        for rest in [ONE.replace("-----END", ""), ONE.replace("AQID", "AQ!D")] {
            assert_eq!(count(&format!("{ONE}{rest}")), Err(PemError::Damaged));
        }
    }
}
