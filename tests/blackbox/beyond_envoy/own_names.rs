//! The opt-in that gives each endpoint of a cluster its own name for TLS.

use postern_lab::{Ca, Caller, kuma::*};

use super::lab;

#[tokio::test]
async fn each_endpoint_is_asked_for_its_own_name_only_if_the_operator_opts_in() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    ["east.test", "west.test"].iter().for_each(|name| lab.dns.host(name, [lab.ip(1)]));
    let east = lab.origin().tls(&ca.issue(&["east.test", "chosen.test"])).http();
    let cases = [
        // The setting, the name that Kuma sends, the second endpoint's certificate, and its SNI.
        ("true", "east.test", "west.test", Some("west.test")),
        ("true", "east.test", "east.test", None),
        ("TRUE", "chosen.test", "chosen.test", Some("chosen.test")),
        ("1", "chosen.test", "west.test", None),
        ("false", "east.test", "west.test", None),
        ("false", "east.test", "east.test", Some("east.test")),
    ];
    for case @ (setting, sent, certified, expected) in cases {
        let (west, port) = (lab.origin().tls(&ca.issue(&[certified])).http(), lab.address());
        let endpoints = [("east.test", &east), ("west.test", &west)]
            .map(|(name, origin)| Endpoint::new(name, origin.address.port()));
        let bootstrap = (lab.bootstrap())
            .listener(listener(port, [chain([hcm("api")])]))
            .cluster(cluster("api", endpoints).with(originate(upstream_tls(sent, &ca))));
        let _proxy = lab.launch().env("POSTERN_SNI_PER_ENDPOINT", setting).start(bootstrap).await;

        for _ in 0..4 {
            Caller::to(port).get("/").await;
        }

        let seen = west.requests().pop().and_then(|request| request.tls?.sni);
        assert_eq!(seen.as_deref(), expected, "{case:?}");
        assert_eq!(east.last_request().tls.unwrap().sni.as_deref(), Some(sent));
    }
}
