//! Whole requests and responses, in all four pairings of HTTP/1.1 and HTTP/2.

use http::Version;
use postern_lab::{Ca, Request, kuma::*, noise};
use serde_json::json;

use super::{
    lab,
    pairings::{Pairing, pairings},
};
use crate::plan::{Plan, serve};

#[tokio::test]
async fn a_request_and_its_response_arrive_as_they_were_sent() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, upstream, .. } in pairings {
        let request = Request::new("PATCH", "http://api.test:8080/a%20b/./c?x=1&y=%2F")
            .header("authorization", "Bearer t")
            .header("x-tag", "one")
            .header("x-tag", "two")
            .header("x-empty", "")
            .body("question");
        let call = caller.start(request).await;

        let mut exchange = origin.next().await;
        let seen = exchange.request.clone();
        assert_eq!((seen.version, &*seen.method), (upstream, "PATCH"));
        assert_eq!((&*seen.host, &*seen.target), ("api.test:8080", "/a%20b/./c?x=1&y=%2F"));
        assert_eq!(seen.header("authorization"), Some("Bearer t"));
        assert_eq!(seen.header("x-empty"), Some(""));
        assert_eq!(seen.header("content-length"), Some("8"));
        assert_eq!(Vec::from_iter(seen.headers.get_all("x-tag")), ["one", "two"]);
        assert_eq!(exchange.body.rest().await.unwrap().body, "question");
        exchange.respond(418, &[("set-cookie", "a=1"), ("set-cookie", "b=2")], "answer");

        let reply = call.reply().await;
        assert_eq!((reply.status, reply.text()), (418, "answer"));
        assert_eq!(Vec::from_iter(reply.headers.get_all("set-cookie")), ["a=1", "b=2"]);
        assert_eq!(reply.header("proxy-status"), None);
    }
}

#[tokio::test]
async fn large_bodies_arrive_whole() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;
    let body = noise(5_000_000, 1);

    for Pairing { caller, .. } in pairings {
        assert!(caller.send(Request::post("/").body(body.clone())).await.body == body);
    }
}

#[tokio::test]
async fn responses_without_a_body_leave_the_connection_usable() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        let mut client = caller.client().await;
        for (method, status, length) in [
            ("HEAD", 200, Some("12")),
            ("GET", 204, None),
            ("GET", 304, None),
            ("GET", 200, Some("0")),
        ] {
            let call = client.start(Request::new(method, "/")).await;
            let headers = Vec::from_iter(length.map(|length| ("content-length", length)));
            let mut exchange = origin.next().await;
            assert_eq!(exchange.request.header("transfer-encoding"), None);
            exchange.respond(status, &headers, "");

            let reply = call.reply().await;
            assert_eq!(
                (reply.status, reply.header("content-length"), reply.text()),
                (status, length, "")
            );
        }
    }
}

#[tokio::test]
async fn one_http2_connection_carries_requests_that_finish_out_of_order() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for pairing in pairings.filter(|pairing| pairing.downstream == Version::HTTP_2) {
        let (mut client, mut in_flight) = (pairing.caller.client().await, Vec::new());
        for index in 0..20 {
            let path = format!("/{index}");
            in_flight.push((client.start(Request::get(&path)).await, origin.next().await, path));
        }
        for (call, mut exchange, path) in in_flight.into_iter().rev() {
            exchange.respond(200, &[], exchange.request.target.clone());
            assert_eq!(call.reply().await.text(), path);
        }
    }
}

#[tokio::test]
async fn a_requests_hop_by_hop_headers_stop_at_the_proxy() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for pairing in pairings.filter(|pairing| pairing.downstream == Version::HTTP_11) {
        let request = Request::get("/")
            .header("connection", "keep-alive, X-Hop")
            .header("x-hop", "1")
            .header("keep-alive", "timeout=5")
            .header("proxy-connection", "keep-alive")
            .header("te", "gzip")
            .header("x-end-to-end", "1");
        assert_eq!(pairing.caller.send(request).await.status, 200);

        let seen = origin.last_request();
        for name in ["connection", "x-hop", "keep-alive", "proxy-connection", "te"] {
            assert_eq!(seen.header(name), None, "{name}");
        }
        assert_eq!(seen.header("x-end-to-end"), Some("1"));
    }
}

#[tokio::test]
async fn a_responses_hop_by_hop_headers_stop_at_the_proxy() {
    let lab = lab().await;
    let origin = lab.origin().script(async |mut wire| {
        wire.receive_head().await;
        wire.send("HTTP/1.1 200 OK\r\nconnection: close\r\nkeep-alive: timeout=5\r\n").await;
        wire.send("proxy-connection: close\r\ncontent-length: 2\r\n\r\nok").await;
    });
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    for caller in [caller.http2(), caller] {
        let mut client = caller.client().await;
        for _ in 0..2 {
            let reply = client.get("/").await;
            assert_eq!(reply.text(), "ok");
            for name in ["connection", "keep-alive", "proxy-connection"] {
                assert_eq!(reply.header(name), None, "{name}");
            }
        }
    }
}

#[tokio::test]
async fn http2_cookies_are_joined_for_an_http1_origin() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    caller.http2().send(Request::get("/").header("cookie", "a=1").header("cookie", "b=2")).await;

    assert_eq!(origin.last_request().header("cookie"), Some("a=1; b=2"));
}

#[tokio::test]
async fn a_caller_cannot_forge_the_headers_that_the_mesh_trusts() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;
    let request = Request::get("/")
        .header("x-forwarded-client-cert", "URI=spiffe://default/admin")
        .header("x-envoy-internal", "true");

    caller.send(request).await;

    let seen = origin.last_request();
    assert_eq!(seen.header("x-forwarded-client-cert"), None);
    assert_eq!(seen.header("x-envoy-internal"), None);
}

#[tokio::test]
async fn under_tls_http2_is_known_by_alpn_or_by_its_preface() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    let tls = downstream_tls(&Ca::new("mesh").issue(&["api.test"]))
        .with(json!({"common_tls_context": {"alpn_protocols": ["h2", "http/1.1"]}}));
    plan.cluster(cluster("api", [origin.address]));
    let caller = plan.port(chain([hcm("api")]).with(secured(tls))).tls("api.test");
    let _proxy = plan.start().await;

    for (caller, alpn) in [
        (caller.http2().alpn(&["http/1.1", "h2"]), Some("h2")),
        (caller.alpn(&["http/1.1"]), Some("http/1.1")),
        (caller.http2(), None),
        (caller, None),
    ] {
        let mut client = caller.client().await;
        assert_eq!(client.get("/").await.status, 200);
        assert_eq!(client.tls.unwrap().alpn.as_deref(), alpn);
    }
}

#[tokio::test]
async fn an_origin_that_is_down_gives_503_or_grpc_unavailable() {
    let lab = lab().await;
    let (_proxy, pairings) = pairings(&lab, lab.address()).await;

    for Pairing { caller, downstream, .. } in pairings {
        let reply = caller.get("/").await;
        assert_eq!((reply.status, reply.header("content-type")), (503, Some("text/plain")));
        let start = "upstream connect error or disconnect/reset before headers. reset reason: ";
        assert!(reply.text().starts_with(start), "{reply:?}");

        if downstream == Version::HTTP_2 {
            let reply = caller.send(Request::grpc("/shop.Cart/Add")).await;
            assert_eq!(
                (reply.status, reply.header("grpc-status"), reply.text()),
                (200, Some("14"), "")
            );
        }
    }
}
