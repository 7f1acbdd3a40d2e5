//! Resolving on demand, sharing lookups, and SRV records.

use postern_lab::{Ca, Origin, Request, Srv, eventually, eventually_eq, kuma::*};
use serde_json::{Value, json};

use super::{lab, service};
use crate::{
    plan::{Plan, serve},
    spread::{answering, shares},
};

const SRV_NAME: &str = "_https._tcp.vendor.test";

fn named(cluster_name: &str, name: &str, port: u16) -> Value {
    cluster(cluster_name, [Endpoint::new(name, port)])
}

#[tokio::test]
async fn a_name_that_never_resolves_fails_only_its_own_service_and_recovers() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    let port = origin.address.port();
    lab.dns.never_answer("dead.test");
    lab.dns.host("live.test", [lab.ip(1)]);
    let impatient = json!({"connect_timeout": "0.2s", "dns_refresh_rate": "0.1s"});
    let dead = plan.service(hcm("dead"), named("dead", "dead.test", port).with(impatient));
    let live = plan.service(hcm("live"), named("live", "live.test", port));
    let _proxy = plan.start().await;

    let reply = dead.get("/").await;
    assert_eq!((reply.status, reply.proxy_error()), (503, Some("dns_timeout")));
    assert_eq!(live.get("/").await.status, 200);

    lab.dns.host("dead.test", [lab.ip(1)]);
    eventually_eq("recovery", 200, async || dead.get("/").await.status).await;
}

#[tokio::test]
async fn a_name_costs_no_query_until_it_is_used_and_then_one_for_everybody() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    let port = origin.address.port();
    lab.dns.host("shared.test", [lab.ip(1)]);
    plan.service(hcm("unused"), named("unused", "unused.test", port));
    let callers =
        ["a", "b", "c"].map(|name| plan.service(hcm(name), named(name, "shared.test", port)));
    let _proxy = plan.start_with_workers(4).await;
    assert_eq!(lab.dns.queries("shared.test"), 0);

    let mut calls = Vec::new();
    for caller in callers.iter().cycle().take(12) {
        calls.push(caller.start(Request::get("/")).await);
    }
    for call in calls {
        assert_eq!(call.reply().await.status, 200);
    }

    assert_eq!((lab.dns.queries("shared.test"), lab.dns.queries("unused.test")), (1, 0));
}

#[tokio::test]
async fn a_name_that_does_not_exist_is_not_asked_for_on_every_request() {
    let lab = lab().await;
    let cluster = named("api", "absent.test", 80).with(json!({"dns_refresh_rate": "60s"}));
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster).await;

    for _ in 0..10 {
        assert_eq!(caller.get("/").await.proxy_error(), Some("dns_error"));
    }

    assert_eq!(lab.dns.queries("absent.test"), 1);
}

#[tokio::test]
async fn cnames_are_followed_query_by_query_but_not_round_a_loop() {
    let lab = lab().await;
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    lab.dns.answer_one_hop_at_a_time();
    for (name, target) in
        [("api", "one"), ("one", "two"), ("two", "end"), ("ping", "pong"), ("pong", "ping")]
    {
        lab.dns.cname(&format!("{name}.test"), &format!("{target}.test"));
    }
    lab.dns.host("end.test", [lab.ip(1)]);
    let chained = plan.service(hcm("api"), named("api", "api.test", origin.address.port()));
    let looped = plan.service(hcm("loop"), named("loop", "ping.test", 80));
    let _proxy = plan.start().await;

    assert_eq!(chained.get("/").await.status, 200);
    assert_eq!(origin.last_request().host, "api.test");
    assert_eq!(looped.get("/").await.proxy_error(), Some("dns_error"));
}

#[tokio::test]
async fn a_standalone_service_tries_the_next_address_and_follows_the_ttl() {
    let lab = lab().await;
    let _origins = [(3, "first"), (4, "second")].map(|(host, name)| {
        // Closing each connection makes the next request pick an address afresh.
        lab.origin().at((lab.ip(host), 8080)).http_script(move |mut exchange| async move {
            exchange.respond(200, &[("connection", "close")], name);
        })
    });
    lab.dns.ttl(1);
    lab.dns.host("api.test", [lab.ip(2), lab.ip(3)]);
    let proxy = lab.run([service("api", json!({"port": 8080}))]).await;
    for _ in 0..4 {
        assert_eq!(proxy.get("http://api.test:8080/").await.text(), "first");
    }

    lab.dns.host("api.test", [lab.ip(4)]);

    eventually("the new address", async || {
        let reply = proxy.get("http://api.test:8080/").await;
        assert_eq!(reply.status, 200);
        reply.text() == "second"
    })
    .await;
}

#[tokio::test]
async fn srv_records_bring_their_ports_weights_and_priorities() {
    let lab = lab().await;
    let [heavy, light, backup] =
        ["heavy", "light", "backup"].map(|name| lab.origin().named(name).http());
    let record = |priority, weight, target, origin: &Origin| Srv {
        priority,
        weight,
        target,
        port: origin.address.port(),
    };
    lab.dns.ttl(0);
    lab.dns.host("node.test", [lab.ip(1)]);
    let last_resort = || record(20, 100, "node.test", &backup);
    lab.dns.srv(
        SRV_NAME,
        [last_resort(), record(10, 3, "node.test", &heavy), record(10, 1, "node.test", &light)],
    );
    let cluster = named("api", SRV_NAME, 443).with(json!({"dns_refresh_rate": "0.5s"}));
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster).await;

    let shares = shares(&caller, 100).await;
    assert!(shares["heavy"].abs_diff(75) <= 5 && !shares.contains_key("backup"), "{shares:?}");

    lab.dns.srv(SRV_NAME, [last_resort(), record(10, 3, "gone.test", &heavy)]);
    eventually_eq("the origins in use", ["backup"], async || answering(&caller).await).await;

    // RFC 2782: the service is decidedly not available.
    lab.dns.srv(SRV_NAME, [record(0, 0, ".", &backup)]);
    eventually_eq("the status", 503, async || caller.get("/").await.status).await;
}

#[tokio::test]
async fn an_srv_name_stands_for_its_domain_in_tls_and_host() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["vendor.test"])).http();
    lab.dns.host("node.test", [lab.ip(1)]);
    lab.dns.srv(
        SRV_NAME,
        [Srv { priority: 0, weight: 0, target: "node.test", port: origin.address.port() }],
    );
    let as_kuma_sends_it = named("api", SRV_NAME, 443).with(originate(upstream_tls(SRV_NAME, &ca)));
    let (_egress, caller) = serve(&lab, hcm("api"), as_kuma_sends_it).await;
    let tls = json!({"enabled": true, "caCert": {"inlineString": ca.pem}});
    let standalone = lab
        .run([service("service", json!({"tls": tls, "instances": [{"address": SRV_NAME}]}))])
        .await;

    for caller in [caller, standalone.gateway()] {
        assert_eq!(caller.get("/").await.status, 200);
        let seen = origin.last_request();
        assert_eq!(seen.host, "vendor.test");
        assert_eq!(seen.tls.unwrap().sni.as_deref(), Some("vendor.test"));
    }
}
