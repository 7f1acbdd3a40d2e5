//! A sidecar's way to one service, and the application that calls through it.
//!
//! Unlike Kuma's, it never retries, so that each failure of the egress shows.

use std::{io, net::SocketAddr};

use postern_lab::{Call, Caller, Identity, Inflow, Outflow, Request, Wire, kuma::*, within};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{Protocol, Service, Zone};

/// What open streams exchange: a valid gRPC message, and as good as any bytes for the rest.
pub(super) const PING: &[u8] = b"\0\0\0\0\x04ping";

#[derive(Clone)]
pub(crate) struct Outbound {
    pub(crate) service: String,
    pub(crate) protocol: Protocol,
    address: SocketAddr,
    egress: SocketAddr,
    tls: Value,
}

/// A TCP connection, or a request whose bodies are both unfinished.
pub(crate) enum OpenStream {
    Tcp(Wire),
    Http { sent: Outflow, received: Inflow, _call: Call },
}

impl Outbound {
    /// It shows the certificate of the workload `web`.
    pub(crate) fn to(zone: &Zone, service: &Service) -> Self {
        let egress = san("URI", json!({"exact": zone.mesh.spiffe_id("zone-egress")}));
        let tls = upstream_tls(service.sni.as_ref().unwrap(), &zone.mesh.ca)
            .with(validation(json!({"match_typed_subject_alt_names": [egress]})))
            .with(json!({"common_tls_context": {"alpn_protocols": ["kuma"]}}))
            .with(own_certificate(&zone.mesh.workload("web")));
        let (protocol, address) = (service.protocol, zone.lab.address());
        Self { service: service.name.clone(), protocol, address, egress: zone.address, tls }
    }

    pub(crate) fn showing(self, identity: Option<&Identity>) -> Self {
        let anonymous = json!({"common_tls_context": {"tls_certificates": null}});
        self.with(identity.map_or(anonymous, own_certificate))
    }

    /// The name of one of its cluster's stats in the sidecar.
    pub(crate) fn stat(&self, name: &str) -> String {
        format!("cluster.{}.{name}", self.cluster_name())
    }

    /// Makes one call on a new connection to the sidecar. Returns the origin's name, or the failure.
    pub(crate) async fn call(&self) -> Result<String, String> {
        let outcome = match self.protocol {
            Protocol::Http1 => return self.get("/").await,
            Protocol::Grpc => self.call_grpc().await,
            Protocol::Tcp => self.call_tcp().await,
        };
        outcome.map_err(|error| error.to_string())
    }

    pub(crate) async fn get(&self, path: &str) -> Result<String, String> {
        let reply = self.application().try_get(path).await.map_err(|error| error.to_string())?;
        match reply.status {
            200 => Ok(reply.text().into()),
            status => Err(format!("HTTP {status}: {}", reply.text())),
        }
    }

    /// Asserts that a call reaches the origin with the service's own name.
    pub(crate) async fn assert_served(&self) {
        self.assert_served_by(&self.service).await;
    }

    pub(crate) async fn assert_served_by(&self, origin: &str) {
        assert_eq!(self.call().await.as_deref(), Ok(origin), "calling {}", self.service);
    }

    /// Returns the failure.
    pub(crate) async fn assert_refused(&self) -> String {
        self.call().await.expect_err(&format!("a call to {} got through", self.service))
    }

    /// Opens a stream that is known to reach the origin.
    pub(crate) async fn open(&self) -> OpenStream {
        let mut stream = if self.protocol == Protocol::Tcp {
            let mut wire = self.application().connect().await;
            wire.receive_until("\n").await.expect("a greeting");
            OpenStream::Tcp(wire)
        } else {
            let request =
                if self.protocol == Protocol::Grpc { Request::grpc } else { Request::post };
            let (sent, mut call) = self.application().stream(request("/test.Echo/Stream")).await;
            let (_, received) = call.head().await;
            OpenStream::Http { sent, received, _call: call }
        };
        assert!(stream.echoes().await, "opening a stream to {}", self.service);
        stream
    }

    pub(super) fn add_to(&self, sidecar: Bootstrap) -> Bootstrap {
        let name = self.cluster_name();
        let cluster = cluster(&name, [self.egress]).with(secured(self.tls.clone()));
        sidecar
            .listener(listener(self.address, [chain([self.protocol.forward_to(&name)])]))
            .cluster(cluster.with(self.protocol.upstream()))
    }

    async fn call_grpc(&self) -> io::Result<String> {
        let reply =
            self.application().try_send(Request::grpc("/test.Echo/Unary").body(PING)).await?;
        match (
            reply.trailer("grpc-status").or(reply.header("grpc-status")),
            reply.trailer("origin"),
        ) {
            (Some("0"), Some(origin)) if reply.body == PING => Ok(origin.into()),
            (status, _) => Err(io::Error::other(format!(
                "grpc-status {}: {reply:?}",
                status.unwrap_or("missing")
            ))),
        }
    }

    async fn call_tcp(&self) -> io::Result<String> {
        let mut wire = self.application().try_connect().await?;
        // Sent before the greeting, so that a proxy that leaks the first bytes is caught.
        wire.try_send("ping\n").await?;
        match (wire.receive_until("\n").await, wire.receive_until("ping\n").await) {
            (Some(greeting), Some(_)) => Ok(greeting.trim_end().into()),
            _ => Err(io::Error::other("closed")),
        }
    }

    fn application(&self) -> Caller {
        let caller = Caller::to(self.address);
        if self.protocol == Protocol::Grpc { caller.http2() } else { caller }
    }

    fn cluster_name(&self) -> String {
        format!("outbound_{}", self.address.port())
    }
}

/// Patches its `UpstreamTlsContext`.
impl With for Outbound {
    fn with(self, patch: Value) -> Self {
        Self { tls: self.tls.with(patch), ..self }
    }
}

impl OpenStream {
    pub(crate) async fn echoes(&mut self) -> bool {
        match self {
            Self::Tcp(wire) => wire.echoes().await,
            Self::Http { sent, received, .. } => {
                sent.try_send(PING).await
                    && received.try_receive(PING.len()).await.as_deref() == Some(PING)
            }
        }
    }

    /// Waits, without sending anything, until the stream is cut.
    pub(crate) async fn ended(&mut self) {
        match self {
            Self::Tcp(wire) => {
                assert!(within("the stream to be cut", wire.read_u8()).await.is_err())
            }
            Self::Http { received, .. } => {
                // An orderly end is the origin's own, unless it carries a gRPC error.
                if let Ok(rest) = received.rest().await {
                    let status = rest.trailers.get("grpc-status");
                    assert!(status.is_some_and(|status| status != "0"), "the stream was not cut");
                }
            }
        }
    }
}
