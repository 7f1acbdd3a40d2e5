//! TLS that ends without `close_notify`: what may have been cut never looks whole.

use std::io::{ErrorKind, Write};

use postern_lab::{Ca, Caller, Lab, Origin, Proxy, Request, Wire, kuma::With};
use serde_json::json;
use socket2::SockRef;

use super::{lab, service_at};

/// `api.test:443`, with TLS on both sides.
async fn between_tls(lab: &Lab, protocol: &str) -> (Proxy, Origin<Wire>, Caller) {
    let ca = Ca::new("corp");
    let (own, pem) = (ca.issue(&["api.test"]), |text: &str| json!({"inlineString": text}));
    let origin = lab.origin().tls(&own).manual();
    let spec = json!({"port": 443, "protocol": protocol, "listen": lab.address()}).with(json!({
        "callerTls": {"cert": pem(&own.chain), "key": pem(&own.key)},
        "tls": {"enabled": true, "serverName": "api.test", "caCert": pem(&ca.pem)},
    }));
    let port = spec["listen"].as_str().unwrap().parse().unwrap();
    let proxy = lab.run([service_at("api", origin.address, spec)]).await;
    (proxy, origin, Caller::to(port).tls("api.test"))
}

async fn connected(caller: &Caller, origin: &Origin<Wire>) -> (Wire, Wire) {
    let mut near = caller.connect().await;
    near.send("hello").await;
    let mut far = origin.next().await;
    far.expect("hello").await;
    (near, far)
}

#[tokio::test]
async fn a_stream_ends_with_close_notify_only_if_its_sender_said_so() {
    let lab = lab().await;
    let (proxy, origin, caller) = between_tls(&lab, "tcp").await;

    for origin_ends_first in [true, false] {
        let (near, far) = connected(&caller, &origin).await;
        let (mut first, mut second) = if origin_ends_first { (far, near) } else { (near, far) };
        first.send("last words").await;
        first.cut();
        second.expect("last words").await;
        assert_eq!(second.receive_all().await.unwrap_err().kind(), ErrorKind::UnexpectedEof);

        second.send("reply").await;
        second.finish().await;
        assert_eq!(first.receive_all().await.unwrap(), b"reply");
    }

    let (mut near, far) = connected(&caller, &origin).await;
    (&*SockRef::from(far.socket())).write_all(b"\x17\x03\x03\0\x20half").unwrap();
    SockRef::from(far.socket()).shutdown(std::net::Shutdown::Write).unwrap();
    assert!(near.receive_all().await.is_err());
    proxy.log_line(&["cause=tls_protocol", "in the middle of a TLS record"]).await;
    assert_eq!(proxy.log().matches("cause=").count(), 1, "{}", proxy.log());
}

#[tokio::test]
async fn a_response_needs_close_notify_only_if_the_close_is_what_ends_it() {
    let lab = lab().await;
    let (proxy, origin, caller) = between_tls(&lab, "http").await;
    let answer = async |caller: &Caller, rest: &str, notifies: bool| {
        let serve = async {
            let mut far = origin.next().await;
            far.receive_head().await;
            far.send(format!("HTTP/1.1 200 OK\r\n{rest}")).await;
            if notifies {
                far.finish().await
            } else {
                far.cut()
            }
            far.closed().await;
        };
        let (reply, ()) = tokio::join!(caller.try_send(Request::get("https://api.test/")), serve);
        reply.ok().map(|reply| reply.text().to_owned())
    };
    let callers = [caller.clone(), caller.alpn(&["h2"]).http2()];

    for caller in &callers {
        for (rest, notifies) in [
            ("\r\nwhole", true),
            ("content-length: 5\r\n\r\nwhole", false),
            ("connection: close\r\ncontent-length: 5\r\n\r\nwhole", false),
            ("transfer-encoding: chunked\r\n\r\n5\r\nwhole\r\n0\r\n\r\n", false),
        ] {
            assert_eq!(answer(caller, rest, notifies).await.as_deref(), Some("whole"), "{rest}");
        }
    }
    assert!(!proxy.log().contains("cause="), "{}", proxy.log());

    for caller in &callers {
        assert_eq!(answer(caller, "\r\nwho", false).await, None);
    }
    proxy.log_line(&["cause=origin_closed", "without TLS's close_notify"]).await;
}

#[tokio::test]
async fn the_same_holds_for_tls_inside_the_gateways_own() {
    let (lab, ca) = (lab().await, Ca::new("corp"));
    let (own, pem) = (ca.issue(&["api.test"]), |text: &str| json!({"inlineString": text}));
    let origin = lab.origin().tls(&own).manual();
    let spec = json!({
        "port": 443,
        "protocol": "tcp",
        "callerTls": {"cert": pem(&own.chain), "key": pem(&own.key)},
        "tls": {"enabled": true, "serverName": "api.test", "caCert": pem(&ca.pem)},
    });
    let launch = (lab.launch().flag("--tls-cert", lab.file("own.crt", &own.chain)))
        .flag("--tls-key", lab.file("own.key", &own.key))
        .flag("--tls-client-ca", lab.file("callers.crt", &ca.pem));
    let proxy = launch.serve([service_at("api", origin.address, spec)]).await;
    let caller = proxy.gateway().tls("api.test").identity(&own);

    for (origin_ends, notifies) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut near = caller.connect_over(caller.tunnel("api.test:443").await).await;
        near.send("hello").await;
        let mut far = origin.next().await;
        far.expect("hello").await;
        let (mut first, mut second) = if origin_ends { (far, near) } else { (near, far) };
        if notifies {
            first.finish().await
        } else {
            first.cut()
        }
        assert_eq!(second.receive_all().await.is_ok(), notifies);
    }
}
