//! Relaying bytes, with and without TLS on either side.

use std::time::{Duration, Instant};

use postern_lab::{
    Ca, Caller, DEADLINE, Lab, Origin, Proxy, TlsVersion, Wire, eventually_eq, kuma::*, noise,
    within,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    lab,
    streaming::{BUFFER_LIMIT, STALL},
};
use crate::plan::{Plan, serve};

const BULK: usize = 10_000_000;

/// One way through the proxy, with both of its ends in the test's hands.
struct Path {
    caller: Caller,
    origin: Origin<Wire>,
}

impl Path {
    async fn open(&self) -> (Wire, Wire) {
        (self.caller.connect().await, self.origin.next().await)
    }
}

/// Starts a proxy with a path for each combination of plaintext and TLS 1.3.
async fn paths(lab: &Lab) -> (Proxy, impl Iterator<Item = Path>) {
    let (mut plan, mut paths, ca) = (Plan::new(lab), Vec::new(), Ca::new("vendor"));
    let identity = ca.issue(&["db.test"]);
    for name in ["plain_to_plain", "tls_to_plain", "plain_to_tls", "tls_to_tls"] {
        let (origin, transport) = match name.ends_with("tls") {
            true => {
                let tls = upstream_tls("db.test", &ca).with(only_tls(TlsVersion::V1_3));
                (lab.origin().tls(&identity).manual(), originate(tls))
            }
            false => (lab.origin().manual(), json!({})),
        };
        plan.cluster(cluster(name, [origin.address]).with(transport));
        let chain = chain([tcp_proxy(name)]);
        let caller = match name.starts_with("tls") {
            true => plan.port(chain.with(secured(downstream_tls(&identity)))).tls("db.test"),
            false => plan.port(chain),
        };
        paths.push((name, Path { caller, origin }));
    }
    let announced = paths.into_iter().inspect(|(name, _)| println!("{name}"));
    (plan.start().await, announced.map(|(_, path)| path))
}

/// Sends 10 MB and ends that direction.
async fn assert_delivers_bulk(from: &mut Wire, to: &mut Wire, seed: u64) {
    let sent = noise(BULK, seed);
    let sending = async {
        from.send(&sent).await;
        from.finish().await;
    };
    let ((), received) = tokio::join!(sending, to.receive_all());
    assert!(received.unwrap() == sent, "the bytes differ");
}

#[tokio::test]
async fn a_caller_that_has_finished_sending_still_gets_its_whole_reply() {
    let lab = lab().await;
    let (_proxy, paths) = paths(&lab).await;

    for path in paths {
        let (mut caller, mut origin) = path.open().await;
        assert_delivers_bulk(&mut caller, &mut origin, 1).await;
        assert_delivers_bulk(&mut origin, &mut caller, 2).await;
    }
}

#[tokio::test]
async fn an_origin_that_has_finished_sending_still_gets_the_whole_upload() {
    let lab = lab().await;
    let (_proxy, paths) = paths(&lab).await;

    for path in paths {
        let (mut caller, mut origin) = path.open().await;
        assert_delivers_bulk(&mut origin, &mut caller, 3).await;
        assert_delivers_bulk(&mut caller, &mut origin, 4).await;
    }
}

#[tokio::test]
async fn the_origin_may_speak_first() {
    let lab = lab().await;
    let (_proxy, paths) = paths(&lab).await;

    for path in paths {
        let (mut caller, mut origin) = path.open().await;
        origin.send("220 ready\r\n").await;
        caller.expect("220 ready\r\n").await;
        caller.send("QUIT\r\n").await;
        origin.expect("QUIT\r\n").await;
    }
}

#[tokio::test]
async fn a_reset_at_either_end_closes_the_other() {
    let lab = lab().await;
    let (_proxy, paths) = paths(&lab).await;

    for path in paths {
        let (mut caller, mut origin) = path.open().await;
        caller.send("hello").await;
        origin.expect("hello").await;
        origin.reset();
        assert_eq!(caller.closed().await, "");

        let (mut caller, mut origin) = path.open().await;
        origin.send("hello").await;
        caller.expect("hello").await;
        caller.reset();
        assert_eq!(origin.closed().await, "");
    }
}

