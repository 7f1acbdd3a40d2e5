//! Reading YAML as protos, and bytes that are not what they should be.

use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use prost::Message;

use super::*;
use crate::envoy::{self, encode};

const CLUSTER: &str = "envoy.config.cluster.v3.Cluster";

fn decoded(yaml: &str) -> Cluster {
    Cluster::decode(encoded(yaml, CLUSTER).as_slice()).unwrap()
}

fn faults(yaml: &str) -> Vec<String> {
    encode(&node(yaml), CLUSTER).unwrap_err().iter().map(ToString::to_string).collect()
}

#[test]
fn every_spelling_gives_the_same_message() {
    let plain = decoded(
        "{name: '7', type: STRICT_DNS, connect_timeout: 1.5s, respect_dns_ttl: true,
          circuit_breakers: {thresholds: [{max_requests: 16}]}}",
    );
    assert_eq!(plain.connect_timeout.unwrap().nanos, 500_000_000);
    for other in [
        "{name: 7, type: strict_dns, connectTimeout: {seconds: 1, nanos: 5e8}, respectDnsTtl: 'true',
          circuitBreakers: {thresholds: {maxRequests: '16'}}, metadata: null}",
        "{name: 7, type: 1, connect_timeout: '1.500s', respect_dns_ttl: yes,
          circuit_breakers: {thresholds: {max_requests: {value: 0x10}}}, filters: ~}",
    ] {
        assert_eq!(decoded(other), plain);
    }
}

#[test]
fn each_fault_is_reported_at_its_path() {
    assert_eq!(
        faults(
            "{conectTimeout: 1s, type: DNS, dns_refresh_rate: 5, altStatName: a, alt_stat_name: b,
              circuitBreakers: {thresholds: [{}, {maxRequests: -1}]}, cluster_type: {}}"
        ),
        [
            "conectTimeout: envoy.config.cluster.v3.Cluster has no field \"conectTimeout\"; \
             did you mean connect_timeout?",
            "type: expected one of STATIC, STRICT_DNS, LOGICAL_DNS, EDS, ORIGINAL_DST",
            "dns_refresh_rate: expected a duration in seconds, such as 5s or 0.25s",
            "alt_stat_name: is given twice, in different spellings",
            "circuit_breakers.thresholds[1].max_requests: \
             expected a whole number from 0 to 4294967295",
            "cluster_type: cannot be set together with type",
        ]
    );
}

#[test]
fn an_unknown_extension_is_reported_in_place() {
    let listener = lone_chain("filters: {typed_config: {'@type': a/vendor.Filter, any: thing}}");
    listener.assert_error(Code::Unsupported, "filter_chains[0].filters[0].typed_config");
    assert!(listener.diagnostics[0].message.contains("vendor.Filter"));
}

#[test]
fn a_placeholder_for_a_key_is_named_but_not_shown() {
    for placeholder in ["hunter2 is my key!", "W3JlZGFjdGVkXQ==", ""] {
        let yaml = format!(
            "{{name: s, tls_certificate: {{certificate_chain: {{inline_string: pem}},
               private_key: {{inline_bytes: '{placeholder}'}}}}}}"
        );
        let secret =
            envoy::secret(&encoded(&yaml, "envoy.extensions.transport_sockets.tls.v3.Secret"));
        let [(Code::Secret, path)] = secret.errors()[..] else { panic!("{placeholder}") };
        assert!(path.starts_with("tls_certificate.private_key"));
        assert!(secret.value.is_none() && !secret.diagnostics[0].message.contains("hunter2"));
    }
}

#[test]
fn damaged_resources_never_panic_or_fail_in_silence() {
    let whole = encoded(
        &listener_yaml(
            "filter_chains: [{filter_chain_match: {server_names: a, prefix_ranges: {address_prefix: '::'}},
               transport_socket: {typed_config: {!ServerTls, common_tls_context: {
                 tls_certificate_sds_secret_configs: {name: id, sds_config: {ads: {}}},
                 validation_context: {trusted_ca: {filename: ca}}}}},
               filters: [
                 {typed_config: {!NetworkRbac, shadow_rules: {policies: {p: {
                   permissions: {destination_port: 1}, principals: {not_id: {authenticated: {}}}}}}}},
                 {typed_config: {!Http, http_filters: {typed_config: {!Router}}, route_config: {
                   virtual_hosts: {domains: '*', routes: {match: {prefix: /}, route: {timeout: 1s,
                     weighted_clusters: {clusters: {name: c, weight: 1}}}}}}}}]}]",
        ),
        LISTENER,
    );
    envoy::listener(&whole).clean();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut body = whole.clone();
        body[random.usize(..whole.len())] ^= 1 << random.u8(..8);
        let listener = envoy::listener(&body);
        assert!(listener.value.is_some() || !listener.errors().is_empty());
    }
}
