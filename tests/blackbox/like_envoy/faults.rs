//! Injected faults, as MeshFaultInjection configures them. Times are checked only as lower bounds.

use std::time::{Duration, Instant};

use postern_lab::{Request, kuma::*, noise};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

fn fault(settings: Value) -> Value {
    typed("extensions.filters.http.fault.v3.HTTPFault", settings)
}

fn abort(percent: u32) -> Value {
    json!({"abort": {"http_status": 418, "percentage": {"numerator": percent}}})
}

#[tokio::test]
async fn an_abort_strikes_only_callers_whose_tags_match() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let tagged =
        json!({"name": "x-kuma-tags", "string_match": {"safe_regex": {"regex": ".*&team=red&.*"}}});
    let filters = http_filters([fault(abort(100).with(json!({"headers": [tagged]})))]);
    let (proxy, caller) =
        serve(&lab, hcm("api").with(filters), cluster("api", [origin.address])).await;
    let call = |tags| caller.send(Request::get("/").header("x-kuma-tags", tags));

    let struck = call("&team=red&zone=a&").await;

    assert_eq!((struck.status, struck.text()), (418, "fault filter abort"));
    assert_eq!(call("&team=blue&").await.status, 200);
    assert_eq!(caller.get("/").await.status, 200);
    assert_eq!(origin.requests().len(), 2);
    proxy.expect_stat("http.api.fault.aborts_injected", 1).await;
}

#[tokio::test]
async fn a_percentage_strikes_about_its_share() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let quarter = hcm("api").with(http_filters([fault(abort(25))]));
    let (_proxy, caller) = serve(&lab, quarter, cluster("api", [origin.address])).await;
    let (mut client, mut struck) = (caller.client().await, 0);

    for _ in 0..400 {
        struck += usize::from(client.get("/").await.status == 418);
    }

    // Six standard deviations.
    assert!((48..=152).contains(&struck), "{struck}");
}

#[tokio::test]
async fn a_matcher_spares_the_callers_that_it_skips() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("default"));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    let skip = typed("extensions.filters.common.matcher.action.v3.SkipFilter", json!({}));
    let others = json!({
        "predicate": {"not_matcher": uri_san(json!({"exact": mesh.spiffe_id("web")}))},
        "on_match": {"action": {"name": "skip", "typed_config": skip}},
    });
    let wrapped = json!({"xds_matcher": {"matcher_list": {"matchers": [others]}}, "extension_config": {"name": "fault", "typed_config": fault(abort(100))}});
    let filter = typed("extensions.common.matching.v3.ExtensionWithMatcher", wrapped);
    plan.join(&mesh);
    plan.cluster(cluster("api", [origin.address]));
    let port = plan
        .egress([mesh.chain("api.mes", [hcm("api").with(http_filters([filter]))])])
        .tls("api.mes");
    let _proxy = plan.start().await;

    assert_eq!(port.identity(&mesh.workload("web")).get("/").await.status, 418);
    assert_eq!(port.identity(&mesh.workload("batch")).get("/").await.status, 200);
}

#[tokio::test]
async fn a_delay_holds_a_request_back_without_using_up_the_routes_timeout() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let delay = fault(json!({"delay": {"fixed_delay": "2.2s", "percentage": {"numerator": 100}}}));
    let brief = routes([route("/", "api").with(json!({"route": {"timeout": "2s"}}))]);
    let (proxy, caller) = serve(
        &lab,
        hcm("api").with(http_filters([delay])).with(brief),
        cluster("api", [origin.address]),
    )
    .await;
    let start = Instant::now();

    assert_eq!(caller.get("/").await.status, 200);

    assert!(start.elapsed() >= Duration::from_secs(2));
    proxy.expect_stat("http.api.fault.delays_injected", 1).await;
}

#[tokio::test]
async fn a_bandwidth_limit_slows_a_response_and_keeps_it_whole() {
    let lab = lab().await;
    let (origin, body) = (lab.origin().mirror(), noise(100 << 10, 1));
    let narrow = fault(
        json!({"response_rate_limit": {"fixed_limit": {"limit_kbps": 100}, "percentage": {"numerator": 100}}}),
    );
    let (proxy, caller) =
        serve(&lab, hcm("api").with(http_filters([narrow])), cluster("api", [origin.address]))
            .await;

    for caller in [caller.http2(), caller] {
        let start = Instant::now();
        assert!(caller.send(Request::post("/").body(body.clone())).await.body == body);
        assert!(start.elapsed() >= Duration::from_millis(800));
    }
    proxy.expect_stat("http.api.fault.response_rl_injected", 2).await;
}

#[tokio::test]
async fn a_slowed_response_still_ends_at_its_streams_deadline() {
    let lab = lab().await;
    let origin = lab.origin().mirror();
    let narrow = fault(
        json!({"response_rate_limit": {"fixed_limit": {"limit_kbps": 1}, "percentage": {"numerator": 100}}}),
    );
    let brief = json!({"common_http_protocol_options": {"max_stream_duration": "1s"}});
    let (_proxy, caller) = serve(
        &lab,
        hcm("api").with(http_filters([narrow])).with(brief),
        cluster("api", [origin.address]),
    )
    .await;

    let reply = caller.http2().try_send(Request::post("/").body(noise(6 << 10, 1))).await;

    assert!(!reply.is_ok_and(|reply| reply.status == 200));
}
