//! HTTP/2 peers that hold on to more than they use, or send what a rule and an origin read apart.

use bytes::Bytes;
use h2::client::SendRequest;
use postern_lab::{Caller, Request, eventually, kuma::*, noise, within};
use serde_json::json;
use tokio::task::JoinHandle;

use super::lab;
use crate::plan::serve;

/// A client that takes no more of a response than the test reads.
async fn client(caller: &Caller) -> (SendRequest<Bytes>, JoinHandle<Result<(), h2::Error>>) {
    let mut builder = h2::client::Builder::new();
    builder.initial_connection_window_size(1 << 30);
    let (sender, connection) = builder.handshake(caller.connect().await).await.unwrap();
    (sender, tokio::spawn(connection))
}

fn get(url: &str) -> http::Request<()> {
    http::Request::get(url).body(()).unwrap()
}

#[tokio::test]
async fn a_response_that_is_not_read_is_reset_at_the_idle_timeout() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let manager = hcm("api").with(json!({"stream_idle_timeout": "1s"}));
    let (proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;

    let (mut client, _connection) = client(&caller).await;
    let (_unread, mut stream) = client.send_request(get("http://a/"), false).unwrap();
    let mut exchange = origin.next().await;
    exchange.respond(200, &[], noise(4 << 20, 1));

    let reset = within("a reset", std::future::poll_fn(|cx| stream.poll_reset(cx))).await;
    assert_eq!(reset.unwrap(), h2::Reason::CANCEL);
    proxy.log_line(&["cause=idle_timeout"]).await;
}

#[tokio::test]
async fn slow_readers_do_not_stall_others_behind_a_shared_connection() {
    let lab = lab().await;
    let origin = lab.origin().http_script(async |mut exchange| {
        let length = if exchange.request.target == "/large" { 4 << 20 } else { 200_000 };
        exchange.respond(200, &[], vec![0; length]);
    });
    let windows = json!({"explicit_http_config": {"http2_protocol_options": {
        "initial_stream_window_size": 1 << 20, "initial_connection_window_size": 1 << 20,
    }}});
    let cluster = cluster("api", [origin.address]).with(http_options(windows));
    let (proxy, caller) = serve(&lab, hcm("api"), cluster).await;

    let (mut slow, _connection) = client(&caller).await;
    let _unread = slow.send_request(get("http://a/large"), true).unwrap().0.await.unwrap();
    eventually("the window to fill", async || {
        let received = proxy.stat("cluster.api.upstream_cx_rx_bytes_total").await;
        received.is_some_and(|bytes| bytes >= 1 << 20)
    })
    .await;

    assert_eq!(caller.get("/small").await.body.len(), 200_000);
}

#[tokio::test]
async fn a_connection_ends_once_250_streams_were_opened_only_to_be_reset() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let cluster = cluster("api", [origin.address]).with(http2());
    let (proxy, caller) = serve(&lab, hcm("api"), cluster).await;

    let (mut client, connection) = client(&caller).await;
    let mut resets = 0;
    // A reset that a busy machine delays is not counted, so it may take a few more.
    while !connection.is_finished() {
        let Ok((_response, mut stream)) = client.send_request(get("http://a/"), true) else {
            break;
        };
        let mut exchange = tokio::select! {
            exchange = origin.next() => exchange,
            _ = std::future::poll_fn(|cx| stream.poll_reset(cx)) => break,
        };
        stream.send_reset(h2::Reason::CANCEL);
        exchange.cancelled().await;
        resets += 1;
        assert!(resets < 300);
    }
    assert!(resets >= 250, "{resets}");
    proxy.log_line(&["cause=bad_request", "the caller reset 250 of"]).await;
}

#[tokio::test]
async fn a_block_of_headers_that_never_ends_is_timed_like_a_head() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let manager = hcm("api").with(json!({"request_headers_timeout": "0.2s"}));
    let (proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;

    let mut wire = caller.connect().await;
    wire.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
    let (settings, unfinished) = ([0, 0, 0, 4, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 0, 0, 1, 0x82]);
    wire.send([&settings[..], &unfinished].concat()).await;

    wire.closed().await;
    proxy.expect_stat("http.api.downstream_rq_header_timeout", 1).await;
}

#[tokio::test]
async fn trailers_are_held_to_the_limits_and_rules_of_a_head() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let cluster = cluster("api", [origin.address]).with(http2());
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster).await;
    let ending_with = async |trailers: &[(&str, &str)]| {
        let (upload, _call) = caller.http2().stream(Request::post("/")).await;
        let mut exchange = origin.next().await;
        upload.finish_with(trailers).await;
        exchange.body.rest().await.map(|content| content.trailers.len()).ok()
    };

    assert_eq!(ending_with(&[("x-sum", "1"), ("x-kuma-tags", "forged")]).await, Some(1));
    for (kibibytes, passed) in [(58, Some(1)), (62, None), (200, None)] {
        assert_eq!(ending_with(&[("x-sum", &"a".repeat(kibibytes << 10))]).await, passed);
    }
}

#[tokio::test]
async fn padding_a_value_or_a_host_does_not_evade_a_rule() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let guest = json!({"header": {"name": "x-role", "string_match": {"exact": "guest"}}});
    let policy = json!({"permissions": [guest], "principals": [anyone()]});
    let access = json!({"rules": {"action": "DENY", "policies": {"guests": policy}}});
    let filter = hcm("api").with(http_filters([http_rbac(access)]));
    let (_proxy, caller) = serve(&lab, filter, cluster("api", [origin.address])).await;

    let padded = caller.http2().try_send(Request::get("/").header("x-role", "guest\t")).await;
    assert!(padded.is_err() || padded.is_ok_and(|reply| reply.status == 403));
    for host in ["a.test:[b.test]:80", "a.test:+80", "[::1]b.test"] {
        assert_eq!(caller.send(Request::get("/").header("host", host)).await.status, 400, "{host}");
    }
    assert_eq!(origin.requests().len(), 0);
}
