//! The admin routes that take a proxy out of service.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use postern_lab::{Caller, Lab, Proxy, Request, eventually, kuma::*};
use serde_json::json;

use super::lab;

struct Rig {
    proxy: Proxy,
    inbound: Caller,
    outbound: Caller,
}

async fn start(lab: &Lab, origin: std::net::SocketAddr, drain_time: &str) -> Rig {
    let (inbound, outbound) = (lab.address(), lab.address());
    let serve = |address| listener(address, [chain([hcm("api")])]);
    let bootstrap = (lab.bootstrap().cluster(cluster("api", [origin])))
        .listener(serve(inbound).with(json!({"traffic_direction": "INBOUND"})))
        .listener(serve(outbound));
    let flags = ["--drain-strategy", "immediate", "--drain-time-s", drain_time];
    let proxy = lab.launch().workers(2).flags(flags).start(bootstrap).await;
    Rig { proxy, inbound: Caller::to(inbound), outbound: Caller::to(outbound) }
}

async fn order(proxy: &Proxy, target: &str) {
    let reply = proxy.admin.send(Request::post(target)).await;
    assert_eq!((reply.status, reply.text()), (200, "OK\n"));
}

async fn is_told_to_close(caller: &Caller) -> bool {
    let reply = caller.get("/").await;
    assert_eq!(reply.status, 200);
    reply.header("connection") == Some("close")
}

async fn stops_listening(caller: &Caller) {
    eventually("the port to close", async || caller.try_connect().await.is_err()).await;
}

#[tokio::test]
async fn failing_health_fails_readiness_and_sheds_connections_until_it_is_undone() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let Rig { proxy, inbound, outbound } = start(&lab, origin.address, "600").await;

    order(&proxy, "/healthcheck/fail").await;
    let ready = proxy.admin.get("/ready").await;
    assert_eq!((ready.status, ready.text()), (503, "DRAINING\n"));
    assert_eq!(proxy.stat("server.live").await, Some(0));
    assert!(is_told_to_close(&inbound).await && is_told_to_close(&outbound).await);

    order(&proxy, "/healthcheck/ok").await;
    assert!(proxy.is_ready().await);
    assert!(!is_told_to_close(&inbound).await);
}

#[tokio::test]
async fn the_drain_of_kuma_dp_sheds_inbound_connections_and_goes_on_accepting() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let Rig { proxy, inbound, outbound } = start(&lab, origin.address, "0").await;

    order(&proxy, "/drain_listeners?inboundonly&graceful&skip_exit").await;

    assert!(proxy.is_ready().await);
    assert!(is_told_to_close(&inbound).await);
    assert!(!is_told_to_close(&outbound).await);
}

#[tokio::test]
async fn a_graceful_drain_stops_listening_after_the_drain_time() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let Rig { proxy, inbound, outbound } = start(&lab, origin.address, "1").await;

    order(&proxy, "/drain_listeners?graceful&inboundonly").await;

    stops_listening(&inbound).await;
    assert_eq!(outbound.get("/").await.status, 200);
}

#[tokio::test]
async fn a_plain_drain_stops_listening_at_once_and_lets_a_request_finish() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let Rig { proxy, inbound, outbound } = start(&lab, origin.address, "600").await;
    let call = outbound.start(Request::get("/")).await;
    let mut exchange = origin.next().await;

    order(&proxy, "/drain_listeners").await;
    stops_listening(&inbound).await;
    stops_listening(&outbound).await;

    exchange.respond(200, &[], "late");
    assert_eq!(call.reply().await.text(), "late");
}

#[tokio::test]
async fn an_http2_connection_that_is_shed_finishes_its_streams_first() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let Rig { proxy, inbound, .. } = start(&lab, origin.address, "600").await;
    let mut client = inbound.http2().client().await;
    let mut open = Vec::new();
    for _ in 0..3 {
        open.push((client.start(Request::get("/")).await, origin.next().await));
    }

    order(&proxy, "/healthcheck/fail").await;

    for (call, mut exchange) in open {
        exchange.respond(200, &[], "late");
        assert_eq!(call.reply().await.text(), "late");
    }
    client.closed().await;
}

#[tokio::test]
async fn a_drain_under_load_loses_no_request() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let Rig { proxy, inbound, .. } = start(&lab, origin.address, "600").await;
    let (served, closed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let call_until_shed = async || {
        let mut client = inbound.client().await;
        while closed.load(Relaxed) < 200 {
            let reply = client.get("/").await;
            assert_eq!(reply.status, 200);
            served.fetch_add(1, Relaxed);
            if reply.header("connection") == Some("close") {
                closed.fetch_add(1, Relaxed);
                client = inbound.client().await;
            }
        }
    };
    let drain = async {
        eventually("some load", async || served.load(Relaxed) > 200).await;
        order(&proxy, "/drain_listeners?inboundonly&graceful&skip_exit").await;
        order(&proxy, "/healthcheck/fail").await;
    };

    tokio::join!(drain, futures_util::future::join_all((0..16).map(|_| call_until_shed())));

    assert_eq!(origin.requests().len(), served.load(Relaxed));
}

#[tokio::test]
async fn quitting_ends_the_process_though_a_request_is_open() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let Rig { proxy, inbound, .. } = start(&lab, origin.address, "600").await;
    let _open = (inbound.start(Request::get("/")).await, origin.next().await);

    // The process may be gone before its answer is.
    let reply = proxy.admin.try_send(Request::post("/quitquitquit")).await;

    assert!(reply.ok().is_none_or(|reply| reply.status == 200));
    assert_eq!(proxy.exited().await.code(), Some(0));
}
