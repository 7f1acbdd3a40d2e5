//! A certificate chain with its private key.

use std::sync::Arc;

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::{SecretError, alias::TranscriptKey, provider::FULL};

pub(crate) struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub(super) fn parse(chain: &[u8], key: &[u8]) -> Result<Self, SecretError> {
        let chain = certificates(chain).ok_or(SecretError::NoCertificate)?;
        // The parser's own errors can quote the key, so none is passed on.
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| SecretError::NoKey)?;
        match CertifiedKey::from_der(chain, key, &FULL) {
            Ok(certified) => Ok(Self(Arc::new(certified))),
            Err(rustls::Error::InconsistentKeys(_)) => Err(SecretError::KeyMismatch),
            Err(rustls::Error::InvalidCertificate(_)) => Err(SecretError::BadCertificate),
            Err(_) => Err(SecretError::BadKey),
        }
    }

    pub(super) fn as_server(&self) -> Arc<CertifiedKey> {
        self.0.clone()
    }

    pub(super) fn as_client(&self) -> CertifiedKey {
        CertifiedKey::new(self.0.cert.clone(), Arc::new(TranscriptKey(self.0.key.clone())))
    }
}

/// `None` unless the PEM is sound and holds at least one.
pub(super) fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().ok()?;
    (!certificates.is_empty()).then_some(certificates)
}
