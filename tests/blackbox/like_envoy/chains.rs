//! Which chain a connection gets. Each chain here leads to an origin that says its name.

use postern_lab::{Caller, Lab, Origin, Proxy, client_hello, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::Plan;

struct Chains {
    caller: Caller,
    proxy: Proxy,
    _origins: Vec<Origin>,
}

impl Chains {
    /// The one named `default` is the listener's default chain.
    async fn start(lab: &Lab, matches: &[(&str, Value)], listener_patch: Value) -> Self {
        let (mut plan, mut origins, mut chains) = (Plan::new(lab), Vec::new(), Vec::new());
        let mut patch = listener_patch;
        for (name, matches) in matches {
            let origin = lab.origin().named(name).greeting();
            plan.cluster(cluster(name, [origin.address]));
            origins.push(origin);
            match chain([tcp_proxy(name)]) {
                chain if *name == "default" => patch["default_filter_chain"] = chain,
                chain => chains.push(chain.with(json!({"filter_chain_match": matches}))),
            }
        }
        let caller = plan.listener(|address| egress_listener(address, chains).with(patch));
        Self { caller, proxy: plan.start().await, _origins: origins }
    }

    async fn taking(&self, sni: &str, alpn: &[&str]) -> String {
        self.taking_bytes(client_hello(Some(sni), alpn)).await
    }

    async fn taking_bytes(&self, opening: impl AsRef<[u8]>) -> String {
        self.caller.greeted_by(opening).await.unwrap_or("none".into())
    }
}

fn range(address: impl ToString, length: u8) -> Value {
    json!([{"address_prefix": address.to_string(), "prefix_len": length}])
}

#[tokio::test]
async fn an_exact_name_beats_the_longest_wildcard_which_beats_no_name() {
    let lab = lab().await;
    let matches = [
        ("nameless", json!({})),
        ("short", json!({"server_names": ["*.example.test"]})),
        ("long", json!({"server_names": ["*.eu.example.test"]})),
        ("exact", json!({"server_names": ["api.eu.example.test", "Other.Test"]})),
    ];
    let chains = Chains::start(&lab, &matches, json!({})).await;

    for (sni, chain) in [
        ("api.eu.example.test", "exact"),
        ("API.EU.Example.Test", "exact"),
        ("other.test", "exact"),
        ("web.eu.example.test", "long"),
        ("deep.api.eu.example.test", "long"),
        ("eu.example.test", "short"),
        ("example.test", "nameless"),
        ("badexample.test", "nameless"),
    ] {
        assert_eq!(chains.taking(sni, &[]).await, chain, "{sni}");
    }
    assert_eq!(chains.taking_bytes(client_hello(None, &[])).await, "nameless");
}

#[tokio::test]
async fn the_destination_is_judged_before_the_name() {
    let lab = lab().await;
    let matches = [
        ("named", json!({"server_names": ["api.test"]})),
        ("wide", json!({"prefix_ranges": range("127.0.0.0", 8), "server_names": ["api.test"]})),
        ("narrow", json!({"prefix_ranges": range(lab.ip(0), 24)})),
        ("elsewhere", json!({"prefix_ranges": range(lab.ip(2), 32)})),
        ("other_port", json!({"destination_port": 1, "prefix_ranges": range(lab.ip(1), 32)})),
    ];
    let chains = Chains::start(&lab, &matches, json!({})).await;

    assert_eq!(chains.taking("api.test", &[]).await, "narrow");
}

#[tokio::test]
async fn the_name_is_judged_first_then_the_transport_then_alpn() {
    let lab = lab().await;
    let matches = [
        ("alpn_only", json!({"application_protocols": ["h2"]})),
        ("plain", json!({"transport_protocol": "raw_buffer"})),
        ("tls", json!({"transport_protocol": "tls"})),
        ("kuma", json!({"transport_protocol": "tls", "application_protocols": ["kuma"]})),
        ("http", json!({"transport_protocol": "tls", "application_protocols": ["http/1.1"]})),
        ("named", json!({"server_names": ["api.test"]})),
    ];
    let chains = Chains::start(&lab, &matches, json!({})).await;

    assert_eq!(chains.taking("api.test", &["kuma"]).await, "named");
    assert_eq!(chains.taking("web.test", &["h2"]).await, "tls");
    assert_eq!(chains.taking("web.test", &["h2", "kuma", "http/1.1"]).await, "kuma");
    assert_eq!(chains.taking("web.test", &["http/1.1", "kuma"]).await, "http");
    assert_eq!(chains.taking_bytes("GET / HTTP/1.1\r\n\r\n").await, "plain");
}

#[tokio::test]
async fn the_narrowest_source_range_wins() {
    let lab = lab().await;
    let matches = [
        ("anywhere", json!({})),
        ("block", json!({"source_prefix_ranges": range(lab.ip(128), 25)})),
        ("host", json!({"source_prefix_ranges": range(lab.ip(200), 32)})),
    ];
    let chains = Chains::start(&lab, &matches, json!({})).await;

    for (host, chain) in [(200, "host"), (201, "block"), (7, "anywhere")] {
        let taken = chains.caller.from(lab.ip(host)).greeted_by("plaintext").await;
        assert_eq!(taken.as_deref(), Some(chain));
    }
}

#[tokio::test]
async fn a_dead_end_leads_to_the_default_chain_and_never_back_to_a_broader_one() {
    let lab = lab().await;
    let matches = [
        ("narrow", json!({"server_names": ["api.example.test"], "application_protocols": ["h2"]})),
        ("broad", json!({"server_names": ["*.example.test"]})),
        ("default", json!({})),
    ];
    let chains = Chains::start(&lab, &matches, json!({})).await;

    assert_eq!(chains.taking("api.example.test", &["h2"]).await, "narrow");
    assert_eq!(chains.taking("api.example.test", &[]).await, "default");
    assert_eq!(chains.taking("unknown.test", &[]).await, "default");
}

#[tokio::test]
async fn a_connection_that_matches_nothing_is_closed_and_counted() {
    let lab = lab().await;
    let matches = [("api", json!({"transport_protocol": "tls", "server_names": ["api.test"]}))];
    let chains = Chains::start(&lab, &matches, json!({"stat_prefix": "egress"})).await;

    assert_eq!(chains.taking("api.test", &[]).await, "api");
    assert_eq!(chains.taking("web.test", &[]).await, "none");
    assert_eq!(chains.taking_bytes(client_hello(None, &[])).await, "none");
    assert_eq!(chains.taking_bytes("GET / HTTP/1.1\r\nhost: api.test\r\n\r\n").await, "none");
    chains.proxy.expect_stat("listener.egress.no_filter_chain_match", 3).await;
}

#[tokio::test]
async fn a_hello_is_read_however_it_is_cut_up() {
    let lab = lab().await;
    let matches = [("api", json!({"server_names": ["api.test"]})), ("default", json!({}))];
    let chains = Chains::start(&lab, &matches, json!({})).await;
    let hello = client_hello(Some("api.test"), &[]);

    let mut wire = chains.caller.connect().await;
    for byte in &hello {
        wire.send([*byte]).await;
        tokio::task::yield_now().await;
    }
    wire.expect("api\n").await;

    let record = |part: &[u8]| [&hello[..3], &[0, part.len() as u8], part].concat();
    let small_records: Vec<u8> = hello[5..].chunks(100).flat_map(record).collect();
    assert_eq!(chains.taking_bytes(small_records).await, "api");
}

#[tokio::test]
async fn a_silent_caller_goes_on_as_plaintext_if_the_listener_says_so() {
    let lab = lab().await;
    let matches = [
        ("tls", json!({"transport_protocol": "tls"})),
        ("plain", json!({"transport_protocol": "raw_buffer"})),
    ];
    let patch =
        json!({"listener_filters_timeout": "0.1s", "continue_on_listener_filters_timeout": true});
    let chains = Chains::start(&lab, &matches, patch).await;

    assert_eq!(chains.taking_bytes("").await, "plain");
}
