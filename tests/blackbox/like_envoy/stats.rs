//! The formats of `/stats`, and the names and labels that Kuma's dashboards query.

use postern_lab::{Ca, Caller, Lab, Proxy, Request, eventually, kuma::*};
use serde_json::json;

use super::{admin::get_json, lab};
use crate::plan::Plan;

/// A proxy with Kuma's tags, which has passed on two responses of 200 and one of 418.
async fn after_three_calls(lab: &Lab) -> Proxy {
    let origin = lab.origin().http_script(async |mut exchange| {
        let status = exchange.request.target.trim_matches('/').parse().unwrap();
        exchange.respond(status, &[], "");
    });
    let access = rules([anyone()]);
    let filters =
        [network_rbac("door", access.clone()), hcm("api").with(http_filters([http_rbac(access)]))];
    let address = lab.address();
    let tags = json!([
        {"tag_name": "worker", "regex": r"(worker_([0-9]+)\.)"},
        {"tag_name": "listener", "regex": r"((.+?)\.)rbac\."},
        {"tag_name": "kafka_type", "regex": r"^kafka\..*\.(.*?(?=_duration|$))"},
        {"tag_name": "zone", "fixed_value": "east"},
    ]);
    let bootstrap = (lab.bootstrap().with(json!({"stats_config": {"stats_tags": tags}})))
        .listener(listener(address, [chain(filters)]).with(json!({"stat_prefix": "out"})))
        .cluster(cluster("api", [origin.address]));
    let proxy = lab.start(bootstrap).await;
    let mut client = Caller::to(address).client().await;
    for target in ["/200", "/200", "/418"] {
        client.get(target).await;
    }
    drop(client);
    // Envoy gathers histograms every few seconds.
    eventually("the histograms", async || {
        let count = r#"envoy_http_downstream_rq_time_count{envoy_http_conn_manager_prefix="api",zone="east"} 3"#;
        scrape(&proxy, "/stats/prometheus").await.iter().any(|line| line == count)
    })
    .await;
    proxy.expect_stat("listener.out.downstream_cx_active", 0).await;
    proxy
}

/// The lines, each with its labels in alphabetical order.
async fn scrape(proxy: &Proxy, target: &str) -> Vec<String> {
    let sorted = |line: &str| {
        let (metric, rest) = line.split_once('{')?;
        let (labels, value) = rest.rsplit_once('}')?;
        let mut labels: Vec<_> = labels.split(',').collect();
        labels.sort_unstable();
        Some(format!("{metric}{{{}}}{value}", labels.join(",")))
    };
    let reply = proxy.admin.get(target).await;
    reply.text().lines().map(|line| sorted(line).unwrap_or(line.to_owned())).collect()
}

