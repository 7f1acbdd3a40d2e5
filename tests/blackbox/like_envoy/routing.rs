//! Choosing a route, and what the route does to a request.

use postern_lab::{Request, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

fn answer(matches: Value, text: &str) -> Value {
    json!({"match": matches, "direct_response": {"status": 200, "body": {"inline_string": text}}})
}

#[tokio::test]
async fn the_most_specific_host_wins() {
    let lab = lab().await;
    let domains = ["api.*", "*.test", "*.shop.test", "api.shop.test"];
    let hosts =
        domains.map(|domain| virtual_host(&[domain], [answer(json!({"prefix": "/"}), domain)]));
    let mut plan = Plan::new(&lab);
    let caller =
        plan.port(chain([hcm("api").with(json!({"route_config": {"virtual_hosts": hosts}}))]));
    let _proxy = plan.start().await;

    for (host, domain) in [
        ("API.shop.test", "api.shop.test"),
        ("cart.shop.test", "*.shop.test"),
        ("api.test", "*.test"),
        ("api.example", "api.*"),
    ] {
        assert_eq!(caller.get(&format!("http://{host}/")).await.text(), domain);
    }
    assert_eq!(caller.get("http://other.example/").await.status, 404);
}

#[tokio::test]
async fn the_first_route_that_matches_wins() {
    let lab = lab().await;
    let canary = json!([{"name": "x-canary", "string_match": {"exact": "yes"}}]);
    let table = routes([
        answer(json!({"path": "/v1/me"}), "exact"),
        answer(json!({"prefix": "/v1", "headers": canary}), "canary"),
        answer(json!({"safe_regex": {"regex": "/v1/[0-9]+"}}), "pattern"),
        answer(json!({"path_separated_prefix": "/v1"}), "segments"),
        answer(json!({"prefix": "/v1/longer"}), "too late"),
        route("/gone", "no_such_cluster"),
    ]);
    let mut plan = Plan::new(&lab);
    let caller = plan.port(chain([hcm("api").with(table)]));
    let _proxy = plan.start().await;

    for (path, route) in [
        ("/v1/me?x=1", "exact"),
        ("/v1/42", "pattern"),
        ("/v1/42x", "segments"),
        ("/v1/longer", "segments"),
    ] {
        assert_eq!(caller.get(path).await.text(), route, "{path}");
    }
    assert_eq!(
        caller.send(Request::get("/v1/42").header("x-canary", "yes")).await.text(),
        "canary"
    );
    assert_eq!(caller.get("/v10").await.status, 404);
    assert_eq!(caller.get("/gone").await.status, 503);
}

#[tokio::test]
async fn the_host_becomes_the_endpoints_name_if_it_has_one() {
    let lab = lab().await;
    let origin = lab.origin().http();
    lab.dns.host("api.vendor.test", [lab.ip(1)]);
    let named = [Endpoint::new("api.vendor.test", origin.address.port())];
    let literal =
        json!({"route": {"auto_host_rewrite": null, "host_rewrite_literal": "fixed.test"}});
    let table = routes([
        route("/named", "named"),
        route("/http2", "http2"),
        route("/address", "address"),
        route("/literal", "named").with(literal),
        route("/kept", "named").with(json!({"route": {"auto_host_rewrite": false}})),
    ]);
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("named", named.clone()));
    plan.cluster(cluster("http2", named).with(http2()));
    let caller = plan.service(hcm("api").with(table), cluster("address", [origin.address]));
    let _proxy = plan.start().await;

    for caller in [caller.http2(), caller] {
        for (path, host) in [
            ("named", "api.vendor.test"),
            ("http2", "api.vendor.test"),
            ("address", "api.mesh"),
            ("literal", "fixed.test"),
            ("kept", "api.mesh"),
        ] {
            assert_eq!(caller.get(&format!("http://api.mesh/{path}")).await.status, 200);
            assert_eq!(origin.last_request().host, host, "{path}");
        }
    }
}

#[tokio::test]
async fn a_route_edits_the_path_and_the_headers() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let set = |key, value| json!([{"header": {"key": key, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}]);
    let editing = route("/old/", "api").with(json!({
        "route": {"prefix_rewrite": "/new/"},
        "request_headers_to_add": set("x-team", "shop"),
        "request_headers_to_remove": ["x-kuma-tags"],
        "response_headers_to_add": set("x-via", "egress"),
    }));
    let (_proxy, caller) =
        serve(&lab, hcm("api").with(routes([editing])), cluster("api", [origin.address])).await;

    let request =
        Request::get("/old/item?id=1").header("x-team", "blog").header("x-kuma-tags", "&a=b&");
    let reply = caller.send(request).await;

    let seen = origin.last_request();
    assert_eq!(seen.target, "/new/item?id=1");
    assert_eq!((seen.header("x-team"), seen.header("x-kuma-tags")), (Some("shop"), None));
    assert_eq!(reply.header("x-via"), Some("egress"));
}

#[tokio::test]
async fn an_upgrade_that_is_not_configured_is_forbidden() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;
    let upgrade = |to| Request::get("/").header("connection", "upgrade").header("upgrade", to);

    assert_eq!(caller.send(upgrade("websocket")).await.status, 403);
    assert_eq!(origin.requests().len(), 0);

    // Java's client offers this unasked, and carries on in HTTP/1.1 if it is passed over.
    assert_eq!(caller.send(upgrade("h2c")).await.status, 200);
    assert_eq!(origin.last_request().header("upgrade"), None);
}

#[tokio::test]
async fn a_route_can_test_the_callers_spiffe_id_through_filter_state() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("default"));
    let mut plan = Plan::new(&lab);
    let origins = ["own", "shared"].map(|name| lab.origin().named(name).http());
    plan.join(&mesh);
    plan.cluster(cluster("own", [origins[0].address]));
    plan.cluster(cluster("shared", [origins[1].address]));
    let id = json!({
        "object_key": "caller", "factory_key": "envoy.string", "read_only": true, "skip_if_empty": true,
        "format_string": {"text_format_source": {"inline_string": "%DOWNSTREAM_PEER_URI_SAN%"}},
    });
    let remember = typed(
        "extensions.filters.network.set_filter_state.v3.Config",
        json!({"on_downstream_tls_handshake": [id]}),
    );
    let only = |key: &str, service: &str| {
        let test = json!({"key": key, "string_match": {"exact": mesh.spiffe_id(service)}});
        route("/", "own").with(json!({"match": {"filter_state": [test]}}))
    };
    let table = routes([only("caller", "web"), only("unset", "batch"), route("/", "shared")]);
    let filters = [remember, hcm("api").with(table)];
    let port = plan.egress([mesh.chain("api.mes", filters)]).tls("api.mes");
    let _proxy = plan.start().await;

    assert_eq!(port.identity(&mesh.workload("web")).get("/").await.text(), "own");
    assert_eq!(port.identity(&mesh.workload("batch")).get("/").await.text(), "shared");
}
