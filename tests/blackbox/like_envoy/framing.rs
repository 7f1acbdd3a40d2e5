//! HTTP/1.1 on the wire. Where a message ends must never be open to two readings.

use postern_lab::{Request, kuma::*, noise};
use serde_json::{Value, json};
use socket2::SockRef;

use super::lab;
use crate::plan::serve;

/// Delayed closing is off, so that Envoy ends a refused connection at once.
fn manager() -> Value {
    hcm("api").with(json!({"delayed_close_timeout": "0s"}))
}

#[tokio::test]
async fn an_ambiguous_or_malformed_head_is_refused_and_ends_the_connection() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    let mut wrong = Vec::new();
    for (headers, status) in [
        ("content-length: 5\r\ntransfer-encoding: chunked", 400),
        ("transfer-encoding: chunked\r\ncontent-length: 5", 400),
        ("content-length: 5\r\ncontent-length: 6", 400),
        ("content-length: 5\r\ncontent-length: 5", 400),
        ("content-length: 5, 6", 400),
        ("content-length: +5", 400),
        ("content-length: -1", 400),
        ("content-length: 0x5", 400),
        ("content-length: 99999999999999999999", 400),
        ("content-length : 5", 400),
        ("transfer-encoding : chunked", 400),
        ("transfer-encoding: gzip, chunked", 501),
        ("x-nul: a\0b", 400),
        ("bad name: 1", 400),
    ] {
        let mut wire = caller.connect().await;
        let next = "0\r\n\r\nGET /next HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
        wire.send(format!("POST / HTTP/1.1\r\nhost: a\r\n{headers}\r\n\r\n{next}")).await;

        let answer = wire.closed().await;
        if !answer.starts_with(&format!("HTTP/1.1 {status} ")) || answer.contains("200 OK") {
            wrong.push((headers, answer));
        }
    }
    assert_eq!(wrong, []);
    assert_eq!(origin.requests().len(), 0);
}

#[tokio::test]
async fn a_request_needs_a_host_a_path_and_a_current_version() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    for (head, status) in [
        ("GET / HTTP/1.1", "400"),
        ("GET / HTTP/1.1\r\nhost: a b", "400"),
        ("GET / HTTP/1.0\r\nhost: a", "426"),
        ("GET /a b HTTP/1.1\r\nhost: a", "400"),
        ("GET /a#b HTTP/1.1\r\nhost: a", "400"),
        ("GET /é HTTP/1.1\r\nhost: a", "400"),
        ("GET / HTTP/1.1\r\nhost: a\r\nconnection: x-forwarded-for", "400"),
        ("GET / HTTP/1.1\r\nhost: a\r\nconnection: a,b,c,d,e,f,g,h,i,j", "400"),
        ("CONNECT a:443 HTTP/1.1\r\nhost: a:443", "404"),
        ("\x16\x03\x01 not HTTP", "400"),
    ] {
        let mut wire = caller.connect().await;
        wire.send(format!("{head}\r\n\r\n")).await;
        assert_eq!(wire.receive_head().await.split(' ').nth(1), Some(status), "{head:?}");
    }
    assert_eq!(origin.requests().len(), 0);
}

#[tokio::test]
async fn a_broken_chunk_never_completes_a_request() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    for chunk in ["zz\r\nab\r\n", "-2\r\nab\r\n", "fffffffffffffffff\r\nab\r\n"] {
        let mut wire = caller.connect().await;
        wire.send("POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n")
            .await;
        let mut exchange = origin.next().await;
        exchange.body.receive(2).await;

        wire.send(format!("{chunk}0\r\n\r\nGET /next HTTP/1.1\r\nhost: a\r\n\r\n")).await;

        assert!(exchange.body.rest().await.is_err(), "{chunk:?}");
        let answer = wire.closed().await;
        assert!(answer.starts_with("HTTP/1.1 400 "), "{chunk:?}: {answer:?}");
    }
    assert_eq!(origin.requests().len(), 3);
}

