//! Active health checks, and the traffic that follows them.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
};

use http::Version;
use postern_lab::{Ca, Lab, Origin, eventually, eventually_eq, grpc_message, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::{
    plan::{Plan, serve},
    spread::answering,
};

/// A cluster patch: a frequent check that never times out.
fn checked(check: Value) -> Value {
    let usual = json!({
        "interval": "0.05s",
        "no_traffic_interval": "0.05s",
        "timeout": "20s",
        "healthy_threshold": 1,
        "unhealthy_threshold": 1,
    });
    json!({"health_checks": [usual.with(check)]})
}

fn by_http() -> Value {
    json!({"http_health_check": {"path": "/health"}})
}

/// Answers calls with its name, and probes with a status that the test can change.
fn patient(lab: &Lab, name: &'static str, status: u16) -> (Origin, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    let origin = lab.origin().http_script(move |mut exchange| {
        let status = if exchange.request.target == "/health" { current.load(SeqCst) } else { 200 };
        async move { exchange.respond(status, &[], name) }
    });
    (origin, status)
}

#[tokio::test]
async fn traffic_leaves_a_host_that_fails_and_returns_when_it_passes() {
    let lab = lab().await;
    let [(a, a_status), (b, b_status), (backup, _)] =
        [("a", 200), ("b", 503), ("backup", 200)].map(|(name, status)| patient(&lab, name, status));
    let endpoints =
        [a.address.into(), b.address.into(), Endpoint::from(backup.address).priority(1)];
    let api = cluster("api", endpoints).with(checked(by_http()));
    let api = api.with(json!({"load_assignment": {"policy": {"overprovisioning_factor": 200}}}));
    let (proxy, caller) = serve(&lab, hcm("api"), api).await;
    proxy.expect_stat("cluster.api.membership_healthy", 2).await;
    eventually_eq("who answers", ["a"], async || answering(&caller).await).await;

    a_status.store(500, SeqCst);
    eventually_eq("who answers", ["backup"], async || answering(&caller).await).await;
    proxy.expect_stat("cluster.api.health_check.healthy", 1).await;

    a_status.store(200, SeqCst);
    b_status.store(200, SeqCst);
    eventually_eq("who answers", ["a", "b"], async || answering(&caller).await).await;
}

#[tokio::test]
async fn a_wrong_answer_counts_at_once_and_other_results_need_their_thresholds() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let check = json!({
        "healthy_threshold": 2,
        "unhealthy_threshold": 3,
        "http_health_check": {
            "path": "/health",
            "expected_statuses": [{"start": 204, "end": 205}],
            "retriable_statuses": [{"start": 429, "end": 430}],
        },
    });
    let api = cluster("api", [origin.address]).with(checked(check));
    let proxy = lab.launch().spawn(lab.bootstrap().cluster(api));

    let mut probe = origin.next().await;
    let story = [(204, 1), (429, 1), (429, 1), (429, 0), (204, 0), (204, 1), (200, 0)];
    for (step, (status, healthy)) in story.into_iter().enumerate() {
        probe.respond(status, &[], "");
        probe = origin.next().await;
        let seen = proxy.stat("cluster.api.health_check.healthy").await;
        assert_eq!(seen, Some(healthy), "step {step}");
    }
    for (name, count) in [("attempt", 8), ("success", 3), ("failure", 4), ("network_failure", 0)] {
        proxy.expect_stat(&format!("cluster.api.health_check.{name}"), count).await;
    }
}

