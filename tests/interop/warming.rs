//! A resource that waits for its endpoints or its secret holds up nothing else.

use postern_lab::kuma::*;
use serde_json::json;

use crate::rig::{Outbound, Protocol, Service, Zone};

in_both_variants!(
    missing_endpoints_block_only_their_own_service,
    a_missing_secret_blocks_only_its_own_service,
    a_changed_cluster_takes_over_when_its_endpoints_arrive,
    a_changed_chain_waits_for_its_secret_but_its_tighter_access_does_not,
);

async fn missing_endpoints_block_only_their_own_service(xds: Xds) {
    blocks_only_itself(xds, |service| service.endpoints = None).await;
}

async fn a_missing_secret_blocks_only_its_own_service(xds: Xds) {
    blocks_only_itself(xds, |service| service.secret = None).await;
}

async fn blocks_only_itself(xds: Xds, withhold: impl Fn(&mut Service)) {
    let mut zone = Zone::new(xds).await;
    let first = zone.add(Service::by_eds(&zone, "first", Protocol::Http1));
    zone.add_broader_chains();
    let [mut late, with_it, after_it] =
        ["late", "with-it", "after-it"].map(|name| Service::by_eds(&zone, name, Protocol::Http1));
    late.use_own_secret(Some(&zone.egress_certificate()));
    wait_for_ever(&mut late);
    let [to_late, to_with_it, to_after_it] =
        [&late, &with_it, &after_it].map(|service| Outbound::to(&zone, service));
    zone.start().await;
    let _sidecar = zone.sidecar([&first, &to_late, &to_with_it, &to_after_it]).await;

    zone.services.extend([late.clone(), with_it]);
    withhold(zone.service("late"));
    zone.apply().await;
    first.assert_served().await;
    to_with_it.assert_served().await;
    to_late.assert_refused().await;

    zone.services.push(after_it);
    let origin = zone.lab.origin();
    zone.service("first").move_to(origin, "moved");
    zone.rotate_certificate();
    zone.apply().await;
    to_after_it.assert_served().await;
    first.assert_served_by("moved").await;
    assert!(zone.shows("first", &zone.mesh.egress).await);
    to_late.assert_refused().await;
    zone.assert_broader_chains_unused().await;

    *zone.service("late") = late;
    zone.apply().await;
    to_late.assert_served().await;
}

async fn a_changed_cluster_takes_over_when_its_endpoints_arrive(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    let api = zone.add(Service::new(&zone, "api", Protocol::Http1));
    zone.start().await;
    let _sidecar = zone.sidecar([&api]).await;

    zone.service("api").cluster = eds_cluster("api").with(http1());
    wait_for_ever(zone.service("api"));
    zone.apply().await;
    api.assert_served().await;

    let origin = zone.lab.origin();
    zone.service("api").move_to(origin, "moved");
    zone.apply().await;
    api.assert_served_by("moved").await;
}

async fn a_changed_chain_waits_for_its_secret_but_its_tighter_access_does_not(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    let service = Service::new(&zone, "api", Protocol::Tcp);
    let batch = Outbound::to(&zone, &service).showing(Some(&zone.mesh.workload("batch")));
    let web = zone.add(service);
    // It keeps the mesh's certificate in the snapshot.
    zone.add(Service::new(&zone, "other", Protocol::Tcp));
    zone.start().await;
    let _sidecar = zone.sidecar([&web, &batch]).await;
    let mut stream = batch.open().await;

    zone.service("api").use_own_secret(None);
    wait_for_ever(zone.service("api"));
    zone.apply().await;
    batch.assert_served().await;
    assert!(stream.echoes().await);
    assert!(zone.shows("api", &zone.mesh.egress).await);

    zone.service("api").access = zone.access_for(&["web"]);
    zone.apply().await;
    stream.ended().await;
    batch.assert_refused().await;

    let identity = zone.egress_certificate();
    zone.service("api").use_own_secret(Some(&identity));
    zone.apply().await;
    web.assert_served().await;
    batch.assert_refused().await;
    assert!(zone.shows("api", &identity).await);
}

/// Without this, a proxy that blocks everything would pass once its wait had timed out.
fn wait_for_ever(service: &mut Service) {
    let secret = "/common_tls_context/tls_certificate_sds_secret_configs/0/sds_config";
    let sources = [
        service.cluster.pointer_mut("/eds_cluster_config/eds_config"),
        service.tls.pointer_mut(secret),
    ];
    for source in sources.into_iter().flatten() {
        source["initial_fetch_timeout"] = json!("0s");
    }
}
