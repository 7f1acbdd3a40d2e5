//! The effect on traffic of each of Kuma's policies that reaches an egress.

use postern_lab::{Request, kuma::*};
use serde_json::{Value, json};

use super::{Trial, each};

/// Requests `targets` through one HTTP service, and gives the statuses.
async fn statuses(name: &str, manager: Value, cluster_patch: Value, targets: &[&str]) -> String {
    let mut trial = Trial::new().await;
    let origin = trial.origin("api");
    trial.cluster(cluster(name, [origin]).with(cluster_patch));
    let port = trial.port(hcm(name).with(manager));
    let facts = trial.compare(async |run| {
        for target in targets {
            run.get(&port, target).await;
        }
    });
    each(&facts.await, "status")
}

#[tokio::test]
async fn traffic_permission() {
    let (mut trial, mesh) = (Trial::new().await, Mesh::builtin("default"));
    let origin = trial.origin("api");
    trial.cluster(cluster("api", [origin]));
    trial.bootstrap = trial.bootstrap.secrets(mesh.secrets(&mesh.egress));
    let guarded = http_filters([http_rbac(rules([authenticated(&mesh.spiffe_id("web"))]))]);
    let port = trial.listener(|address, logged| {
        egress_listener(address, [mesh.chain("api.mes", [hcm("api").with(guarded).with(logged)])])
    });
    let callers = ["web", "job"].map(|name| port.tls("api.mes").identity(&mesh.workload(name)));

    let facts = trial.compare(async |run| {
        for (title, caller) in ["allowed", "denied"].into_iter().zip(&callers) {
            run.send(title, caller, Request::get("/")).await;
        }
    });
    assert_eq!(each(&facts.await, "status"), "200 403");
}

#[tokio::test]
async fn timeout() {
    let all = routes([
        route("/whole", "slow").with(json!({"route": {"timeout": "1s"}})),
        route("/idle", "slow").with(json!({"route": {"idle_timeout": "1s"}})),
    ]);
    assert_eq!(statuses("slow", all, json!({}), &["/whole/hang", "/idle/hang"]).await, "504 504");
}

#[tokio::test]
async fn circuit_breaker() {
    assert_eq!(
        statuses("full", json!({}), thresholds(json!({"max_requests": 0})), &["/"]).await,
        "503"
    );
}

#[tokio::test]
async fn outlier_detection() {
    let detection = json!({
        "outlier_detection": {"consecutive_5xx": 2, "max_ejection_percent": 100, "base_ejection_time": "300s"},
        "common_lb_config": {"healthy_panic_threshold": {"value": 0}},
    });
    let mut trial = Trial::new().await;
    let origin = trial.origin("api");
    trial.cluster(cluster("ejected", [origin]).with(detection));
    let port = trial.port(hcm("ejected"));

    let facts = trial.compare(async |run| {
        for target in ["/status/500", "/", "/status/500", "/status/500"] {
            run.get(&port, target).await;
        }
        run.proxy.expect_stat("cluster.ejected.membership_healthy", 0).await;
        run.get(&port, "/").await;
    });
    assert_eq!(each(&facts.await, "status"), "500 200 500 500 503");
}

#[tokio::test]
async fn health_check_and_priorities() {
    let mut trial = Trial::new().await;
    let [dead, backup] = [trial.lab.address(), trial.origin("backup")].map(Endpoint::from);
    let check = json!({"health_checks": [{
        "timeout": "20s",
        "interval": "300s",
        "no_traffic_interval": "300s",
        "unhealthy_threshold": 1,
        "healthy_threshold": 1,
        "http_health_check": {"path": "/health"},
    }]});
    trial.cluster(cluster("api", [dead, backup.priority(1)]).with(check));
    let port = trial.port(hcm("api"));

    let facts = trial.compare(async |run| {
        run.proxy.expect_stat("cluster.api.health_check.failure", 1).await;
        run.proxy.expect_stat("cluster.api.health_check.success", 1).await;
        run.proxy.expect_stat("cluster.api.membership_healthy", 1).await;
        run.get(&port, "/").await;
    });
    assert_eq!(each(&facts.await, "body"), "backup");
}

#[tokio::test]
async fn rate_limit() {
    let kind = "extensions.filters.http.local_ratelimit.v3.LocalRateLimit";
    let always = json!({"default_value": {"numerator": 100}, "runtime_key": "unset"});
    let limit = json!({
        "stat_prefix": "rate_limit",
        "token_bucket": {"max_tokens": 2, "tokens_per_fill": 2, "fill_interval": "3600s"},
        "filter_enabled": always,
        "filter_enforced": always,
        "response_headers_to_add": [{"header": {"key": "x-limited", "value": "true"}}],
    });
    let limited = route("/", "api").with(
        json!({"typed_per_filter_config": {"envoy.filters.http.local_ratelimit": typed(kind, limit)}}),
    );
    let manager =
        http_filters([typed(kind, json!({"stat_prefix": "rate_limit"}))]).with(routes([limited]));
    assert_eq!(statuses("api", manager, json!({}), &["/"; 3]).await, "200 200 429");
}

#[tokio::test]
async fn fault_injection() {
    let fault = |path: &str, fault: Value| {
        let only = json!({"headers": [{"name": ":path", "string_match": {"prefix": path}}]});
        typed("extensions.filters.http.fault.v3.HTTPFault", fault.with(only))
    };
    let always = json!({"numerator": 100});
    let faults = http_filters([
        fault("/late", json!({"delay": {"fixed_delay": "0.01s", "percentage": always}})),
        fault("/late/abort", json!({"abort": {"http_status": 502, "percentage": always}})),
    ]);
    assert_eq!(
        statuses("api", faults, json!({}), &["/", "/late", "/late/abort"]).await,
        "200 200 502"
    );
}

#[tokio::test]
async fn trace_propagation() {
    let mut trial = Trial::new().await;
    let origin = trial.origin("api");
    trial.cluster(cluster("api", [origin]));
    let zipkin = json!({
        "collector_cluster": "api",
        "collector_endpoint": "/spans",
        "collector_endpoint_version": "HTTP_JSON",
    });
    let provider =
        json!({"name": "zipkin", "typed_config": typed("config.trace.v3.ZipkinConfig", zipkin)});
    let port = trial.port(
        hcm("api").with(json!({"tracing": {"provider": provider, "spawn_upstream_span": true}})),
    );

    let facts = trial.compare(async |run| {
        let unsampled = Request::get("/").header("x-b3-sampled", "0");
        let context = unsampled.header("x-b3-traceid", "0af7651916cd43dd");
        run.send("B3", &port, context.header("x-b3-spanid", "b7ad6b7169203331")).await;
    });
    assert_eq!(each(&facts.await, "origin header x-b3-parentspanid"), "b7ad6b7169203331");
}
