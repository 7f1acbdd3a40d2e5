//! The formats of `/stats`, and the names and labels that Kuma's dashboards query.

use postern_lab::{Lab, Proxy, eventually, kuma::*};
use serde_json::json;

use super::{admin::get_json, lab};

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
    let mut client = postern_lab::Caller::to(address).client().await;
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
