//! Bounds on what a peer can make the proxy hold: heads, streams and unfinished handshakes.

use http::Version;
use postern_lab::{Ca, Request, client_hello, kuma::*, noise};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{
    lab,
    pairings::{Pairing, pairings},
};
use crate::plan::{Plan, serve};

fn with_headers(count: usize) -> Request {
    (0..count).fold(Request::get("/"), |request, index| request.header(&format!("x-{index}"), "1"))
}

fn with_header_of(kibibytes: usize) -> Request {
    Request::get("/").header("x-large", &"a".repeat(kibibytes << 10))
}

#[tokio::test]
async fn a_request_may_have_60_kib_in_100_headers() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, downstream, .. } in pairings {
        assert_eq!(caller.send(with_header_of(58)).await.status, 200);
        assert_eq!(caller.send(with_headers(90)).await.status, 200);

        for request in [with_header_of(62), with_headers(110)] {
            match caller.try_send(request).await {
                Ok(reply) => assert_eq!(reply.status, 431),
                Err(_) => assert_eq!(downstream, Version::HTTP_2, "only a stream is reset"),
            }
        }
    }
    assert_eq!(origin.requests().len(), 8);
}

#[tokio::test]
async fn the_limits_on_a_request_can_be_lowered_and_raised() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    plan.cluster(cluster("api", [origin.address]));
    let [low, high] = [(2, 10), (96, 200)].map(|(kibibytes, count)| {
        plan.port(chain([hcm("api").with(json!({
            "max_request_headers_kb": kibibytes,
            "common_http_protocol_options": {"max_headers_count": count},
        }))]))
    });
    let _proxy = plan.start().await;

    assert_eq!(low.send(with_header_of(1)).await.status, 200);
    assert_eq!(low.send(with_header_of(3)).await.status, 431);
    assert_eq!(low.send(with_headers(12)).await.status, 431);
    assert_eq!(high.send(with_header_of(90)).await.status, 200);
    assert_eq!(high.send(with_headers(190)).await.status, 200);
}

#[tokio::test]
async fn a_response_head_beyond_the_limits_becomes_502() {
    let lab = lab().await;
    let origin = lab.origin().manual();
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;
    let many = |count| String::from_iter((0..count).map(|index| format!("x-{index}: 1\r\n")));
    let large = |kibibytes: usize| format!("x-large: {}\r\n", "a".repeat(kibibytes << 10));

    for (headers, status) in
        [(many(80), 200), (many(110), 502), (large(58), 200), (large(100), 502)]
    {
        let call = caller.start(Request::get("/")).await;
        let mut wire = origin.next().await;
        wire.receive_head().await;
        let head =
            format!("HTTP/1.1 200 OK\r\n{headers}connection: close\r\ncontent-length: 0\r\n\r\n");
        let _ = wire.try_send(head).await;

        assert_eq!(call.reply().await.status, status, "{} bytes", headers.len());
    }
}

#[tokio::test]
async fn a_callers_connection_retires_after_its_quota_of_requests() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let manager = hcm("api")
        .with(json!({"common_http_protocol_options": {"max_requests_per_connection": 2}}));
    let (_proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;

    let mut client = caller.client().await;

    assert_eq!(client.get("/").await.header("connection"), None);
    assert_eq!(client.get("/").await.header("connection"), Some("close"));
}

#[tokio::test]
async fn a_handshake_that_stalls_is_closed() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    let chain = sni_chain("db.test", [tcp_proxy("db")])
        .with(secured(downstream_tls(&Ca::new("mesh").issue(&["db.test"]))))
        .with(json!({"transport_socket_connect_timeout": "0.2s"}));
    plan.cluster(cluster("db", [origin.address]));
    let caller = plan.listener(|address| {
        egress_listener(address, [chain]).with(json!({"listener_filters_timeout": "0.2s"}))
    });
    let _proxy = plan.start().await;
    let hello = client_hello(Some("db.test"), &[]);

    let mut stalled = Vec::new();
    for opening in [&[], &hello[..20], &hello[..]] {
        let mut wire = caller.connect().await;
        wire.send(opening).await;
        stalled.push(wire);
    }

    for mut wire in stalled {
        wire.closed().await;
    }
    assert_eq!(origin.bytes_received(), 0);
}

#[tokio::test]
async fn an_endless_or_garbled_hello_is_closed_and_harms_nobody_else() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    plan.join(&mesh);
    plan.cluster(cluster("db", [origin.address]));
    let chains = [
        mesh.chain("db.mes", [tcp_proxy("db")]),
        mesh.chain("db{mesh=default}", [tcp_proxy("db")]),
    ];
    let caller = plan.listener(|address| {
        egress_listener(address, chains).with(json!({"listener_filters_timeout": "0s"}))
    });
    let _proxy = plan.start().await;

    // A message that announces a megabyte, in full-sized records.
    let record = [&[22, 3, 1, 0x40, 0, 1, 0x10, 0, 0][..], &noise(0x4000 - 4, 1)].concat();
    let mut wire = caller.connect().await;
    let _ = wire.try_send(record.repeat(8)).await;
    wire.closed().await;

    let mut random = fastrand::Rng::with_seed(1);
    for sni in ["db.mes", "db{mesh=default}"].repeat(50) {
        let mut hello = client_hello(Some(sni), &["kuma"]);
        hello[random.usize(..160)] = random.u8(..);
        let mut wire = caller.connect().await;
        wire.send(hello).await;
        let _ = wire.shutdown().await;
        wire.closed().await;
    }

    assert_eq!(origin.bytes_received(), 0);
    assert!(caller.tls("db.mes").identity(&mesh.workload("web")).echoes().await);
}
