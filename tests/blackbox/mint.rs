//! Certificates that the lab's CA would not issue.

use postern_lab::Identity;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, SanType,
};

/// The one name of a [`leaf`].
pub(crate) const ID: &str = "spiffe://shop/web";

pub(crate) struct Minted {
    /// Its chain leaves out the root, unless it is the root.
    pub identity: Identity,
    issuer: Issuer<'static, KeyPair>,
    is_root: bool,
}

pub(crate) fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// For either side of TLS.
pub(crate) fn leaf() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, "web");
    params.subject_alt_names = vec![SanType::URI(ID.try_into().unwrap())];
    params.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature];
    params
}

pub(crate) fn changed(
    mut params: CertificateParams,
    change: impl FnOnce(&mut CertificateParams),
) -> CertificateParams {
    change(&mut params);
    params
}

/// Envoy's default curves leave out P-384, which is rcgen's default.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

impl Minted {
    pub(crate) fn self_signed(params: CertificateParams) -> Self {
        let key = new_key();
        let chain = params.self_signed(&key).unwrap().pem();
        let identity = Identity { chain, key: key.serialize_pem() };
        Self { identity, issuer: Issuer::new(params, key), is_root: true }
    }

    pub(crate) fn issue(&self, params: CertificateParams) -> Self {
        let key = new_key();
        let above = if self.is_root { "" } else { self.pem() };
        let chain = params.signed_by(&key, &self.issuer).unwrap().pem() + above;
        let identity = Identity { chain, key: key.serialize_pem() };
        Self { identity, issuer: Issuer::new(params, key), is_root: false }
    }

    pub(crate) fn pem(&self) -> &str {
        &self.identity.chain
    }
}

/// The certificate with its DER edited, which spoils its signature.
pub(crate) fn edited(pem: &str, label: &str, edit: impl FnOnce(&mut Vec<u8>)) -> String {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let text = String::from_iter(pem.lines().filter(|line| !line.starts_with('-')));
    let mut der = BASE64_STANDARD.decode(text).unwrap();
    edit(&mut der);
    let text = BASE64_STANDARD.encode(der);
    let lines = Vec::from_iter(text.as_bytes().chunks(64).map(String::from_utf8_lossy));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
