//! Circuit breakers. postern's hold exactly across four workers; Envoy's do only with one.

use postern_lab::{Call, Caller, Lab, Proxy, Request, eventually, eventually_eq, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::Plan;

async fn serve(lab: &Lab, filter: Value, cluster: Value) -> (Proxy, Caller) {
    let mut plan = Plan::new(lab);
    let caller = plan.service(filter, cluster);
    (plan.start_with_workers(if lab.program.is_postern() { 4 } else { 1 }).await, caller)
}

/// Starts `total` requests, sees exactly `refused` of them turned away, and returns the rest.
async fn flood(caller: &Caller, total: usize, refused: usize) -> Vec<Call> {
    let mut calls = Vec::new();
    for _ in 0..total {
        calls.push(caller.start(Request::get("/")).await);
    }
    let answered = async || calls.iter().filter(|call| call.is_answered()).count();
    eventually_eq("refusals", refused, answered).await;

    let (answered, waiting): (Vec<_>, _) = calls.into_iter().partition(Call::is_answered);
    for call in answered {
        let reply = call.reply().await;
        assert_eq!((reply.status, reply.header("x-envoy-overloaded")), (503, Some("true")));
    }
    waiting
}

#[tokio::test]
async fn max_requests_bounds_what_is_in_flight() {
    for protocol in [http1(), http2()] {
        let lab = lab().await;
        let origin = lab.origin().manual_http();
        let limited = cluster("api", [origin.address])
            .with(protocol)
            .with(thresholds(json!({"max_requests": 3})));
        let (proxy, caller) = serve(&lab, hcm("api"), limited).await;

        // The second round shows that the first gave back all that it took.
        for round in 1..=2 {
            let calls = flood(&caller, 16, 13).await;
            for _ in 0..3 {
                origin.next().await.respond(200, &[], "");
            }
            for call in calls {
                assert_eq!(call.reply().await.status, 200);
            }
            assert_eq!(origin.requests().len(), 3 * round);
            proxy.expect_stat("cluster.api.upstream_rq_active", 0).await;
        }
    }
}

#[tokio::test]
async fn beyond_max_connections_a_few_requests_wait_their_turn() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let limits = thresholds(json!({"max_connections": 2, "max_pending_requests": 5}));
    let (proxy, caller) =
        serve(&lab, hcm("api"), cluster("api", [origin.address]).with(limits)).await;
    let mut calls = flood(&caller, 2, 0).await;
    let held = [origin.next().await, origin.next().await];

    calls.extend(flood(&caller, 16, 11).await);

    assert_eq!((origin.connections().len(), origin.requests().len()), (2, 2));
    proxy.expect_stat("cluster.api.upstream_rq_pending_overflow", 11).await;
    for mut exchange in held {
        exchange.respond(200, &[], "");
    }
    for _ in 0..5 {
        let mut exchange = origin.next().await;
        eventually("two connections at most", async || origin.open_connections() <= 2).await;
        exchange.respond(200, &[], "");
    }
    for call in calls {
        assert_eq!(call.reply().await.status, 200);
    }
}

#[tokio::test]
async fn one_idle_connection_at_the_limit_starves_no_caller() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let limited = cluster("api", [origin.address]).with(thresholds(json!({"max_connections": 1})));
    let (_proxy, caller) = serve(&lab, hcm("api"), limited).await;

    let mut clients = Vec::new();
    for _ in 0..8 {
        clients.push(caller.client().await);
    }
    for client in &mut clients {
        assert_eq!(client.get("/").await.status, 200);
    }
    eventually_eq("open connections", 1, async || origin.open_connections()).await;
}

#[tokio::test]
async fn callers_that_leave_give_their_places_back() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let limits = thresholds(json!({"max_connections": 1, "max_pending_requests": 2}));
    let (proxy, caller) =
        serve(&lab, hcm("api"), cluster("api", [origin.address]).with(limits)).await;

    for _ in 0..2 {
        let first = caller.start(Request::get("/")).await;
        let mut held = origin.next().await;
        drop(flood(&caller, 8, 6).await);
        proxy.expect_stat("cluster.api.upstream_rq_pending_active", 0).await;
        drop(first);
        held.cancelled().await;
    }
}

#[tokio::test]
async fn max_connections_bounds_tcp_streams() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let limited = cluster("db", [origin.address]).with(thresholds(json!({"max_connections": 3})));
    let (proxy, caller) = serve(&lab, tcp_proxy("db"), limited).await;

    let (mut wires, mut admitted) = (Vec::new(), Vec::new());
    for _ in 0..16 {
        wires.push(caller.connect().await);
    }
    for mut wire in wires {
        if wire.echoes().await {
            admitted.push(wire);
        }
    }

    assert_eq!((admitted.len(), origin.connections().len()), (3, 3));
    proxy.expect_stat("cluster.db.upstream_cx_overflow", 13).await;
    admitted.pop();
    eventually("a free place", async || caller.echoes().await).await;
}

#[tokio::test]
async fn one_http2_connection_carries_more_streams_than_were_assumed_before_its_settings() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let single = thresholds(json!({"max_connections": 1}));
    let (_proxy, caller) =
        serve(&lab, hcm("api"), cluster("api", [origin.address]).with(http2()).with(single)).await;
    let (mut client, mut calls, mut held) = (caller.http2().client().await, Vec::new(), Vec::new());

    for _ in 0..150 {
        calls.push(client.start(Request::get("/")).await);
    }
    for _ in 0..150 {
        held.push(origin.next().await);
    }

    assert_eq!(origin.connections().len(), 1);
}

#[tokio::test]
async fn an_upload_that_the_origin_stopped_reading_gives_its_connection_back() {
    let lab = lab().await;
    let origin = lab.origin().manual();
    let impatient = hcm("api").with(json!({"stream_idle_timeout": "0.5s"}));
    let (proxy, caller) = serve(&lab, impatient, cluster("api", [origin.address])).await;

    let call = caller.http2().start(Request::post("/").body(vec![0; 32 << 20])).await;
    let _unread = origin.next().await;
    let _timed_out = call.try_reply().await;

    proxy.expect_stat("http.api.downstream_rq_idle_timeout", 1).await;
    proxy.expect_stat("cluster.api.upstream_cx_active", 0).await;
}
