//! Oversized files and slow traffic, against a proxy whose memory the kernel caps.

use std::fs;

use bytes::Bytes;
use postern_lab::{Caller, Lab, Proxy, Request, eventually, within};
use serde_json::json;
use tokio::{io::AsyncWriteExt, task::JoinSet};

use super::{lab, overload::recovers, service_at};

const MIB: usize = 1 << 20;

/// Uploads to an origin that reads nothing, and holds its connection until the proxy closes it.
async fn upload_without_end(gateway: Caller) -> Option<()> {
    let (mut client, connection) =
        h2::client::handshake(gateway.try_connect().await.ok()?).await.ok()?;
    let block = Bytes::from(vec![0; 2 * MIB]);
    let mut streams = Vec::new();
    for _ in 0..4 {
        let request = http::Request::post("http://deaf.test/").body(()).unwrap();
        let (response, mut body) = client.send_request(request, false).ok()?;
        (0..8).try_for_each(|_| body.send_data(block.clone(), false)).ok()?;
        streams.push((response, body));
    }
    connection.await.ok()
}

/// Writes a file beside the services, and waits for the proxy's complaint.
async fn offer_file(lab: &Lab, proxy: &Proxy, name: &str, text: String, complaint: &str) {
    let path = lab.replace(&format!("conf/{name}"), text);
    proxy.hang_up();
    proxy.log_line(&[name, complaint]).await;
    fs::remove_file(path).unwrap();
}

/// The kernel refuses the process more than 256 MiB of writable memory, whether or not it touches
/// them. Stacks and the allocator's spare room count too, so the proxy is told of half.
#[tokio::test]
async fn the_refusals_hold_and_the_proxy_recovers_with_its_memory_capped_at_256_mib() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let deaf = lab.origin().script(async |_unread| std::future::pending().await);
    let endless = lab.origin().script(async |mut wire| {
        wire.receive_head().await;
        let mut sent = wire.try_send("HTTP/1.1 200 OK\r\n\r\n").await;
        while sent.is_ok() {
            sent = wire.write_all(&[0; 1 << 16]).await;
        }
    });
    let services = [("api", origin.address), ("deaf", deaf.address), ("endless", endless.address)];
    lab.resources("conf/all.yaml", services.map(|(name, at)| service_at(name, at, json!({}))));
    let launch = lab.launch().under(["prlimit", &format!("--data={}", 256 * MIB)]);
    let proxy = launch.flag("--memory-limit", "128MiB").run(&lab.folder().join("conf")).await;
    let gateway = proxy.gateway();
    let mut bystander = gateway.client().await;
    assert_eq!(bystander.get("http://api.test/").await.status, 200);

    // At 128 MiB, the limits on a file are a sixteenth of their full size.
    let list = |values: usize| format!("[{}]", "1,".repeat(values - 1));
    let aliases = format!("- &a {}\n{}", "x".repeat(MIB), "- *a\n".repeat(300));
    for (name, text, complaint) in [
        ("large.yaml", "\n".repeat(4 * MIB + 1), "larger than 4 MiB"),
        ("lines.yaml", "\n".repeat(4 * MIB - 1) + "]", "not valid YAML"),
        ("values.yaml", list(250_001), "more than 250000 values"),
        ("fewer.yaml", list(249_999) + "\n---\n]", "not valid YAML"),
        ("aliases.yaml", aliases, "aliases expand to more than 4 MiB"),
        ("deep.yaml", "- ".repeat(200) + "a", "nested more than 100 deep"),
    ] {
        offer_file(&lab, &proxy, name, text, complaint).await;
    }
    recovers(&proxy).await;
    let large = Request::get("http://api.test/").header("x-large", &"a".repeat(62 << 10));
    assert_eq!(gateway.send(large).await.status, 431);

    // A worker goes on closing connections while another, short of CPU, is yet to close its own.
    // These are for it to close before the bystander's.
    let mut idle = Vec::new();
    for _ in 0..40 {
        idle.push_mut(gateway.client().await).get("http://api.test/").await;
    }

    // Were they all let in and kept, these would make the proxy hold over 500 MiB.
    let (mut slow, mut uploads) = (Vec::new(), JoinSet::new());
    let unfinished = format!("GET http://api.test/ HTTP/1.1\r\nx: {}", "a".repeat(50 << 10));
    for opening in [&unfinished, "GET http://endless.test/ HTTP/1.1\r\nhost: a\r\n\r\n"].repeat(20)
    {
        slow.push_mut(gateway.connect().await).send(opening).await;
    }
    for _ in 0..64 {
        uploads.spawn(upload_without_end(gateway.clone()));
    }
    proxy.log_line(&["cause=proxy_overloaded", "near its memory limit"]).await;
    within("an upload to be cut off", uploads.join_next()).await;
    assert!(proxy.is_ready().await);
    let name = "overload.envoy.resource_monitors.fixed_heap.pressure";
    let percent_used = async || proxy.stat(name).await.unwrap();
    eventually("closing to free memory", async || percent_used().await < 90).await;

    uploads.shutdown().await;
    drop(slow);
    // Until then it may recover and fill again, from what the kernel still has of those callers.
    eventually("memory to be given back", async || percent_used().await < 50).await;
    recovers(&proxy).await;
    assert_eq!(bystander.get("http://api.test/").await.status, 200);
    let status = fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    let mebibytes = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
    };
    // The margin is for a busy machine, on which samples come late.
    let peak = mebibytes("VmHWM:") - mebibytes("RssFile:");
    assert!(peak < 160, "{peak} MiB");
}
