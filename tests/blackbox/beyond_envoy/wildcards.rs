//! Wildcards, the address guard, deny lists and audit mode.

use postern_lab::{Ca, Request, client_hello, kuma::With};
use serde_json::{Value, json};

use super::{instance, lab, service, service_at, tunnels::passes};

/// HTTP for every name under `sites.test`, which may resolve to loopback.
pub(super) fn sites(port: u16, spec: Value) -> Value {
    let usual =
        json!({"hostname": "*.sites.test", "port": port, "allowAddresses": ["127.0.0.0/8"]});
    service("sites", usual).with(json!({"spec": spec}))
}

pub(super) fn deny_list(spec: Value) -> Value {
    json!({"type": "denyList", "metadata": {"name": "blocked"}, "spec": spec})
}

#[tokio::test]
async fn a_wildcard_admits_names_at_any_depth_and_an_exact_name_beats_it() {
    let lab = lab().await;
    let [any, exact] = ["any", "exact"].map(|name| lab.origin().named(name).http());
    let port = any.address.port();
    let names = ["a.sites.test", "a.b.sites.test", "sites.test", "badsites.test"];
    names.iter().for_each(|name| lab.dns.host(name, [any.address.ip()]));
    let special = json!({"hostname": "x.sites.test", "port": port});
    let proxy = lab.run([sites(port, json!({})), service_at("x", exact.address, special)]).await;
    let get = async |name: &str| proxy.get(&format!("http://{name}:{port}/")).await;

    for name in &names[..2] {
        assert_eq!(get(name).await.text(), "any");
        assert_eq!(any.last_request().host, format!("{name}:{port}"));
    }
    for name in &names[2..] {
        assert_eq!((get(name).await.status, lab.dns.queries(name)), (403, 0));
    }
    assert_eq!(get("x.sites.test").await.text(), "exact");
    assert!(proxy.stats().await.keys().all(|name| !name.contains("a.sites")));
}

#[tokio::test]
async fn a_star_inside_a_name_stands_for_one_label() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let proxy =
        lab.run([service_at("s3", origin.address, json!({"hostname": "s3.*.aws.test"}))]).await;

    assert_eq!(proxy.get("http://s3.east.aws.test/").await.status, 200);
    assert_eq!(proxy.get("http://s3.a.b.aws.test/").await.status, 403);
}

#[tokio::test]
async fn one_wildcard_passes_tls_through_to_the_name_in_sni_or_connect() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let port = origin.address.port();
    lab.dns.host("a.sites.test", [origin.address.ip()]);
    let proxy = lab.run([sites(port, json!({"protocol": "tls"}))]).await;

    assert!(passes(proxy.gateway().connect().await, Some("a.sites.test")).await);
    let tunnel = proxy.gateway().tunnel(&format!("a.sites.test:{port}")).await;
    assert!(passes(tunnel, Some("a.sites.test")).await);
    for sni in [Some("a.other.test"), None] {
        assert!(!passes(proxy.gateway().connect().await, sni).await);
    }
    assert_eq!(origin.connections().len(), 2);
}

#[tokio::test]
async fn one_wildcard_originates_tls_with_each_hosts_own_name() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["a.sites.test", "b.sites.test"])).http();
    for name in ["a.sites.test", "b.sites.test", "c.sites.test"] {
        lab.dns.host(name, [origin.address.ip()]);
    }
    let tls = json!({"enabled": true, "caCert": {"inlineString": ca.pem}});
    let spec = json!({"tls": tls, "instances": [{"port": origin.address.port()}]});
    let proxy = lab.run([sites(80, spec)]).await;

    for name in ["a.sites.test", "b.sites.test", "a.sites.test"] {
        assert_eq!(proxy.get(&format!("http://{name}/")).await.status, 200);
        assert_eq!(origin.last_request().tls.unwrap().sni.as_deref(), Some(name));
    }
    assert_eq!(
        proxy.get("http://c.sites.test/").await.proxy_error(),
        Some("tls_certificate_error")
    );
}

#[tokio::test]
async fn a_name_under_a_wildcard_reaches_a_private_address_only_if_its_service_allows_it() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let port = origin.address.port();
    for name in ["a.sites.test", "a.closed.test", "written.test"] {
        lab.dns.host(name, [origin.address.ip()]);
    }
    let closed =
        json!({"hostname": null, "hostnames": ["*.closed.test", "written.test"], "port": port});
    let proxy = lab.run([sites(port, json!({})), service("closed", closed)]).await;

    let refused = proxy.get(&format!("http://a.closed.test:{port}/")).await;
    assert_eq!((refused.status, refused.proxy_error()), (403, Some("destination_ip_prohibited")));
    assert!(refused.text().contains("allowAddresses"), "{}", refused.text());
    assert_eq!(origin.connections().len(), 0);

    for name in ["a.sites.test", "written.test"] {
        assert_eq!(proxy.get(&format!("http://{name}:{port}/")).await.status, 200);
    }
}

#[tokio::test]
async fn no_wildcard_leads_back_to_the_proxys_own_ports() {
    let lab = lab().await;
    let (gateway, admin) = (lab.address(), lab.address());
    lab.dns.host("a.sites.test", [gateway.ip()]);
    let ports = json!({"port": null, "ports": [gateway.port(), admin.port()]});
    let file = lab.resources("services.yaml", [sites(0, ports)]);
    let proxy = lab.launch().run_at(&file, gateway, admin).await;

    for port in [gateway.port(), admin.port()] {
        let reply = proxy.get(&format!("http://a.sites.test:{port}/ready")).await;
        assert_eq!(reply.proxy_error(), Some("proxy_loop_detected"));
    }
}

