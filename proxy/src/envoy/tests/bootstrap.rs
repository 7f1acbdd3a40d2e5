//! Bootstraps, and the connection to the control plane.

use envoy_types::pb::google::protobuf::value::Kind;
use postern_xds::{Token, Variant};

use super::*;
use crate::{
    config::{Discovery, Location, Measure, MemoryLimit, Roots, SanKind, TlsVersion},
    envoy::{self, Bootstrap},
};

fn bootstrap(yaml: &str) -> Translated<Bootstrap> {
    envoy::bootstrap(&node(yaml))
}

fn with_service(service: &str) -> Translated<Bootstrap> {
    bootstrap(&format!(
        "{{static_resources: {{clusters: {{name: cp}}}},
           dynamic_resources: {{cds_config: {{ads: {{}}}},
             ads_config: {{api_type: GRPC, grpc_services: {{{service}}}}}}}}}"
    ))
}

#[test]
fn a_bootstrap_like_kumas_translates_without_a_word() {
    let bootstrap = bootstrap(
        "
admin: {address: {pipe: {path: /run/admin, mode: 0600}}, accessLogPath: /dev/null}
node:
  id: default.egress
  metadata: {port: '9901', count: 2, ipv6: false, version: 2.14.3, none: null, features: [a]}
layeredRuntime: {layers: {name: kuma, staticLayer: {re2.max_program_size.warn_level: 1000}}}
typedDnsResolverConfig:
  typedConfig: {!Cares, resolvers: {socketAddress: {address: 127.0.0.1, portValue: 5353}}}
staticResources: {clusters: {name: ads_cluster}}
dynamicResources:
  cdsConfig: {ads: {}, initialFetchTimeout: 0s, resourceApiVersion: V3}
  ldsConfig: {ads: {}}
  adsConfig:
    apiType: DELTA_GRPC
    setNodeOnFirstMessageOnly: true
    grpcServices:
    - envoyGrpc: {clusterName: ads_cluster}
      initialMetadata: [{key: authorization, value: token}]
",
    )
    .clean();
    assert_eq!(bootstrap.admin.unwrap().mode, Some(0o600));
    assert_eq!(bootstrap.dns_servers, ["127.0.0.1:5353".parse().unwrap()]);
    let ads = bootstrap.ads.unwrap();
    assert_eq!(ads.cluster, bootstrap.resources.clusters[0]);
    assert_eq!((ads.clusters, ads.listeners, ads.initial_fetch_timeout), (true, true, None));
    let settings = ads.settings;
    assert!(settings.variant == Variant::Delta && settings.node_on_first_message_only);
    assert_eq!((settings.authority.as_str(), settings.secure), ("ads_cluster", false));
    assert_eq!(settings.metadata, [(::http::header::AUTHORIZATION, Token::Fixed("token".into()))]);
    let metadata = settings.node.metadata.unwrap().fields;
    for (key, kind) in [
        ("port", Kind::StringValue("9901".into())),
        ("version", Kind::StringValue("2.14.3".into())),
        ("count", Kind::NumberValue(2.0)),
        ("ipv6", Kind::BoolValue(false)),
        ("none", Kind::NullValue(0)),
    ] {
        assert_eq!(metadata[key].kind, Some(kind));
    }
}

#[test]
fn google_grpc_gets_a_cluster_that_checks_its_target() {
    let ads = |target| {
        let service = format!(
            "google_grpc: {{target_uri: '{target}',
               channel_credentials: {{ssl_credentials: {{root_certs: {{inline_string: pem}}}}}},
               call_credentials: {{from_plugin:
                 {{typed_config: {{!TokenFile, secret_data: {{filename: /run/token}}}}}}}}}}"
        );
        with_service(&service).clean().ads.unwrap()
    };
    let named = ads("dns:///cp.test:5678");
    assert!(named.settings.secure && !named.listeners);
    assert_eq!(named.initial_fetch_timeout, seconds(15));
    assert_eq!(named.settings.metadata[0].1, Token::File("/run/token".into()));
    let Discovery::Inline(assignment) = &named.cluster.endpoints else { panic!() };
    assert_eq!(
        assignment.endpoints[0].location,
        Location::Name { name: "cp.test".into(), port: 5678 }
    );

    for (ads, kind, name) in [(named, SanKind::Dns, "cp.test"), (ads("[::1]"), SanKind::Ip, "::1")]
    {
        let tls = ads.cluster.transports[0].tls.clone().unwrap();
        assert_eq!(tls.parameters.max_version, TlsVersion::V1_3);
        let trust = tls.validation.unwrap().inline;
        assert!(matches!(trust.roots, Some(Roots::Bundle(_))));
        assert!(trust.names[0].kind == kind && trust.names[0].test.matches(name.as_bytes()));
    }
}

