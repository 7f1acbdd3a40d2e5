//! Tries one address as a call would, and says how far it got. No stat, breaker or health check
//! hears of it, and no session is resumed or kept.

use std::{cell::Cell, slice, time::Duration};

use tokio::{
    io::AsyncReadExt,
    time::{Instant, timeout},
};

use super::{link::Link, stage::Stage};
use crate::{
    config::{Address, TlsVersion, UpstreamProtocol},
    net::{Cause, Failure},
    tls::{ClientContext, ClientSettings, Handshake, Stream, origin_failure},
};

/// For each lookup and each connection, however patient the cluster is.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// An origin that has not refused a TLS 1.3 client by now is taken to have accepted it.
const REFUSAL_WAIT: Duration = Duration::from_secs(1);

/// How many more names may be looked up, and addresses dialled.
pub(crate) struct Allowance {
    names: Cell<usize>,
    addresses: Cell<usize>,
}

pub(crate) struct Probe<'a> {
    pub allowance: &'a Allowance,
    /// Whether to offer the protocols of the cluster's HTTP pools.
    pub is_http: bool,
    /// The handshake that the caller itself would make, if its TLS is passed through.
    pub passed_through: Option<ClientSettings>,
}

pub(crate) struct Attempt {
    pub outcome: Result<(), Failure>,
    /// Until the connection was ready, or had failed.
    pub took: Duration,
    /// Whether a parent proxy opened its tunnel.
    pub tunnelled: bool,
    /// Whether the origin agreed to STARTTLS.
    pub consented: bool,
    pub handshake: Option<Handshake>,
}

impl Allowance {
    pub(crate) const EACH: usize = 32;

    pub(crate) fn new() -> Self {
        Self { names: Self::EACH.into(), addresses: Self::EACH.into() }
    }

    pub(super) fn take_name(&self) -> bool {
        take(&self.names)
    }

    pub(super) fn take_address(&self) -> bool {
        take(&self.addresses)
    }
}

fn take(left: &Cell<usize>) -> bool {
    left.replace(left.get().saturating_sub(1)) > 0
}

impl Probe<'_> {
    pub(super) async fn attempt(&self, link: &Link, address: &Address) -> Attempt {
        let (started, tls) = (Instant::now(), link.tls_settings());
        let mut stage = Stage::Tcp;
        let opened = self.open(link, address, tls, &mut stage).await;
        let tunnelled = link.parent.is_some() && (opened.is_ok() || stage > Stage::Tunnel);
        let consented = link.starttls.is_some() && stage > Stage::Starttls;
        let took = started.elapsed();
        let (outcome, handshake) = match opened {
            Ok(stream) if tls.is_some() => {
                let handshake = stream.handshake();
                let is_pending =
                    handshake.as_ref().is_some_and(|it| it.version == TlsVersion::V1_3);
                let wait = REFUSAL_WAIT.max(took).min(LONGEST_WAIT / 2);
                (if is_pending { await_refusal(stream, wait).await } else { Ok(()) }, handshake)
            }
            Ok(stream) => {
                drop(stream);
                (Ok(()), self.peek(link, address, self.passed_through.as_ref()).await)
            }
            Err(failure) if failure.cause() == Cause::TlsCertificate => {
                (Err(failure), self.peek(link, address, tls).await)
            }
            Err(failure) => (Err(failure), None),
        };
        Attempt { outcome, took, tunnelled, consented, handshake }
    }

    /// A handshake only to see the certificate. A peer that is not verified is shown none of ours.
    async fn peek(
        &self,
        link: &Link,
        address: &Address,
        tls: Option<&ClientSettings>,
    ) -> Option<Handshake> {
        let blind = ClientSettings { identity: None, verifier: None, ..tls?.clone() };
        self.open(link, address, Some(&blind), &mut Stage::Tcp).await.ok()?.handshake()
    }

    async fn open(
        &self,
        link: &Link,
        address: &Address,
        tls: Option<&ClientSettings>,
        stage: &mut Stage,
    ) -> Result<Stream, Failure> {
        let limit = link.connect_timeout.min(LONGEST_WAIT);
        let opening = async {
            let socket = link.dial(slice::from_ref(address), stage).await?;
            let Some(tls) = tls else { return Ok(Stream::plain(socket)) };
            *stage = Stage::Tls;
            ClientContext::new(tls.clone()).connect(socket, self.protocols(link)).await
        };
        let opened = timeout(limit, opening).await;
        opened.unwrap_or_else(|_| Err(stage.timed_out(link, limit)))
    }

    fn protocols(&self, link: &Link) -> &'static [&'static str] {
        match link.http.protocol {
            _ if !self.is_http => &[],
            UpstreamProtocol::Http1 | UpstreamProtocol::Downstream => &["http/1.1"],
            UpstreamProtocol::Http2 => &["h2"],
            UpstreamProtocol::Negotiated => &["h2", "http/1.1"],
        }
    }
}

/// In TLS 1.3 the handshake ends for the client before the origin has judged its certificate.
async fn await_refusal(mut stream: Stream, wait: Duration) -> Result<(), Failure> {
    match timeout(wait, stream.read(&mut [0])).await {
        Ok(Ok(0)) => Err(Failure::new(
            Cause::OriginClosed,
            "the origin closed the connection as soon as the TLS handshake ended",
        )),
        Ok(Err(error)) => Err(origin_failure(&error)
            .unwrap_or_else(|| Failure::from_error(Cause::OriginReset, &error))),
        Ok(Ok(_)) | Err(_) => Ok(()),
    }
}
