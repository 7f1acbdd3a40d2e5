//! A rolling update: a second egress starts, and the first is told to stop.

use std::cell::Cell;

use futures_util::future::join_all;
use postern_lab::{Call, Caller, Exchange, Request, eventually};
use rustix::process::Signal;

use crate::zone::Zone;

const CALLERS: usize = 4;
const REQUESTS_PER_PHASE: usize = 300;

pub(crate) async fn a_drain_under_load_loses_no_request(zone: &Zone) {
    let (site, old) = (&zone.site, &zone.egress.process);
    // These open while there is one egress, so they are on the one that drains.
    let (across_the_drain, across_the_stop) = (hold(zone).await, hold(zone).await);
    let mut wire = zone.caller("tcp").connect().await;
    assert!(wire.echoes().await);

    let new = site.start_egress(2).await;
    new.ready().await;
    eventually("the sidecar to know the second egress", async || {
        let clusters = site.plane.get(&format!("{}/clusters", zone.sidecar.path)).await;
        let is_its_endpoint = |line: &&str| line.contains(&format!("::{}::", new.address));
        clusters.lines().filter(is_its_endpoint).any(|line| line.contains("http"))
    })
    .await;

    under_load(zone, async || {
        if site.is_like_a_sidecar_pod() {
            // The `preStop` hook of a sidecar container.
            old.signal(Signal::USR2);
            old.logs("draining Envoy connections").await;
        } else {
            old.signal(Signal::TERM);
            old.logs("waiting for connections to be drained").await;
        }
    })
    .await;
    release(across_the_drain).await;
    assert!(wire.echoes().await, "a TCP connection was cut");
    drop(wire);

    // This ends the drain time, and `kuma-dp` passes it on. Envoy would cut what is in flight.
    old.signal(Signal::TERM);
    if site.lab.program.is_postern() {
        let egress = Caller::to(zone.egress.address);
        eventually("the port to close", async || egress.try_connect().await.is_err()).await;
        release(across_the_stop).await;
    }
    assert!(old.exited().await.success());
    assert!(!old.log().contains("could not drain"), "an admin call of kuma-dp failed");
}

/// Sends requests before, during and after `event`. Every one must be served.
async fn under_load(zone: &Zone, event: impl AsyncFnOnce()) {
    let (served, is_over) = (Cell::new(0), Cell::new(false));
    let call = async |_| {
        let mut client = zone.caller("http").client().await;
        while !is_over.get() {
            let reply = client.send(Request::post("/").body("load")).await;
            assert_eq!((reply.status, reply.text()), (200, "load"));
            served.set(served.get() + 1);
        }
    };
    let phase = async || {
        let goal = served.get() + REQUESTS_PER_PHASE;
        eventually("the load to be served", async || served.get() >= goal).await;
    };
    tokio::join!(join_all((0..CALLERS).map(call)), async {
        phase().await;
        event().await;
        phase().await;
        is_over.set(true);
    });
}

/// A request that has reached its origin, and has no response yet.
async fn hold(zone: &Zone) -> (Call, Exchange) {
    let call = zone.caller("held").start(Request::get("/")).await;
    (call, zone.origins.held.next().await)
}

async fn release((call, mut exchange): (Call, Exchange)) {
    exchange.respond(200, &[], "late");
    let reply = call.reply().await;
    assert_eq!((reply.status, reply.text()), (200, "late"), "a request in flight was lost");
}
