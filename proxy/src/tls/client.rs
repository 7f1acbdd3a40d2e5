//! Originates TLS to an endpoint.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use arc_swap::ArcSwapOption;
use rustls::{
    ClientConfig, ClientConnection, Connection,
    client::Resumption,
    pki_types::{DnsName, ServerName},
    sign::SingleCertAndKey,
};

use super::{
    Identity, Loaded, Stream, Verifier,
    alias::Alias,
    findings::Findings,
    handshake,
    layer::TlsLayer,
    origin_failure,
    provider::{provider, versions},
    trust::has_passed,
    verifier::Hook,
};
use crate::{
    config::TlsParameters,
    net::{Cause, Failure, Socket},
};

/// A context has one server name. rustls gives a name 8 tickets, and needs room for a spare name.
const SESSIONS: usize = 16;

#[derive(Clone, PartialEq)]
pub(crate) struct ClientSettings {
    pub sni: Option<String>,
    pub identity: Option<Loaded<Identity>>,
    pub verifier: Option<Verifier>,
    pub parameters: TlsParameters,
    pub resumption: bool,
}

/// Each belongs to one cluster and has sessions of its own, so none crosses to another service.
pub(crate) struct ClientContext {
    settings: ClientSettings,
    /// Built on first use: most services are idle on any one proxy.
    sessions: ArcSwapOption<Sessions>,
}

struct Sessions {
    config: Arc<ClientConfig>,
    /// The first expiry among the chains that began them. Nothing else can make one untrusted.
    trusted_until: AtomicI64,
}

impl ClientContext {
    pub(crate) fn new(settings: ClientSettings) -> Self {
        Self { settings, sessions: ArcSwapOption::empty() }
    }

    pub(crate) fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    /// Offers `protocols` unless the settings have their own list.
    pub(crate) async fn connect(
        &self,
        mut socket: Socket,
        protocols: &[&str],
    ) -> Result<Stream, Failure> {
        let connection = self.handshake(&mut socket, protocols).await.map_err(failure)?;
        Ok(Stream::secured(socket, connection))
    }

    /// As [`Self::connect`], for a connection that may have to carry another handshake.
    pub(crate) async fn wrap(
        &self,
        mut socket: Socket,
        protocols: &[&str],
    ) -> Result<Socket, Failure> {
        let connection = self.handshake(&mut socket, protocols).await.map_err(failure)?;
        Ok(Socket::layered(TlsLayer::new(socket, connection)))
    }

    async fn handshake(&self, socket: &mut Socket, protocols: &[&str]) -> io::Result<Connection> {
        let sni = self.settings.sni.as_deref();
        let mut alias = sni.and_then(|name| Alias::for_sending(name.as_bytes()));
        let name = match (&alias, sni) {
            (Some(alias), _) => alias.shown().into(),
            (None, Some(name)) => {
                DnsName::try_from(name.to_owned()).map_err(io::Error::other)?.into()
            }
            // rustls sends no SNI for an address.
            (None, None) => ServerName::from(IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        };
        let protocols = match self.settings.parameters.alpn.as_slice() {
            [] => protocols.iter().map(|id| id.as_bytes().to_vec()).collect(),
            own => own.iter().map(|id| id.as_bytes().to_vec()).collect(),
        };
        let sessions = self.sessions().map_err(io::Error::other)?;
        // A PSK binder is hashed as soon as the hello is made.
        let start = || ClientConnection::new_with_alpn(sessions.config.clone(), name, protocols);
        let mut connection =
            Connection::from(Alias::in_force(&mut alias, start).map_err(io::Error::other)?);
        let findings = Findings::of(handshake::complete(socket, &mut connection, alias)).await?;
        sessions.trusted_until.fetch_min(findings.trusted_until, Ordering::Relaxed);
        Ok(connection)
    }

    /// Resumption skips the verifier, so all are forgotten when a chain behind one of them expires.
    fn sessions(&self) -> Result<Arc<Sessions>, rustls::Error> {
        if let Some(sessions) = self.sessions.load_full()
            && !has_passed(sessions.trusted_until.load(Ordering::Relaxed))
        {
            return Ok(sessions);
        }
        let ClientSettings { identity, verifier, parameters, resumption, .. } = &self.settings;
        let builder = ClientConfig::builder_with_provider(provider(parameters))
            .with_protocol_versions(&versions(parameters))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Hook {
                verifier: verifier.clone(),
                mandatory: true,
            }));
        let mut config = match identity {
            Some(identity) => builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.as_client()))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = match resumption {
            true => Resumption::in_memory_sessions(SESSIONS),
            false => Resumption::disabled(),
        };
        let sessions = Arc::new(Sessions { config: config.into(), trusted_until: i64::MAX.into() });
        self.sessions.store(Some(sessions.clone()));
        Ok(sessions)
    }
}

fn failure(error: io::Error) -> Failure {
    origin_failure(&error).unwrap_or_else(|| Failure::from_error(Cause::TlsProtocol, &error))
}
