//! TLS settings and the secrets that they use.

use std::{fmt, path::PathBuf};

use bytes::Bytes;

use super::{Name, StringMatch};

/// Terminating a caller's TLS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ServerTls {
    pub identity: Provided<Identity>,
    /// With none, no client certificate is asked for.
    pub validation: Option<Validation>,
    pub require_client_certificate: bool,
    pub parameters: TlsParameters,
    pub resumption: bool,
}

/// Originating TLS to an endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientTls {
    /// Sent as it stands, even if it is no DNS name. It plays no part in verification.
    pub sni: Option<String>,
    pub identity: Option<Provided<Identity>>,
    /// With none, any certificate is accepted.
    pub validation: Option<Validation>,
    /// With no `alpn`, an HTTP cluster offers the protocols that it speaks.
    pub parameters: TlsParameters,
    pub resumption: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TlsParameters {
    pub min_version: TlsVersion,
    pub max_version: TlsVersion,
    /// TLS 1.2 suites, best first. Empty means all.
    pub cipher_suites: Vec<CipherSuite>,
    /// Best first. Empty means X25519, P-256 and P-384.
    pub key_exchanges: Vec<KeyExchange>,
    pub alpn: Vec<String>,
}

impl Default for TlsParameters {
    fn default() -> Self {
        Self {
            min_version: TlsVersion::V1_2,
            max_version: TlsVersion::V1_3,
            cipher_suites: Vec::new(),
            key_exchanges: Vec::new(),
            alpn: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum TlsVersion {
    V1_2,
    V1_3,
}

/// The TLS 1.2 suites that rustls has. All use ECDHE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CipherSuite {
    EcdsaAes128Gcm,
    EcdsaAes256Gcm,
    EcdsaChacha20,
    RsaAes128Gcm,
    RsaAes256Gcm,
    RsaChacha20,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum KeyExchange {
    X25519,
    P256,
    P384,
    X25519MlKem768,
}

/// A secret given in place, or by the name under which it arrives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Provided<T> {
    Inline(T),
    Secret(Name),
}

/// A secret that an SDS server of its own provides.
pub(crate) struct ServedSecret<'a> {
    /// As the server knows it.
    pub name: &'a str,
    pub cluster: &'a str,
}

impl<'a> ServedSecret<'a> {
    const BETWEEN: &'static str = " from the SDS cluster ";

    /// What settings call it. Two sources may each have a secret of one name.
    pub(crate) fn key(&self) -> Name {
        [self.name, Self::BETWEEN, self.cluster].concat().into()
    }

    pub(crate) fn from_key(key: &'a str) -> Option<Self> {
        key.rsplit_once(Self::BETWEEN).map(|(name, cluster)| Self { name, cluster })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Secret {
    Identity(Identity),
    Trust(Trust),
}

/// A certificate chain and its key, as PEM.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub chain: Data,
    pub key: Data,
}

/// How a peer's certificate is checked: `inline`, with the named secret laid over it. The
/// secret's names add to the inline ones. Its roots replace them, unless only those are SPIFFE's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Validation {
    pub inline: Trust,
    pub secret: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Trust {
    /// If there are none even after merging, `names` must be empty, and nothing is verified.
    pub roots: Option<Roots>,
    /// The certificate must have a SAN that one of these accepts, unless there are none.
    pub names: Vec<SanMatch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Roots {
    /// The operating system's trust store.
    System,
    /// CA certificates, as PEM.
    Bundle(Data),
    /// A bundle for each SPIFFE trust domain, which vouches for that domain alone.
    Spiffe(Vec<(String, Data)>),
    /// Neither the issuer nor the dates are checked, but the names still are.
    Any,
}

/// An exact test on a DNS name also accepts a wildcard certificate that covers it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SanMatch {
    pub kind: SanKind,
    pub test: StringMatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SanKind {
    Dns,
    Uri,
    Ip,
    Email,
    /// Holds the place of a name that each call brings. No certificate has one, so a check that is
    /// never filled in refuses all, where an empty list would accept all.
    Awaited,
}

/// Bytes that may be secret: `Debug` does not show them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Data {
    Inline(Bytes),
    File(PathBuf),
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inline(_) => f.write_str("inline data"),
            Self::File(path) => write!(f, "file {}", path.display()),
        }
    }
}
