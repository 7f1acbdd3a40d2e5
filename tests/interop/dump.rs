//! What the admin port shows of a control plane's resources.

use postern_lab::{Proxy, Request, eventually, kuma::*};
use serde_json::{Value, json};

use crate::rig::{Protocol, Service, Zone};

in_both_variants!(
    the_dump_follows_the_control_plane_and_shows_no_key,
    a_drained_listener_stays_closed_through_updates,
);

async fn dumped(proxy: &Proxy, resource: &str, pointer: &str) -> Vec<Value> {
    let reply = proxy.admin.get(&format!("/config_dump?resource={resource}")).await;
    let dump: Value = serde_json::from_slice(&reply.body).unwrap();
    let configs = dump["configs"].as_array().into_iter().flatten();
    configs.filter_map(|config| config.pointer(pointer).cloned()).collect()
}

async fn the_dump_follows_the_control_plane_and_shows_no_key(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    for name in ["api", "old"] {
        zone.add(Service::new(&zone, name, Protocol::Http1));
    }
    zone.start().await;
    let clusters = async |zone: &Zone, pointer| {
        dumped(zone.egress(), "dynamic_active_clusters", pointer).await
    };

    assert_eq!(clusters(&zone, "/cluster/name").await, ["api", "old"]);
    let port = "/active_state/listener/address/socket_address/port_value";
    assert_eq!(dumped(zone.egress(), "dynamic_listeners", port).await, [zone.address.port()]);
    let key = "/secret/tls_certificate/private_key";
    let keys = dumped(zone.egress(), "dynamic_active_secrets", key).await;
    assert_eq!(keys, [inline("[redacted]")]);
    let listing = zone.egress().admin.get("/clusters").await;
    assert!(listing.text().contains("api::added_via_api::true\n"));
    let scrape = "/stats/prometheus?filter=cds.version_text";
    let has_text = async |target: &str| {
        zone.egress().admin.get(target).await.text().contains("version_text{text_value=\"")
    };
    assert!(has_text(&format!("{scrape}&text_readouts")).await && !has_text(scrape).await);

    // A rejected version is named, and the last good one is still the one shown.
    let timeouts = clusters(&zone, "/cluster/connect_timeout").await;
    zone.remove("old");
    zone.service("api").cluster["connect_timeout"] = json!("-1s");
    let update = zone.publish().await;
    assert!(!zone.plane.answers(&update).await.is_empty());
    assert_eq!(clusters(&zone, "/cluster/connect_timeout").await, timeouts[..1]);
    let details = clusters(&zone, "/error_state/details").await;
    assert!(details[0].as_str().unwrap().contains("connect_timeout"));
}

async fn a_drained_listener_stays_closed_through_updates(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    zone.add(Service::new(&zone, "api", Protocol::Http1));
    zone.start().await;
    let caller = zone.caller(&zone.mesh.hashed_sni("api", 80));

    zone.egress().admin.send(Request::post("/drain_listeners")).await;
    eventually("the port to close", async || caller.try_connect().await.is_err()).await;
    zone.add(Service::new(&zone, "new", Protocol::Http1));
    zone.apply().await;

    assert!(caller.try_connect().await.is_err());
}
