//! Listeners, and how far a fault in a chain reaches.

use envoy_types::pb::envoy::config::listener::v3::FilterChain;
use prost::Name;

use super::*;
use crate::{
    config::{Destination, Provided, RejectedChain, Service, TlsVersion},
    envoy::{self, proto::wire},
};

const TCP: &str = "{typed_config: {!Tcp, cluster: c}}";
const MUTUAL_TLS: &str = "transport_socket: {typed_config: {!ServerTls,
    require_client_certificate: true,
    common_tls_context: {
      tls_certificate_sds_secret_configs: {name: id, sds_config: {ads: {}}},
      validation_context_sds_secret_config: {name: ca, sds_config: {ads: {}}}}}}";

fn for_names(names: &str, fields: &str) -> String {
    format!("{{name: web, filter_chain_match: {{server_names: [{names}]}}, {fields}}}")
}

#[test]
fn unset_fields_take_envoys_defaults() {
    let listener = lone_chain(&format!("filters: {TCP}, {MUTUAL_TLS}")).clean();
    assert_eq!(&*listener.stat_name, "[__]_80");
    assert!(listener.binding.reuse_port && !listener.inspection.tls);
    let chain = listener.chains[0].chain.clone().unwrap();
    let tls = chain.tls.clone().unwrap();
    assert_eq!(tls.identity, Provided::Secret("id".into()));
    assert_eq!(tls.validation.unwrap().secret.as_deref(), Some("ca"));
    assert!(tls.require_client_certificate && tls.resumption);
    assert_eq!(tls.parameters.max_version, TlsVersion::V1_3);
    let Service::Tcp(tcp) = &chain.service else { panic!() };
    assert_eq!(
        tcp.destinations,
        Destination { cluster: "c".into(), subset: Default::default() }.alone()
    );
    assert_eq!((tcp.idle_timeout, tcp.connect_attempts), (seconds(3600), 1));
}

#[test]
fn a_weighted_cluster_adds_its_labels_to_those_of_the_proxy() {
    let listener = lone_chain(
        "filters: {typed_config: {!Tcp, idle_timeout: 0s,
           metadata_match: {filter_metadata: {envoy.lb: {zone: east, version: v1}}},
           weighted_clusters: {clusters: {name: c, weight: 3,
             metadata_match: {filter_metadata: {envoy.lb: {version: v2}}}}}}}",
    );
    let Service::Tcp(tcp) = &listener.chain(0).as_ref().unwrap().service else { panic!() };
    let labels = [("version".into(), "v2".into()), ("zone".into(), "east".into())].into();
    assert_eq!((tcp.destinations[0].weight, &tcp.destinations[0].value.subset), (3, &labels));
    assert_eq!(tcp.idle_timeout, None);
}

#[test]
fn a_fault_beside_access_rejects_one_chain_and_keeps_its_guard() {
    let bad = "filters: [{typed_config: {!NetworkRbac, rules: {}}},
        {typed_config: {!Tcp, weighted_clusters: {clusters: {name: lost, weight: 0}}}}]";
    let listener = listener(&format!(
        "listener_filters: {{typed_config: {{!Inspector}}}}, filter_chains: [{}, {}]",
        for_names("a.test", &format!("filters: {TCP}")),
        for_names("B.test", &format!("{bad}, {MUTUAL_TLS}")),
    ));
    listener.assert_error(Code::Invalid, "weighted_clusters.clusters[0].weight");
    assert!(listener.diagnostics[0].message.ends_with("(in chain \"web\" for b.test)"));
    assert!(listener.chain(0).is_ok());
    let guard = listener.chain(1).clone().unwrap_err().guard.unwrap();
    assert!(guard.require_client_certificate && guard.connection_access.len() == 1);
    assert_eq!(names(&listener.references.clusters), ["c", "lost"]);
    assert_eq!(names(&listener.references.secrets), ["ca", "id"]);
    assert_eq!(listener.value.unwrap().chains[1].matches.server_names, ["b.test"]);
}

#[test]
fn a_fault_that_could_bear_on_access_leaves_no_guard() {
    let tls = |fields| {
        let certificate = "tls_certificate_sds_secret_configs: {name: id}";
        format!(
            "filters: {TCP}, transport_socket:
             {{typed_config: {{!ServerTls, common_tls_context: {{{certificate}, {fields}}}}}}}"
        )
    };
    for (fields, path) in [
        (format!("filters: [{{typed_config: {{'@type': a/b.C}}}}, {TCP}]"), "[0].typed_config"),
        (format!("filters: [{TCP}, {{typed_config: {{!NetworkRbac}}}}]"), "filters[1]"),
        (format!("filters: {TCP}, use_proxy_proto: true"), "use_proxy_proto"),
        (tls("validation_context: {trusted_ca: {filename: a}, crl: {filename: b}}"), "crl"),
        (tls("validation_context: {match_subject_alt_names: {exact: a}}"), "validation_context"),
    ] {
        let listener = lone_chain(&fields);
        assert!(matches!(listener.errors()[..], [(_, found)] if found.ends_with(path)), "{fields}");
        assert_eq!(listener.chain(0), &Err(RejectedChain { guard: None }), "{fields}");
    }
}

