//! Cross-zone traffic, whose TLS goes through untouched to another zone's ingress.

use postern_lab::{Caller, TlsVersion, client_hello, kuma::*};
use serde_json::json;

use super::lab;
use crate::plan::Plan;

/// Who answers each of `count` connections, in order of name.
async fn greeters(caller: &Caller, sni: &str, count: usize) -> Vec<String> {
    let (hello, mut names) = (client_hello(Some(sni), &["kuma"]), Vec::new());
    for _ in 0..count {
        names.push(caller.greeted_by(&hello).await.unwrap_or("nobody".into()));
    }
    names.sort();
    names
}

async fn distinct_greeters(caller: &Caller, sni: &str) -> Vec<String> {
    let mut names = greeters(caller, sni, 12).await;
    names.dedup();
    names
}

#[tokio::test]
async fn the_other_zone_gets_the_callers_own_handshake() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (web, api) = (mesh.workload("web"), mesh.workload("api"));
    let (mut plan, ingress) = (Plan::new(&lab), lab.origin().mtls(&api, &mesh.ca).manual());
    plan.cluster(cluster("west", [ingress.address]));
    let caller =
        plan.egress([sni_chain("api.west", [tcp_proxy("west")])]).tls("api.west").identity(&web);
    let _proxy = plan.start().await;

    for version in TlsVersion::BOTH {
        let near = caller.tls_version(version).connect().await.tls.unwrap();
        let far = ingress.next().await.tls.unwrap();
        assert!(near.peer_is(&api) && far.peer_is(&web));
    }
}

#[tokio::test]
async fn the_hello_and_what_came_with_it_arrive_byte_for_byte() {
    let lab = lab().await;
    let (mut plan, ingress) = (Plan::new(&lab), lab.origin().manual());
    plan.cluster(cluster("west", [ingress.address]));
    let caller = plan.egress([sni_chain("api{mesh=default}", [tcp_proxy("west")])]);
    let _proxy = plan.start().await;
    let opening = [client_hello(Some("api{mesh=default}"), &[]), vec![0x17; 40_000]].concat();

    let mut wire = caller.connect().await;
    wire.send(&opening).await;
    let mut far = ingress.next().await;
    wire.finish().await;

    assert!(far.receive_all().await.unwrap() == opening);
}

#[tokio::test]
async fn the_tags_of_an_sni_pick_a_subset() {
    let lab = lab().await;
    let [a, b, c] =
        ["v1-east", "v1-west", "v2-west"].map(|name| lab.origin().named(name).greeting());
    let endpoints = [
        Endpoint::from(a.address).tag("version", "v1").tag("zone", "east"),
        Endpoint::from(b.address).tag("version", "v1").tag("zone", "west"),
        Endpoint::from(c.address).tag("version", "v2").tag("zone", "west"),
    ];
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("api", endpoints).with(subsets(&[&["version"], &["version", "zone"]])));
    let to = |sni, tags| sni_chain(sni, [tcp_proxy("api").with(subset(tags))]);
    let caller = plan.egress([
        sni_chain("api{}", [tcp_proxy("api")]),
        to("api{version=v1}", json!({"version": "v1"})),
        to("api{version=v1,zone=west}", json!({"version": "v1", "zone": "west"})),
        to("api{version=v3}", json!({"version": "v3"})),
        to("api{zone=east}", json!({"zone": "east"})),
    ]);
    let _proxy = plan.start().await;

    let everyone = ["v1-east", "v1-west", "v2-west"];
    assert_eq!(distinct_greeters(&caller, "api{}").await, everyone);
    assert_eq!(distinct_greeters(&caller, "api{version=v1}").await, ["v1-east", "v1-west"]);
    assert_eq!(distinct_greeters(&caller, "api{version=v1,zone=west}").await, ["v1-west"]);
    assert_eq!(distinct_greeters(&caller, "api{version=v3}").await, ["nobody"]);
    // No selector has just this key, so the cluster's own fallback applies.
    assert_eq!(distinct_greeters(&caller, "api{zone=east}").await, everyone);
}

#[tokio::test]
async fn connections_follow_the_weights_of_endpoints_and_of_clusters() {
    let lab = lab().await;
    let [heavy, light] = ["heavy", "light"].map(|name| lab.origin().named(name).greeting());
    let endpoints = [
        Endpoint::from(heavy.address).weight(3).tag("size", "heavy"),
        Endpoint::from(light.address).tag("size", "light"),
    ];
    let share =
        |size, weight| json!({"name": "api", "weight": weight}).with(subset(json!({"size": size})));
    let split = json!({
        "cluster": null,
        "weighted_clusters": {"clusters": [share("heavy", 1), share("light", 4)]},
    });
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("api", endpoints).with(subsets(&[&["size"]])));
    let caller = plan.egress([
        sni_chain("by-endpoint", [tcp_proxy("api")]),
        sni_chain("by-cluster", [tcp_proxy("api").with(split)]),
    ]);
    let _proxy = plan.start().await;

    let heavy = |names: Vec<String>| names.iter().filter(|name| *name == "heavy").count();
    let by_endpoint = heavy(greeters(&caller, "by-endpoint", 40).await);
    assert!((28..=32).contains(&by_endpoint), "{by_endpoint} of 40");
    // Clusters are drawn at random: this is five standard deviations either way.
    let by_cluster = heavy(greeters(&caller, "by-cluster", 200).await);
    assert!((12..=68).contains(&by_cluster), "{by_cluster} of 200");
}
