//! Ejecting hosts whose calls fail.

use std::net::SocketAddr;

use postern_lab::{Caller, Lab, Origin, Proxy, eventually, eventually_eq, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

/// As Kuma writes it: only the detectors that `rules` turns on are enforced.
fn detecting(hosts: impl IntoIterator<Item = SocketAddr>, rules: Value) -> Value {
    let usual = json!({
        "base_ejection_time": "300s",
        "max_ejection_percent": 50,
        "enforcing_consecutive_5xx": 0,
        "enforcing_consecutive_local_origin_failure": 0,
        "enforcing_success_rate": 0,
        "enforcing_local_origin_success_rate": 0,
    });
    cluster("api", hosts).with(json!({"outlier_detection": usual.with(rules)}))
}

/// Answers with the status that the path names, or else with `status`.
fn giving(lab: &Lab, status: u16) -> Origin {
    lab.origin().http_script(move |mut exchange| async move {
        let asked = exchange.request.target.trim_start_matches('/').parse();
        exchange.respond(asked.unwrap_or(status), &[], "");
    })
}

async fn failures(caller: &Caller, calls: usize) -> usize {
    let mut failed = 0;
    for _ in 0..calls {
        failed += usize::from(caller.get("/").await.status != 200);
    }
    failed
}

async fn expect(proxy: &Proxy, stat: &str, value: u64) {
    proxy.expect_stat(&format!("cluster.api.outlier_detection.ejections_{stat}"), value).await;
}

async fn call_until_ejected(proxy: &Proxy, caller: &Caller) {
    eventually_eq("ejected hosts", Some(1), async || {
        failures(caller, 20).await;
        proxy.stat("cluster.api.outlier_detection.ejections_active").await
    })
    .await;
    eventually_eq("failed calls", 0, async || failures(caller, 20).await).await;
}

#[tokio::test]
async fn each_detector_ejects_the_host_that_fails_its_way() {
    let (lab, split) = (lab().await, json!({"split_external_local_origin_errors": true}));
    let (good, erring, gateway) = (giving(&lab, 200), giving(&lab, 500), giving(&lab, 502));
    let hanging_up = lab.origin().http_script(async |exchange| drop(exchange));
    let rates = json!({
        "interval": "0.5s",
        "success_rate_minimum_hosts": 2,
        "success_rate_request_volume": 2,
        "success_rate_stdev_factor": 500,
        "failure_percentage_minimum_hosts": 2,
        "failure_percentage_request_volume": 2,
    });
    let (local_rates, dead) = (rates.clone().with(split.clone()), lab.address());
    let cases = [
        ("consecutive_5xx", "consecutive_5xx", erring.address, json!({})),
        ("consecutive_5xx", "consecutive_5xx", hanging_up.address, json!({})),
        ("consecutive_gateway_failure", "consecutive_gateway_failure", gateway.address, json!({})),
        ("consecutive_gateway_failure", "consecutive_gateway_failure", dead, json!({})),
        ("consecutive_local_origin_failure", "consecutive_local_origin_failure", dead, split),
        ("success_rate", "success_rate", erring.address, rates.clone()),
        ("local_origin_success_rate", "local_origin_success_rate", dead, local_rates.clone()),
        ("failure_percentage", "failure_percentage", erring.address, rates),
        ("failure_percentage_local_origin", "local_origin_failure_percentage", dead, local_rates),
    ];
    for (setting, stat, bad, rules) in cases {
        let rules = rules.with(json!({format!("enforcing_{setting}"): 100}));
        let (proxy, caller) = serve(&lab, hcm("api"), detecting([good.address, bad], rules)).await;

        call_until_ejected(&proxy, &caller).await;

        expect(&proxy, &format!("enforced_{stat}"), 1).await;
        proxy.expect_stat("cluster.api.membership_healthy", 1).await;
    }
}

#[tokio::test]
async fn a_streak_counts_over_all_workers_and_ends_with_a_success() {
    let lab = lab().await;
    let origin = giving(&lab, 200);
    let rules = json!({"consecutive_5xx": 4, "enforcing_consecutive_5xx": 100, "max_ejection_percent": 100});
    let api = detecting([origin.address], rules)
        .with(json!({"common_lb_config": {"healthy_panic_threshold": {"value": 0}}}));
    let mut plan = Plan::new(&lab);
    let caller = plan.service(hcm("api"), api);
    let proxy = plan.start_with_workers(4).await;

    let mut open = Vec::new();
    for status in [500, 500, 500, 404, 500, 500, 500, 500] {
        let mut client = caller.client().await;
        assert_eq!(client.get(&format!("/{status}")).await.status, status);
        open.push(client);
    }

    expect(&proxy, "active", 1).await;
    eventually("a refusal", async || caller.get("/").await.text() == "no healthy upstream").await;
}

#[tokio::test]
async fn split_off_local_failures_are_not_5xx() {
    let lab = lab().await;
    let good = giving(&lab, 200);
    let rules =
        json!({"split_external_local_origin_errors": true, "enforcing_consecutive_5xx": 100});
    let (proxy, caller) =
        serve(&lab, hcm("api"), detecting([good.address, lab.address()], rules)).await;

    assert_eq!(failures(&caller, 14).await, 7);

    expect(&proxy, "detected_consecutive_local_origin_failure", 1).await;
    expect(&proxy, "detected_consecutive_5xx", 0).await;
    expect(&proxy, "active", 0).await;
}

#[tokio::test]
async fn no_more_are_ejected_than_the_maximum_share() {
    let lab = lab().await;
    let origins = [500; 3].map(|status| giving(&lab, status));
    let hosts = origins.each_ref().map(|origin| origin.address);
    let api = detecting(hosts, json!({"enforcing_consecutive_5xx": 100}));
    let (proxy, caller) = serve(&lab, hcm("api"), api).await;

    eventually("ejections to be refused", async || {
        failures(&caller, 5).await;
        proxy.stat("cluster.api.outlier_detection.ejections_overflow").await > Some(1)
    })
    .await;

    expect(&proxy, "active", 1).await;
}

#[tokio::test]
async fn a_host_returns_when_its_time_is_served_or_a_check_passes() {
    let lab = lab().await;
    let (good, bad) = (giving(&lab, 200), giving(&lab, 500));
    let by_time = json!({"outlier_detection": {"interval": "0.05s", "base_ejection_time": "0.1s"}});
    let by_check = json!({"health_checks": [{
        "interval": "0.1s", "no_traffic_interval": "0.1s", "timeout": "20s",
        "healthy_threshold": 1, "unhealthy_threshold": 1, "tcp_health_check": {},
    }]});
    for way in [by_time, by_check] {
        let api = detecting([good.address, bad.address], json!({"enforcing_consecutive_5xx": 100}));
        let (proxy, caller) = serve(&lab, hcm("api"), api.with(way)).await;

        eventually("a second ejection", async || {
            failures(&caller, 10).await;
            proxy.stat("cluster.api.outlier_detection.ejections_enforced_total").await > Some(1)
        })
        .await;

        expect(&proxy, "active", 0).await;
    }
}

#[tokio::test]
async fn a_tcp_host_that_refuses_connections_is_ejected() {
    let lab = lab().await;
    let good = lab.origin().echo();
    let api = detecting([good.address, lab.address()], json!({"enforcing_consecutive_5xx": 100}));
    let (proxy, caller) = serve(&lab, tcp_proxy("api"), api).await;
    let refused = async || {
        let mut refused = 0;
        for _ in 0..10 {
            refused += usize::from(!caller.echoes().await);
        }
        refused
    };

    assert_eq!(refused().await, 5);

    expect(&proxy, "active", 1).await;
    eventually_eq("refused connections", 0, refused).await;
}
