//! Resolvers that are slow or failing, and how few queries they get.

use postern_lab::{Lab, Proxy, Request, eventually, eventually_eq};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};

use super::{lab, service};

/// A service whose one instance is `name`.
pub(super) fn dialling(service_name: &str, name: &str, port: u16) -> Value {
    service(service_name, json!({"instances": [{"address": name, "port": port}]}))
}

/// What `/status` says of the first name of a service.
pub(super) async fn lookup(proxy: &Proxy, service: &str) -> Value {
    let status = proxy.admin.get("/status?format=json").await;
    let status: Value = serde_json::from_str(status.text()).unwrap();
    let mut services = status["services"].as_array().unwrap().iter();
    services.find(|it| it["name"] == service).unwrap()["dns"][0].clone()
}

/// Calls until the name is in `state`. Every call must get one of `statuses`.
async fn call_until(proxy: &Proxy, state: &str, statuses: &[u16]) -> Value {
    eventually_eq("the name's state", state, async || {
        let reply = proxy.get("http://api.test/").await;
        assert!(statuses.contains(&reply.status), "{reply:?}");
        lookup(proxy, "api").await["state"].clone()
    })
    .await;
    lookup(proxy, "api").await
}

fn restore(lab: &Lab) {
    lab.dns.host("pay.test", [lab.ip(1)]);
}

#[tokio::test]
async fn a_failing_resolver_leaves_the_addresses_and_a_verdict_withdraws_them() {
    let lab = lab().await;
    let origin = lab.origin().http();
    lab.dns.ttl(1);
    restore(&lab);
    let proxy = lab.run([dialling("api", "pay.test", origin.address.port())]).await;
    assert_eq!(lookup(&proxy, "api").await, Value::Null);
    let fresh = call_until(&proxy, "fresh", &[200]).await;
    assert_eq!(fresh["addresses"], json!([origin.address]));

    lab.dns.servfail("pay.test");
    let stale = call_until(&proxy, "stale", &[200]).await;
    assert!(stale["reason"].as_str().unwrap().contains("Server Failure"), "{stale}");
    assert!(stale["age_seconds"].as_u64() >= Some(1), "{stale}");

    lab.dns.never_answer("pay.test");
    eventually("the silence to show", async || {
        call_until(&proxy, "stale", &[200]).await["reason"]
            == "pay.test: the resolver did not answer"
    })
    .await;
    assert!(proxy.admin.get("/status").await.text().contains("pay.test: stale, "));

    lab.dns.remove("pay.test");
    let withdrawn = call_until(&proxy, "withdrawn", &[200, 503]).await;
    assert_eq!(withdrawn["reason"], "pay.test: no such name");

    // A later failure must not bring back what was withdrawn.
    lab.dns.servfail("pay.test");
    call_until(&proxy, "unanswered", &[503]).await;

    restore(&lab);
    call_until(&proxy, "fresh", &[200, 503]).await;
    lab.dns.host("pay.test", [] as [std::net::IpAddr; 0]);
    assert_eq!(
        call_until(&proxy, "withdrawn", &[200, 503]).await["reason"],
        "pay.test: no A record"
    );
}

#[tokio::test]
async fn a_request_during_the_first_lookup_waits_for_it() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let port = origin.address.port();
    restore(&lab);
    lab.dns.host("quick.test", [lab.ip(1)]);
    lab.dns.hold_ipv4("pay.test");
    let proxy =
        lab.run([dialling("api", "pay.test", port), dialling("other", "quick.test", port)]).await;

    let call = proxy.gateway().start(Request::get("http://api.test/")).await;
    eventually("the queries", async || lab.dns.queries("pay.test") >= 2).await;
    assert_eq!(proxy.get("http://other.test/").await.status, 200);
    assert!(!call.is_answered());

    lab.dns.release();
    assert_eq!(call.reply().await.status, 200);
}

#[tokio::test]
async fn a_thousand_services_on_one_name_cost_one_lookup() {
    let lab = lab().await;
    let origin = lab.origin().http_script(async |mut exchange| {
        exchange.respond(200, &[("connection", "close")], "");
    });
    restore(&lab);
    let names = ["pay.test", "PAY.test."].into_iter().cycle().take(1000).enumerate();
    let services = names.map(|(n, name)| dialling(&format!("s{n}"), name, origin.address.port()));
    let proxy = lab.run(services).await;
    assert_eq!(lab.dns.asked(), [""; 0]);

    let mut client = proxy.gateway().client().await;
    for n in 0..1000 {
        assert_eq!(client.get(&format!("http://s{n}.test/")).await.status, 200);
    }

    // One for each family. A query is sent again if its reply is slow, and the absence of AAAA is
    // believed for only 30 s.
    assert!((2..=6).contains(&lab.dns.asked().len()), "{:?}", lab.dns.asked());
}

#[tokio::test]
async fn an_idle_name_is_not_looked_up_again() {
    let lab = lab().await;
    let origin = lab.origin().http();
    lab.dns.ttl(1);
    restore(&lab);
    let api = dialling("api", "pay.test", origin.address.port());
    let proxy = lab.run([api]).await;
    assert_eq!(proxy.get("http://api.test/").await.status, 200);

    eventually("three TTLs", async || {
        lookup(&proxy, "api").await["age_seconds"].as_u64() >= Some(3)
    })
    .await;

    assert_eq!(lookup(&proxy, "api").await["state"], "expired");
    let before = lab.dns.queries("pay.test");
    assert_eq!(proxy.get("http://api.test/").await.status, 200);
    eventually("a query", async || lab.dns.queries("pay.test") > before).await;
}

#[tokio::test]
async fn a_name_is_not_looked_up_until_the_hosts_file_has_been_read() {
    let lab = lab().await;
    let origin = lab.origin().http();
    lab.dns.host("origin.test", [lab.ip(1)]);
    let named = json!({"address": "origin.test", "port": origin.address.port()});
    let proxy = lab.run([service("api", json!({"instances": [named]}))]).await;
    let mut client = proxy.gateway().client().await;
    assert_eq!(client.get("http://undeclared.test/").await.status, 403);
    let pid = Pid::from_raw(proxy.pid().try_into().unwrap());
    let usual = getrlimit(Resource::Nofile);

    let usual = prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
    assert_eq!(client.get("http://api.test/").await.status, 503);
    proxy.log_line(&["cannot read /etc/hosts"]).await;
    prlimit(pid, Resource::Nofile, usual).unwrap();

    proxy.comes_to_answer("api.test", "origin").await;
}