#[tokio::test]
async fn streams_that_share_a_worker_keep_their_own_bytes() {
    let lab = lab().await;
    let (_proxy, paths) = paths(&lab).await;

    let mut streams = tokio::task::JoinSet::new();
    for (index, path) in paths.enumerate() {
        for seed in (0..4).map(|stream| 4 * index as u64 + stream) {
            let (caller, origin) = path.open().await;
            tokio::spawn(origin.echo());
            streams.spawn(assert_echoes_in_ragged_pieces(caller, seed));
        }
    }
    within("the streams", streams.join_all()).await;
}

async fn assert_echoes_in_ragged_pieces(wire: Wire, seed: u64) {
    let (sent, mut received) = (noise(1_000_000, seed), Vec::new());
    let (mut reader, mut writer) = tokio::io::split(wire);
    let sending = async {
        let (mut rest, mut random) = (&sent[..], fastrand::Rng::with_seed(seed));
        while !rest.is_empty() {
            let most = rest.len().min(1 << random.u32(..19));
            writer.write_all(rest.split_off(..random.usize(1..=most)).unwrap()).await.unwrap();
            writer.flush().await.unwrap();
        }
        writer.shutdown().await.unwrap();
    };
    tokio::join!(sending, reader.read_to_end(&mut received)).1.unwrap();
    assert!(received == sent, "the bytes of stream {seed} differ");
}

#[tokio::test]
async fn a_caller_that_does_not_read_holds_the_origin_back_and_loses_nothing() {
    let lab = lab().await;
    let (_proxy, paths) = paths(&lab).await;
    let block = noise(1 << 16, 5);

    for path in paths {
        let (mut caller, mut origin) = path.open().await;
        let mut sent = Vec::new();
        while let Ok(written) = timeout(STALL, origin.write(&block)).await {
            sent.extend_from_slice(&block[..written.unwrap()]);
            assert!(sent.len() < BUFFER_LIMIT, "the proxy buffers without bound");
        }

        let ((), received) = tokio::join!(origin.finish(), caller.receive_all());
        assert!(received.unwrap() == sent, "the bytes differ");
    }
}

#[tokio::test]
async fn an_origin_that_is_down_closes_the_caller() {
    let lab = lab().await;
    let (proxy, caller) = serve(&lab, tcp_proxy("db"), cluster("db", [lab.address()])).await;

    assert_eq!(caller.connect().await.closed().await, "");
    proxy.expect_stat("cluster.db.upstream_cx_connect_fail", 1).await;
}

#[tokio::test]
async fn further_attempts_find_the_endpoint_that_is_up() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let filter = tcp_proxy("db").with(json!({"max_connect_attempts": 5}));
    let (_proxy, caller) =
        serve(&lab, filter, cluster("db", [lab.address(), origin.address])).await;

    for _ in 0..4 {
        assert!(caller.echoes().await);
    }
}

#[tokio::test]
async fn only_silence_runs_out_the_idle_timeout() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let filter = tcp_proxy("db").with(json!({"idle_timeout": "1s"}));
    let (proxy, caller) = serve(&lab, filter, cluster("db", [origin.address])).await;
    let (start, mut busy) = (Instant::now(), caller.connect().await);
    let mut silent = caller.connect().await;

    while timeout(Duration::from_millis(10), silent.closed()).await.is_err() {
        assert!(busy.echoes().await);
        assert!(start.elapsed() < DEADLINE, "the silent connection stays open");
    }

    assert!(start.elapsed() >= Duration::from_millis(990));
    assert!(busy.echoes().await);
    drop(busy);
    proxy.expect_stat("tcp.db.idle_timeout", 1).await;
    eventually_eq("connections at the origin", 0, async || origin.open_connections()).await;
}
