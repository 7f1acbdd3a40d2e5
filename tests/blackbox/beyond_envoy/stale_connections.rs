//! An origin may close a pooled connection just as a request is written to it.

use std::sync::atomic::{AtomicU64, Ordering};

use postern_lab::{Ca, Request, kuma::*};
use serde_json::json;

use super::{lab, service_at};
use crate::plan::serve;

const EMPTY_OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

#[tokio::test]
async fn a_safe_request_without_a_body_is_sent_again() {
    let lab = lab().await;
    let origin = lab.origin().manual();
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;
    let first = caller.start(Request::get("/")).await;
    let mut pooled = origin.next().await;
    pooled.receive_head().await;
    pooled.send(EMPTY_OK).await;
    first.reply().await;

    for (caller, method) in
        [(&caller, "GET"), (&caller.http2(), "GET"), (&caller, "HEAD"), (&caller, "OPTIONS")]
    {
        let call = caller.start(Request::new(method, "/item?a=1").header("x-tag", "1")).await;
        let lost = pooled.receive_head().await;
        if method == "HEAD" {
            pooled.reset()
        } else {
            drop(pooled)
        }

        pooled = origin.next().await;
        assert_eq!(pooled.receive_head().await, lost);
        pooled.send(EMPTY_OK).await;
        assert_eq!(call.reply().await.status, 200);
    }
}

#[tokio::test]
async fn a_request_that_changes_something_is_not_sent_again() {
    let lab = lab().await;
    let origin = lab.origin().script(async |mut wire| {
        wire.receive_head().await;
        wire.send(EMPTY_OK).await;
        wire.receive_head().await;
    });
    let proxy = lab.run([service_at("api", origin.address, json!({}))]).await;

    for (round, method) in ["DELETE", "PUT", "POST"].into_iter().enumerate() {
        assert_eq!(proxy.get("http://api.test/").await.status, 200);
        let reply = proxy.gateway().send(Request::new(method, "http://api.test/")).await;
        assert_eq!((reply.status, origin.connections().len()), (503, round + 1), "{method}");
    }
}

#[tokio::test]
async fn a_request_is_not_sent_again_once_its_response_has_begun() {
    let lab = lab().await;
    let origin = lab.origin().script(async |mut wire| {
        for response in [EMPTY_OK, "HTTP/1.1 200 OK\r\ncontent-le"] {
            wire.receive_head().await;
            wire.send(response).await;
        }
    });
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    assert_eq!(caller.get("/").await.status, 200);

    assert!(matches!(caller.get("/").await.status, 502 | 503));
    assert_eq!(origin.connections().len(), 1);
}

#[tokio::test]
async fn no_get_fails_against_an_origin_that_closes_at_random() {
    let lab = lab().await;
    let seeds = AtomicU64::new(0);
    let origin = lab.origin().script(move |mut wire| {
        let mut random = fastrand::Rng::with_seed(seeds.fetch_add(1, Ordering::Relaxed));
        async move {
            for _ in 0..random.usize(1..4) {
                wire.receive_until("\r\n\r\n").await;
                let _ = wire.try_send(EMPTY_OK).await;
            }
            if random.bool() {
                wire.receive_until("\r\n\r\n").await;
            }
        }
    });
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    let call_often = async || {
        let mut client = caller.client().await;
        for _ in 0..150 {
            let reply = client.get("/").await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
    };
    tokio::join!(call_often(), call_often(), call_often(), call_often());
}

#[tokio::test]
async fn a_tls_error_after_a_request_was_sent_is_not_retried_as_a_failed_handshake() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["api.test"])).script(async |mut wire| {
        wire.receive_head().await;
        wire.socket().try_write(&[&b"\x17\x03\x03\0\x20"[..], &[0; 32]].concat()).unwrap();
        _ = wire.receive_all().await;
    });
    let tls =
        json!({"enabled": true, "serverName": "api.test", "caCert": {"inlineString": ca.pem}});
    let spec = json!({"tls": tls, "retries": {"count": 2}});
    let proxy = lab.run([service_at("api", origin.address, spec)]).await;

    let reply = proxy.gateway().send(Request::new("POST", "http://api.test/pay")).await;

    assert_eq!((reply.proxy_error(), origin.connections().len()), (Some("tls_protocol_error"), 1));
}
