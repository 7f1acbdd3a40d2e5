//! Small YAML resources, translated through the same calls that the proxy makes.

mod bootstrap;
mod cluster;
mod dump;
mod encode;
mod http;
mod listener;
mod rbac;

use std::time::Duration;

use super::Translated;
use crate::{
    config::{self, Chain, Code, Severity},
    document::{self, Node},
};

const LISTENER: &str = "envoy.config.listener.v3.Listener";

/// What `!Name` in a test's YAML stands for.
const TYPES: [(&str, &str); 17] = [
    ("Tcp", "extensions.filters.network.tcp_proxy.v3.TcpProxy"),
    ("Http", "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"),
    ("Router", "extensions.filters.http.router.v3.Router"),
    ("NetworkRbac", "extensions.filters.network.rbac.v3.RBAC"),
    ("RequestRbac", "extensions.filters.http.rbac.v3.RBAC"),
    ("Action", "config.rbac.v3.Action"),
    ("UriSan", "extensions.matching.common_inputs.ssl.v3.UriSanInput"),
    ("Sni", "extensions.matching.common_inputs.network.v3.ServerNameInput"),
    ("Inspector", "extensions.filters.listener.tls_inspector.v3.TlsInspector"),
    ("ServerTls", "extensions.transport_sockets.tls.v3.DownstreamTlsContext"),
    ("ClientTls", "extensions.transport_sockets.tls.v3.UpstreamTlsContext"),
    ("Spiffe", "extensions.transport_sockets.tls.v3.SPIFFECertValidatorConfig"),
    ("Options", "extensions.upstreams.http.v3.HttpProtocolOptions"),
    ("Heap", "extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig"),
    (
        "Connections",
        "extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
    ),
    ("Cares", "extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig"),
    ("TokenFile", "config.grpc_credential.v3.FileBasedMetadataConfig"),
];

fn node(yaml: &str) -> Node {
    let yaml = TYPES.iter().fold(yaml.to_owned(), |yaml, (short, name)| {
        yaml.replace(&format!("!{short}"), &format!("'@type': type.googleapis.com/envoy.{name}"))
    });
    document::parse(&yaml).unwrap().remove(0)
}

fn encoded(yaml: &str, message_name: &str) -> Vec<u8> {
    super::encode(&node(yaml), message_name).unwrap()
}

/// A listener with an address, and these fields.
fn listener_yaml(fields: &str) -> String {
    format!(
        "{{name: in, address: {{socket_address: {{address: '::', port_value: 80}}}}, {fields}}}"
    )
}

fn listener(fields: &str) -> Translated<config::Listener> {
    super::listener(&encoded(&listener_yaml(fields), LISTENER))
}

/// A listener with one chain, which has these fields.
fn lone_chain(fields: &str) -> Translated<config::Listener> {
    listener(&format!("filter_chains: {{{fields}}}"))
}

fn seconds(seconds: u64) -> Option<Duration> {
    Some(Duration::from_secs(seconds))
}

impl<T> Translated<T> {
    /// The value, of which there must be nothing to say.
    #[track_caller]
    fn clean(self) -> T {
        assert_eq!(self.diagnostics, []);
        self.value.unwrap()
    }

    fn errors(&self) -> Vec<(Code, &str)> {
        self.found(Severity::Error)
    }

    fn warnings(&self) -> Vec<(Code, &str)> {
        self.found(Severity::Warning)
    }

    fn found(&self, severity: Severity) -> Vec<(Code, &str)> {
        let found = self.diagnostics.iter().filter(|found| found.severity == severity);
        found.map(|found| (found.code, found.path.as_str())).collect()
    }

    /// Expects just one error, whose path ends so.
    #[track_caller]
    fn assert_error(&self, code: Code, end: &str) {
        let errors = self.errors();
        let expected =
            matches!(errors[..], [(found, path)] if found == code && path.ends_with(end));
        assert!(expected, "wanted {code:?} at {end}, got {:#?}", self.diagnostics);
    }
}

impl Translated<config::Listener> {
    fn chain(&self, index: usize) -> &Result<std::sync::Arc<Chain>, config::RejectedChain> {
        &self.value.as_ref().unwrap().chains[index].chain
    }
}

fn names(names: &std::collections::BTreeSet<config::Name>) -> Vec<&str> {
    names.iter().map(|name| &**name).collect()
}
