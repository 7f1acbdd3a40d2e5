//! `postern run`: a service's instances, each with its own name, weight and TLS.

use postern_lab::{Ca, Caller, kuma::With};
use serde_json::json;

use super::{instance, lab, service, service_at};
use crate::spread::{answering, shares};

#[tokio::test]
async fn instances_share_traffic_by_weight_within_the_best_priority() {
    let lab = lab().await;
    let [heavy, light, backup] =
        ["heavy", "light", "backup"].map(|name| lab.origin().named(name).http());
    let instances = [
        instance(heavy.address).with(json!({"weight": 3})),
        instance(light.address),
        instance(backup.address).with(json!({"priority": 1})),
    ];
    let proxy = lab.run([service("service", json!({"instances": instances}))]).await;

    let shares = shares(&proxy.gateway(), 40).await;

    assert_eq!(Vec::from_iter(shares), [("heavy".into(), 30), ("light".into(), 10)]);
}

#[tokio::test]
async fn each_instance_uses_its_own_name_and_client_certificate() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    lab.file("pki/ca.pem", &ca.pem);
    let regions = ["east.test", "west.test"].map(|name| {
        let (origin, account) =
            (lab.origin().named(name).mtls(&ca.issue(&[name]), &ca).http(), ca.issue(&["shop"]));
        lab.dns.host(name, [lab.ip(1)]);
        lab.file(&format!("pki/{name}.crt"), &account.chain);
        lab.file(&format!("pki/{name}.key"), &account.key);
        (name, origin, account)
    });
    let instances = regions.each_ref().map(|(name, origin, _)| {
        let file = |kind| json!({"file": format!("pki/{name}.{kind}")});
        let tls = json!({"clientCert": file("crt"), "clientKey": file("key")});
        json!({"address": name, "port": origin.address.port(), "tls": tls})
    });
    let tls = json!({"enabled": true, "caCert": {"file": "pki/ca.pem"}});
    let proxy = lab.run([service("service", json!({"tls": tls, "instances": instances}))]).await;

    assert_eq!(answering(&proxy.gateway()).await, ["east.test", "west.test"]);
    for (name, origin, account) in regions {
        let (seen, session) = (origin.last_request(), origin.last_request().tls.unwrap());
        assert_eq!(seen.host, format!("{name}:{}", origin.address.port()));
        assert_eq!(session.sni.as_deref(), Some(name));
        assert!(session.peer_is(&account));
    }
}

#[tokio::test]
async fn sni_can_be_overridden_or_off_and_the_certificate_is_checked_regardless() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let origin = lab.origin().tls(&ca.issue(&["pay.test"])).http();
    let with_tls = |name, tls| {
        let defaults = json!({"enabled": true, "caCert": {"inlineString": ca.pem}});
        service_at(name, origin.address, json!({"tls": defaults.with(tls)}))
    };
    let proxy = lab
        .run([
            with_tls("named", json!({"serverName": "pay.test"})),
            with_tls("off", json!({"serverName": "pay.test", "sni": false})),
            with_tls("off-and-wrong", json!({"serverName": "other.test", "sni": false})),
            with_tls("by-address", json!({})),
        ])
        .await;

    for (url, sni) in [("http://named.test/", Some("pay.test")), ("http://off.test/", None)] {
        assert_eq!(proxy.get(url).await.status, 200);
        assert_eq!(origin.last_request().tls.unwrap().sni.as_deref(), sni);
    }
    for url in ["http://off-and-wrong.test/", "http://by-address.test/"] {
        assert_eq!(proxy.get(url).await.proxy_error(), Some("tls_certificate_error"));
    }
    assert_eq!(origin.requests().len(), 2);
}

#[tokio::test]
async fn with_no_ca_given_only_the_systems_roots_are_trusted() {
    let (lab, public) = (lab().await, Ca::new("public"));
    let trusted = lab.origin().tls(&public.issue(&["pay.test"])).http();
    let stranger = lab.origin().tls(&Ca::new("private").issue(&["pay.test"])).http();
    let tls = json!({"tls": {"enabled": true, "serverName": "pay.test"}});
    lab.file(
        "services/trusted.json",
        service_at("trusted", trusted.address, tls.clone()).to_string(),
    );
    lab.file("services/stranger.json", service_at("stranger", stranger.address, tls).to_string());

    let launch = lab.launch().env("SSL_CERT_FILE", lab.file("roots.pem", &public.pem));
    let proxy = launch.run(&lab.folder().join("services")).await;

    assert_eq!(proxy.get("http://trusted.test/").await.status, 200);
    assert_eq!(
        proxy.get("http://stranger.test/").await.proxy_error(),
        Some("tls_certificate_error")
    );
    assert_eq!(stranger.requests().len(), 0);
}

#[tokio::test]
async fn a_plain_tcp_caller_reaches_a_tls_origin() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let (origin, port) =
        (lab.origin().tls(&ca.issue(&[&lab.ip(1).to_string()])).echo(), lab.address());
    let tls = json!({"enabled": true, "caCert": {"inlineString": ca.pem}});
    let _proxy = lab
        .run([service_at(
            "db",
            origin.address,
            json!({"protocol": "tcp", "listen": port, "tls": tls}),
        )])
        .await;

    assert!(Caller::to(port).echoes().await);
    let session = origin.connections().remove(0).tls.unwrap();
    assert_eq!((session.sni, session.offered_alpn), (None, vec![]));
}

#[tokio::test]
async fn a_call_for_one_hostname_never_lands_on_another() {
    let lab = lab().await;
    let hosts = [("a.test", 2), ("b.test", 3)].map(|(name, host)| {
        lab.dns.host(name, [lab.ip(host)]);
        (name, lab.origin().at((lab.ip(host), 8080)).named(name).http())
    });
    let spec = json!({"hostname": null, "hostnames": ["a.test", "b.test"], "port": 8080});
    let proxy = lab.run([service("both", spec)]).await;

    for (name, _) in [&hosts[0], &hosts[0], &hosts[1], &hosts[1], &hosts[0]] {
        assert_eq!(proxy.get(&format!("http://{name}:8080/")).await.text(), *name);
    }
}