#[tokio::test]
async fn prometheus_gets_envoys_metrics_and_labels() {
    let lab = lab().await;
    let proxy = after_three_calls(&lab).await;

    let lines = scrape(&proxy, "/stats?format=prometheus&text_readouts=").await;

    let expected = r#"
        # TYPE envoy_cluster_upstream_rq counter
        # TYPE envoy_cluster_upstream_rq_time histogram
        # TYPE envoy_server_live gauge
        envoy_server_live{zone="east"} 1
        envoy_server_concurrency{zone="east"} 1
        envoy_cluster_upstream_rq{envoy_cluster_name="api",envoy_response_code="200",zone="east"} 2
        envoy_cluster_upstream_rq{envoy_cluster_name="api",envoy_response_code="418",zone="east"} 1
        envoy_cluster_upstream_rq_xx{envoy_cluster_name="api",envoy_response_code_class="4",zone="east"} 1
        envoy_cluster_external_upstream_rq_xx{envoy_cluster_name="api",envoy_response_code_class="2",zone="east"} 2
        envoy_cluster_upstream_rq_completed{envoy_cluster_name="api",zone="east"} 3
        envoy_cluster_upstream_rq_time_bucket{envoy_cluster_name="api",le="3600000",zone="east"} 3
        envoy_cluster_upstream_rq_time_bucket{envoy_cluster_name="api",le="+Inf",zone="east"} 3
        envoy_cluster_upstream_rq_time_sum{envoy_cluster_name="api",zone="east"} *
        envoy_cluster_membership_healthy{envoy_cluster_name="api",zone="east"} 1
        envoy_http_downstream_rq_xx{envoy_http_conn_manager_prefix="api",envoy_response_code_class="2",zone="east"} 2
        envoy_listener_downstream_cx_total{envoy_listener_address="out",zone="east"} 1
        envoy_rbac_allowed{envoy_http_conn_manager_prefix="api",listener="http.api",zone="east"} 3
        envoy_rbac_allowed{envoy_rbac_prefix="door",listener="door",zone="east"} 1
        envoy_server_watchdog_miss{envoy_worker_id="0",worker="0",zone="east"} *
        envoy_server_uptime{zone="east"} *
        envoy_server_memory_allocated{zone="east"} *
        envoy_server_memory_heap_size{zone="east"} *"#;
    for wanted in expected.trim().lines().map(str::trim) {
        let is_it = |line: &&String| match wanted.strip_suffix('*') {
            Some(series) => line.starts_with(series),
            None => *line == wanted,
        };
        assert_eq!(lines.iter().filter(is_it).count(), 1, "{wanted} in {}", lines.join("\n"));
    }
}

#[tokio::test]
async fn stats_can_be_narrowed_and_come_as_text_or_json() {
    let lab = lab().await;
    let proxy = after_three_calls(&lab).await;
    let text =
        async |query: &str| proxy.admin.get(&format!("/stats?{query}")).await.text().to_owned();

    let timeouts = "filter=%5Ecluster.api.upstream_rq_(timeout%7C41+8)$";
    let teapot = "cluster.api.upstream_rq_418: 1\n";
    assert_eq!(text(timeouts).await, format!("{teapot}cluster.api.upstream_rq_timeout: 0\n"));
    assert_eq!(text(&format!("{timeouts}&usedonly=")).await, teapot);
    let idle = "listener.out.downstream_cx_active";
    assert_eq!(text(&format!("usedonly&filter={idle}")).await, format!("{idle}: 0\n"));

    let histogram = text("filter=http.api.downstream_rq_time$").await;
    let labels = histogram.split_whitespace().map(|part| part.split('(').next().unwrap());
    assert_eq!(
        Vec::from_iter(labels).join(" "),
        "http.api.downstream_rq_time: P0 P25 P50 P75 P90 P95 P99 P99.5 P99.9 P100"
    );

    let json = get_json(&proxy, "/stats?format=json&filter=r.api.upstream_rq_(418%7Ctime)$").await;
    assert_eq!(json["stats"][0], json!({"name": "cluster.api.upstream_rq_418", "value": 1}));
    let histograms = &json["stats"][1]["histograms"];
    assert_eq!(histograms["supported_quantiles"][7], 99.5);
    assert_eq!(histograms["computed_quantiles"][0]["name"], "cluster.api.upstream_rq_time");
    assert!(histograms["computed_quantiles"][0]["values"][9]["cumulative"].is_number());

    for wrong in ["/stats?format=xml", "/stats?filter=(("] {
        assert_eq!(proxy.admin.get(wrong).await.status, 400);
    }
}

