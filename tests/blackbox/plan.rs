//! Lays out a proxy one service at a time, so that the cases of a test can share a process.

use std::net::SocketAddr;

use postern_lab::{Caller, Lab, Proxy, kuma::*};
use serde_json::Value;

pub(crate) struct Plan<'a> {
    lab: &'a Lab,
    listeners: Vec<Value>,
    clusters: Vec<Value>,
    secrets: Vec<Value>,
}

/// Starts a proxy with one plaintext service.
pub(crate) async fn serve(lab: &Lab, filter: Value, cluster: Value) -> (Proxy, Caller) {
    let mut plan = Plan::new(lab);
    let caller = plan.service(filter, cluster);
    (plan.start().await, caller)
}

impl<'a> Plan<'a> {
    pub(crate) fn new(lab: &'a Lab) -> Self {
        Self { lab, listeners: Vec::new(), clusters: Vec::new(), secrets: Vec::new() }
    }

    /// A plaintext port with this one filter, and its cluster.
    pub(crate) fn service(&mut self, filter: Value, cluster: Value) -> Caller {
        self.cluster(cluster);
        self.port(chain([filter]))
    }

    /// A port with this one chain.
    pub(crate) fn port(&mut self, chain: Value) -> Caller {
        self.listener(|address| listener(address, [chain]))
    }

    /// A port that inspects TLS.
    pub(crate) fn egress(&mut self, chains: impl IntoIterator<Item = Value>) -> Caller {
        self.listener(|address| egress_listener(address, chains))
    }

    pub(crate) fn listener(&mut self, at: impl FnOnce(SocketAddr) -> Value) -> Caller {
        let address = self.lab.address();
        self.listeners.push(at(address));
        Caller::to(address)
    }

    pub(crate) fn cluster(&mut self, cluster: Value) {
        self.clusters.push(cluster);
    }

    pub(crate) fn secrets(&mut self, secrets: impl IntoIterator<Item = Value>) {
        self.secrets.extend(secrets);
    }

    /// Makes the proxy an egress of `mesh`.
    pub(crate) fn join(&mut self, mesh: &Mesh) {
        self.secrets(mesh.secrets(&mesh.egress));
    }

    pub(crate) async fn start(self) -> Proxy {
        self.start_with_workers(1).await
    }

    pub(crate) async fn start_with_workers(self, workers: usize) -> Proxy {
        let bootstrap = self.lab.bootstrap().listeners(self.listeners).clusters(self.clusters);
        self.lab.launch().workers(workers).start(bootstrap.secrets(self.secrets)).await
    }
}