#[tokio::test]
async fn an_unused_name_is_probed_with_its_tls_and_headers_and_no_breaker_permit() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    lab.dns.host("api.vendor.test", [lab.ip(1)]);
    let mut plan = Plan::new(&lab);
    let cases = [("kept", "HTTP1", true), ("fresh", "HTTP1", false), ("h2", "HTTP2", true)];
    let cases = cases.map(|(name, codec, reuse)| {
        let origin = lab.origin().tls(&ca.issue(&["api.vendor.test"])).http();
        let check = json!({"reuse_connection": reuse, "http_health_check": {
            "path": "/health?deep=1",
            "codec_client_type": codec,
            "request_headers_to_add": [{"header": {"key": "x-token", "value": "7"}}],
        }});
        let api = cluster(name, [Endpoint::new("api.vendor.test", origin.address.port())]);
        let api = api.with(originate(upstream_tls("api.vendor.test", &ca))).with(checked(check));
        plan.cluster(api.with(thresholds(json!({"max_connections": 0, "max_requests": 0}))));
        (name, origin, codec, reuse)
    });
    let proxy = plan.start_with_workers(2).await;

    for (name, origin, codec, reuse) in cases {
        eventually("three probes", async || origin.requests().len() >= 3).await;
        let probe = &origin.requests()[2];
        assert_eq!((&*probe.target, &*probe.host), ("/health?deep=1", name));
        assert_eq!(
            [probe.header("x-token"), probe.header("user-agent")],
            [Some("7"), Some("Envoy/HC")]
        );
        assert_eq!(probe.tls.as_ref().unwrap().sni.as_deref(), Some("api.vendor.test"));
        assert_eq!(probe.version == Version::HTTP_2, codec == "HTTP2");
        assert_eq!(probe.connection, if reuse { 0 } else { 2 }, "{name}");
        proxy.expect_stat(&format!("cluster.{name}.membership_healthy"), 1).await;
        proxy.expect_stat(&format!("cluster.{name}.upstream_cx_total"), 0).await;
    }
}

#[tokio::test]
async fn checks_follow_a_name_and_remember_the_hosts_that_stay() {
    let lab = lab().await;
    let port = lab.address().port();
    let probes = Arc::new(AtomicU16::new(0));
    let count = probes.clone();
    let _recovering = lab.origin().at((lab.ip(2), port)).http_script(move |mut exchange| {
        let status = if count.fetch_add(1, SeqCst) == 0 { 500 } else { 200 };
        async move { exchange.respond(status, &[], "recovering") }
    });
    let _sound = lab.origin().at((lab.ip(3), port)).named("sound").http();
    lab.dns.host("api.test", [lab.ip(2)]);
    let api = cluster("api", [Endpoint::new("api.test", port)])
        .with(checked(by_http().with(json!({"healthy_threshold": 1000}))))
        .with(json!({"dns_refresh_rate": "0.05s"}));
    let (proxy, caller) = serve(&lab, hcm("api"), api).await;
    proxy.expect_stat("cluster.api.health_check.failure", 1).await;

    lab.dns.host("api.test", [lab.ip(2), lab.ip(3)]);
    proxy.expect_stat("cluster.api.membership_healthy", 1).await;
    // A host that was taken for new would be restored by one pass.
    let before = probes.load(SeqCst);
    eventually("more probes", async || probes.load(SeqCst) > before + 2).await;

    proxy.expect_stat("cluster.api.health_check.healthy", 1).await;
    eventually_eq("who answers", ["sound"], async || answering(&caller).await).await;
}

#[tokio::test]
async fn a_tcp_check_wants_its_blocks_in_order() {
    let lab = lab().await;
    let answering_with = |name: &'static str, answer: &'static str| {
        lab.origin().script(move |mut wire| async move {
            while let Some(line) = wire.receive_until("\n").await {
                let reply = if line.starts_with("ping") { answer } else { name };
                let _ = wire.try_send(reply).await;
            }
        })
    };
    let (good, bad) = (answering_with("good\n", "<po..ng>"), answering_with("bad\n", "<ng..po>"));
    let payloads = json!({"timeout": "1s", "reuse_connection": false, "tcp_health_check": {
        "send": {"text": "70696e670A"},
        "receive": [{"text": "706f"}, {"text": "6e67"}],
    }});
    let mut plan = Plan::new(&lab);
    let by_payload = cluster("payload", [good.address, bad.address]).with(checked(payloads));
    let by_connecting = cluster("connect", [good.address, lab.address()])
        .with(checked(json!({"tcp_health_check": {}})));
    let callers = [("payload", by_payload), ("connect", by_connecting)]
        .map(|(name, cluster)| (name, plan.service(tcp_proxy(name), cluster)));
    let proxy = plan.start().await;

    for (name, caller) in callers {
        let failures = format!("cluster.{name}.health_check.network_failure");
        eventually("a failure", async || proxy.stat(&failures).await > Some(0)).await;
        proxy.expect_stat(&format!("cluster.{name}.membership_healthy"), 1).await;
        for _ in 0..6 {
            let mut wire = caller.connect().await;
            wire.send("who\n").await;
            wire.expect("good\n").await;
        }
    }
}