#[tokio::test]
async fn a_deny_list_beats_every_allow() {
    let lab = lab().await;
    let good = lab.origin().http();
    let port = good.address.port();
    let bad = lab.origin().at((lab.ip(2), port)).http();
    for name in ["good.sites.test", "bad.sites.test", "exact.test", "hidden.test"] {
        lab.dns.host(name, [good.address.ip()]);
    }
    lab.dns.host("moved.sites.test", [bad.address.ip()]);
    let denied = json!({
        "hostnames": ["bad.sites.test", "exact.test", "hidden.test"],
        "addresses": [format!("{}/32", bad.address.ip())],
    });
    let proxy = lab
        .run([
            sites(port, json!({})),
            service("exact", json!({"port": port})),
            service("fixed", json!({"port": port, "instances": [instance(bad.address)]})),
            service("alias", json!({"port": port, "instances": [{"address": "hidden.test"}]})),
            deny_list(denied),
        ])
        .await;

    for name in ["BAD.sites.test.", "moved.sites.test", "exact.test", "fixed.test", "alias.test"] {
        let reply = proxy.get(&format!("http://{name}:{port}/")).await;
        assert!(reply.status == 403 && reply.text().contains("deny list blocked"), "{name}");
    }
    assert_eq!((good.connections().len(), bad.connections().len()), (0, 0));
    assert_eq!(proxy.get(&format!("http://good.sites.test:{port}/")).await.status, 200);
}

#[tokio::test]
async fn a_denied_name_cannot_hide_in_an_allowed_tunnel() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let spec =
        json!({"protocol": "tls", "allowAddresses": null, "instances": [instance(origin.address)]});
    let proxy =
        lab.run([sites(443, spec), deny_list(json!({"hostnames": ["bad.sites.test"]}))]).await;

    let mut wire = proxy.gateway().tunnel("good.sites.test:443").await;
    wire.send(client_hello(Some("bad.sites.test"), &[])).await;

    assert_eq!((&*wire.closed().await, origin.bytes_received()), ("", 0));
    proxy.log_line(&["cause=denied", "bad.sites.test is on the deny list blocked"]).await;
}

#[tokio::test]
async fn audit_mode_lets_no_private_or_denied_destination_pass() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (address, port) = (origin.address, origin.address.port());
    lab.dns.host("inside.test", [address.ip()]);
    let denied = deny_list(json!({"hostnames": ["bad.test"]}));
    let proxy = lab.launch().flags(["--audit"]).serve([denied]).await;

    let mapped = format!("[::ffff:{}]:{port}", address.ip());
    for target in [format!("inside.test:{port}"), address.to_string(), mapped] {
        let request = Request::get(&format!("http://{target}/")).absolute_form();
        let reply = proxy.gateway().send(request).await;
        assert_eq!(reply.proxy_error(), Some("destination_ip_prohibited"), "{target}");
        let refusal = proxy.gateway().tunnel_refusal(&target).await;
        assert!(refusal.contains("destination_ip_prohibited"), "{refusal}");
    }
    assert_eq!((proxy.get("http://bad.test/").await.status, lab.dns.queries("bad.test")), (403, 0));
    assert_eq!(origin.connections().len(), 0);
}

#[tokio::test]
async fn a_denied_name_is_reached_neither_by_its_address_nor_through_a_services_own_port() {
    let lab = lab().await;
    let (echo, web) = (lab.origin().echo(), lab.origin().http());
    let (tcp_port, http_port) = (lab.address(), lab.address());
    let names =
        json!({"hostname": null, "hostnames": ["east.test", "west.test"], "listen": http_port});
    let proxy = lab
        .run([
            service_at("db", echo.address, json!({"protocol": "tcp", "addresses": [lab.ip(7)]})),
            service_at("open", echo.address, json!({"protocol": "tcp", "listen": tcp_port})),
            service("web", names.with(json!({"instances": [instance(web.address)]}))),
            deny_list(json!({"hostnames": ["db.test", "east.test"]})),
        ])
        .await;
    let at = |address| proxy.gateway().at(address);

    let refusal = proxy.gateway().tunnel_refusal(&format!("{}:80", lab.ip(7))).await;
    assert!(refusal.contains("db.test is on the deny list"), "{refusal}");
    assert!(!passes(at(tcp_port).connect().await, Some("db.test")).await);
    assert!(passes(at(tcp_port).connect().await, Some("localhost")).await);
    assert_eq!(at(http_port).get("http://east.test/").await.status, 403);
    assert_eq!(at(http_port).get("http://west.test/").await.status, 200);
}

#[tokio::test]
async fn a_name_may_resolve_to_the_services_own_addresses_and_to_no_other_private_one() {
    let lab = lab().await;
    let origin = lab.origin().http();
    lab.dns.host("a.sites.test", [lab.ip(1)]);
    lab.dns.host("b.sites.test", [lab.ip(2)]);
    let own = json!({"allowAddresses": null, "addresses": [lab.ip(1)]});
    let port = origin.address.port();
    let proxy = lab.run([sites(port, own)]).await;

    assert_eq!(proxy.get(&format!("http://{}/", origin.address)).await.status, 200);
    assert_eq!(proxy.get(&format!("http://a.sites.test:{port}/")).await.status, 200);
    let outside = proxy.get(&format!("http://b.sites.test:{port}/")).await;
    assert_eq!(outside.proxy_error(), Some("destination_ip_prohibited"));
}
