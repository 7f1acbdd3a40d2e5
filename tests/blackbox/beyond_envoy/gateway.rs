//! `postern run`: how callers name a service, and what happens to those who name none.

use postern_lab::{Ca, Caller, Request, client_hello, grpc_message, noise};
use serde_json::json;

use super::{lab, service, service_at};

#[tokio::test]
async fn one_port_takes_a_host_header_a_proxy_request_and_http2() {
    let lab = lab().await;
    let [api, web] = ["api", "web"].map(|name| lab.origin().named(name).http());
    let proxy = lab
        .run([service_at("api", api.address, json!({})), service_at("web", web.address, json!({}))])
        .await;

    assert_eq!(proxy.get("http://api.test/").await.text(), "api");
    assert_eq!(proxy.get("http://WEB.test:80/").await.text(), "web");
    assert_eq!(proxy.gateway().http2().get("http://web.test/").await.text(), "web");

    // RFC 9112 has the URL overrule `Host`.
    let request = Request::get("http://api.test/a?b").absolute_form().header("host", "web.test");
    assert_eq!(proxy.gateway().send(request).await.text(), "api");
    assert_eq!(api.last_request().target, "/a?b");
}

#[tokio::test]
async fn nothing_undeclared_passes() {
    let lab = lab().await;
    let origin = lab.origin().http();
    lab.dns.host("other.test", [lab.ip(1)]);
    let proxy = lab.run([service_at("api", origin.address, json!({}))]).await;

    let (by_name, by_address) =
        (format!("other.test:{}", origin.address.port()), origin.address.to_string());
    for host in [&by_name, &by_address, "api.test:81", "sub.api.test", "api.test.other.test"] {
        let reply =
            proxy.gateway().send(Request::get(&format!("http://{host}/")).absolute_form()).await;
        assert_eq!(
            (reply.status, reply.proxy_error()),
            (403, Some("http_request_denied")),
            "{host}"
        );
    }
    let mut wire = proxy.gateway().connect().await;
    wire.send(client_hello(Some("other.test"), &[])).await;
    assert_eq!(wire.closed().await, "");

    assert_eq!((origin.connections().len(), lab.dns.queries("other.test")), (0, 0));
    proxy.log_line(&["cause=undeclared", &by_name]).await;
}

#[tokio::test]
async fn with_no_instances_the_proxy_dials_the_hostname() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let port = origin.address.port();
    lab.dns.host("api.test", [lab.ip(1)]);
    let proxy = lab.run([service("api", json!({"port": port}))]).await;

    assert_eq!(proxy.get(&format!("http://api.test:{port}/")).await.status, 200);
    assert_eq!(origin.last_request().host, format!("api.test:{port}"));
}

#[tokio::test]
async fn the_origin_sees_nothing_of_the_proxy() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let proxy = lab.run([service_at("api", origin.address, json!({}))]).await;
    let request = Request::get("http://api.test/a/../b//c%2F")
        .absolute_form()
        .header("accept", "*/*")
        .header("proxy-connection", "keep-alive")
        .header("proxy-authorization", "Basic dTpw");

    proxy.gateway().send(request).await;

    let seen = origin.last_request();
    let mut names = Vec::from_iter(seen.headers.keys().map(|name| name.as_str()));
    names.sort_unstable();
    assert_eq!((names, &*seen.target), (vec!["accept", "host"], "/a/../b//c%2F"));
}

#[tokio::test]
async fn a_service_may_have_a_port_of_its_own() {
    let lab = lab().await;
    let (mail, api) =
        (lab.origin().named("220 ready").greeting(), lab.origin().named("api").http());
    let (mail_port, api_port) = (lab.address(), lab.address());
    let _proxy = lab
        .run([
            service_at("mail", mail.address, json!({"protocol": "tcp", "listen": mail_port})),
            service_at("api", api.address, json!({"listen": api_port})),
        ])
        .await;

    let mut wire = Caller::to(mail_port).connect().await;
    wire.expect("220 ready\n").await;
    assert!(wire.echoes().await);
    assert_eq!(Caller::to(api_port).get(&format!("http://{api_port}/")).await.text(), "api");
}

#[tokio::test]
async fn a_callers_own_tls_passes_through_by_sni() {
    let (lab, identity) = (lab().await, Ca::new("vendor").issue(&["api.test"]));
    let origin = lab.origin().tls(&identity).echo();
    let proxy =
        lab.run([service_at("api", origin.address, json!({"protocol": "tls", "port": 443}))]).await;

    let mut wire = proxy.gateway().tls("api.test").connect().await;

    assert!(wire.echoes().await);
    assert!(wire.tls.unwrap().peer_is(&identity));
}

#[tokio::test]
async fn a_grpc_call_keeps_its_trailers() {
    let lab = lab().await;
    let origin = lab.origin().grpc();
    let proxy = lab.run([service_at("cart", origin.address, json!({"protocol": "grpc"}))]).await;

    let request = Request::grpc("http://cart.test/shop.Cart/Add").body(grpc_message("item"));
    let reply = proxy.gateway().http2().send(request).await;

    assert_eq!((&reply.body, reply.trailer("grpc-status")), (&grpc_message("item"), Some("0")));
}

#[tokio::test]
async fn an_http_caller_that_has_finished_sending_still_gets_its_whole_response() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let proxy = lab.run([service_at("api", origin.address, json!({}))]).await;
    let body = noise(10_000_000, 1);

    let mut wire = proxy.gateway().connect().await;
    wire.send("GET / HTTP/1.1\r\nhost: api.test\r\n\r\n").await;
    wire.finish().await;
    origin.next().await.respond(200, &[], body.clone());

    assert!(wire.receive_head().await.starts_with("HTTP/1.1 200 "));
    assert!(wire.receive_all().await.unwrap() == body, "the bytes differ");
}

#[tokio::test]
async fn sigterm_ends_an_idle_proxy_cleanly() {
    let lab = lab().await;
    let proxy = lab.run([service_at("api", lab.address(), json!({}))]).await;

    proxy.terminate();

    assert_eq!(proxy.exited().await.code(), Some(0));
}
