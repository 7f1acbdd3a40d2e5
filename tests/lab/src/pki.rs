//! Certificate authorities, and the identities that they issue.

use std::time::{SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, date_time_ymd,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

pub struct Ca {
    /// The root to trust, as PEM.
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
    /// What a leaf must send along to reach the root.
    intermediates: String,
    keys: KeyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    P256,
    /// What Kuma's built-in CA uses. Slow to generate.
    Rsa2048,
}

/// A certificate chain and its key, as PEM.
#[derive(Clone)]
pub struct Identity {
    pub chain: String,
    pub key: String,
}

impl Ca {
    /// A root with P-256 keys. Two of the same name are still strangers to each other.
    pub fn new(name: &str) -> Self {
        Self::with_keys(name, KeyKind::P256)
    }

    /// A root that uses this kind of key for itself and for all that it issues.
    pub fn with_keys(name: &str, keys: KeyKind) -> Self {
        let (params, key) = (authority(name), keys.generate());
        let pem = params.self_signed(&key).unwrap().pem();
        Self { pem, issuer: Issuer::new(params, key), intermediates: String::new(), keys }
    }

    /// A CA below this one, with the same root.
    pub fn intermediate(&self, name: &str) -> Self {
        let (params, key) = (authority(name), self.keys.generate());
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Self {
            pem: self.pem.clone(),
            issuer: Issuer::new(params, key),
            intermediates: certificate + &self.intermediates,
            keys: self.keys,
        }
    }

    /// A certificate for servers and clients, with an empty subject as Kuma's have. Each SAN is a
    /// URI, an IP address or a DNS name (a wildcard too), by its look.
    pub fn issue(&self, sans: &[&str]) -> Identity {
        self.sign(leaf(sans))
    }

    pub fn issue_expired(&self, sans: &[&str]) -> Identity {
        let mut params = leaf(sans);
        params.not_after = date_time_ymd(2021, 1, 1);
        self.sign(params)
    }

    /// Valid up to the whole second in which `end` falls.
    pub fn issue_until(&self, sans: &[&str], end: SystemTime) -> Identity {
        let mut params = leaf(sans);
        params.not_after = date_time_ymd(1970, 1, 1) + end.duration_since(UNIX_EPOCH).unwrap();
        self.sign(params)
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = self.keys.generate();
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity { chain: certificate + &self.intermediates, key: key.serialize_pem() }
    }
}

impl KeyKind {
    fn generate(self) -> KeyPair {
        match self {
            Self::P256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            Self::Rsa2048 => {
                KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)
            }
        }
        .unwrap()
    }
}

impl Identity {
    pub fn self_signed(sans: &[&str]) -> Self {
        let key = KeyKind::P256.generate();
        Self { chain: leaf(sans).self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    /// The leaf first.
    pub(crate) fn certificates(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.chain.as_bytes()).map(Result::unwrap).collect()
    }

    pub(crate) fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }
}

fn authority(name: &str) -> CertificateParams {
    let mut params = nameless();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn leaf(sans: &[&str]) -> CertificateParams {
    let mut params = nameless();
    params.subject_alt_names = sans.iter().map(|text| san(text)).collect();
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    params
}

fn nameless() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.not_before = date_time_ymd(2020, 1, 1);
    params.not_after = date_time_ymd(2100, 1, 1);
    params
}

fn san(text: &str) -> SanType {
    match text.parse() {
        Ok(address) => SanType::IpAddress(address),
        Err(_) if text.contains("://") => SanType::URI(text.try_into().unwrap()),
        Err(_) => SanType::DnsName(text.try_into().unwrap()),
    }
}
