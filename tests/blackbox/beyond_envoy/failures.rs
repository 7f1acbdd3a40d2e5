//! Every failure says why: in `Proxy-Status` (RFC 9209), and in one line of the log.

use postern_lab::{Ca, Request, client_hello, kuma::*};
use serde_json::json;

use super::lab;
use crate::plan::{Plan, serve};

#[tokio::test]
async fn a_local_reply_and_the_log_name_the_stage_that_failed() {
    let (lab, ca) = (lab().await, Ca::new("vendor"));
    let (mute, untrusted) =
        (lab.origin().manual(), lab.origin().tls(&Ca::new("other").issue(&["api.test"])).http());
    let plaintext = lab.origin().named("SSH-2.0-OpenSSH\r\n\r").greeting();
    let garbling = lab.origin().script(async |mut wire| {
        wire.receive_head().await;
        wire.send("not HTTP\r\n\r\n").await;
    });
    let hanging_up = lab.origin().script(async |mut wire| drop(wire.receive_head().await));
    let (tls, nothing) = (originate(upstream_tls("api.test", &ca)), json!({}));
    let impatient = tls.clone().with(json!({"connect_timeout": "0.2s"}));

    let mut plan = Plan::new(&lab);
    let cases = [
        ("connect_refused", lab.address(), &nothing, 503, "connection_refused"),
        ("connect_timeout", mute.address, &impatient, 503, "connection_timeout"),
        ("tls_certificate", untrusted.address, &tls, 503, "tls_certificate_error"),
        ("tls_protocol", plaintext.address, &tls, 503, "tls_protocol_error"),
        ("origin_closed", hanging_up.address, &nothing, 503, "connection_terminated"),
        ("origin_protocol", garbling.address, &nothing, 502, "http_protocol_error"),
    ]
    .map(|(cause, endpoint, patch, status, error)| {
        let name = format!("api_{}", endpoint.port());
        let caller = plan.service(hcm(&name), cluster(&name, [endpoint]).with(patch.clone()));
        (name, caller, endpoint, cause, status, error)
    });
    let proxy = plan.start().await;

    for (name, caller, endpoint, cause, status, error) in cases {
        let reply = caller.from(lab.ip(7)).get("/").await;

        assert_eq!(reply.status, status, "{cause}");
        let header = reply.header("proxy-status").unwrap();
        assert!(header.starts_with(&format!("postern; error={error}; details=\"")), "{header}");
        let line = proxy.log_line(&[&format!("cause={cause}")]).await;
        for (key, value) in [
            ("service", name),
            ("caller", lab.ip(7).to_string()),
            ("endpoint", endpoint.to_string()),
        ] {
            assert!(field(&line, key).contains(&value), "{key} is not {value}: {line}");
        }
    }
}

/// The value of `key=` in a log line, without its quotes.
fn field<'a>(line: &'a str, key: &str) -> &'a str {
    let (_, rest) = line.split_once(&format!(" {key}=")).expect(line);
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split_whitespace().next(),
    }
    .unwrap()
}

#[tokio::test]
async fn a_refusal_of_the_proxys_own_says_why() {
    let lab = lab().await;
    let (mut plan, mute) = (Plan::new(&lab), lab.origin().manual());
    plan.cluster(cluster("empty", Vec::<Endpoint>::new()));
    plan.cluster(cluster("full", [mute.address]).with(thresholds(json!({"max_requests": 0}))));
    let table = routes([
        route("/slow", "slow").with(json!({"route": {"timeout": "0.2s"}})),
        route("/empty", "empty"),
        route("/full", "full"),
        route("/dangling", "no_such_cluster"),
    ]);
    let caller = plan.service(hcm("api").with(table), cluster("slow", [mute.address]));
    let _proxy = plan.start().await;

    for (path, status, error) in [
        ("/slow", 504, "http_response_timeout"),
        ("/empty", 503, "destination_unavailable"),
        ("/full", 503, "connection_limit_reached"),
        ("/dangling", 503, "proxy_configuration_error"),
        ("/unrouted", 404, "destination_not_found"),
    ] {
        let reply = caller.get(path).await;
        assert_eq!((reply.status, reply.proxy_error()), (status, Some(error)), "{path}");
    }
}

#[tokio::test]
async fn a_denied_caller_is_logged_by_its_identity() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let mut plan = Plan::new(&lab);
    plan.join(&mesh);
    plan.cluster(cluster("db", [lab.address()]));
    plan.cluster(cluster("api", [lab.address()]));
    let port = plan.egress([
        mesh.chain("db.mes", [network_rbac("db", rules([])), tcp_proxy("db")]),
        mesh.chain("api.mes", [hcm("api").with(http_filters([http_rbac(rules([]))]))]),
    ]);
    let proxy = plan.start().await;

    let reply = port.tls("api.mes").identity(&mesh.workload("web")).get("/").await;
    assert!(!port.tls("db.mes").identity(&mesh.workload("batch")).echoes().await);

    assert_eq!(reply.proxy_error(), Some("http_request_denied"));
    for (service, caller) in [("api", "spiffe://default/web"), ("db", "spiffe://default/batch")] {
        let line = proxy.log_line(&["cause=denied", caller]).await;
        assert!(
            field(&line, "service").contains(service) && field(&line, "caller").contains(caller),
            "{line}"
        );
    }
}

#[tokio::test]
async fn failures_that_no_http_reply_can_carry_are_logged() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (mut plan, down) = (Plan::new(&lab), lab.address());
    plan.join(&mesh);
    plan.cluster(cluster("db", [down]));
    let port = plan.egress([mesh.chain("db.mes", [tcp_proxy("db")])]);
    let proxy = plan.start().await;
    let db = port.tls("db.mes");

    assert!(!db.identity(&mesh.workload("web")).echoes().await);
    proxy.log_line(&["cause=connect_refused", "spiffe://default/web", &down.to_string()]).await;

    assert!(!db.identity(&mesh.ca.issue_expired(&["spiffe://default/web"])).echoes().await);
    proxy.log_line(&["cause=caller_tls", "expired"]).await;

    assert!(!port.tls("unknown.mes").echoes().await);
    proxy.log_line(&["cause=no_chain", "unknown.mes"]).await;
}

#[tokio::test]
async fn a_callers_text_cannot_forge_a_log_line() {
    let lab = lab().await;
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("db", [lab.address()]));
    let caller = plan.egress([sni_chain("db.mes", [tcp_proxy("db")])]);
    let proxy = plan.start().await;

    caller.greeted_by(client_hello(Some("start\nforged \x1b[2J"), &[])).await;

    let line = proxy.log_line(&["cause=no_chain"]).await;
    assert!(line.contains("forged") && !proxy.log().contains('\x1b'), "{line}");
}

#[tokio::test]
async fn a_flood_of_failures_does_not_flood_the_log_or_show_a_requests_secrets() {
    let lab = lab().await;
    let (proxy, caller) = serve(&lab, hcm("api"), cluster("api", [lab.address()])).await;

    let mut client = caller.client().await;
    for _ in 0..500 {
        let request = Request::get("/?token=hunter2").header("authorization", "Bearer hunter2");
        assert_eq!(client.send(request).await.status, 503);
    }

    proxy.log_line(&["cause=connect_refused"]).await;
    assert!(proxy.log().lines().count() < 400);
    assert!(!proxy.log().contains("hunter2"));
}