#[tokio::test]
async fn a_body_that_looks_like_a_request_stays_a_body() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;
    let inner = "GET /inner HTTP/1.1\r\nhost: a\r\n\r\n";

    for caller in [caller.http2(), caller.clone()] {
        assert_eq!(caller.send(Request::get("/").body(inner)).await.text(), inner);
    }
    let (upload, call) = caller.http2().stream(Request::get("/")).await;
    upload.send(inner).await;
    upload.finish();
    assert_eq!(call.reply().await.text(), inner);

    assert_eq!(origin.requests().len(), 3);
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    let mut wire = caller.connect().await;
    wire.send(concat!(
        "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\n\r\none",
        "POST / HTTP/1.1\r\nhost: a\r\nTransfer-Encoding: Chunked\r\n\r\n1;x=y\r\nt\r\n2\r\nwo\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 5\r\nconnection: close\r\n\r\nthree",
    ))
    .await;

    for body in ["one", "two", "three"] {
        assert!(wire.receive_head().await.starts_with("HTTP/1.1 200 "));
        wire.expect(body).await;
    }
    assert_eq!(wire.closed().await, "");
}

#[tokio::test]
async fn a_pipelined_head_is_judged_like_a_first_one() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    let mut wire = caller.connect().await;
    wire.send(concat!(
        "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\n\r\none",
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\ncontent-length: 5\r\n\r\n",
        "0\r\n\r\n",
    ))
    .await;

    assert!(wire.receive_head().await.starts_with("HTTP/1.1 200 "));
    wire.expect("one").await;
    assert!(wire.closed().await.starts_with("HTTP/1.1 400 "));
    assert_eq!(origin.requests().len(), 1);
}

#[tokio::test]
async fn the_start_of_a_request_may_come_with_the_one_before() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;
    let request = "\r\nPUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nok";

    let mut wire = caller.connect().await;
    for cut in 0..request.len() {
        let (start, rest) = request.split_at(cut);
        for part in [&format!("{request}{start}"), rest] {
            wire.send(part).await;
            assert!(wire.receive_head().await.starts_with("HTTP/1.1 200 "), "{start:?}");
            wire.expect("ok").await;
        }
    }
}

#[tokio::test]
async fn the_end_of_a_response_waits_for_a_caller_that_is_behind() {
    let (lab, body) = (lab().await, noise(8 << 20, 1));
    let origin = lab.origin().manual_http();
    let (proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;
    let mut wire = caller.connect().await;
    SockRef::from(wire.socket()).set_recv_buffer_size(64 << 10).unwrap();

    wire.send("GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    origin.next().await.respond(200, &[], body.clone());
    wire.receive_head().await;
    let mut received = Vec::new();
    while received.len() < body.len() && proxy.stat("http.api.downstream_rq_active").await > Some(0)
    {
        received.extend(wire.receive(64 << 10).await);
    }

    received.extend(wire.receive(body.len() - received.len()).await);
    assert!(received == body);
}

#[tokio::test]
async fn a_caller_that_expects_100_continue_gets_it() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    let mut wire = caller.connect().await;
    wire.send("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\nexpect: 100-continue\r\n\r\n")
        .await;
    assert!(wire.receive_head().await.starts_with("HTTP/1.1 100 "));
    wire.send("data").await;

    assert!(wire.receive_head().await.starts_with("HTTP/1.1 200 "));
    wire.expect("data").await;
    assert_eq!(origin.last_request().header("expect"), None);
}

#[tokio::test]
async fn an_ambiguous_or_malformed_response_becomes_502() {
    let lab = lab().await;
    let origin = lab.origin().manual();
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    for response in [
        "SSH-2.0-OpenSSH\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 2\r\ncontent-length: 3\r\n\r\nabc",
        "HTTP/1.1 200 OK\r\ncontent-length: 3\r\ncontent-length: 3\r\n\r\nabc",
        "HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
    ] {
        let call = caller.start(Request::get("/")).await;
        let mut wire = origin.next().await;
        wire.receive_head().await;
        wire.send(response).await;

        assert_eq!(call.reply().await.status, 502, "{response:?}");
        assert_eq!(wire.closed().await, "");
    }
}

#[tokio::test]
async fn a_response_may_end_with_its_connection() {
    let lab = lab().await;
    let origin = lab.origin().script(async |mut wire| {
        wire.receive_head().await;
        wire.send("HTTP/1.0 200 OK\r\n\r\nall of it").await;
    });
    let (_proxy, caller) = serve(&lab, manager(), cluster("api", [origin.address])).await;

    for caller in [caller.http2(), caller] {
        let mut client = caller.client().await;
        assert_eq!(client.get("/").await.text(), "all of it");
        assert_eq!(client.get("/").await.text(), "all of it");
    }
}
