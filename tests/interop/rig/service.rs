//! An external service: its origin, and the resources that an egress gets for it.

use std::rc::Rc;

use postern_lab::{Exchange, Identity, Origin, OriginBuilder, kuma::*};
use serde_json::{Value, json};

use super::{Type, Zone, outbound::PING};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    Grpc,
    Tcp,
}

/// Kuma's three ways to name a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SniFormat {
    Tagged,
    Hashed,
    Scoped,
}

/// Tests edit the fields, then publish the zone again.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    /// With none, its chain matches everything.
    pub(crate) sni: Option<String>,
    /// The chain's `DownstreamTlsContext`.
    pub(crate) tls: Value,
    /// What its RBAC filter applies.
    pub(crate) access: Value,
    /// Its HTTP connection manager or TCP proxy.
    pub(crate) forward: Value,
    pub(crate) cluster: Value,
    pub(crate) endpoints: Option<Value>,
    pub(crate) routes: Option<Value>,
    pub(crate) secret: Option<Value>,
    pub(crate) origin: Rc<Origin>,
}

impl Protocol {
    pub(crate) const ALL: [Self; 3] = [Self::Http1, Self::Grpc, Self::Tcp];

    /// A cluster patch.
    pub(super) fn upstream(self) -> Value {
        match self {
            Self::Http1 => http1(),
            Self::Grpc => http2(),
            Self::Tcp => json!({}),
        }
    }

    pub(super) fn forward_to(self, cluster: &str) -> Value {
        if self == Self::Tcp { tcp_proxy(cluster) } else { hcm(cluster) }
    }

    /// An origin that tells its name, and echoes on an [open stream](super::Outbound::open).
    pub(crate) fn origin(self, origin: OriginBuilder, name: &str) -> Origin {
        if self == Self::Tcp {
            return origin.named(name).greeting();
        }
        let name = name.to_owned();
        origin.http_script(move |exchange| answer(exchange, name.clone()))
    }
}

async fn answer(mut exchange: Exchange, name: String) {
    if exchange.request.method == "GET" {
        return exchange.respond(200, &[], name);
    }
    let content_type = exchange.request.header("content-type").unwrap_or("text/plain").to_owned();
    let echo = exchange.stream(200, &[("content-type", &content_type)]);
    while let Some(ping) = exchange.body.try_receive(PING.len()).await {
        echo.try_send(ping).await;
    }
    if exchange.body.rest().await.is_ok() {
        echo.finish_with(&[("grpc-status", "0"), ("origin", &name)]).await;
    }
}

impl SniFormat {
    pub(crate) const ALL: [Self; 3] = [Self::Tagged, Self::Hashed, Self::Scoped];

    pub(crate) fn sni(self, mesh: &Mesh, service: &str) -> String {
        match self {
            Self::Tagged => mesh.tagged_sni(service, &[("version", "v1")]),
            Self::Hashed => mesh.hashed_sni(service, 80),
            Self::Scoped => mesh.scoped_sni(service, 80),
        }
    }
}

impl Service {
    /// Open to the whole mesh, resolved by DNS and reached over TLS.
    pub(crate) fn new(zone: &Zone, name: &str, protocol: Protocol) -> Self {
        Self::with_certificate(zone, name, protocol, &zone.vendor.issue(&[&host(name)]))
    }

    /// The same, but its origin shows `certificate`.
    pub(crate) fn with_certificate(
        zone: &Zone,
        name: &str,
        protocol: Protocol,
        certificate: &Identity,
    ) -> Self {
        let origin = protocol.origin(zone.lab.origin().tls(certificate), name);
        zone.lab.dns.host(&host(name), [origin.address.ip()]);
        let cluster = cluster(name, [Endpoint::new(&host(name), origin.address.port())])
            .with(originate(upstream_tls(&host(name), &zone.vendor)));
        Self::of(zone, name, protocol, cluster, origin.into())
    }

    /// Open to the whole mesh, found by EDS and reached in plaintext.
    pub(crate) fn by_eds(zone: &Zone, name: &str, protocol: Protocol) -> Self {
        let origin = protocol.origin(zone.lab.origin(), name);
        let endpoints = Some(assignment(name, [origin.address]));
        Self { endpoints, ..Self::of(zone, name, protocol, eds_cluster(name), origin.into()) }
    }

    fn of(zone: &Zone, name: &str, protocol: Protocol, cluster: Value, origin: Rc<Origin>) -> Self {
        Self {
            name: name.into(),
            protocol,
            sni: Some(SniFormat::Hashed.sni(&zone.mesh, name)),
            tls: zone.mesh.egress_tls(),
            access: zone.access_for_all(),
            forward: protocol.forward_to(name),
            cluster: cluster.with(protocol.upstream()),
            endpoints: None,
            routes: None,
            secret: None,
            origin,
        }
    }

    /// The origin's name in DNS.
    pub(crate) fn host(&self) -> String {
        host(&self.name)
    }

    /// Gives an EDS service a new origin, which tells `name`.
    pub(crate) fn move_to(&mut self, origin: OriginBuilder, name: &str) {
        self.origin = self.protocol.origin(origin, name).into();
        self.endpoints = Some(assignment(&self.name, [self.origin.address]));
    }

    /// Makes its chain show a certificate of its own, which SDS delivers under the service's name.
    pub(crate) fn use_own_secret(&mut self, identity: Option<&Identity>) {
        self.tls = self.tls.take().with(json!({"common_tls_context": {
            "tls_certificate_sds_secret_configs": [{"name": self.name, "sds_config": ads_source()}],
        }}));
        self.secret = identity.map(|identity| identity_secret(&self.name, identity));
    }

    /// Makes its routes come from RDS, under the service's name.
    pub(crate) fn use_rds(&mut self, routes: impl IntoIterator<Item = Value>) {
        let source = json!({"route_config_name": self.name, "config_source": ads_source()});
        self.forward = self.forward.take().with(json!({"route_config": null, "rds": source}));
        self.routes =
            Some(json!({"name": self.name, "virtual_hosts": [virtual_host(&["*"], routes)]}));
    }

    pub(super) fn chain(&self) -> Value {
        let (access, forward) = (self.access.clone(), self.forward.clone());
        let filters = match self.protocol {
            Protocol::Tcp => vec![network_rbac(&self.name, access), forward],
            Protocol::Http1 | Protocol::Grpc => {
                vec![forward.with(http_filters([http_rbac(access)]))]
            }
        };
        let chain = match &self.sni {
            Some(sni) => sni_chain(sni, filters),
            None => chain(filters),
        };
        chain.with(json!({"name": self.name})).with(secured(self.tls.clone()))
    }

    /// All but its chain.
    pub(super) fn resources(&self) -> impl Iterator<Item = (Type, Value)> {
        let parts = [
            (Type::Cds, Some(self.cluster.clone())),
            (Type::Eds, self.endpoints.clone()),
            (Type::Rds, self.routes.clone()),
            (Type::Sds, self.secret.clone()),
        ];
        parts.into_iter().filter_map(|(of, resource)| Some((of, resource?)))
    }
}

fn host(service: &str) -> String {
    format!("{service}.vendor.test")
}
