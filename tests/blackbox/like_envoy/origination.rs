//! TLS and mTLS towards origins, set through `transport_socket_matches`.

use http::Version;
use postern_lab::{Ca, KeyKind, TlsVersion, kuma::*};
use serde_json::json;

use super::lab;
use crate::{
    plan::{Plan, serve},
    spread::answering,
};

#[tokio::test]
async fn a_sidecars_call_reaches_an_external_service_over_mtls() {
    let (lab, mesh, vendor) = (lab().await, Mesh::builtin("default"), Ca::new("vendor"));
    let (account, sni) = (vendor.issue(&["shop.test"]), mesh.hashed_sni("api", 80));
    let origin =
        lab.origin().named("vendor").mtls(&vendor.issue(&["api.vendor.test"]), &vendor).http();
    lab.dns.cname("api.vendor.test", "edge.cdn.test");
    lab.dns.host("edge.cdn.test", [lab.ip(1)]);

    let (mut egress, mut sidecar) = (Plan::new(&lab), Plan::new(&lab));
    let tls = upstream_tls("api.vendor.test", &vendor).with(own_certificate(&account));
    let only_web = http_rbac(rules([authenticated(&mesh.spiffe_id("web"))]));
    egress.join(&mesh);
    egress.cluster(
        cluster("api", [Endpoint::new("api.vendor.test", origin.address.port())])
            .with(originate(tls)),
    );
    let port = egress.egress([mesh.chain(&sni, [hcm("api").with(http_filters([only_web]))])]);
    sidecar.secrets(mesh.secrets(&mesh.workload("web")));
    let application = sidecar.service(hcm("api"), mesh.sidecar_cluster("api", &sni, port.address));
    let _proxies = tokio::join!(egress.start(), sidecar.start());

    assert_eq!(application.get("http://api.extsvc.mesh.local/").await.text(), "vendor");
    let (seen, session) = (origin.last_request(), origin.last_request().tls.unwrap());
    assert_eq!((&*seen.host, session.sni.as_deref()), ("api.vendor.test", Some("api.vendor.test")));
    assert!(session.peer_is(&account));
}

#[tokio::test]
async fn an_origin_gets_a_request_only_with_the_right_ca_and_name() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let mut plan = Plan::new(&lab);
    let cases = [
        ("exact", "api.shop.test", ca.issue(&["other.test", "api.shop.test"]), true),
        ("wildcard", "api.shop.test", ca.issue(&["*.shop.test"]), true),
        ("address", "127.0.0.9", ca.issue(&["127.0.0.9"]), true),
        ("intermediate", "api.shop.test", ca.intermediate("eu").issue(&["api.shop.test"]), true),
        ("wrong_ca", "api.shop.test", Ca::new("vendor").issue(&["api.shop.test"]), false),
        ("wrong_name", "api.shop.test", ca.issue(&["web.shop.test"]), false),
        ("wildcard_too_high", "api.eu.shop.test", ca.issue(&["*.shop.test"]), false),
        ("wildcard_too_low", "shop.test", ca.issue(&["*.shop.test"]), false),
        ("expired", "api.shop.test", ca.issue_expired(&["api.shop.test"]), false),
    ]
    .map(|(name, expected, identity, trusted)| {
        let origin = lab.origin().tls(&identity).http();
        let tls = upstream_tls(expected, &ca).with(json!({"sni": "api.shop.test"}));
        let http = plan.service(hcm(name), cluster(name, [origin.address]).with(originate(tls)));
        (name, origin, http, plan.port(chain([tcp_proxy(name)])), trusted)
    });
    let _proxy = plan.start().await;

    for (name, origin, http, tcp, trusted) in cases {
        assert_eq!(http.get("/").await.status, if trusted { 200 } else { 503 }, "{name}");
        assert_eq!(tcp.try_get("/").await.is_ok(), trusted, "{name}");
        assert_eq!(origin.requests().len(), if trusted { 2 } else { 0 }, "{name}");
    }
}

#[tokio::test]
async fn each_endpoint_gets_the_tls_that_its_tag_selects() {
    let (lab, east_ca, west_ca) =
        (lab().await, Ca::new("east"), Ca::with_keys("west", KeyKind::Rsa2048));
    let (east_account, west_account) = (east_ca.issue(&["shop"]), west_ca.issue(&["shop"]));
    let east = lab.origin().named("east").mtls(&east_ca.issue(&["east.test"]), &east_ca).http();
    let west = lab.origin().named("west").mtls(&west_ca.issue(&["west.test"]), &west_ca).http();
    let plain = lab.origin().named("plain").http();
    let endpoints = [(&east, "east"), (&west, "west"), (&plain, "local")]
        .map(|(origin, region)| Endpoint::from(origin.address).tag("region", region));
    let transports = originate_by_tag(
        "region",
        [
            ("east", upstream_tls("east.test", &east_ca).with(own_certificate(&east_account))),
            ("west", upstream_tls("west.test", &west_ca).with(own_certificate(&west_account))),
        ],
    );
    let (_proxy, caller) =
        serve(&lab, hcm("api"), cluster("api", endpoints).with(transports)).await;

    assert_eq!(answering(&caller).await, ["east", "plain", "west"]);
    for (origin, sni, account) in
        [(east, "east.test", east_account), (west, "west.test", west_account)]
    {
        let session = origin.last_request().tls.unwrap();
        assert!(session.peer_is(&account));
        assert_eq!(session.sni.as_deref(), Some(sni));
    }
}

