//! Local rate limits, as MeshRateLimit configures them. They hold exactly with four workers.

use futures_util::future::join_all;
use postern_lab::{Request, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

const FILTER: &str = "envoy.filters.http.local_ratelimit";

fn bucket(tokens: u32, interval: &str) -> Value {
    json!({"max_tokens": tokens, "tokens_per_fill": tokens, "fill_interval": interval})
}

fn limit(fields: Value) -> Value {
    typed(
        "extensions.filters.http.local_ratelimit.v3.LocalRateLimit",
        json!({"stat_prefix": "rate_limit"}),
    )
    .with(fields)
}

/// A connection manager that limits `/limited`, and no other path.
fn limiting(bucket: Value, fields: Value) -> Value {
    let always = json!({"default_value": {"numerator": 100}, "runtime_key": "unused"});
    let own =
        limit(json!({"token_bucket": bucket, "filter_enabled": always, "filter_enforced": always}));
    let limited = route("/limited", "api")
        .with(json!({"typed_per_filter_config": {FILTER: own.with(fields)}}));
    let filter = limit(json!({}));
    hcm("api").with(http_filters([filter])).with(routes([limited, route("/", "api")]))
}

#[tokio::test]
async fn a_route_admits_its_tokens_and_other_routes_are_untouched() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    let told = json!({"status": {"code": "Locked"}, "response_headers_to_add": [{"header": {"key": "x-why", "value": "limit"}}]});
    let caller =
        plan.service(limiting(bucket(5, "36000s"), told), cluster("api", [origin.address]));
    let proxy = plan.start_with_workers(4).await;

    let replies = join_all((0..20).map(|_| caller.get("/limited"))).await;

    let refused: Vec<_> = replies.iter().filter(|reply| reply.status != 200).collect();
    assert_eq!((refused.len(), origin.requests().len()), (15, 5));
    for reply in refused {
        assert_eq!(
            (reply.status, reply.text(), reply.header("x-why")),
            (423, "local_rate_limited", Some("limit"))
        );
    }
    assert_eq!(caller.get("/other").await.status, 200);
    for (name, count) in [("enabled", 20), ("ok", 5), ("rate_limited", 15), ("enforced", 15)] {
        proxy.expect_stat(&format!("rate_limit.http_local_rate_limit.{name}"), count).await;
    }
}

#[tokio::test]
async fn tokens_come_back_and_grpc_is_told_unavailable() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, caller) =
        serve(&lab, limiting(bucket(1, "1s"), json!({})), cluster("api", [origin.address])).await;

    let status = async || {
        caller
            .http2()
            .send(Request::grpc("/limited"))
            .await
            .header("grpc-status")
            .map(str::to_owned)
    };
    postern_lab::eventually_eq("a refusal", Some("14".to_owned()), status).await;
    postern_lab::eventually_eq("a token", 200, async || caller.get("/limited").await.status).await;
}

#[tokio::test]
async fn a_limit_that_is_not_enforced_only_counts() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let watching = limiting(bucket(1, "36000s"), json!({"filter_enforced": null}));
    let (proxy, caller) = serve(&lab, watching, cluster("api", [origin.address])).await;

    for _ in 0..3 {
        assert_eq!(caller.get("/limited").await.status, 200);
    }
    proxy.expect_stat("rate_limit.http_local_rate_limit.rate_limited", 2).await;
}

#[tokio::test]
async fn connections_beyond_the_tokens_are_closed() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    let settings = json!({"stat_prefix": "tcp_rate_limit", "token_bucket": bucket(3, "36000s")});
    let limit = typed("extensions.filters.network.local_ratelimit.v3.LocalRateLimit", settings);
    plan.cluster(cluster("db", [origin.address]));
    let caller = plan.port(chain([limit, tcp_proxy("db")]));
    let proxy = plan.start_with_workers(4).await;

    let echoed = join_all((0..12).map(|_| caller.echoes())).await;

    assert_eq!(echoed.iter().filter(|echoed| **echoed).count(), 3);
    proxy.expect_stat("local_rate_limit.tcp_rate_limit.rate_limited", 9).await;
}