#[tokio::test]
async fn a_call_that_gets_no_response_counts_as_the_status_that_its_caller_saw() {
    let lab = lab().await;
    let silent = lab.origin().manual_http();
    let impatient = |cluster| route("/", cluster).with(json!({"route": {"timeout": "1s"}}));
    let mut plan = Plan::new(&lab);
    let dead = plan.service(hcm("dead"), cluster("dead", [lab.address()]));
    let empty = plan.service(hcm("empty"), cluster("empty", None::<Endpoint>));
    let slow = plan
        .service(hcm("slow").with(routes([impatient("slow")])), cluster("slow", [silent.address]));
    let slow2 = cluster("slow2", [silent.address]).with(http2());
    let slow2 = plan.service(hcm("slow2").with(routes([impatient("slow2")])), slow2);
    let proxy = plan.start().await;

    for caller in [dead, empty, slow, slow2] {
        caller.get("/").await;
    }

    for name in [
        "cluster.dead.upstream_rq_503",
        "cluster.dead.external.upstream_rq_5xx",
        "cluster.dead.upstream_rq_pending_failure_eject",
        "cluster.empty.upstream_rq_503",
        "cluster.slow.upstream_rq_504",
        "cluster.slow2.upstream_rq_tx_reset",
        "cluster.slow.upstream_cx_destroy_local",
        "cluster.slow.upstream_cx_destroy_local_with_active_rq",
    ] {
        proxy.expect_stat(name, 1).await;
    }
}

#[tokio::test]
async fn the_side_that_ended_a_connection_or_a_stream_is_counted() {
    let lab = lab().await;
    let (one, two) = (lab.origin().manual_http(), lab.origin().manual_http());
    let mut plan = Plan::new(&lab);
    let first = plan.service(hcm("one"), cluster("one", [one.address]));
    let second = plan.service(hcm("two"), cluster("two", [two.address]).with(http2())).http2();
    let proxy = plan.start().await;

    for (caller, origin) in [(first, &one), (second, &two)] {
        let call = caller.start(Request::get("/")).await;
        drop(origin.next().await);
        assert_eq!(call.reply().await.status, 503);
    }

    for (name, count) in [
        ("cluster.one.upstream_cx_destroy_remote", 1),
        ("cluster.one.upstream_cx_destroy_remote_with_active_rq", 1),
        ("cluster.one.upstream_rq_tx_reset", 0),
        ("cluster.two.upstream_rq_rx_reset", 1),
        ("cluster.two.upstream_cx_destroy_remote", 0),
        ("http.one.downstream_rq_http1_total", 1),
        ("http.one.downstream_cx_destroy_remote", 1),
        ("http.two.downstream_rq_http2_total", 1),
    ] {
        proxy.expect_stat(name, count).await;
    }
    for histogram in ["upstream_cx_length_ms", "upstream_rq_per_cx"] {
        let count = format!(r#"envoy_cluster_{histogram}_count{{envoy_cluster_name="one"}} 1"#);
        eventually(&count, async || scrape(&proxy, "/stats/prometheus").await.contains(&count))
            .await;
    }
}

#[tokio::test]
async fn a_listener_counts_untrusted_callers_and_dates_its_certificate() {
    let lab = lab().await;
    let (mesh, mut plan) = (Mesh::builtin("default"), Plan::new(&lab));
    plan.join(&mesh);
    plan.cluster(cluster("api", [lab.address()]));
    let chains = [mesh.chain("api.mes", [hcm("api")])];
    let door = plan.listener(|at| egress_listener(at, chains).with(json!({"stat_prefix": "door"})));
    let proxy = plan.start().await;

    let stranger = Ca::new("other").issue(&[&mesh.spiffe_id("web")]);
    assert!(door.tls("api.mes").identity(&stranger).try_get("/").await.is_err());

    proxy.expect_stat("listener.door.ssl.fail_verify_error", 1).await;
    proxy.expect_stat("listener.door.ssl.connection_error", 0).await;
    let metric = "envoy_listener_ssl_certificate_expiration_unix_time_seconds";
    let name = mesh.identity_name();
    let series =
        format!(r#"{metric}{{envoy_listener_address="door",envoy_tls_certificate="{name}"}} "#);
    let lines = scrape(&proxy, "/stats/prometheus").await;
    let expiry = lines.iter().find_map(|line| line.strip_prefix(&series)).expect(&series);
    assert!(expiry.parse::<u64>().unwrap() > std::time::UNIX_EPOCH.elapsed().unwrap().as_secs());
}
