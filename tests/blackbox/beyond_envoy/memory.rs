//! What `postern run` keeps in memory: little for each service, and nothing of those that are gone.

use std::{collections::BTreeSet, net::SocketAddr};

use postern_lab::{Ca, Caller, Lab, Proxy, eventually, eventually_eq, within};
use serde_json::{Value, json};

use super::{lab, service, service_at};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn trusting_the_bundle(name: &str) -> Value {
    service(name, json!({"tls": {"enabled": true, "caCert": {"file": "ca.pem"}}}))
}

/// About 50 KiB, so that a copy for each service would break the budget.
fn write_bundle(lab: &Lab) {
    lab.file("ca.pem", String::from_iter((0..100).map(|it| Ca::new(&format!("ca {it}")).pem)));
}

#[tokio::test]
async fn services_that_share_a_ca_bundle_stay_within_their_budget() {
    let lab = lab().await;
    write_bundle(&lab);
    for count in [100, 1000, 10_000] {
        let proxy = lab.run((0..count).map(|it| trusting_the_bundle(&format!("s{it}")))).await;
        let (used, budget) = (proxy.resident_memory(), 16 * MIB + count * 24 * KIB);
        assert!(used < budget, "{count} services take {} KiB", used / KIB);
    }
}

#[tokio::test]
async fn a_thousand_services_that_come_and_go_leave_nothing_behind() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["origin.test"])).http();
    let write = |round: u32, port: SocketAddr| {
        let file = format!("pki/{round}.pem");
        lab.file(&file, &ca.pem);
        let tls = json!({"enabled": true, "serverName": "origin.test", "caCert": {"file": file}});
        let spec = json!({"tls": tls, "listen": port});
        lab.resources("all.yaml", [service_at(&format!("s{round}"), origin.address, spec)])
    };
    let proxy = lab.launch().run(&write(0, lab.address())).await;
    let cycle = async |rounds: std::ops::Range<u32>| {
        for round in rounds {
            let caller = Caller::to(lab.address());
            write(round, caller.address);
            proxy.hang_up();
            // With no pause between tries, or a thousand cycles would take long.
            within("the new port", async { while caller.try_connect().await.is_err() {} }).await;
            // A pool outlasts its service by a second, so calling each would measure the pace.
            if round % 20 == 0 {
                assert_eq!(caller.get("/").await.status, 200);
            }
        }
    };

    cycle(1..100).await;
    let (descriptors_at_first, mut growths) = (descriptors(&proxy), Vec::new());
    for batch in 1..=10 {
        let before = proxy.resident_memory();
        cycle(batch * 100..batch * 100 + 100).await;
        growths.push(proxy.resident_memory().saturating_sub(before) / KIB);
    }

    // The allocator grows in occasional steps, and a leak in every batch.
    growths.sort_unstable();
    assert!(growths[2] < 100, "batches of a hundred services left {growths:?} KiB");
    let services_with_stats = async || {
        proxy.reload().await;
        let names = proxy.stats().await.into_keys();
        let words = Vec::from_iter(names).join(".");
        let numbers = words.split(['.', '_']).filter_map(|it| it.strip_prefix('s')?.parse().ok());
        BTreeSet::<u32>::from_iter(numbers)
    };
    eventually_eq("the services that have stats", BTreeSet::from([1099]), services_with_stats)
        .await;
    let has_closed_pools = async || descriptors(&proxy) <= descriptors_at_first + 8;
    eventually("the pools to close", has_closed_pools).await;
}

#[tokio::test]
async fn what_reloads_took_is_given_back() {
    let lab = lab().await;
    let write = |edit| {
        let names = (0..2000).map(|it| format!("s{it}")).chain([format!("edit{edit}")]);
        lab.resources("all.yaml", names.map(|name| service(&name, json!({}))))
    };
    let proxy = lab.launch().run(&write(0)).await;
    let at_first = proxy.resident_memory();
    for edit in 1..=3 {
        write(edit);
        proxy.reload().await;
    }

    eventually("memory to fall", async || proxy.resident_memory() < at_first * 7 / 4).await;
}

#[tokio::test]
async fn what_a_burst_of_callers_took_is_given_back() {
    let lab = lab().await;
    let proxy = lab.run([service("api", json!({}))]).await;
    let at_first = proxy.resident_memory();
    let (mut callers, unfinished) = (Vec::new(), format!("GET / HTTP/1.1\r\nx: {:50000}", "a"));
    for _ in 0..200 {
        callers.push_mut(proxy.gateway().connect().await).send(&unfinished).await;
    }
    eventually("memory to rise", async || proxy.resident_memory() > at_first + 9 * MIB).await;

    drop(callers);
    eventually("memory to fall", async || proxy.resident_memory() < at_first + 4 * MIB).await;
}

fn descriptors(proxy: &Proxy) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().count()
}
