//! Access rules in both dialects, each tried as a network filter and as an HTTP filter.

use postern_lab::{Caller, Identity, Lab, Origin, Proxy, Request, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

/// An egress with a TCP and an HTTP service behind the same rules.
struct Guarded {
    proxy: Proxy,
    port: Caller,
    tcp: Origin,
    http: Origin,
}

impl Guarded {
    async fn start(lab: &Lab, mesh: &Mesh, access: Value) -> Self {
        let (mut plan, tcp, http) = (Plan::new(lab), lab.origin().echo(), lab.origin().http());
        plan.join(mesh);
        plan.cluster(cluster("db", [tcp.address]));
        plan.cluster(cluster("api", [http.address]));
        let port = plan.egress([
            mesh.chain("db.mes", [network_rbac("db", access.clone()), tcp_proxy("db")]),
            mesh.chain("api.mes", [hcm("api").with(http_filters([http_rbac(access)]))]),
        ]);
        Self { proxy: plan.start().await, port, tcp, http }
    }

    /// Whether the caller reaches the TCP service, and the HTTP one.
    async fn lets_in(&self, identity: &Identity) -> (bool, bool) {
        let (bytes, requests) = (self.tcp.bytes_received(), self.http.requests().len());
        let caller = self.port.identity(identity);
        let echoed = caller.tls("db.mes").echoes().await;
        let reply = caller.tls("api.mes").get("/").await;
        let answered = reply.status == 200;

        assert!(
            answered || (reply.status, reply.text()) == (403, "RBAC: access denied"),
            "{reply:?}"
        );
        assert_eq!(self.tcp.bytes_received() > bytes, echoed);
        assert_eq!(self.http.requests().len() > requests, answered);
        (echoed, answered)
    }

    async fn expect_counts(&self, counts: &[(&str, u64)]) {
        for (name, count) in counts {
            self.proxy.expect_stat(&format!("db.rbac.{name}"), *count).await;
            self.proxy.expect_stat(&format!("http.api.rbac.{name}"), *count).await;
        }
    }
}

const BOTH: (bool, bool) = (true, true);
const NEITHER: (bool, bool) = (false, false);

#[tokio::test]
async fn rules_let_in_a_caller_by_any_one_of_its_uris() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let principals = ["spiffe://default/web", "kuma://kuma.io/service/cart"].map(authenticated);
    let services = Guarded::start(&lab, &mesh, rules(principals)).await;

    assert_eq!(services.lets_in(&mesh.workload("web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("cart")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("web2")).await, NEITHER);
    services.expect_counts(&[("allowed", 2), ("denied", 1)]).await;
}

#[tokio::test]
async fn rules_combine_with_and_and_not() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let east_but_not_batch = json!({"and_ids": {"ids": [
        authenticated("kuma://kuma.io/zone/east"),
        {"not_id": authenticated("spiffe://default/batch")},
    ]}});
    let services = Guarded::start(&lab, &mesh, rules([east_but_not_batch])).await;

    assert_eq!(services.lets_in(&mesh.workload("web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("batch")).await, NEITHER);
    assert_eq!(services.lets_in(&mesh.ca.issue(&["spiffe://default/web"])).await, NEITHER);
}

#[tokio::test]
async fn rules_that_deny_let_in_everyone_else() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let access =
        rules([authenticated("spiffe://default/batch")]).with(json!({"rules": {"action": "DENY"}}));
    let services = Guarded::start(&lab, &mesh, access).await;

    assert_eq!(services.lets_in(&mesh.workload("web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("batch")).await, NEITHER);
}

#[tokio::test]
async fn with_nothing_listed_either_dialect_denies_everyone() {
    for access in [rules([]), matcher([])] {
        let (lab, mesh) = (lab().await, Mesh::builtin("default"));
        let services = Guarded::start(&lab, &mesh, access).await;

        assert_eq!(services.lets_in(&mesh.workload("web")).await, NEITHER);
    }
}

#[tokio::test]
async fn the_first_matcher_that_holds_decides() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("mesh.test"));
    let access = matcher([
        deny(uri_san(json!({"exact": "spiffe://mesh.test/shop/batch"}))),
        allow(uri_san(json!({"prefix": "spiffe://mesh.test/shop/"}))),
        deny(uri_san(json!({"exact": "spiffe://mesh.test/shop/web"}))),
    ]);
    let services = Guarded::start(&lab, &mesh, access).await;

    assert_eq!(services.lets_in(&mesh.workload("shop/web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("shop/batch")).await, NEITHER);
    assert_eq!(services.lets_in(&mesh.workload("blog/web")).await, NEITHER);
    services.expect_counts(&[("allowed", 1), ("denied", 2)]).await;
}

#[tokio::test]
async fn matchers_combine_the_caller_and_the_name_that_it_asked_for() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("mesh.test"));
    let is = |service| uri_san(json!({"exact": mesh.spiffe_id(service)}));
    let access = matcher([
        allow(all_of([
            any_of([is("web"), is("cart")]),
            requested_name(json!({"exact": "api.mes"})),
        ])),
        allow(all_of([is("cart"), requested_name(json!({"exact": "db.mes"}))])),
    ]);
    let services = Guarded::start(&lab, &mesh, access).await;

    assert_eq!(services.lets_in(&mesh.workload("cart")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("web")).await, (false, true));
    assert_eq!(services.lets_in(&mesh.workload("batch")).await, NEITHER);
}

#[tokio::test]
async fn a_matcher_sees_several_uris_joined_by_commas() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let access = matcher([
        allow(uri_san(json!({"exact": "spiffe://default/batch"}))),
        allow(uri_san(json!({"prefix": "spiffe://default/web,kuma://kuma.io/service/web,"}))),
    ]);
    let services = Guarded::start(&lab, &mesh, access).await;

    assert_eq!(services.lets_in(&mesh.workload("web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("batch")).await, NEITHER);
}

#[tokio::test]
async fn shadow_rules_are_counted_and_change_nothing() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let only_web = shadow(rules([authenticated("spiffe://default/web")]));
    let services = Guarded::start(&lab, &mesh, only_web).await;

    for service in ["web", "cart", "batch"] {
        assert_eq!(services.lets_in(&mesh.workload(service)).await, BOTH);
    }
    services.expect_counts(&[("shadow_allowed", 1), ("shadow_denied", 2), ("denied", 0)]).await;
}

#[tokio::test]
async fn a_shadow_matcher_neither_opens_nor_closes_what_is_enforced() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("mesh.test"));
    let only = |service| matcher([allow(uri_san(json!({"exact": mesh.spiffe_id(service)})))]);
    let services = Guarded::start(&lab, &mesh, only("web").with(shadow(only("batch")))).await;

    assert_eq!(services.lets_in(&mesh.workload("web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("web")).await, BOTH);
    assert_eq!(services.lets_in(&mesh.workload("batch")).await, NEITHER);
    let counts = [("allowed", 2), ("denied", 1), ("shadow_allowed", 1), ("shadow_denied", 2)];
    services.expect_counts(&counts).await;
}

#[tokio::test]
async fn http_rules_judge_each_request_of_a_connection() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let reading = json!({"header": {"name": ":method", "string_match": {"exact": "GET"}}});
    let access = json!({"rules": {"policies": {"read": {"permissions": [reading], "principals": [anyone()]}}}});
    let filter = hcm("api").with(http_filters([http_rbac(access)]));
    let (_proxy, caller) = serve(&lab, filter, cluster("api", [origin.address])).await;

    for caller in [caller.http2(), caller] {
        let mut client = caller.client().await;
        assert_eq!(client.get("/").await.status, 200);
        assert_eq!(client.send(Request::new("DELETE", "/")).await.status, 403);
        assert_eq!(client.get("/").await.status, 200);
    }
    assert_eq!(origin.requests().len(), 4);
}

#[tokio::test]
async fn repeating_a_header_does_not_evade_a_rule_that_denies_it() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let guest = json!({"header": {"name": "x-role", "string_match": {"exact": "guest"}}});
    let policy = json!({"permissions": [guest], "principals": [anyone()]});
    let access = json!({"rules": {"action": "DENY", "policies": {"guests": policy}}});
    let filter = hcm("api").with(http_filters([http_rbac(access)]));
    let (_proxy, caller) = serve(&lab, filter, cluster("api", [origin.address])).await;

    let mut client = caller.client().await;
    for (first, second, status) in [
        ("guest", "guest", 403),
        ("staff", "guest", 403),
        ("guest", "staff", 403),
        ("staff", "staff", 200),
    ] {
        let request = Request::new("GET", "/").header("x-role", first).header("x-role", second);
        assert_eq!(client.send(request).await.status, status, "{first}, {second}");
    }
}

#[tokio::test]
async fn a_second_value_cannot_ride_on_an_authorization_that_is_allowed() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let known = json!({"header": {"name": "authorization", "string_match": {"exact": "known"}}});
    let filter = hcm("api").with(http_filters([http_rbac(rules([known]))]));
    let (_proxy, caller) = serve(&lab, filter, cluster("api", [origin.address])).await;

    let alone = || Request::get("/").header("authorization", "known");
    for caller in [caller.http2(), caller] {
        assert_eq!(caller.send(alone()).await.status, 200);
        assert_eq!(caller.send(alone().header("authorization", "other")).await.status, 403);
    }
}

#[tokio::test]
async fn a_plaintext_caller_is_not_authenticated_but_has_an_address() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let trusted =
        json!({"direct_remote_ip": {"address_prefix": lab.ip(7).to_string(), "prefix_len": 32}});
    let access = network_rbac("db", rules([json!({"authenticated": {}}), trusted]));
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("db", [origin.address]));
    let caller = plan.port(chain([access, tcp_proxy("db")]));
    let _proxy = plan.start().await;

    assert!(caller.from(lab.ip(7)).echoes().await);
    assert!(!caller.from(lab.ip(8)).echoes().await);
}

#[tokio::test]
async fn a_byte_that_is_not_utf8_gets_no_value_past_a_regex() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let guests = json!({"name": "x-role", "string_match": {"safe_regex": {"regex": ".*guest.*"}}});
    let policy = json!({"permissions": [{"header": guests}], "principals": [anyone()]});
    let access = http_rbac(json!({"rules": {"action": "DENY", "policies": {"guests": policy}}}));
    let manager = hcm("api").with(http_filters([access]));
    let (_proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;

    let mut wire = caller.connect().await;
    wire.send(b"GET / HTTP/1.1\r\nhost: api\r\nx-role: guest\xff\r\n\r\n").await;

    assert!(wire.receive_head().await.starts_with("HTTP/1.1 403 "));
}

#[tokio::test]
async fn a_refusal_that_leaves_a_body_unread_closes_the_connection() {
    let lab = lab().await;
    let manager = hcm("api").with(http_filters([http_rbac(json!({"rules": {}}))]));
    let (_proxy, caller) = serve(&lab, manager, cluster("api", [lab.address()])).await;

    let mut wire = caller.connect().await;
    wire.send("POST / HTTP/1.1\r\nhost: api\r\ncontent-length: 2\r\n\r\nx").await;

    let reply = wire.closed().await;
    assert!(reply.starts_with("HTTP/1.1 403 ") && reply.contains("connection: close"), "{reply}");
}
