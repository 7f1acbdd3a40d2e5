//! MeshMetric's two listeners: a scrape port that leads to a Unix socket, and a Unix socket that
//! answers kuma-dp's polls by itself. Here the one leads to the other.

use postern_lab::{Request, kuma::*};
use serde_json::json;

use super::lab;
use crate::plan::Plan;

#[tokio::test]
async fn a_scrape_is_rewritten_and_passed_to_a_unix_socket_that_answers_by_etag() {
    let lab = lab().await;
    let mut plan = Plan::new(&lab);
    let socket = json!({"socket_address": null, "pipe": {"path": lab.folder().join("mh.sock")}});
    let unchanged = json!({
        "match": {"path": "/meshmetric", "headers": [{"name": "If-None-Match", "string_match": {"exact": "v1"}}]},
        "direct_response": {"status": 304},
    });
    let whole = json!({
        "match": {"path": "/meshmetric"},
        "direct_response": {"status": 200, "body": {"inline_string": "{}"}},
        "response_headers_to_add": [{"header": {"key": "Etag", "value": "v1"}}],
    });
    let polls = chain([hcm("polls").with(routes([unchanged, whole]))]);
    plan.listener(|unused| {
        listener(unused, [polls]).with(json!({"address": socket, "enable_reuse_port": false}))
    });
    let mut hijacker = cluster("hijacker", [lab.address()]);
    let address =
        &mut hijacker["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"];
    *address = address.take().with(socket);
    let scrape =
        route("/metrics", "hijacker").with(json!({"route": {"prefix_rewrite": "/meshmetric"}}));
    let caller = plan.service(hcm("scrapes").with(routes([scrape])), hijacker);
    let _proxy = plan.start().await;

    let first = caller.get("/metrics?usedonly").await;
    let again = caller.send(Request::get("/metrics").header("if-none-match", "v1")).await;

    assert_eq!((first.status, first.header("etag"), first.text()), (200, Some("v1"), "{}"));
    assert_eq!((again.status, again.text()), (304, ""));
    assert_eq!(caller.get("/other").await.status, 404);
}
