//! The bootstrap's limits on connections and on memory.

use std::net::SocketAddr;

use postern_lab::{Caller, Lab, Proxy, Wire, eventually, kuma::*, within};
use serde_json::{Value, json};

use super::lab;

fn port(name: &str, address: SocketAddr, filter: Value, settings: Value) -> Value {
    listener(address, [chain([filter])])
        .with(json!({"name": name, "stat_prefix": name}))
        .with(settings)
}

fn runtime(key: &str, limit: u32) -> Value {
    json!({"layered_runtime": {"layers": [{"name": "limits", "static_layer": {key: limit}}]}})
}

/// The first leads to a plain listener, and the second to one with `settings`.
async fn echo_ports(
    lab: &Lab,
    origin: SocketAddr,
    limits: Value,
    settings: Value,
) -> (Proxy, [Caller; 2]) {
    let addresses @ [plain, other] = [lab.address(), lab.address()];
    let bootstrap = (lab.bootstrap().with(limits))
        .with(json!({"admin": {"ignore_global_conn_limit": true}}))
        .listener(port("plain", plain, tcp_proxy("db"), json!({})))
        .listener(port("other", other, tcp_proxy("db"), settings))
        .cluster(cluster("db", [origin]));
    (lab.launch().workers(2).start(bootstrap).await, addresses.map(Caller::to))
}

/// Under Envoy, a connection to the admin port that has just closed may still hold the place.
async fn admitted(caller: &Caller) -> Wire {
    let attempts = async {
        loop {
            let mut wire = caller.connect().await;
            if wire.echoes().await {
                return wire;
            }
        }
    };
    within("a place", attempts).await
}

#[tokio::test]
async fn connections_past_the_global_limit_are_closed_unless_their_listener_is_exempt() {
    let monitor = json!({"overload_manager": {"resource_monitors": [{
        "name": "envoy.resource_monitors.global_downstream_max_connections",
        "typed_config": typed(
            "extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
            json!({"max_active_downstream_connections": 2}),
        ),
    }]}});
    for (limits, exemption) in [
        (runtime("overload.global_downstream_max_connections", 2), "ignore_global_conn_limit"),
        (monitor.clone(), "ignore_global_conn_limit"),
        (monitor, "bypass_overload_manager"),
    ] {
        let lab = lab().await;
        let origin = lab.origin().echo();
        let (proxy, [plain, exempt]) =
            echo_ports(&lab, origin.address, limits, json!({exemption: true})).await;

        let (first, mut second) = (admitted(&plain).await, admitted(&plain).await);
        assert!(!plain.echoes().await);
        assert!(exempt.echoes().await, "{exemption}");
        assert!(second.echoes().await);
        let counted = async || proxy.stat("listener.plain.downstream_global_cx_overflow").await;
        eventually("the refusal to be counted", async || counted().await > Some(0)).await;

        drop(first);
        admitted(&plain).await;
    }
}

#[tokio::test]
async fn a_listeners_own_limit_leaves_the_others_alone() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let limits = runtime("envoy.resource_limits.listener.plain.connection_limit", 2);
    let (proxy, [plain, other]) = echo_ports(&lab, origin.address, limits, json!({})).await;

    let (first, _second) = (admitted(&plain).await, admitted(&plain).await);
    assert!(!plain.echoes().await);
    assert!(other.echoes().await);
    proxy.expect_stat("listener.plain.downstream_cx_overflow", 1).await;

    drop(first);
    admitted(&plain).await;
}

/// The second caller's listener bypasses the overload manager.
async fn with_heap(
    lab: &Lab,
    origin: SocketAddr,
    bytes: u64,
    action: &str,
) -> (Proxy, [Caller; 2]) {
    let name = "envoy.resource_monitors.fixed_heap";
    let heap = typed(
        "extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig",
        json!({"max_heap_size_bytes": bytes}),
    );
    let manager = json!({"overload_manager": {
        "refresh_interval": "0.05s",
        "resource_monitors": [{"name": name, "typed_config": heap}],
        "actions": [{
            "name": format!("envoy.overload_actions.{action}"),
            "triggers": [{"name": name, "threshold": {"value": 0.98}}],
        }],
    }});
    let addresses @ [plain, other] = [lab.address(), lab.address()];
    let bootstrap = (lab.bootstrap().with(manager))
        .listener(port("plain", plain, hcm("api"), json!({})))
        .listener(port("other", other, hcm("api"), json!({"bypass_overload_manager": true})))
        .cluster(cluster("api", [origin]));
    (lab.start(bootstrap).await, addresses.map(Caller::to))
}

#[tokio::test]
async fn requests_get_503_while_the_heap_is_over_its_threshold() {
    let lab = lab().await;
    let (origin, action) = (lab.origin().http(), "stop_accepting_requests");
    let (_roomy, [caller, _]) = with_heap(&lab, origin.address, 1 << 30, action).await;
    assert_eq!(caller.get("/").await.status, 200);

    let (proxy, [plain, exempt]) = with_heap(&lab, origin.address, 1000, action).await;
    proxy.expect_stat("overload.envoy.overload_actions.stop_accepting_requests.active", 1).await;

    for caller in [plain.http2(), plain] {
        let reply = caller.get("/").await;
        assert_eq!((reply.status, reply.text()), (503, "envoy overloaded"));
    }
    assert_eq!(exempt.get("/").await.status, 200);
    proxy.expect_stat("http.api.downstream_rq_overload_close", 2).await;
}

#[tokio::test]
async fn connections_are_closed_while_the_heap_is_over_its_threshold() {
    let lab = lab().await;
    let (origin, action) = (lab.origin().http(), "reject_incoming_connections");
    let (proxy, [plain, exempt]) = with_heap(&lab, origin.address, 1000, action).await;

    eventually("a refusal", async || plain.try_get("/").await.is_err()).await;

    assert_eq!(exempt.get("/").await.status, 200);
    proxy.expect_stat("listener.plain.downstream_cx_overload_reject", 1).await;
}