#[test]
fn any_error_leaves_no_bootstrap() {
    let chain = listener_yaml("filter_chains: {filters: {typed_config: {!Tcp}}}");
    for (rejected, code, path) in [
        (with_service("envoy_grpc: {cluster_name: other}"), Code::Invalid, "cluster_name"),
        (bootstrap("dynamic_resources: {lds_config: {ads: {}}}"), Code::Invalid, "ads_config"),
        (bootstrap("dynamic_resources: {lds_config: {path: a}}"), Code::Unsupported, "path"),
        (bootstrap("static_resources: {clusters: [{name: a}, {name: a}]}"), Code::Conflict, "name"),
        (bootstrap(&format!("static_resources: {{listeners: {chain}}}")), Code::Invalid, "config"),
        (bootstrap("amdin: {}"), Code::Invalid, "amdin"),
    ] {
        rejected.assert_error(code, path);
        assert!(rejected.value.is_none());
    }
}

#[test]
fn a_token_that_cannot_be_sent_is_not_shown() {
    let rejected = with_service(
        "envoy_grpc: {cluster_name: cp}, initial_metadata: {key: a, value: \"hunter\\n2\"}",
    );
    rejected.assert_error(Code::Invalid, "initial_metadata[0].value");
    assert!(!rejected.diagnostics[0].message.contains("hunter"));
}

const HEAP: &str = "{name: heap, typed_config: {!Heap, max_heap_size_bytes: 2000}}";

fn action(name: &str, trigger: &str) -> String {
    format!("{{name: envoy.overload_actions.{name}, triggers: {{name: heap, {trigger}}}}}")
}

#[test]
fn the_overload_manager_of_a_kuma_gateway_is_read_and_beats_the_runtime() {
    let shrink = action("shrink_heap", "threshold: {value: 0.95}");
    let stop = action("stop_accepting_requests", "threshold: {value: 0.98}");
    let bootstrap = bootstrap(&format!(
        "
layered_runtime:
  layers:
  - {{name: a, static_layer: {{envoy.resource_limits.listener.a.b.connection_limit: 1}}}}
  - name: b
    static_layer:
      overload: {{global_downstream_max_connections: 7}}
      envoy.resource_limits: {{listener: {{a.b: {{connection_limit: '2'}}}}}}
overload_manager:
  refresh_interval: 0.25s
  actions: [{shrink}, {stop}]
  resource_monitors:
  - {HEAP}
  - {{name: all, typed_config: {{!Connections, max_active_downstream_connections: 50000}}}}
"
    ));
    let overload = bootstrap.clean().overload;
    assert_eq!(overload.connections, Some(50_000));
    assert_eq!(overload.listener_connections, [("a.b".into(), 2)].into());
    let measures = vec![(Measure::Shrink, 0.95), (Measure::RefuseRequests, 0.98)];
    assert_eq!(overload.memory, Some(MemoryLimit { bytes: 2000, measures }));
}

#[test]
fn what_the_overload_manager_cannot_do_is_named() {
    let with = |action: String| {
        bootstrap(&format!("overload_manager: {{resource_monitors: {HEAP}, actions: {action}}}"))
    };
    let unknown = with(action("reduce_timeouts", "threshold: {value: 0.5}"));
    assert_eq!(unknown.warnings(), [(Code::Unsupported, "overload_manager.actions[0]")]);
    assert_eq!(unknown.value.unwrap().overload.memory, None);
    with(action("shrink_heap", "threshold: {value: 1.5}"))
        .assert_error(Code::Invalid, "triggers[0]");
    let other_key = bootstrap("layered_runtime: {layers: {name: a, static_layer: {b: 1}}}");
    assert_eq!(
        other_key.warnings(),
        [(Code::Unsupported, "layered_runtime.layers[0].static_layer")]
    );
}