#[tokio::test]
async fn a_grpc_check_wants_its_service_to_be_serving() {
    let lab = lab().await;
    let origins = [("serving", 1, "0"), ("not_serving", 2, "0"), ("erring", 1, "5")];
    let origins = origins.map(|(name, serving, code)| {
        lab.origin().http_script(move |mut exchange| async move {
            if exchange.request.target != "/grpc.health.v1.Health/Check" {
                return exchange.respond(200, &[], name);
            }
            let Ok(asked) = exchange.body.rest().await else { return };
            let known =
                asked.body == grpc_message(b"\x0a\x03pay") && exchange.request.host == "pay.test";
            let reply = exchange.stream(200, &[("content-type", "application/grpc")]);
            reply.try_send(grpc_message([8, if known { serving } else { 3 }])).await;
            reply.finish_with(&[("grpc-status", code)]).await;
        })
    });
    let check = json!({"grpc_health_check": {"service_name": "pay", "authority": "pay.test"}});
    let api = cluster("api", origins.each_ref().map(|origin| origin.address))
        .with(http2())
        .with(checked(check))
        .with(json!({"common_lb_config": {"healthy_panic_threshold": {"value": 0}}}));
    let (proxy, caller) = serve(&lab, hcm("api"), api).await;

    eventually("failures", async || proxy.stat("cluster.api.health_check.failure").await > Some(3))
        .await;

    assert_eq!(answering(&caller).await, ["serving"]);
}

#[tokio::test]
async fn when_all_hosts_fail_they_are_used_anyway_unless_traffic_is_to_fail() {
    let lab = lab().await;
    let (origin, _) = patient(&lab, "sick", 503);
    let mut plan = Plan::new(&lab);
    let cases = [("used", false, 200), ("failed", true, 503)].map(|(name, fail, status)| {
        let panic =
            json!({"common_lb_config": {"zone_aware_lb_config": {"fail_traffic_on_panic": fail}}});
        let api = cluster(name, [origin.address]).with(checked(by_http())).with(panic);
        (name, plan.service(hcm(name), api), status)
    });
    let proxy = plan.start().await;

    for (name, caller, status) in cases {
        assert_eq!(caller.get("/").await.status, status);
        proxy.expect_stat(&format!("cluster.{name}.lb_healthy_panic"), 1).await;
    }
}

#[tokio::test]
async fn the_first_call_is_not_refused_for_want_of_a_check() {
    let lab = lab().await;
    let (origin, _) = patient(&lab, "api", 200);
    lab.dns.host("api.test", [lab.ip(1)]);
    let api = cluster("api", [Endpoint::new("api.test", origin.address.port())])
        .with(checked(by_http().with(json!({"initial_jitter": "2s"}))))
        .with(json!({"common_lb_config": {"healthy_panic_threshold": {"value": 0}}}));
    let (_proxy, caller) = serve(&lab, hcm("api"), api).await;

    assert_eq!(caller.get("/").await.text(), "api");
}

#[tokio::test]
async fn changes_of_health_are_written_to_the_event_log() {
    let lab = lab().await;
    let ((origin, status), path) = (patient(&lab, "api", 200), lab.folder().join("events"));
    let sink = typed(
        "extensions.health_check.event_sinks.file.v3.HealthCheckEventFileSink",
        json!({"event_log_path": path}),
    );
    let logger = json!({"event_logger": [{"name": "envoy.health_check.event_sinks.file", "typed_config": sink}]});
    let api = cluster("api", [origin.address]).with(checked(by_http().with(logger)));
    let launch = lab.launch();
    let launch = match lab.program.is_postern() {
        true => launch,
        false => launch.flags(["--file-flush-interval-msec", "50"]),
    };
    let proxy = launch.start(lab.bootstrap().cluster(api)).await;
    proxy.expect_stat("cluster.api.membership_healthy", 1).await;

    status.store(500, SeqCst);
    let log = || fs::read_to_string(&path).unwrap_or_default();
    eventually("two events", async || log().matches('\n').count() == 2).await;

    let events: Vec<Value> = log().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(events[0]["add_healthy_event"], json!({"first_check": true}));
    assert_eq!(
        events[1]["eject_unhealthy_event"],
        json!({"failure_type": "ACTIVE", "http_status_code": 500})
    );
    assert_eq!([&events[1]["cluster_name"], &events[1]["health_checker_type"]], ["api", "HTTP"]);
    assert_eq!(events[1]["host"]["socket_address"]["port_value"], origin.address.port());
}
