//! A Kuma zone in small: a mesh, its services, a control plane, the egress and Envoy sidecars.

use std::{net::SocketAddr, time::Duration};

use postern_lab::{
    Ca, Caller, Identity, Lab, Launch, Proxy, control_plane::Update, eventually, kuma::*,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{ControlPlane, Outbound, Protocol, Service, Type, envoy, subject};

pub(crate) struct Zone {
    pub(crate) mesh: Mesh,
    /// Signs the origins' certificates.
    pub(crate) vendor: Ca,
    /// Where the egress listens.
    pub(crate) address: SocketAddr,
    pub(crate) services: Vec<Service>,
    /// The secret that the egress checks its callers with.
    pub(crate) trust: Value,
    pub(crate) plane: ControlPlane,
    pub(crate) lab: Lab,
    kind: MeshKind,
    xds: Xds,
    egress: Option<Proxy>,
}

impl Zone {
    pub(crate) async fn new(xds: Xds) -> Self {
        Self::of_kind(MeshKind::Builtin, xds).await
    }

    pub(crate) async fn of_kind(kind: MeshKind, xds: Xds) -> Self {
        let lab = Lab::new(subject()).await;
        let mesh = Mesh::new(kind, "default", Ca::new("default")).over_ads();
        let [_, trust] = mesh.secrets(&mesh.egress);
        let (address, plane) = (lab.address(), ControlPlane::start(lab.address(), &[]).await);
        Self {
            mesh,
            vendor: Ca::new("vendor"),
            address,
            services: vec![],
            trust,
            plane,
            lab,
            kind,
            xds,
            egress: None,
        }
    }

    /// Adds a service, and returns a way to it for a [`sidecar`](Self::sidecar).
    pub(crate) fn add(&mut self, service: Service) -> Outbound {
        let outbound = Outbound::to(self, &service);
        self.services.push(service);
        outbound
    }

    /// Adds a service of each protocol.
    pub(crate) fn add_one_of_each(&mut self) -> [Outbound; 3] {
        Protocol::ALL.map(|protocol| {
            self.add(Service::new(self, &format!("{protocol:?}").to_lowercase(), protocol))
        })
    }

    /// Adds the services `wildcard` and `fallback`, which take any SNI that nothing else matches.
    pub(crate) fn add_broader_chains(&mut self) {
        for (name, sni) in [("wildcard", Some("*.default.mes".into())), ("fallback", None)] {
            self.services.push(Service { sni, ..Service::new(self, name, Protocol::Http1) });
        }
    }

    /// Asserts that those chains have served nothing so far, and that they would.
    pub(crate) async fn assert_broader_chains_unused(&mut self) {
        for (name, sni) in [("wildcard", "other.80.default.mes"), ("fallback", "other.test")] {
            assert_eq!(
                self.service(name).origin.connections().len(),
                0,
                "traffic fell to the {name} chain"
            );
            assert_eq!(self.caller(sni).get("/").await.text(), name);
        }
    }

    pub(crate) fn service(&mut self, name: &str) -> &mut Service {
        self.services.iter_mut().find(|service| service.name == name).unwrap()
    }

    pub(crate) fn remove(&mut self, name: &str) -> Service {
        self.services.remove(self.services.iter().position(|service| service.name == name).unwrap())
    }

    /// Access for any caller who passes the handshake, in this kind of mesh's dialect.
    pub(crate) fn access_for_all(&self) -> Value {
        match self.kind {
            MeshKind::Builtin => rules([anyone()]),
            MeshKind::Spiffe => matcher([allow(uri_san(json!({"prefix": "spiffe://"})))]),
        }
    }

    pub(crate) fn access_for(&self, workloads: &[&str]) -> Value {
        let ids = workloads.iter().map(|workload| self.mesh.spiffe_id(workload));
        match self.kind {
            MeshKind::Builtin => rules(ids.map(|id| authenticated(&id))),
            MeshKind::Spiffe => matcher(ids.map(|id| allow(uri_san(json!({"exact": id}))))),
        }
    }

    pub(crate) fn egress_certificate(&self) -> Identity {
        self.mesh.ca.issue(&[&self.mesh.spiffe_id("zone-egress")])
    }

    pub(crate) fn rotate_certificate(&mut self) {
        self.mesh.egress = self.egress_certificate();
    }

    /// Whether a new connection to `service` is shown `identity`.
    pub(crate) async fn shows(&self, service: &str, identity: &Identity) -> bool {
        let wire = self.caller(&self.mesh.hashed_sni(service, 80)).connect().await;
        wire.tls.unwrap().peer_is(identity)
    }

    /// Calls the egress as `web`, with no sidecar between.
    pub(crate) fn caller(&self, sni: &str) -> Caller {
        Caller::to(self.address).tls(sni).identity(&self.mesh.workload("web"))
    }

    pub(crate) async fn sidecar(&self, outbounds: impl IntoIterator<Item = &Outbound>) -> Proxy {
        let bootstrap = outbounds
            .into_iter()
            .fold(self.lab.bootstrap(), |sidecar, outbound| outbound.add_to(sidecar));
        self.lab.launch().program(&envoy()).flags(["--log-level", "error"]).start(bootstrap).await
    }

    /// Starts the egress, and waits until it has accepted everything and is ready.
    pub(crate) async fn start(&mut self) {
        self.spawn(|launch| launch);
        self.apply().await;
        self.egress().ready().await;
    }

    /// Starts the egress with two workers, and publishes nothing.
    pub(crate) fn spawn(&mut self, adjust: impl FnOnce(Launch) -> Launch) {
        let bootstrap = self.lab.bootstrap().ads(self.plane.address, self.xds);
        self.egress = Some(adjust(self.lab.launch().workers(2)).spawn(bootstrap));
    }

    pub(crate) fn egress(&self) -> &Proxy {
        self.egress.as_ref().unwrap()
    }

    /// Publishes the zone as it now is, and waits for the ACKs. postern sends those only once
    /// every worker has the update, so a test need not wait for its effect.
    pub(crate) async fn apply(&mut self) {
        assert_eq!(self.offer().await, [""; 0], "the update was NACKed");
    }

    /// The same, but returns the errors of any NACKs.
    pub(crate) async fn offer(&mut self) -> Vec<String> {
        let update = self.publish().await;
        let errors = self.plane.answers(&update).await;
        if !self.lab.program.is_postern() {
            self.let_envoy_warm().await;
        }
        errors
    }

    pub(crate) async fn publish(&mut self) -> Update {
        let mut resources: Vec<_> = self.services.iter().flat_map(Service::resources).collect();
        // Kuma sends no listener until there is a destination.
        if !self.services.is_empty() {
            let listener = egress_listener(self.address, self.services.iter().map(Service::chain));
            // The ADS cache sends no secret at all while it holds one that nobody asks for.
            if listener.to_string().contains(&self.mesh.identity_name()) {
                resources.push((
                    Type::Sds,
                    identity_secret(&self.mesh.identity_name(), &self.mesh.egress),
                ));
            }
            resources.extend([(Type::Lds, listener), (Type::Sds, self.trust.clone())]);
        }
        self.plane.publish(resources).await
    }

    /// Envoy ACKs first and applies later, or never if something is missing.
    async fn let_envoy_warm(&self) {
        let warming =
            ["cluster_manager.warming_clusters", "listener_manager.total_listeners_warming"];
        let warm = eventually("Envoy to finish warming", async || {
            let stats = self.egress().stats().await;
            warming.iter().all(|name| stats[*name] == 0)
        });
        let _ = timeout(Duration::from_secs(3), warm).await;
    }
}
