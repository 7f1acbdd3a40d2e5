//! Judges a peer's certificate by its CA and its SANs. The SNI, which may be an alias, plays no part.

use std::{fmt, io, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use super::{
    Anchors, Loaded,
    alias::as_on_the_wire,
    findings::Findings,
    peer::Names,
    proof,
    provider::FULL,
    trust::{Chain, Role, store_for},
};
use crate::{
    config::SanMatch,
    net::{Cause, Failure},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Verifier {
    pub anchors: Loaded<Anchors>,
    /// One must be satisfied, unless there are none.
    pub names: Vec<SanMatch>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Untrusted {
    #[error("no certificate was presented")]
    Absent,
    #[error("the certificate is not signed by a trusted CA")]
    UnknownIssuer,
    #[error("the certificate or its CA has expired, or is not valid yet")]
    Expired,
    #[error("the certificate is for [{0}], which is not an accepted name")]
    Name(String),
    #[error("the certificate does not have SPIFFE IDs of exactly one trust domain")]
    NoSpiffeId,
    #[error("the certificate's trust domain, {0}, is not trusted")]
    Domain(String),
    #[error("the certificate has a DNS name that could pass for a URI")]
    DisguisedUri,
    #[error("the certificate's key usage does not allow this use")]
    Usage,
    #[error("the certificate is not acceptable: {0}")]
    Other(webpki::Error),
}

impl Verifier {
    /// Public certificates can list hundreds of names.
    const NAMES_IN_MESSAGE: usize = 5;

    /// For a peer whose `names` have been read before.
    pub(super) fn verify(
        &self,
        certificates: &[CertificateDer<'_>],
        names: &Names,
        role: Role,
        at: UnixTime,
    ) -> Result<(), Untrusted> {
        let (leaf, intermediates) = certificates.split_first().ok_or(Untrusted::Absent)?;
        self.verify_chain(&Chain::new(leaf, intermediates, role, at)?, names).map(drop)
    }

    /// Gives the time until which the verdict holds.
    fn verify_chain(&self, chain: &Chain<'_>, names: &Names) -> Result<i64, Untrusted> {
        let until = self.anchors.verify(chain, names)?;
        self.verify_names(names).map(|()| until)
    }

    /// Judges a caller by its names alone, as if the right CA had vouched for them.
    pub(crate) fn would_accept(&self, names: &Names) -> Result<(), Failure> {
        let known = match &*self.anchors {
            Anchors::Spiffe(stores) => store_for(stores, names).map(drop),
            _ => Ok(()),
        };
        let verdict = known.and_then(|()| self.verify_names(names));
        verdict.map_err(|why| Failure::new(Cause::CallerTls, why.to_string()))
    }

    fn verify_names(&self, names: &Names) -> Result<(), Untrusted> {
        if self.names.is_empty() || self.names.iter().any(|wanted| names.satisfy(wanted)) {
            return Ok(());
        }
        let presented: Vec<_> = names.alternatives().take(Self::NAMES_IN_MESSAGE).collect();
        Err(Untrusted::Name(presented.join(", ")))
    }
}

impl From<webpki::Error> for Untrusted {
    fn from(error: webpki::Error) -> Self {
        use webpki::Error::*;
        match error {
            // A CA of the same name but another key gives a bad signature.
            UnknownIssuer | InvalidSignatureForPublicKey => Self::UnknownIssuer,
            CertExpired { .. } | CertNotValidYet { .. } | InvalidCertValidity => Self::Expired,
            other => Self::Other(other),
        }
    }
}

impl From<Untrusted> for Error {
    fn from(reason: Untrusted) -> Self {
        Self::InvalidCertificate(match reason {
            // These have alerts of their own, which tell the peer what to fix.
            Untrusted::UnknownIssuer => CertificateError::UnknownIssuer,
            Untrusted::Expired => CertificateError::Expired,
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the origin insists on TLS renegotiation, which is not supported")]
pub(super) struct Renegotiation;

impl From<Renegotiation> for io::Error {
    fn from(reason: Renegotiation) -> Self {
        Self::other(Error::Other(OtherError(Arc::new(reason))))
    }
}

/// What went wrong on a TLS connection, in plain words.
pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            Untrusted::UnknownIssuer.to_string()
        }
        Error::InvalidCertificate(CertificateError::Expired) => Untrusted::Expired.to_string(),
        Error::InvalidCertificate(CertificateError::Other(reason)) | Error::Other(reason) => {
            reason.to_string()
        }
        Error::NoCertificatesPresented => Untrusted::Absent.to_string(),
        Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "the peer does not speak TLS".to_owned()
        }
        other => other.to_string(),
    }
}

/// The failure that an error on a connection to an origin stands for, if TLS was its cause. In
/// TLS 1.3 an origin's refusal of our certificate comes only after the handshake.
pub(crate) fn origin_failure(error: &io::Error) -> Option<Failure> {
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let cause = match error {
        Error::InvalidCertificate(_) => Cause::TlsCertificate,
        Error::AlertReceived(_) => Cause::TlsAlert,
        _ => Cause::TlsProtocol,
    };
    Some(Failure::new(cause, describe(error)))
}

/// In TLS 1.3 such an alert follows the handshake, but the origin has still read nothing.
pub(crate) fn refuses_our_certificate(error: &io::Error) -> bool {
    use rustls::AlertDescription::*;
    matches!(
        error.get_ref().and_then(|error| error.downcast_ref()),
        Some(Error::AlertReceived(
            BadCertificate
                | CertificateExpired
                | CertificateRequired
                | CertificateRevoked
                | CertificateUnknown
                | UnknownCA
                | UnsupportedCertificate
        ))
    )
}

/// A verifier as rustls wants it. With none, any certificate passes, though the peer must still
/// prove that it holds the key.
pub(super) struct Hook {
    pub verifier: Option<Verifier>,
    pub mandatory: bool,
}

impl Hook {
    fn verify(&self, chain: &Chain<'_>) -> Result<(), Untrusted> {
        let Some(verifier) = &self.verifier else { return Ok(()) };
        let names = Names::of(&chain.outline).ok_or(webpki::Error::BadDer)?;
        let trusted_until = verifier.verify_chain(chain, &names)?;
        Findings::with_current(|it| *it = Findings { names: Some(names), trusted_until });
        Ok(())
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

impl ServerCertVerifier for Hook {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        at: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(&Chain::new(leaf, intermediates, Role::Server, at)?)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        parameters: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        proof::tls12(parameters, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        proof::tls13(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        FULL.signature_verification_algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Hook {
    fn client_auth_mandatory(&self) -> bool {
        self.mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        at: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(&Chain::new(leaf, intermediates, Role::Client, at)?)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        transcript: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        proof::tls12(&as_on_the_wire(transcript), leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        proof::tls13(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ServerCertVerifier::supported_verify_schemes(self)
    }
}
