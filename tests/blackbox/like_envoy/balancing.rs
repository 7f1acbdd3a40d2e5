//! Dividing requests among endpoints by weight, priority and health.

use postern_lab::{Lab, Origin, kuma::*};
use serde_json::json;

use super::lab;
use crate::{
    plan::{Plan, serve},
    spread::{answering, shares},
};

fn origins<const N: usize>(lab: &Lab, names: [&str; N]) -> ([Endpoint; N], [Origin; N]) {
    let origins = names.map(|name| lab.origin().named(name).http());
    (origins.each_ref().map(|origin| origin.address.into()), origins)
}

#[tokio::test]
async fn endpoints_take_turns_by_weight() {
    let lab = lab().await;
    let ([a, b, c], _origins) = origins(&lab, ["a", "b", "c"]);
    let (_proxy, caller) =
        serve(&lab, hcm("api"), cluster("api", [a, b.weight(3), c.weight(6)])).await;

    let shares = shares(&caller, 100).await;

    for (name, expected) in [("a", 10), ("b", 30), ("c", 60)] {
        assert!(shares[name].abs_diff(expected) <= 2, "{shares:?}");
    }
}

#[tokio::test]
async fn a_route_splits_between_clusters_by_weight() {
    let lab = lab().await;
    let ([old, new, off], _origins) = origins(&lab, ["old", "new", "off"]);
    let clusters = [("old", 80), ("new", 20), ("off", 0)]
        .map(|(name, weight)| json!({"name": name, "weight": weight}));
    let split = route("/", "")
        .with(json!({"route": {"cluster": null, "weighted_clusters": {"clusters": clusters}}}));
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("new", [new]));
    plan.cluster(cluster("off", [off]));
    let caller = plan.service(hcm("api").with(routes([split])), cluster("old", [old]));
    let _proxy = plan.start().await;

    let shares = shares(&caller, 200).await;

    // Clusters are drawn at random: this is five standard deviations either way.
    assert!((12..=68).contains(&shares["new"]) && !shares.contains_key("off"), "{shares:?}");
}

#[tokio::test]
async fn traffic_stays_at_the_best_priority_that_has_healthy_endpoints() {
    let lab = lab().await;
    let ([a, b, c], _origins) = origins(&lab, ["a", "b", "c"]);
    let at = |endpoint: &Endpoint, priority| endpoint.clone().priority(priority);
    let mut plan = Plan::new(&lab);
    let cases = [
        ("first", vec![at(&a, 0), at(&b, 0), at(&c, 1)], vec!["a", "b"]),
        ("no_zero", vec![at(&b, 1), at(&c, 2)], vec!["b"]),
        ("failover", vec![at(&a, 0).unhealthy(), at(&b, 1), at(&c, 2)], vec!["b"]),
        ("one_sick", vec![at(&a, 0).unhealthy(), at(&b, 0), at(&c, 0)], vec!["b", "c"]),
        (
            "panic",
            vec![at(&a, 0).unhealthy(), at(&b, 0).unhealthy(), at(&c, 0)],
            vec!["a", "b", "c"],
        ),
    ]
    .map(|(name, endpoints, expected)| {
        (name, plan.service(hcm(name), cluster(name, endpoints)), expected)
    });
    let _proxy = plan.start().await;

    for (name, caller, expected) in cases {
        assert_eq!(answering(&caller).await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_half_healthy_priority_spills_over_to_the_next() {
    let lab = lab().await;
    let ([up, down, backup], _origins) = origins(&lab, ["up", "down", "backup"]);
    let endpoints = [up, down.unhealthy(), backup.priority(1)];
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", endpoints)).await;

    let shares = shares(&caller, 300).await;

    // Half of 140% stays, and 30% spills, give or take five standard deviations.
    assert!((50..=130).contains(&shares["backup"]) && !shares.contains_key("down"), "{shares:?}");
}

#[tokio::test]
async fn a_cluster_without_endpoints_has_no_healthy_upstream() {
    let lab = lab().await;
    let (proxy, caller) = serve(&lab, hcm("api"), cluster("api", Vec::<Endpoint>::new())).await;

    let reply = caller.get("/").await;

    assert_eq!((reply.status, reply.text()), (503, "no healthy upstream"));
    proxy.expect_stat("cluster.api.upstream_cx_none_healthy", 1).await;
}
