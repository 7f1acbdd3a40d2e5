//! Clusters whose endpoints are names.

use postern_lab::{Caller, Lab, Origin, Request, eventually, eventually_eq, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::{
    plan::{Plan, serve},
    spread::answering,
};

const PORT: u16 = 8080;

/// Origins on the same port of `lab.ip(2)` and `lab.ip(3)`.
fn two_hosts(lab: &Lab) -> [Origin; 2] {
    [2, 3].map(|host| lab.origin().at((lab.ip(host), PORT)).named(&format!("host{host}")).http())
}

fn named(name: &str) -> Value {
    cluster("api", [Endpoint::new(name, PORT)])
}

fn refreshing() -> Value {
    json!({"dns_refresh_rate": "0.1s"})
}

async fn expect_answer(caller: &Caller, text: &str) {
    eventually_eq("the answer", text, async || caller.get("/").await.text().to_owned()).await;
}

#[tokio::test]
async fn strict_dns_makes_an_endpoint_of_each_address() {
    let lab = lab().await;
    let (_hosts, literal) = (two_hosts(&lab), lab.origin().named("literal").http());
    lab.dns.host("api.test", [lab.ip(2), lab.ip(3)]);
    let endpoints = [Endpoint::new("api.test", PORT), literal.address.into()];
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", endpoints)).await;

    assert_eq!(answering(&caller).await, ["host2", "host3", "literal"]);
}

#[tokio::test]
async fn logical_dns_makes_one_endpoint_of_all_addresses() {
    let lab = lab().await;
    let _hosts = two_hosts(&lab);
    lab.dns.host("api.test", [lab.ip(2), lab.ip(3)]);
    let cluster = named("api.test").with(json!({"type": "LOGICAL_DNS"}));
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster).await;

    assert_eq!(answering(&caller).await.len(), 1);
}

#[tokio::test]
async fn either_kind_follows_a_change_and_cuts_nothing_in_flight() {
    for kind in ["STRICT_DNS", "LOGICAL_DNS"] {
        let lab = lab().await;
        let old = lab.origin().at((lab.ip(2), PORT)).mirror();
        let _new = lab.origin().at((lab.ip(3), PORT)).named("new").http();
        lab.dns.ttl(0);
        lab.dns.host("api.test", [lab.ip(2)]);
        let (_proxy, caller) = serve(
            &lab,
            hcm("api"),
            named("api.test").with(refreshing()).with(json!({"type": kind})),
        )
        .await;
        let (upload, in_flight) = caller.stream(Request::post("/")).await;
        eventually_eq("requests at the old address", 1, async || old.requests().len()).await;

        lab.dns.host("api.test", [lab.ip(3)]);

        expect_answer(&caller, "new").await;
        upload.send("still here").await;
        upload.finish();
        assert_eq!(in_flight.reply().await.text(), "still here");
        if kind == "STRICT_DNS" {
            eventually_eq("connections to the old address", 0, async || old.open_connections())
                .await;
        }
    }
}

#[tokio::test]
async fn with_respect_dns_ttl_an_answer_lasts_as_long_as_its_ttl() {
    let lab = lab().await;
    let _hosts = two_hosts(&lab);
    let mut plan = Plan::new(&lab);
    let [lasting, brief] = [("lasting", "0.1s"), ("brief", "3600s")].map(|(name, refresh)| {
        lab.dns.host(&format!("{name}.test"), [lab.ip(2)]);
        let cluster = cluster(name, [Endpoint::new(&format!("{name}.test"), PORT)]);
        plan.service(
            hcm(name),
            cluster.with(json!({"respect_dns_ttl": true, "dns_refresh_rate": refresh})),
        )
    });
    lab.dns.ttl_of("brief.test", 1);
    let _proxy = plan.start().await;
    assert_eq!(lasting.get("/").await.text(), "host2");
    assert_eq!(brief.get("/").await.text(), "host2");

    lab.dns.host("lasting.test", [lab.ip(3)]);
    lab.dns.host("brief.test", [lab.ip(3)]);

    expect_answer(&brief, "host3").await;
    assert_eq!(lasting.get("/").await.text(), "host2");
    assert_eq!(lab.dns.queries("lasting.test"), 1);
}

#[tokio::test]
async fn a_chain_of_cnames_resolves_and_the_host_stays_the_configured_name() {
    let lab = lab().await;
    let [origin, _] = two_hosts(&lab);
    lab.dns.cname("api.test", "edge.cdn.test");
    lab.dns.cname("edge.cdn.test", "eu.cdn.test");
    lab.dns.cname("eu.cdn.test", "node.cdn.test");
    lab.dns.host("node.cdn.test", [lab.ip(2)]);
    // `AUTO` asks for AAAA first, and gets only the CNAMEs.
    let cluster = named("api.test").with(json!({"dns_lookup_family": "AUTO"}));
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster).await;

    assert_eq!(caller.get("/").await.text(), "host2");
    assert_eq!(origin.last_request().host, "api.test");
}

#[tokio::test]
async fn a_name_that_does_not_exist_fails_until_it_does() {
    let lab = lab().await;
    let _hosts = two_hosts(&lab);
    lab.dns.ttl(0);
    let (_proxy, caller) = serve(&lab, hcm("api"), named("api.test").with(refreshing())).await;
    let reply = caller.get("/").await;
    assert_eq!((reply.status, reply.text()), (503, "no healthy upstream"));

    lab.dns.host("api.test", [lab.ip(2)]);
    expect_answer(&caller, "host2").await;

    lab.dns.remove("api.test");
    expect_answer(&caller, "no healthy upstream").await;
}

#[tokio::test]
async fn a_name_that_does_not_exist_leaves_its_traffic_to_the_next_priority() {
    let lab = lab().await;
    let _hosts = two_hosts(&lab);
    lab.dns.host("west.test", [lab.ip(3)]);
    let endpoints =
        [Endpoint::new("east.test", PORT), Endpoint::new("west.test", PORT).priority(1)];
    let (_proxy, caller) = serve(&lab, hcm("api"), cluster("api", endpoints)).await;

    assert_eq!(answering(&caller).await, ["host3"]);
}

#[tokio::test]
async fn the_last_good_answer_serves_while_the_resolver_fails() {
    let lab = lab().await;
    let _hosts = two_hosts(&lab);
    lab.dns.ttl(0);
    lab.dns.host("api.test", [lab.ip(2)]);
    let (_proxy, caller) = serve(&lab, hcm("api"), named("api.test").with(refreshing())).await;
    assert_eq!(caller.get("/").await.text(), "host2");

    lab.dns.servfail("api.test");

    let before = lab.dns.queries("api.test");
    eventually("several failed lookups", async || {
        assert_eq!(caller.get("/").await.text(), "host2");
        lab.dns.queries("api.test") >= before + 5
    })
    .await;
}
