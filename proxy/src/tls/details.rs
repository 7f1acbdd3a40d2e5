//! What an operator may want to know of the certificates in use.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::{ProtocolVersion, pki_types::CertificateDer};
use x509_parser::{
    prelude::{FromDer, X509Certificate},
    time::ASN1Time,
};

use super::{
    Anchors, ClientSettings, Identity, Loaded, Material, Names, ServerSettings, Stream,
    outline::elements, peer::covers, subject::spell,
};
use crate::config::{self, TlsVersion};

/// What one side of a handshake presents, and whom it trusts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Credentials {
    pub identity: Option<Loaded<Identity>>,
    anchors: Option<Loaded<Anchors>>,
}

pub(crate) struct Certificate {
    /// In hexadecimal.
    pub serial: String,
    pub names: Names,
    pub issuer: String,
    pub valid_from: SystemTime,
    pub expires: SystemTime,
}

/// What was agreed with a peer, and what it presented.
pub(crate) struct Handshake {
    pub version: TlsVersion,
    pub protocol: Option<String>,
    pub certificate: Option<Certificate>,
}

impl Stream {
    pub(crate) fn handshake(&self) -> Option<Handshake> {
        let connection = self.connection()?;
        let is_newest = connection.protocol_version()? == ProtocolVersion::TLSv1_3;
        Some(Handshake {
            version: if is_newest { TlsVersion::V1_3 } else { TlsVersion::V1_2 },
            protocol: self.protocol().map(|id| String::from_utf8_lossy(id).into()),
            certificate: connection.peer_certificates()?.first().and_then(Certificate::parse),
        })
    }
}

impl ServerSettings {
    pub(crate) fn credentials(&self) -> Credentials {
        let anchors = self.verifier.as_ref().map(|verifier| verifier.anchors.clone());
        Credentials { identity: Some(self.identity.clone()), anchors }
    }
}

impl ClientSettings {
    pub(crate) fn credentials(&self) -> Credentials {
        let anchors = self.verifier.as_ref().map(|verifier| verifier.anchors.clone());
        Credentials { identity: self.identity.clone(), anchors }
    }
}

impl Credentials {
    pub(crate) fn certificate(&self) -> Option<Certificate> {
        Certificate::parse(self.identity.as_ref()?.as_server().cert.first()?)
    }

    pub(crate) fn trusts_system(&self) -> bool {
        matches!(self.anchors.as_deref(), Some(Anchors::System(_)))
    }

    /// Of each bundle, the CA that expires last: until then the bundle can vouch for someone.
    pub(crate) fn authorities(&self) -> Vec<Certificate> {
        let stores = match self.anchors.as_deref() {
            None | Some(Anchors::Any) => Vec::new(),
            Some(Anchors::Bundle(store) | Anchors::System(store)) => vec![store],
            Some(Anchors::Spiffe(stores)) => stores.values().collect(),
        };
        stores.into_iter().filter_map(|store| Certificate::parse(store.longest_lived()?)).collect()
    }
}

impl Certificate {
    pub(crate) fn of(identity: &config::Identity) -> Option<Self> {
        Self::parse(Material::default().identity(identity).ok()?.as_server().cert.first()?)
    }

    /// Whether a client that calls this name or address would take it.
    pub(crate) fn covers(&self, host: &str) -> bool {
        let Names { dns, ips, .. } = &self.names;
        dns.iter().any(|name| covers(name, host)) || ips.iter().any(|ip| ip == host)
    }

    fn parse(der: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(der).ok()?;
        let time = |at: ASN1Time| UNIX_EPOCH + Duration::from_secs(at.timestamp().max(0) as u64);
        Some(Self {
            serial: parsed.serial.to_bytes_be().iter().map(|byte| format!("{byte:02x}")).collect(),
            names: Names::parse(der)?,
            issuer: spell(elements(parsed.issuer().as_raw()).next()?.0.data),
            valid_from: time(parsed.validity().not_before),
            expires: time(parsed.validity().not_after),
        })
    }

    /// Whole days, and 0 once it has expired.
    pub(crate) fn days_left(&self) -> u64 {
        self.expires.duration_since(SystemTime::now()).map_or(0, |left| left.as_secs() / 86_400)
    }
}