#[test]
fn a_missing_certificate_does_not_hide_other_findings() {
    let listener = lone_chain(
        "transport_socket: {typed_config: {!ServerTls}},
         filters: {typed_config: {!Tcp, cluster: c, access_log: [{name: log}]}}",
    );
    listener.assert_error(Code::Secret, "common_tls_context");
    let access_log = "filter_chains[0].filters[0].typed_config.access_log[0]";
    assert_eq!(listener.warnings(), [(Code::Unsupported, access_log)]);
    assert!(listener.chain(0).clone().unwrap_err().guard.unwrap().terminates_tls);
}

#[test]
fn a_chain_without_filters_refuses_and_is_no_error() {
    let listener = lone_chain("name: closed").clean();
    assert_eq!(listener.chains[0].chain, Err(RejectedChain { guard: None }));
}

#[test]
fn a_rejected_listener_keeps_its_address_and_its_references() {
    let chain = format!("{{filters: {TCP}, {MUTUAL_TLS}}}");
    for (fields, path) in [
        (format!("filter_chains: {chain}, transparent: true"), "transparent"),
        (format!("filter_chains: [{chain}, {}]", for_names("'a*'", "")), "server_names[0]"),
    ] {
        let listener = listener(&fields);
        assert!(matches!(listener.errors()[..], [(_, found)] if found.ends_with(path)));
        assert_eq!(names(&listener.references.secrets), ["ca", "id"]);
        assert_eq!(listener.value.unwrap().chains, []);
    }
}

#[test]
fn an_unbound_listener_is_only_handed_connections() {
    let listener = listener(&format!("bind_to_port: false, filter_chains: {{filters: {TCP}}}"));
    assert_eq!(listener.clean().intake, crate::config::Intake::HandOff);
}

#[test]
fn chains_that_overlap_both_refuse_and_the_others_serve() {
    let chains = ["a, b", "c", "B, d"].map(|names| for_names(names, &format!("filters: {TCP}")));
    let listener = listener(&format!("filter_chains: [{}]", chains.join(", ")));
    listener.assert_error(Code::Conflict, "filter_chains[2].filter_chain_match");
    let chains = listener.value.unwrap().chains;
    let served: Vec<_> =
        chains.iter().map(|c| (c.matches.server_names.concat(), c.chain.is_ok())).collect();
    let expected = [("c", true), ("a", false), ("b", false), ("d", false)];
    assert_eq!(served, expected.map(|(name, ok)| (name.to_owned(), ok)));
}

#[test]
fn a_field_newer_than_the_schema_rejects_only_its_chain() {
    let chain =
        |name| encoded(&for_names(name, &format!("filters: {TCP}")), &FilterChain::full_name());
    let mut newer = chain("b");
    wire::put_varint(&mut newer, 999, 1);
    let mut body = encoded(&listener_yaml(""), LISTENER);
    for chain in [chain("a"), newer, chain("c")] {
        wire::put_bytes(&mut body, 3, &chain);
    }
    let listener = envoy::listener(&body);
    assert_eq!(listener.errors(), [(Code::Unsupported, "filter_chains[1]")]);
    assert_eq!([0, 1, 2].map(|index| listener.chain(index).is_ok()), [true, false, true]);
}

#[test]
fn an_update_keeps_the_sound_chains_that_it_repeats_and_reports_the_others_again() {
    let mut known = envoy::KnownChains::default();
    let mut update = |clusters: [&str; 3]| {
        let chains = clusters.iter().zip(1..).map(|(cluster, port)| {
            format!(
                "{{filter_chain_match: {{destination_port: {port}}},
                   filters: {{typed_config: {{!Tcp, stat_prefix: a, {cluster}}}}}}}"
            )
        });
        let yaml = listener_yaml(&format!("filter_chains: [{}]", Vec::from_iter(chains).join(",")));
        envoy::listener_again(&encoded(&yaml, LISTENER).into(), &mut known)
    };
    let faulty = "cluster: c, tunneling_config: {hostname: a}";
    let versions = ["cluster: b", "cluster: other"].map(|it| update(["cluster: a", it, faulty]));

    let is_kept = |index| {
        let [old, new] = versions.each_ref().map(|it| it.chain(index).as_ref().unwrap());
        std::sync::Arc::ptr_eq(old, new)
    };
    assert_eq!([is_kept(0), is_kept(1)], [true, false]);
    assert!(versions[1].chain(2).is_err() && !versions[1].diagnostics.is_empty());
    assert_eq!(versions[0].diagnostics, versions[1].diagnostics);
}
