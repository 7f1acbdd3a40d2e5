//! A proxy that is short of places or descriptors sheds work, answers admin, and recovers.

use postern_lab::{Caller, Proxy, Wire, eventually};
use serde_json::json;

use super::{lab, service_at};

pub(super) async fn recovers(proxy: &Proxy) {
    let is_served = async || proxy.gateway().try_get("http://api.test/").await;
    eventually("recovery", async || is_served().await.is_ok_and(|reply| reply.status == 200)).await;
}

/// Opens connections that each make one request, until one is refused.
async fn fill(caller: &Caller) -> Vec<Wire> {
    let mut held = Vec::new();
    loop {
        let mut wire = caller.connect().await;
        let _ = wire.try_send("GET /ready HTTP/1.1\r\nhost: api.test\r\n\r\n").await;
        match wire.receive_until("\r\n\r\n").await {
            Some(head) if head.starts_with("HTTP/1.1 200") => held.push(wire),
            _ => return held,
        }
        assert!(held.len() < 500, "there is no limit");
    }
}

#[tokio::test]
async fn connections_are_limited_by_a_flag_or_else_by_the_limit_on_descriptors() {
    let lab = lab().await;
    let origin = lab.origin().http();
    for (launch, limit) in [
        (lab.launch().workers(2).flag("--max-connections", "5"), 5),
        (lab.launch().under(["prlimit", "--nofile=256"]), 144),
    ] {
        let proxy = launch.serve([service_at("api", origin.address, json!({}))]).await;

        let held = fill(&proxy.gateway()).await;

        assert_eq!(held.len(), limit);
        let why = format!("the proxy is at its limit on connections, which is {limit}");
        proxy.log_line(&["cause=proxy_overloaded", &why]).await;
        proxy.expect_stat("listener.gateway.downstream_global_cx_overflow", 1).await;
        drop(held);
        recovers(&proxy).await;
    }
}

#[tokio::test]
async fn traffic_leaves_the_last_descriptors_to_the_admin_port() {
    let lab = lab().await;
    let (origin, unused) = (lab.origin().http(), lab.origin().http());
    let services = [
        service_at("api", origin.address, json!({})),
        service_at("new", unused.address, json!({})),
    ];
    let launch = lab.launch().under(["prlimit", "--nofile=128"]).flag("--max-connections", "1000");
    let proxy = launch.serve(services).await;
    // Held throughout, so that no descriptor of the admin port's comes free meanwhile.
    let (mut admin, mut early) = (proxy.admin.client().await, proxy.gateway().client().await);
    assert_eq!(admin.get("/ready").await.status, 200);
    assert_eq!(early.get("http://api.test/").await.status, 200);

    let held = fill(&proxy.gateway()).await;

    assert!((50..96).contains(&held.len()), "{}", held.len());
    let refused = early.get("http://new.test/").await;
    assert_eq!(refused.status, 503);
    assert!(refused.header("proxy-status").unwrap().contains("out of file descriptors"));
    assert!(unused.connections().is_empty());
    assert_eq!(early.get("http://api.test/").await.status, 200);
    proxy.expect_stat("listener.gateway.downstream_cx_overload_reject", 1).await;

    drop(held);
    eventually("a dial", async || early.get("http://new.test/").await.status == 200).await;
    recovers(&proxy).await;
}

#[tokio::test]
async fn the_ports_for_operators_limit_heads_and_the_admin_port_its_connections() {
    let lab = lab().await;
    let read_only = Caller::to(lab.address());
    let launch = lab.launch().flag("--read-only", read_only.address.to_string());
    let proxy = launch.serve([service_at("api", lab.address(), json!({}))]).await;

    let mut held = fill(&proxy.admin).await;
    // The connection that saw the proxy become ready may not have been gone yet.
    held.extend(fill(&proxy.admin).await);

    assert_eq!(held.len(), 128);
    let refusal = proxy.admin.connect().await.closed().await;
    assert!(refusal.ends_with("content-length: 35\r\n\r\nthe admin port has 128 connections\n"));
    held.clear();
    eventually("a place", async || proxy.is_ready().await).await;

    for (kibibytes, status) in [(59, 200), (61, 431)] {
        for port in [&read_only, &proxy.admin] {
            let cookie = "a".repeat(kibibytes << 10);
            let mut wire = port.connect().await;
            wire.send(format!("GET /ready HTTP/1.1\r\ncookie: {cookie}\r\n\r\n")).await;
            wire.expect(&format!("HTTP/1.1 {status}")).await;
        }
    }
}

#[tokio::test]
async fn the_257th_connection_to_the_read_only_port_or_the_name_server_waits_for_a_place() {
    let lab = lab().await;
    let (read_only, names) = (lab.address(), lab.address());
    let launch = lab.launch().flag("--read-only", read_only.to_string());
    let launch = launch.flag("--dns-listen", names.to_string());
    let proxy = launch.serve([service_at("api", lab.address(), json!({}))]).await;
    let query = b"\0\x1a\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03api\x04test\0\0\x01\0\x01";

    for (port, question) in [(read_only, &b"GET /live HTTP/1.1\r\n\r\n"[..]), (names, query)] {
        let mut wires = Vec::new();
        for _ in 0..257 {
            wires.push(Caller::to(port).connect().await);
        }
        let (mut waiting, mut last) = (wires.pop().unwrap(), wires.pop().unwrap());
        waiting.send(question).await;
        // The same thread serves the admin port, so it has had its chance.
        assert!(proxy.is_ready().await && proxy.is_ready().await);
        assert!(waiting.socket().try_read(&mut [0]).is_err());

        last.send(question).await;
        last.receive(1).await;
        drop(last);
        waiting.receive(1).await;
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
}

#[tokio::test]
async fn a_caller_may_have_1024_streams_of_2_mib_in_a_connection_of_8() {
    let lab = lab().await;
    let deaf = lab.origin().script(async |_unread| std::future::pending().await);
    let proxy = lab.run([service_at("api", deaf.address, json!({"protocol": "http2"}))]).await;
    let mut wire = proxy.gateway().connect().await;
    let get = |index: u32| frame(1, 5, 2 * index + 1, b"\x82\x86\x84\x01\x08api.test");
    wire.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
    wire.send(frame(4, 0, 0, &[])).await;
    wire.send(Vec::from_iter((0..1025).flat_map(get))).await;

    let mut frames = Vec::new();
    let (refusal, growth) = (
        frame(3, 0, 2049, &u32::from(h2::Reason::REFUSED_STREAM).to_be_bytes()),
        frame(8, 0, 0, &((8_u32 << 20) - 65_535).to_be_bytes()),
    );
    while !(frames.contains(&refusal) && frames.contains(&growth)) {
        let head = wire.receive(9).await;
        frames.push([head.clone(), wire.receive(head[2].into()).await].concat());
    }

    assert_eq!(frames.iter().filter(|frame| frame[3] == 3).count(), 1);
    assert!(frames[0][9..].chunks(6).any(|setting| setting == [0, 4, 0, 0x20, 0, 0]));
}
