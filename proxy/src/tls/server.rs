//! Terminates callers' TLS.

use std::{io, sync::Arc};

use rustls::{
    Connection, ServerConfig, ServerConnection, pki_types::UnixTime,
    server::NoServerSessionStorage, sign::SingleCertAndKey,
};

use super::{
    Identity, Loaded, Names, Peer, SecretError, Stream, Verifier,
    alias::Alias,
    carrier::Carrier,
    findings::Findings,
    handshake,
    layer::TlsLayer,
    provider::{provider, versions},
    tickets::Tickets,
    trust::Role,
    verifier::{Hook, Untrusted, describe},
};
use crate::{
    config::TlsParameters,
    net::{Cause, Failure, Socket},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ServerSettings {
    pub identity: Loaded<Identity>,
    pub verifier: Option<Verifier>,
    pub require_client_certificate: bool,
    pub parameters: TlsParameters,
    pub resumption: bool,
}

/// Each has ticket keys of its own, so a session resumes only where the same checks apply.
pub(crate) struct ServerContext {
    settings: ServerSettings,
    config: Arc<ServerConfig>,
    own_uris: Arc<[String]>,
}

impl ServerContext {
    pub(crate) fn new(settings: ServerSettings) -> Result<Self, SecretError> {
        let builder = ServerConfig::builder_with_provider(provider(&settings.parameters))
            .with_protocol_versions(&versions(&settings.parameters))?;
        let builder = match (&settings.verifier, settings.require_client_certificate) {
            (None, true) => return Err(SecretError::NoRoots),
            (None, false) => builder.with_no_client_auth(),
            (verifier, mandatory) => builder.with_client_cert_verifier(Arc::new(Hook {
                verifier: verifier.clone(),
                mandatory,
            })),
        };
        let identity = SingleCertAndKey::from(settings.identity.as_server());
        let mut config = builder.with_cert_resolver(Arc::new(identity));
        config.alpn_protocols =
            settings.parameters.alpn.iter().map(|id| id.clone().into()).collect();
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        // Envoy, the usual caller, keeps only one ticket.
        config.send_tls13_tickets = usize::from(settings.resumption);
        if settings.resumption {
            config.ticketer = Arc::new(Tickets::new()?);
        }
        let own = settings.identity.as_server().cert.first().and_then(Names::parse);
        Ok(Self {
            settings,
            config: Arc::new(config),
            own_uris: own.unwrap_or_default().uris.into(),
        })
    }

    pub(crate) fn settings(&self) -> &ServerSettings {
        &self.settings
    }

    /// `server_name` is the one in the hello that `socket` is about to yield.
    pub(crate) async fn accept(
        &self,
        mut socket: Socket,
        server_name: Option<&[u8]>,
    ) -> Result<(Stream, Option<Peer>), Failure> {
        let (connection, names) = self.handshake(&mut socket, server_name).await?;
        let chain = connection.peer_certificates();
        let peer = chain.and_then(|chain| Peer::new(chain, names, self.own_uris.clone()));
        Ok((Stream::secured(socket, connection), peer))
    }

    /// As [`Self::accept`], for a stream that has been spoken on, and may be TLS itself.
    pub(crate) async fn accept_within(
        &self,
        outer: Stream,
        server_name: Option<&[u8]>,
    ) -> Result<Stream, Failure> {
        let is_plain = outer.is_plain();
        let mut socket = Socket::layered(Carrier::new(outer));
        let (connection, _) = self.handshake(&mut socket, server_name).await?;
        Ok(match is_plain {
            true => Stream::secured(socket, connection),
            // A worker has one buffer for ciphertext, and the outer stream uses it.
            false => Stream::plain(Socket::layered(TlsLayer::new(socket, connection))),
        })
    }

    async fn handshake(
        &self,
        socket: &mut Socket,
        server_name: Option<&[u8]>,
    ) -> Result<(Connection, Option<Names>), Failure> {
        let connection = ServerConnection::new(self.config.clone());
        let mut connection = Connection::from(connection.map_err(|error| refusal(&error))?);
        let alias = server_name.and_then(Alias::for_accepting);
        let findings = Findings::of(handshake::complete(socket, &mut connection, alias)).await;
        Ok((connection, findings.map_err(handshake_failure)?.names))
    }

    /// Whether a caller would have been let in by this context when it connected. Judging by that
    /// time means that a certificate's expiry alone cuts no connection.
    pub(crate) fn trusts(&self, peer: Option<&Peer>) -> Result<(), Failure> {
        let verdict = match (&self.settings.verifier, peer) {
            (Some(verifier), Some(peer)) => {
                let at = |time| verifier.verify(&peer.chain, &peer.names, Role::Client, time);
                // A CA that has been reissued since was not valid yet at that time.
                at(peer.verified_at).or_else(|_| at(UnixTime::now()))
            }
            (Some(_), None) if self.settings.require_client_certificate => Err(Untrusted::Absent),
            _ => Ok(()),
        };
        verdict.map_err(|reason| refusal(&reason.into()))
    }

    pub(crate) fn trusts_the_same_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.settings, &other.settings);
        ours.verifier == theirs.verifier
            && ours.require_client_certificate == theirs.require_client_certificate
    }
}

fn refusal(error: &rustls::Error) -> Failure {
    Failure::new(Cause::CallerTls, describe(error))
        .untrusted(matches!(error, rustls::Error::InvalidCertificate(_)))
}

fn handshake_failure(error: io::Error) -> Failure {
    match error.downcast::<rustls::Error>() {
        Ok(error) => refusal(&error),
        Err(error) => Failure::from_error(Cause::CallerClosed, &error),
    }
}
