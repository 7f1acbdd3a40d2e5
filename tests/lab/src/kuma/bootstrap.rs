//! Bootstraps, with static resources or an ADS server.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{With, ads_source, cluster, http2, socket_address, typed};

#[derive(Clone)]
pub struct Bootstrap {
    pub admin: SocketAddr,
    pub json: Value,
}

/// The two variants of the xDS protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Xds {
    StateOfTheWorld,
    Delta,
}

impl Bootstrap {
    pub(crate) fn new(admin: SocketAddr, resolver: SocketAddr) -> Self {
        let resolver = typed(
            "extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
            json!({"resolvers": [socket_address(resolver)]}),
        );
        let json = json!({
            "node": {"id": "default.egress", "cluster": "egress"},
            "admin": {"address": socket_address(admin)},
            "typed_dns_resolver_config": {
                "name": "envoy.network.dns_resolver.cares",
                "typed_config": resolver,
            },
            "static_resources": {"listeners": [], "clusters": [], "secrets": []},
        });
        Self { admin, json }
    }

    pub fn listener(self, listener: Value) -> Self {
        self.add("listeners", [listener])
    }

    pub fn listeners(self, listeners: impl IntoIterator<Item = Value>) -> Self {
        self.add("listeners", listeners)
    }

    pub fn cluster(self, cluster: Value) -> Self {
        self.add("clusters", [cluster])
    }

    pub fn clusters(self, clusters: impl IntoIterator<Item = Value>) -> Self {
        self.add("clusters", clusters)
    }

    pub fn secrets(self, secrets: impl IntoIterator<Item = Value>) -> Self {
        self.add("secrets", secrets)
    }

    pub fn node(self, id: &str) -> Self {
        self.with(json!({"node": {"id": id}}))
    }

    /// Takes listeners and clusters from a control plane that speaks plaintext.
    pub fn ads(self, control_plane: SocketAddr, variant: Xds) -> Self {
        self.ads_through(cluster("ads_cluster", [control_plane]), variant, None)
    }

    /// Takes listeners and clusters from the control plane that `cluster` reaches.
    pub fn ads_through(self, cluster: Value, variant: Xds, token: Option<&str>) -> Self {
        let mut service = json!({"envoy_grpc": {"cluster_name": cluster["name"]}});
        if let Some(token) = token {
            service["initial_metadata"] = json!([{"key": "authorization", "value": token}]);
        }
        let source = ads_source().with(json!({"initial_fetch_timeout": "0s"}));
        self.cluster(cluster.with(http2())).with(json!({"dynamic_resources": {
            "lds_config": source,
            "cds_config": source,
            "ads_config": {
                "api_type": if variant == Xds::Delta { "DELTA_GRPC" } else { "GRPC" },
                "transport_api_version": "V3",
                "set_node_on_first_message_only": true,
                "grpc_services": [service],
            },
        }}))
    }

    fn add(mut self, kind: &str, resources: impl IntoIterator<Item = Value>) -> Self {
        self.json["static_resources"][kind].as_array_mut().unwrap().extend(resources);
        self
    }
}

impl With for Bootstrap {
    fn with(self, patch: Value) -> Self {
        Self { json: self.json.with(patch), ..self }
    }
}
