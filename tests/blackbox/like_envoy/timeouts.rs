//! Each of Envoy's timeouts, set alone, ends what it is meant to end.

use postern_lab::{Ca, Caller, Exchange, Lab, Origin, Proxy, Request, eventually_eq, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

/// For what must time out whatever else happens.
const SHORT: &str = "0.2s";

/// For what must first get somewhere, even on a busy machine.
const LONGER: &str = "1s";

/// A service whose origin answers only when the test does.
async fn service(lab: &Lab, manager: Value) -> (Proxy, Caller, Origin<Exchange>) {
    let origin = lab.origin().manual_http();
    let (proxy, caller) =
        serve(lab, hcm("api").with(manager), cluster("api", [origin.address])).await;
    (proxy, caller, origin)
}

fn route_with(prefix: &str, action: Value) -> Value {
    route(prefix, "api").with(json!({"route": action}))
}

fn common(options: Value) -> Value {
    json!({"common_http_protocol_options": options})
}

#[tokio::test]
async fn a_route_timeout_gives_504_and_frees_the_origin() {
    let lab = lab().await;
    let (proxy, caller, origin) =
        service(&lab, routes([route_with("/", json!({"timeout": SHORT}))])).await;

    let http2 = caller.http2();
    let replies = tokio::join!(caller.get("/"), http2.get("/"));

    for reply in [replies.0, replies.1] {
        assert_eq!((reply.status, reply.text()), (504, "upstream request timeout"));
    }
    proxy.expect_stat("cluster.api.upstream_rq_timeout", 2).await;
    eventually_eq("connections at the origin", 0, async || origin.open_connections()).await;
}

#[tokio::test]
async fn a_route_timeout_starts_only_when_the_request_has_ended() {
    let lab = lab().await;
    let (_proxy, caller, _origin) =
        service(&lab, routes([route_with("/", json!({"timeout": SHORT}))])).await;

    let (upload, uploading) = caller.stream(Request::post("/")).await;
    assert_eq!(caller.get("/").await.status, 504);

    assert!(!uploading.is_answered());
    upload.finish();
    assert_eq!(uploading.reply().await.status, 504);
}

#[tokio::test]
async fn a_timeout_during_the_response_breaks_it_off() {
    let lab = lab().await;
    let table = routes([
        route_with("/total", json!({"timeout": LONGER})),
        route_with("/idle", json!({"idle_timeout": LONGER})),
        route_with("/duration", json!({"max_stream_duration": {"max_stream_duration": LONGER}})),
    ]);
    let (_proxy, caller, origin) = service(&lab, table).await;

    let mut stalled = Vec::new();
    for caller in [caller.http2(), caller] {
        for path in ["/total", "/idle", "/duration"] {
            let mut call = caller.start(Request::get(path)).await;
            let download = origin.next().await.stream(200, &[]);
            let (head, body) = call.head().await;
            assert_eq!(head.status, 200);
            stalled.push((path, body, download, call));
        }
    }
    for (path, mut body, download, _call) in stalled {
        assert!(body.rest().await.is_err(), "{path}");
        download.cancelled().await;
    }
}

#[tokio::test]
async fn an_idle_stream_is_blamed_on_whoever_went_quiet() {
    let lab = lab().await;
    let (_proxy, caller, _origin) = service(&lab, json!({"stream_idle_timeout": SHORT})).await;

    let (_upload, unfinished) = caller.stream(Request::post("/")).await;
    let unanswered = caller.get("/").await;

    assert_eq!((unanswered.status, unanswered.text()), (504, "stream timeout"));
    let unfinished = unfinished.reply().await;
    assert_eq!((unfinished.status, unfinished.text()), (408, "stream timeout"));
}

#[tokio::test]
async fn a_stream_outlives_the_idle_timeout_if_it_moves_or_its_route_turns_that_off() {
    let lab = lab().await;
    let table = routes([route_with("/patient", json!({"idle_timeout": "0s"})), route("/", "api")]);
    let (_proxy, caller, origin) =
        service(&lab, table.with(json!({"stream_idle_timeout": LONGER}))).await;
    let (patient, mut slow) = (caller.start(Request::get("/patient")).await, origin.next().await);
    let mut moving = caller.start(Request::get("/")).await;
    let download = origin.next().await.stream(200, &[]);
    let (_, mut body) = moving.head().await;

    let quiet = caller.start(Request::get("/")).await;
    eventually_eq("the quiet stream to end", true, async || {
        download.send("tick").await;
        body.receive(4).await;
        quiet.is_answered()
    })
    .await;

    download.finish();
    assert!(body.rest().await.is_ok());
    slow.respond(200, &[], "");
    assert_eq!(patient.reply().await.status, 200);
}

#[tokio::test]
async fn a_head_that_never_ends_gets_408() {
    let lab = lab().await;
    let (_proxy, caller, origin) = service(&lab, json!({"request_headers_timeout": SHORT})).await;

    let mut wire = caller.connect().await;
    wire.send("GET / HTTP/1.1\r\nhost: api.test\r\nx-slow: ").await;

    assert!(wire.receive_head().await.starts_with("HTTP/1.1 408 "));
    assert_eq!(origin.requests().len(), 0);
}

#[tokio::test]
async fn a_body_that_never_ends_gets_408() {
    let lab = lab().await;
    let (_proxy, caller, _origin) = service(&lab, json!({"request_timeout": SHORT})).await;

    let (_upload, call) = caller.stream(Request::post("/")).await;

    let reply = call.reply().await;
    assert_eq!((reply.status, reply.text()), (408, "request timeout"));
}

#[tokio::test]
async fn a_stream_has_a_maximum_duration() {
    let lab = lab().await;
    let (_proxy, caller, _origin) =
        service(&lab, common(json!({"max_stream_duration": SHORT}))).await;

    let reply = caller.get("/").await;

    assert_eq!((reply.status, reply.text()), (504, "downstream duration timeout"));
}

#[tokio::test]
async fn a_callers_connection_is_closed_when_idle_or_old_but_not_during_a_request() {
    for limit in ["idle_timeout", "max_connection_duration"] {
        let lab = lab().await;
        let manager = common(json!({limit: LONGER})).with(json!({"drain_timeout": "0.1s"}));
        let (_proxy, caller, origin) = service(&lab, manager).await;
        let mut busy = Vec::new();
        for caller in [caller.http2(), caller.clone()] {
            let mut client = caller.client().await;
            busy.push((client.start(Request::get("/")).await, origin.next().await, client));
        }

        assert_eq!(caller.connect().await.closed().await, "");

        for (call, mut exchange, _client) in busy {
            exchange.respond(200, &[], "");
            assert_eq!(call.reply().await.status, 200, "{limit}");
        }
    }
}

#[tokio::test]
async fn a_connection_that_has_served_requests_is_closed_when_idle() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let manager = hcm("api")
        .with(common(json!({"idle_timeout": LONGER})))
        .with(json!({"drain_timeout": "0.1s"}));
    let (proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;

    let mut clients = [caller.client().await, caller.http2().client().await];
    for client in &mut clients {
        assert_eq!(client.get("/").await.status, 200);
    }

    for client in &mut clients {
        client.closed().await;
    }
    proxy.expect_stat("http.api.downstream_cx_idle_timeout", 2).await;
}

#[tokio::test]
async fn a_pooled_connection_is_closed_when_idle_or_old() {
    let lab = lab().await;
    let (mut plan, origin, mut callers) = (Plan::new(&lab), lab.origin().http(), Vec::new());
    for limit in ["idle_timeout", "max_connection_duration"] {
        for (version, protocol) in [("h1", http1()), ("h2", http2())] {
            let (name, limit) =
                (format!("{version}_{limit}"), http_options(common(json!({limit: LONGER}))));
            callers.push(
                plan.service(
                    hcm(&name),
                    cluster(&name, [origin.address]).with(protocol).with(limit),
                ),
            );
        }
    }
    let _proxy = plan.start().await;

    for caller in callers {
        assert_eq!(caller.get("/").await.status, 200);
    }

    eventually_eq("connections at the origin", 0, async || origin.open_connections()).await;
}

#[tokio::test]
async fn the_connect_timeout_covers_the_tls_handshake() {
    let lab = lab().await;
    let mute = lab.origin().manual();
    let cluster = cluster("api", [mute.address])
        .with(originate(upstream_tls("api.test", &Ca::new("vendor"))))
        .with(json!({"connect_timeout": SHORT}));
    let mut plan = Plan::new(&lab);
    let (http, tcp) = (plan.service(hcm("api"), cluster), plan.port(chain([tcp_proxy("api")])));
    let proxy = plan.start().await;

    let (mut wire, reply) = (tcp.connect().await, http.get("/").await);

    assert_eq!(reply.status, 503);
    assert!(reply.text().contains("reset reason: connection timeout"), "{reply:?}");
    assert_eq!(wire.closed().await, "");
    proxy.expect_stat("cluster.api.upstream_cx_connect_timeout", 2).await;
}

#[tokio::test]
async fn a_tcp_stream_has_a_maximum_duration_however_busy() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let filter = tcp_proxy("db").with(json!({"max_downstream_connection_duration": SHORT}));
    let (proxy, caller) = serve(&lab, filter, cluster("db", [origin.address])).await;

    let mut wire = caller.connect().await;

    eventually_eq("echoes", false, async || wire.echoes().await).await;
    proxy.expect_stat("tcp.db.max_downstream_connection_duration", 1).await;
}

#[tokio::test]
async fn the_route_timeout_runs_when_an_http2_body_ends_after_its_stated_length() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let brief = routes([route("/", "api").with(json!({"route": {"timeout": "0.3s"}}))]);
    let (_proxy, caller) =
        serve(&lab, hcm("api").with(brief), cluster("api", [origin.address])).await;

    let (body, call) =
        caller.http2().stream(Request::post("/").header("content-length", "2")).await;
    body.send("hi").await;
    let mut exchange = origin.next().await;
    exchange.body.receive(2).await;
    body.finish();

    assert_eq!(call.reply().await.status, 504);
}
