//! Keeping connections to origins, and knowing when not to.

use http::Version;
use postern_lab::{Ca, Request, kuma::*};
use serde_json::json;

use super::{
    lab,
    pairings::{Pairing, pairings},
};
use crate::plan::{Plan, serve};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

#[tokio::test]
async fn callers_one_after_another_share_one_connection() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        for request in [Request::get("/"), Request::post("/").body("x"), Request::get("/")] {
            assert_eq!(caller.send(request).await.status, 200);
        }
    }

    assert_eq!(origin.connections().len(), 2, "one for each cluster");
}

#[tokio::test]
async fn requests_at_once_share_a_connection_only_in_http2() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, upstream, .. } in pairings {
        let (mut calls, mut exchanges) = (Vec::new(), Vec::new());
        for _ in 0..5 {
            calls.push(caller.start(Request::get("/")).await);
        }
        for _ in 0..5 {
            exchanges.push(origin.next().await);
        }

        let mut used = Vec::from_iter(exchanges.iter().map(|exchange| exchange.request.connection));
        used.dedup();
        assert_eq!(used.len(), if upstream == Version::HTTP_2 { 1 } else { 5 });
        exchanges.iter_mut().for_each(|exchange| exchange.respond(200, &[], ""));
        for call in calls {
            call.reply().await;
        }
    }
}

#[tokio::test]
async fn services_on_one_origin_never_borrow_each_others_identity() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().mtls(&ca.issue(&["api.test"]), &ca).http();
    let (mut plan, mut services) = (Plan::new(&lab), Vec::new());
    // Without reuse, each request is a handshake that could resume the other's session.
    let no_reuse = json!({"common_http_protocol_options": {"max_requests_per_connection": 1}});
    for (kind, protocol) in
        [("h1", http1()), ("h2", http2()), ("fresh", http1().with(http_options(no_reuse)))]
    {
        for tenant in ["red", "blue"] {
            let (name, identity) = (format!("{tenant}_{kind}"), ca.issue(&[tenant]));
            let tls = upstream_tls("api.test", &ca).with(own_certificate(&identity));
            let cluster =
                cluster(&name, [origin.address]).with(protocol.clone()).with(originate(tls));
            services.push((plan.service(hcm(&name), cluster), identity, name));
        }
    }
    let _proxy = plan.start().await;

    for (caller, identity, name) in services.iter().cycle().take(18) {
        assert_eq!(caller.get("/").await.status, 200);
        assert!(origin.last_request().tls.unwrap().peer_is(identity), "{name}");
    }
}

#[tokio::test]
async fn a_connection_retires_after_its_quota_of_requests() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let quota =
        http_options(json!({"common_http_protocol_options": {"max_requests_per_connection": 2}}));
    let mut plan = Plan::new(&lab);
    let callers = [("h1", http1()), ("h2", http2())].map(|(name, protocol)| {
        plan.service(hcm(name), cluster(name, [origin.address]).with(protocol).with(quota.clone()))
    });
    let _proxy = plan.start().await;

    for caller in callers {
        for _ in 0..4 {
            assert_eq!(caller.get("/").await.status, 200);
        }
    }

    let used = Vec::from_iter(origin.requests().iter().map(|request| request.connection));
    assert_eq!(used, [0, 0, 1, 1, 2, 2, 3, 3]);
}

#[tokio::test]
async fn a_connection_that_the_origin_closes_leaves_the_pool() {
    let lab = lab().await;
    let origin = lab.origin().manual();
    let (proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    for _ in 0..3 {
        let call = caller.start(Request::post("/")).await;
        let mut wire = origin.next().await;
        wire.receive_head().await;
        wire.send(OK).await;
        assert_eq!(call.reply().await.text(), "ok");

        drop(wire);
        proxy.expect_stat("cluster.api.upstream_cx_active", 0).await;
    }
}

#[tokio::test]
async fn a_request_that_may_have_had_an_effect_is_never_sent_again() {
    let lab = lab().await;
    let origin = lab.origin().script(async |mut wire| {
        while wire.receive_until("\r\n\r\n").await.is_some_and(|head| head.contains("/warm")) {
            wire.send(OK).await;
        }
    });
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    let requests =
        [Request::post("/").body("pay"), Request::post("/"), Request::new("PUT", "/").body("x")];
    for (earlier, request) in requests.into_iter().enumerate() {
        assert_eq!(caller.get("/warm").await.status, 200);

        assert_eq!(caller.send(request).await.status, 503);
        assert_eq!(origin.connections().len(), earlier + 1);
    }
}

#[tokio::test]
async fn a_request_that_fails_on_a_new_connection_is_not_sent_again() {
    let lab = lab().await;
    let origin = lab.origin().script(async |mut wire| drop(wire.receive_head().await));
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    assert_eq!(caller.get("/").await.status, 503);
    assert_eq!(origin.connections().len(), 1);
}

#[tokio::test]
async fn what_is_left_of_an_abandoned_response_reaches_no_other_caller() {
    let lab = lab().await;
    let origin = lab.origin().manual();
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    let mut abandoned = caller.start(Request::get("/")).await;
    let mut first = origin.next().await;
    first.receive_head().await;
    first.send("HTTP/1.1 200 OK\r\ncontent-length: 1000\r\n\r\nsecret").await;
    abandoned.head().await;
    drop(abandoned);
    assert_eq!(first.closed().await, "");

    let call = caller.start(Request::get("/")).await;
    let mut second = origin.next().await;
    second.receive_head().await;
    second.send(OK).await;
    assert_eq!(call.reply().await.text(), "ok");
}
