//! An external service, and how it is written for a control plane and in a resource file.

use std::net::SocketAddr;

use postern_lab::{control_plane::Type, kuma::*};
use serde_json::{Value, json};

use crate::credentials::Credentials;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protocol {
    Http1,
    Http2,
    Grpc,
    Tcp,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Service {
    pub name: String,
    pub protocol: Protocol,
    pub origin: SocketAddr,
    /// The origin's name in DNS and in TLS.
    pub origin_name: String,
    /// Whether the origin is given by its address, over EDS if there is a control plane.
    pub by_address: bool,
    /// A port of its own. It then has no TLS on either side, and bytes can be spliced.
    pub plain_port: Option<SocketAddr>,
    /// `web` may always call it.
    pub admits_guest: bool,
    pub haste: Haste,
    /// Changes its cluster, and nothing that a caller sees.
    pub revision: u64,
}

/// Which step it gives only a second. Others have no limit that a loaded machine would reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Haste {
    None,
    Connecting,
    Answering,
}

impl Protocol {
    pub(crate) const ALL: [Self; 4] = [Self::Http1, Self::Http2, Self::Grpc, Self::Tcp];

    /// As a resource file has it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Http1 => "http",
            Self::Http2 => "http2",
            Self::Grpc => "grpc",
            Self::Tcp => "tcp",
        }
    }

    /// Whether a caller's many questions are one call to the proxy.
    pub(crate) fn streams(self) -> bool {
        matches!(self, Self::Grpc | Self::Tcp)
    }

    /// The one that callers name.
    pub(crate) fn port(self) -> u16 {
        if self == Self::Tcp { 7000 } else { 80 }
    }
}

impl Service {
    pub(crate) fn new(name: &str, protocol: Protocol, origin: SocketAddr) -> Self {
        Self {
            name: name.into(),
            protocol,
            origin,
            origin_name: format!("{name}.vendor.test"),
            by_address: false,
            plain_port: None,
            admits_guest: false,
            haste: Haste::None,
            revision: 0,
        }
    }

    /// What callers ask for.
    pub(crate) fn host(&self) -> String {
        format!("{}.mesh.test", self.name)
    }

    pub(crate) fn sni(&self, mesh: &Mesh) -> String {
        mesh.hashed_sni(&self.name, self.protocol.port())
    }

    /// Its chain on the egress's listener, or on that of its own port.
    pub(crate) fn chain(&self, mesh: &Mesh, access_log: &Value) -> Value {
        let name = &self.name;
        let access = rules(self.callers(mesh).iter().map(|id| authenticated(id)));
        let (request, idle) = self.answer_timeouts();
        let logged = json!({"access_log": [access_log]});
        let filters = match self.protocol {
            Protocol::Tcp if self.plain_port.is_some() => {
                return chain([tcp_proxy(name).with(logged)]);
            }
            Protocol::Tcp => {
                let forward = tcp_proxy(name).with(json!({"idle_timeout": idle}));
                vec![network_rbac(name, access), forward.with(logged)]
            }
            _ => {
                let request = request.unwrap_or("0s");
                let limits = json!({"route": {"timeout": request, "idle_timeout": idle}});
                let forward = hcm(name).with(routes([route("/", name).with(limits)]));
                vec![forward.with(http_filters([http_rbac(access)])).with(logged)]
            }
        };
        mesh.chain(&self.sni(mesh), filters)
    }

    /// Its cluster, and any endpoints.
    pub(crate) fn upstream(&self, credentials: &Credentials) -> Vec<(Type, Value)> {
        let mut cluster = match self.by_address {
            true => eds_cluster(&self.name),
            false => cluster(&self.name, [Endpoint::new(&self.origin_name, self.origin.port())])
                .with(json!({"respect_dns_ttl": true})),
        };
        cluster = cluster.with(json!({"connect_timeout": self.connect_timeout()}));
        cluster = cluster.with(match self.protocol {
            Protocol::Http1 => http1(),
            Protocol::Http2 | Protocol::Grpc => http2(),
            Protocol::Tcp => json!({}),
        });
        if self.plain_port.is_none() {
            let tls = upstream_tls(&self.origin_name, &credentials.vendors);
            cluster = cluster.with(originate(tls.with(own_certificate(&credentials.customer))));
        }
        let endpoints = self.by_address.then(|| (Type::Eds, assignment(&self.name, [self.origin])));
        [(Type::Cds, cluster)].into_iter().chain(endpoints).collect()
    }

    /// For a file in a folder beside that of [`Credentials::files`].
    pub(crate) fn resource(&self, mesh: &Mesh) -> Value {
        let (request, idle) = self.answer_timeouts();
        let address = match self.by_address {
            true => self.origin.ip().to_string(),
            false => self.origin_name.clone(),
        };
        let timeouts = json!({"connect": self.connect_timeout()});
        let spec = json!({
            "hostname": self.host(),
            "port": self.protocol.port(),
            "protocol": self.protocol.name(),
            "instances": [{"address": address, "port": self.origin.port()}],
            "timeouts": timeouts.with(json!({"request": request, "idle": idle})),
        });
        let file = |name| json!({"file": format!("../keys/{name}")});
        let spec = spec.with(match self.plain_port {
            Some(port) => json!({"listen": port}),
            None => json!({
                "callers": {"spiffeIds": self.callers(mesh)},
                "tls": {
                    "enabled": true,
                    "serverName": self.origin_name,
                    "caCert": file("vendors.pem"),
                    "clientCert": file("customer.crt"),
                    "clientKey": file("customer.key"),
                },
            }),
        });
        json!({"type": "externalService", "metadata": {"name": self.name}, "spec": spec})
    }

    fn callers(&self, mesh: &Mesh) -> Vec<String> {
        let names = ["web"].into_iter().chain(self.admits_guest.then_some("guest"));
        names.map(|name| mesh.spiffe_id(name)).collect()
    }

    fn connect_timeout(&self) -> String {
        let seconds = if self.haste == Haste::Connecting { 1 } else { 20 };
        format!("{seconds}.{:03}s", self.revision % 1000)
    }

    /// For a whole request, and for silence. A stream's request does not end.
    fn answer_timeouts(&self) -> (Option<&'static str>, Option<&'static str>) {
        match (self.haste, self.protocol) {
            (Haste::Answering, Protocol::Http1 | Protocol::Http2) => (Some("1s"), None),
            (Haste::Answering, Protocol::Grpc | Protocol::Tcp) => (None, Some("1s")),
            _ => (None, None),
        }
    }
}
