//! The balancers other than round robin, locality weights, and the hashes of requests.

use std::collections::BTreeSet;

use postern_lab::{Caller, Lab, Origin, Request, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::{
    plan::{Plan, serve},
    spread::{answering, shares},
};

fn origins<const N: usize>(lab: &Lab, names: [&str; N]) -> ([Endpoint; N], [Origin; N]) {
    let origins = names.map(|name| lab.origin().named(name).http());
    (origins.each_ref().map(|origin| origin.address.into()), origins)
}

fn hashing(cluster: &str, policies: Value) -> Value {
    hcm(cluster)
        .with(routes([route("/", cluster).with(json!({"route": {"hash_policy": policies}}))]))
}

/// Who answers each of twenty keys, which must be the same twice over.
async fn owners(send: impl AsyncFn(u8) -> String) -> Vec<String> {
    let mut owners = Vec::new();
    for key in 1..=20 {
        owners.push(send(key).await);
        assert_eq!(Some(&send(key).await), owners.last(), "key {key}");
    }
    owners
}

async fn ask(caller: &Caller, request: Request) -> String {
    caller.send(request).await.text().into()
}

#[tokio::test]
async fn least_request_avoids_a_busy_host() {
    let lab = lab().await;
    let (idle, slow) = (lab.origin().named("idle").http(), lab.origin().manual_http());
    let configs = [
        (1, json!({"choice_count": 30})),
        (2, json!({"active_request_bias": {"default_value": 30, "runtime_key": "bias"}})),
    ];
    for (weight, config) in configs {
        let api =
            cluster("api", [idle.address.into(), Endpoint::from(slow.address).weight(weight)])
                .with(json!({"lb_policy": "LEAST_REQUEST", "least_request_lb_config": config}));
        let (_proxy, caller) = serve(&lab, hcm("api"), api).await;
        // Calls are left waiting at the slow host, and the first one should be nearly the last.
        let (mut held, mut answered) = (Vec::new(), 0);
        while answered < 30 {
            let mut call = caller.start(Request::get("/")).await;
            tokio::select! {
                _ = call.head() => answered += 1,
                exchange = slow.next() => held.push((exchange, call)),
            }
        }
        assert!((1..=3).contains(&held.len()), "{} calls, at weight {weight}", held.len());
    }
}

#[tokio::test]
async fn random_disregards_weights_and_turns() {
    let lab = lab().await;
    let ([a, b], _origins) = origins(&lab, ["a", "b"]);
    let api = cluster("api", [a, b.weight(100)]).with(json!({"lb_policy": "RANDOM"}));
    let (_proxy, caller) = serve(&lab, hcm("api"), api).await;

    let mut order = String::new();
    for _ in 0..120 {
        order += caller.get("/").await.text();
    }

    assert!((30..=90).contains(&order.matches('a').count()) && order.contains("aa"), "{order}");
}

#[tokio::test]
async fn localities_share_by_their_own_weights() {
    let lab = lab().await;
    let ([a, b, c], _origins) = origins(&lab, ["a", "b", "c"]);
    let zone = |name: &str, weight: u32, endpoints: Vec<Endpoint>| {
        let place = json!({"locality": {"zone": name}, "load_balancing_weight": weight});
        assignment("api", endpoints)["endpoints"][0].take().with(place)
    };
    let zones = [zone("east", 4, vec![a.clone()]), zone("west", 1, vec![b, c])];
    let api = cluster("api", [a]).with(json!({
        "load_assignment": {"endpoints": zones},
        "common_lb_config": {"locality_weighted_lb_config": {}},
    }));
    let (_proxy, caller) = serve(&lab, hcm("api"), api).await;

    let shares = shares(&caller, 100).await;

    for (name, expected) in [("a", 80), ("b", 10), ("c", 10)] {
        assert!(shares[name].abs_diff(expected) <= 2, "{shares:?}");
    }
}

#[tokio::test]
async fn each_kind_of_key_keeps_its_requests_on_one_host() {
    let lab = lab().await;
    let (endpoints, _origins) = origins(&lab, ["a", "b", "c"]);
    let policies = json!([
        {"filter_state": {"key": "absent"}, "terminal": true},
        {"header": {"header_name": "x-user"}, "terminal": true},
        {"cookie": {"name": "user"}, "terminal": true},
        {"query_parameter": {"name": "user"}, "terminal": true},
        {"connection_properties": {"source_ip": true}},
    ]);
    let mut plan = Plan::new(&lab);
    let callers = ["RING_HASH", "MAGLEV"].map(|policy| {
        let api = cluster(policy, endpoints.clone()).with(json!({"lb_policy": policy}));
        (plan.service(hashing(policy, policies.clone()), api), plan.port(chain([hcm(policy)])))
    });
    let _proxy = plan.start_with_workers(2).await;

    for (caller, unhashed) in callers {
        let with = |name, value: String| Request::get("/?user=other").header(name, &value);
        let address = |key| lab.ip(key).to_string();
        let by_header = owners(async |key| ask(&caller, with("x-user", address(key))).await).await;
        let by_cookie = owners(async |key| {
            ask(&caller, with("cookie", format!("users=1; user=\"{}\"", address(key)))).await
        });
        let by_query = owners(async |key| {
            ask(&caller, Request::get(&format!("/?a=1&user={}", address(key)))).await
        });
        let by_source = owners(async |key| ask(&caller.from(lab.ip(key)), Request::get("/")).await);

        assert!(BTreeSet::from_iter(&by_header).len() > 1, "{by_header:?}");
        assert_eq!([&by_cookie.await, &by_query.await, &by_source.await], [&by_header; 3]);
        assert_eq!(answering(&unhashed).await, ["a", "b", "c"]);
    }
}

#[tokio::test]
async fn a_caller_without_the_cookie_is_given_one_that_leads_back() {
    let lab = lab().await;
    let (endpoints, _origins) = origins(&lab, ["a", "b", "c"]);
    let policy = json!([{"cookie": {"name": "seat", "ttl": "60s", "path": "/shop"}}]);
    let api = cluster("api", endpoints).with(json!({"lb_policy": "RING_HASH"}));
    let (_proxy, caller) = serve(&lab, hashing("api", policy), api).await;

    for _ in 0..10 {
        let first = caller.get("/").await;
        let (cookie, attributes) = first.header("set-cookie").unwrap().split_once("; ").unwrap();
        let second = caller.send(Request::get("/").header("cookie", cookie)).await;

        assert_eq!(attributes, "Max-Age=60; Path=/shop; HttpOnly");
        assert_eq!((second.text(), second.header("set-cookie")), (first.text(), None));
    }
}

#[tokio::test]
async fn gauges_show_what_is_left_of_each_circuit_breaker() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let api = cluster("api", [origin.address])
        .with(thresholds(json!({"max_connections": 5, "max_requests": 1})));
    let (proxy, caller) = serve(&lab, hcm("api"), api).await;
    let expect = async |name: &str, value| {
        proxy.expect_stat(&format!("cluster.api.circuit_breakers.default.{name}"), value).await;
    };

    let call = caller.start(Request::get("/")).await;
    let mut exchange = origin.next().await;
    for (name, value) in [("remaining_cx", 4), ("cx_open", 0), ("remaining_rq", 0), ("rq_open", 1)]
    {
        expect(name, value).await;
    }

    exchange.respond(200, &[], "");
    call.reply().await;
    expect("remaining_rq", 1).await;
    expect("rq_open", 0).await;
}