#[tokio::test]
async fn an_origin_that_wants_a_client_certificate_gets_no_request_without_one() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let (mut plan, origin) =
        (Plan::new(&lab), lab.origin().mtls(&ca.issue(&["api.test"]), &ca).http());
    let callers = TlsVersion::BOTH.map(|version| {
        let (name, tls) =
            (format!("{version:?}"), upstream_tls("api.test", &ca).with(only_tls(version)));
        plan.service(hcm(&name), cluster(&name, [origin.address]).with(originate(tls)))
    });
    let _proxy = plan.start().await;

    for caller in callers {
        assert_eq!(caller.get("/").await.status, 503);
    }
    assert_eq!(origin.requests().len(), 0);
}

#[tokio::test]
async fn checks_are_skipped_only_as_far_as_the_context_says() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let wrong_name = lab.origin().tls(&ca.issue(&["other.test"])).http();
    let wrong_ca = lab.origin().tls(&Ca::new("stranger").issue(&["api.test"])).http();
    let any_name = upstream_tls("api.test", &ca)
        .with(validation(json!({"match_typed_subject_alt_names": null})));
    let anything = upstream_tls("api.test", &ca).with(json!({"common_tls_context": null}));
    let no_sni = upstream_tls("api.test", &ca).with(json!({"sni": null}));
    let mut plan = Plan::new(&lab);
    let cases = [
        ("skip_san", &any_name, &wrong_name, 200),
        ("skip_san_wrong_ca", &any_name, &wrong_ca, 503),
        ("skip_all", &anything, &wrong_ca, 200),
        ("no_sni", &no_sni, &wrong_name, 503),
    ]
    .map(|(name, tls, origin, status)| {
        (
            name,
            plan.service(hcm(name), cluster(name, [origin.address]).with(originate(tls.clone()))),
            status,
        )
    });
    let _proxy = plan.start().await;

    for (name, caller, status) in cases {
        assert_eq!(caller.get("/").await.status, status, "{name}");
    }
}

#[tokio::test]
async fn the_hello_offers_what_the_cluster_speaks_and_no_more() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["api.test"])).alpn(&["h2", "http/1.1"]).http();
    let by_alpn = http_options(json!({"auto_config": {}}));
    let tls = upstream_tls("api.test", &ca);
    let mut plan = Plan::new(&lab);
    let cases = [
        (hcm("h1"), http1(), &["http/1.1"][..], Version::HTTP_11),
        (hcm("h2"), http2(), &["h2"], Version::HTTP_2),
        (hcm("auto"), by_alpn, &["h2", "http/1.1"], Version::HTTP_2),
        (tcp_proxy("tcp"), json!({}), &[], Version::HTTP_11),
    ]
    .map(|(filter, protocol, offered, spoken)| {
        let cluster = cluster(filter["stat_prefix"].as_str().unwrap(), [origin.address]);
        (plan.service(filter, cluster.with(protocol).with(secured(tls.clone()))), offered, spoken)
    });
    let _proxy = plan.start().await;

    for (caller, offered, spoken) in cases {
        assert_eq!(caller.get("/").await.status, 200);
        let seen = origin.last_request();
        assert_eq!(seen.version, spoken);
        assert_eq!(seen.tls.unwrap().offered_alpn, offered);
    }
}

#[tokio::test]
async fn the_version_and_the_absence_of_sni_are_as_configured() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["api.test"])).http();
    let mut plan = Plan::new(&lab);
    let callers = TlsVersion::BOTH.map(|version| {
        let tls = upstream_tls("api.test", &ca).with(only_tls(version)).with(json!({"sni": null}));
        let name = format!("{version:?}");
        (plan.service(hcm(&name), cluster(&name, [origin.address]).with(originate(tls))), version)
    });
    let _proxy = plan.start().await;

    for (caller, version) in callers {
        assert_eq!(caller.get("/").await.status, 200);
        let session = origin.last_request().tls.unwrap();
        assert_eq!((session.version, session.sni), (version, None));
    }
}
