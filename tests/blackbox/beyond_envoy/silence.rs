//! Callers that connect to the gateway port, and never say where they are going.

use std::time::Instant;

use postern_lab::Ca;
use serde_json::json;

use super::{
    lab,
    proxy_protocol::{balancer, behind_balancer, text},
    service_at,
};

const GET: &str = "GET / HTTP/1.1\r\nhost: api.test\r\n\r\n";

/// The start of a ClientHello of 512 bytes.
const PART_OF_A_HELLO: &[u8] = b"\x16\x03\x01\x02\x04\x01\x00\x02\x00\x03\x03";

#[tokio::test]
async fn a_proxy_header_has_5_s_and_a_first_message_or_a_handshake_has_15() {
    let (lab, own) = (lab().await, Ca::new("corp").issue(&["gateway.test"]));
    let api = lab.origin().http();
    let services = || [service_at("api", api.address, json!({}))];
    let plain = behind_balancer(&lab).serve(services()).await;
    let secured = (lab.launch().flag("--tls-cert", lab.file("own.crt", &own.chain)))
        .flag("--tls-key", lab.file("own.key", &own.key))
        .flag("--tls-client-ca", lab.file("callers.crt", &Ca::new("callers").pem));
    let secured = secured.serve(services()).await;

    let start = Instant::now();
    let balanced = plain.gateway().from(balancer(&lab));
    let mut late = balanced.after(text("192.0.2.7")).connect().await;
    let mut headless = balanced.after("PROXY TCP4 ").connect().await;
    let mut silent = plain.gateway().connect().await;
    let mut halting = plain.gateway().after(PART_OF_A_HELLO).connect().await;
    let mut shaking = secured.gateway().after(PART_OF_A_HELLO).connect().await;

    let waited = async |wire: &mut postern_lab::Wire| {
        assert_eq!(wire.closed().await, "");
        start.elapsed().as_secs()
    };
    assert!(waited(&mut headless).await >= 5);
    plain.log_line(&["cause=proxy_protocol", "no PROXY header within 5s"]).await;
    late.send(GET).await;
    assert!(late.receive_head().await.starts_with("HTTP/1.1 200 "));

    let waits = tokio::join!(waited(&mut silent), waited(&mut halting), waited(&mut shaking));
    assert!(<[u64; 3]>::from(waits).iter().all(|seconds| *seconds >= 15), "{waits:?}");
    plain.log_line(&["cause=caller_timeout", "first message"]).await;
    secured.log_line(&["cause=caller_timeout"]).await;
}
