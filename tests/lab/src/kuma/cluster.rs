//! Clusters and their endpoints.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use serde_json::{Value, json};

use super::{With, ads_source, host_address, list, transport_socket, typed};

#[derive(Clone, Debug)]
pub struct Endpoint {
    host: String,
    priority: u32,
    json: Value,
}

impl Endpoint {
    /// `host` is an IP address, or a name for the lab's DNS server.
    pub fn new(host: &str, port: u16) -> Self {
        let address = host_address(host, port);
        let json = json!({"endpoint": {"address": address}, "load_balancing_weight": 1});
        Self { host: host.into(), priority: 0, json }
    }

    pub fn priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    pub fn weight(self, weight: u32) -> Self {
        self.with(json!({"load_balancing_weight": weight}))
    }

    pub fn unhealthy(self) -> Self {
        self.with(json!({"health_status": "UNHEALTHY"}))
    }

    /// A Kuma tag, which both subsets and transport socket matches can select on.
    pub fn tag(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"filter_metadata": {
            "envoy.lb": {key: value},
            "envoy.transport_socket_match": {key: value},
        }}}))
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(&address.ip().to_string(), address.port())
    }
}

impl With for Endpoint {
    fn with(self, patch: Value) -> Self {
        Self { json: self.json.with(patch), ..self }
    }
}

/// `STATIC` if all endpoints are IP addresses, and otherwise `STRICT_DNS`.
pub fn cluster(name: &str, endpoints: impl IntoIterator<Item = impl Into<Endpoint>>) -> Value {
    let endpoints: Vec<Endpoint> = endpoints.into_iter().map(Into::into).collect();
    let discovery = match endpoints.iter().all(|endpoint| endpoint.host.parse::<IpAddr>().is_ok()) {
        true => json!({"type": "STATIC"}),
        false => json!({"type": "STRICT_DNS", "dns_lookup_family": "V4_ONLY"}),
    };
    bare_cluster(name).with(discovery).with(json!({"load_assignment": assignment(name, endpoints)}))
}

/// Its endpoints arrive over ADS, as an [`assignment`] of the same name.
pub fn eds_cluster(name: &str) -> Value {
    bare_cluster(name)
        .with(json!({"type": "EDS", "eds_cluster_config": {"eds_config": ads_source()}}))
}

fn bare_cluster(name: &str) -> Value {
    // Kuma's 5 s could run out on an overloaded machine.
    json!({"name": name, "connect_timeout": "20s"}).with(thresholds(json!({})))
}

/// A `ClusterLoadAssignment`.
pub fn assignment(name: &str, endpoints: impl IntoIterator<Item = impl Into<Endpoint>>) -> Value {
    let mut priorities = BTreeMap::<u32, Vec<Value>>::new();
    for endpoint in endpoints.into_iter().map(Into::into) {
        priorities.entry(endpoint.priority).or_default().push(endpoint.json);
    }
    let locality = |(priority, endpoints)| {
        let locality = json!({"sub_zone": format!("priority-{priority}")});
        json!({"locality": locality, "priority": priority, "lb_endpoints": endpoints})
    };
    json!({"cluster_name": name, "endpoints": list(priorities.into_iter().map(locality))})
}

/// A cluster patch: Kuma's default circuit breakers, with `limits` laid over them.
pub fn thresholds(limits: Value) -> Value {
    let defaults = json!({
        "max_connections": 1024,
        "max_pending_requests": 1024,
        "max_requests": 1024,
        "max_retries": 3,
        "track_remaining": true,
    });
    json!({"circuit_breakers": {"thresholds": [defaults.with(limits)]}})
}

/// A cluster patch: speak HTTP/1.1.
pub fn http1() -> Value {
    http_options(json!({"explicit_http_config": {"http_protocol_options": {}}}))
}

/// A cluster patch: speak HTTP/2.
pub fn http2() -> Value {
    http_options(json!({"explicit_http_config": {"http2_protocol_options": {}}}))
}

/// A cluster patch: these fields of `HttpProtocolOptions`.
pub fn http_options(options: Value) -> Value {
    json!({"typed_extension_protocol_options": {
        "envoy.extensions.upstreams.http.v3.HttpProtocolOptions":
            typed("extensions.upstreams.http.v3.HttpProtocolOptions", options),
    }})
}

/// A cluster patch: one TLS context for all endpoints, as a MeshExternalService gets.
pub fn originate(tls: Value) -> Value {
    json!({"transport_socket_matches": [{"name": "all", "transport_socket": transport_socket(tls)}]})
}

/// A cluster patch: a TLS context for each value of the tag `key`, as an ExternalService gets.
pub fn originate_by_tag<'a>(key: &str, tls: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let entry = |(value, tls)| json!({"name": value, "match": {key: value}, "transport_socket": transport_socket(tls)});
    json!({"transport_socket_matches": list(tls.into_iter().map(entry))})
}

/// A cluster patch: subsets by these sets of tag keys, as cross-zone clusters have.
pub fn subsets(selectors: &[&[&str]]) -> Value {
    let selector = |keys| json!({"keys": keys, "fallback_policy": "NO_FALLBACK"});
    json!({"lb_subset_config": {
        "fallback_policy": "ANY_ENDPOINT",
        "subset_selectors": list(selectors.iter().map(selector)),
    }})
}

/// A patch for a `tcp_proxy`, a route's action or a weighted cluster: only this subset.
pub fn subset(tags: Value) -> Value {
    json!({"metadata_match": {"filter_metadata": {"envoy.lb": tags}}})
}
