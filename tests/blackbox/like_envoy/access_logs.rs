//! Access logs: formats, filters and sinks.

use std::time::SystemTime;

use postern_lab::{Request, grpc_message, kuma::*};
use regex::Regex;
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpStream, UnixListener},
};

use super::lab;
use crate::{
    plan::{Plan, serve},
    telemetry::*,
};

const KUMA_HTTP: &str = "[%START_TIME%] default \"%REQ(:METHOD)% \
    %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%\" %RESPONSE_CODE% %RESPONSE_FLAGS% \
    %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% \
    \"%REQ(X-FORWARDED-FOR)%\" \"%REQ(USER-AGENT)%\" \"%REQ(X-B3-TRACEID?X-DATADOG-TRACEID)%\" \
    \"%REQ(X-REQUEST-ID)%\" \"%REQ(:AUTHORITY)%\" \"%UPSTREAM_HOST%\"";

#[tokio::test]
async fn kumas_default_format_tells_of_a_request_before_its_path_was_rewritten() {
    let lab = lab().await;
    let (origin, log) = (lab.origin().named("api").http(), LogFile::new(&lab, "log"));
    let rewrite = route("/old", "api").with(json!({"route": {"prefix_rewrite": "/new"}}));
    let manager = hcm("api").with(routes([rewrite])).with(logs([log.text(KUMA_HTTP)]));
    let (_proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;

    let request = Request::post("/old/pay?now").header("user-agent", "till 1.0");
    caller.send(request.header("x-datadog-traceid", "77").body("12345")).await;

    let seen = origin.last_request();
    let expected = format!(
        r#"^\[\d{{4}}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{{3}}Z\] default "POST /old/pay\?now HTTP/1.1" 200 - 5 3 \d+ \d+ "-" "till 1.0" "77" "{}" "service.test" "{}"$"#,
        seen.header("x-request-id").unwrap(),
        origin.address
    );
    let line = log.lines(1).await.remove(0);
    assert!(Regex::new(&expected).unwrap().is_match(&line), "{line}");
}

#[tokio::test]
async fn each_way_for_a_request_to_end_has_its_status_and_flag() {
    let lab = lab().await;
    let (origin, log) = (lab.origin().manual_http(), LogFile::new(&lab, "log"));
    let mut plan = Plan::new(&lab);
    plan.cluster(cluster("dead", [lab.address()]));
    let slow = route("/slow", "api").with(json!({"route": {"timeout": "0.05s"}}));
    let all = [route("/held", "api"), route("/dead", "dead"), route("/lost", "lost"), slow];
    let format = "%REQ(:PATH)% %RESPONSE_CODE% %RESPONSE_FLAGS% %UPSTREAM_CLUSTER%";
    let manager = hcm("api").with(routes(all)).with(logs([log.text(format)]));
    let caller = plan.service(manager, cluster("api", [origin.address]));
    let _proxy = plan.start().await;

    let left = caller.start(Request::get("/held/left")).await;
    let mut abandoned = origin.next().await;
    drop(left);
    abandoned.cancelled().await;
    let cut = caller.start(Request::get("/held/cut")).await;
    drop(origin.next().await);
    cut.reply().await;
    for path in ["/dead", "/lost", "/slow", "/unknown"] {
        caller.get(path).await;
    }

    let mut lines = log.lines(6).await;
    lines.sort();
    let expected = [
        "/dead 503 UF dead",
        "/held/cut 503 UC api",
        "/held/left 0 DC api",
        "/lost 503 NC -",
        "/slow 504 UT api",
        "/unknown 404 NR -",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn a_grpc_call_is_logged_with_its_trailers() {
    let lab = lab().await;
    let (origin, log) = (lab.origin().grpc(), LogFile::new(&lab, "log"));
    let format = "%PROTOCOL% %GRPC_STATUS% %TRAILER(GRPC-STATUS)% %BYTES_RECEIVED% %BYTES_SENT% \
        %RESP(NONE?CONTENT-TYPE):11% %RESPONSE_FLAGS% 100%% %START_TIME(%s)%";
    let api = cluster("api", [origin.address]).with(http2());
    let (_proxy, caller) = serve(&lab, hcm("api").with(logs([log.text(format)])), api).await;
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();

    let before = now();
    let (messages, call) = caller.http2().stream(Request::grpc("/pay.Till/Pay")).await;
    messages.send(grpc_message("ten")).await;
    messages.finish();
    call.reply().await;

    let line = log.lines(1).await.remove(0);
    let (line, started) = line.rsplit_once(' ').unwrap();
    assert_eq!(line, "HTTP/2 OK 0 8 8 application - 100%");
    assert!((before..=now()).contains(&started.parse().unwrap()));
}

#[tokio::test]
async fn json_keeps_types_and_omits_empty_values_on_request() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let [full, sparse, text] = ["full", "sparse", "text"].map(|name| LogFile::new(&lab, name));
    let fields = json!({
        "status": "%RESPONSE_CODE%",
        "said": "%REQ(SAY)%",
        "absent": "%REQ(NONE)%",
        "message": {"line": "%RESPONSE_CODE% [%REQ(NONE)%]\n"},
        "list": [2, true, "%REQ(NONE)%"],
    });
    let all = logs([
        full.with_format(json!({"json_format": fields})),
        sparse.with_format(json!({"json_format": fields, "omit_empty_values": true})),
        text.with_format(json!({
            "text_format_source": {"inline_string": "[%REQ(NONE)%]\n"},
            "omit_empty_values": true,
        })),
    ]);
    let (_proxy, caller) =
        serve(&lab, hcm("api").with(all), cluster("api", [origin.address])).await;

    let said = r#"", "status": "\"#;
    caller.send(Request::get("/").header("say", said)).await;

    let entry = async |log: LogFile| log.lines(1).await[0].parse::<Value>().unwrap();
    assert_eq!(
        entry(full).await,
        json!({
            "status": 200,
            "said": said,
            "absent": null,
            "message": {"line": "200 [-]\n"},
            "list": [2, true, null],
        })
    );
    assert_eq!(
        entry(sparse).await,
        json!({"status": 200, "said": said, "message": {"line": "200 []\n"}, "list": [2, true]})
    );
    assert_eq!(text.lines(1).await, ["[]"]);
}

#[tokio::test]
async fn a_tcp_connection_is_logged_when_it_connects_and_when_it_ends() {
    let lab = lab().await;
    let (origin, nobody, log) = (lab.origin().manual(), lab.address(), LogFile::new(&lab, "log"));
    let format = "%RESPONSE_FLAGS% %UPSTREAM_HOST% %BYTES_RECEIVED% %BYTES_SENT% %PROTOCOL%";
    let options = json!({"access_log_options": {"flush_access_log_on_connected": true}});
    let logged = |name| tcp_proxy(name).with(logs([log.text(format)])).with(options.clone());
    let mut plan = Plan::new(&lab);
    let db = plan.service(logged("db"), cluster("db", [origin.address]));
    let dead = plan.service(logged("dead"), cluster("dead", [nobody]));
    let _proxy = plan.start().await;

    let (mut near, mut far) = (db.connect().await, origin.next().await);
    assert_eq!(log.lines(1).await, [format!("- {} 0 0 -", origin.address)]);
    near.send("query").await;
    far.expect("query").await;
    far.send("ok").await;
    drop(far);
    near.expect("ok").await;
    drop(near);
    assert_eq!(log.lines(2).await[1], format!("- {} 5 2 -", origin.address));

    assert!(!dead.echoes().await);
    assert_eq!(log.lines(3).await[2], format!("UF,URX {nobody} 0 0 -"));
}

#[tokio::test]
async fn filters_choose_entries_by_caller_server_name_metadata_and_status() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (origin, log) = (lab.origin().http(), LogFile::new(&lab, "log"));
    let cel = |expression: &str| {
        let kind = "extensions.access_loggers.filters.cel.v3.ExpressionFilter";
        json!({"extension_filter": {
            "name": "envoy.access_loggers.extension_filters.cel",
            "typed_config": typed(kind, json!({"expression": expression})),
        }})
    };
    let metadata = |when_absent: bool| {
        let matcher = json!({"filter": "kuma.routes", "path": [{"key": "route_kri"}], "value": {"null_match": {}}});
        json!({"metadata_filter": {"matcher": matcher, "match_if_key_not_found": when_absent}})
    };
    let web = cel(r#"connection.uri_san_peer_certificate == "spiffe://default/web""#);
    let missing = json!({"status_code_filter": {"comparison": {"op": "GE", "value": {"default_value": 400, "runtime_key": "k"}}}});
    let filters = [
        ("web", web.clone()),
        (
            "job",
            cel(
                r#"connection.uri_san_peer_certificate.startsWith("spiffe://default/j") && connection.requested_server_name == "api.mes""#,
            ),
        ),
        ("elsewhere", cel(r#"connection.requested_server_name == "db.mes""#)),
        ("both", json!({"and_filter": {"filters": [web, missing]}})),
        ("either", json!({"or_filter": {"filters": [metadata(false), missing]}})),
        ("all", metadata(true)),
    ];
    let all = filters.map(|(name, filter)| {
        log.text(&format!("{name} %REQ(:PATH)%")).with(json!({"filter": filter}))
    });
    let mut plan = Plan::new(&lab);
    plan.join(&mesh);
    plan.cluster(cluster("api", [origin.address]));
    let manager = hcm("api").with(routes([route("/ok", "api")])).with(logs(all));
    let port = plan.egress([mesh.chain("api.mes", [manager])]).tls("api.mes");
    let _proxy = plan.start().await;

    port.identity(&mesh.workload("web")).get("/ok").await;
    port.identity(&mesh.workload("job")).get("/a").await;
    port.identity(&mesh.workload("web")).get("/b").await;

    let expected =
        "web /ok, all /ok, job /a, either /a, all /a, web /b, both /b, either /b, all /b";
    assert_eq!(log.lines(9).await.join(", "), expected);
}

#[tokio::test]
async fn callers_that_are_denied_are_logged_by_name() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("default"));
    let (origin, log) = (lab.origin().http(), LogFile::new(&lab, "log"));
    let logged =
        logs([log.text("%REQUESTED_SERVER_NAME% %DOWNSTREAM_PEER_URI_SAN% %RESPONSE_CODE%")]);
    let mut plan = Plan::new(&lab);
    plan.join(&mesh);
    plan.cluster(cluster("api", [origin.address]));
    let manager = hcm("api").with(http_filters([http_rbac(rules([]))])).with(logged.clone());
    let port = plan.egress([
        mesh.chain("api.mes", [manager]),
        mesh.chain("db.mes", [network_rbac("db", rules([])), tcp_proxy("api").with(logged)]),
    ]);
    let (_proxy, web) = (plan.start().await, port.identity(&mesh.workload("web")));

    web.tls("api.mes").get("/").await;
    assert!(!web.tls("db.mes").echoes().await);

    let id = mesh.spiffe_id("web");
    assert_eq!(log.lines(2).await, [format!("api.mes {id} 403"), format!("db.mes {id} 0")]);
}

#[tokio::test]
async fn standard_output_gets_the_default_format_and_standard_error_its_own() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let format =
        json!({"log_format": {"text_format_source": {"inline_string": "saw %REQ(:PATH)%\n"}}});
    let all = logs([
        logger("stream.v3.StdoutAccessLog", json!({})),
        logger("stream.v3.StderrAccessLog", format),
    ]);
    let (proxy, caller) = serve(&lab, hcm("api").with(all), cluster("api", [origin.address])).await;

    caller.get("/pay").await;

    proxy.log_line(&["] \"GET /pay HTTP/1.1\" 200 - 0 ", &format!("\"{}\"", origin.address)]).await;
    proxy.log_line(&["saw /pay"]).await;
}

#[tokio::test]
async fn otlp_records_reach_a_collector_on_a_unix_socket() {
    let lab = lab().await;
    let (origin, collector) = (lab.origin().http(), Collector::start(&lab));
    let path = lab.folder().join("otel.sock");
    let (socket, address) = (UnixListener::bind(&path).unwrap(), collector.origin.address);
    tokio::spawn(async move {
        let (mut near, _) = socket.accept().await?;
        copy_bidirectional(&mut near, &mut TcpStream::connect(address).await?).await
    });
    let endpoint = json!({"endpoint": {"address": {"pipe": {"path": path}}}});
    let pair = |key, value| json!({"values": [{"key": key, "value": {"string_value": value}}]});
    let log = logger(
        "open_telemetry.v3.OpenTelemetryAccessLogConfig",
        json!({
            "grpc_service": collector_service(),
            "log_name": "MeshAccessLog",
            "body": {"string_value": "%REQ(:PATH)% %REQ(NONE)%"},
            "attributes": pair("status", "%RESPONSE_CODE%"),
            "resource_attributes": pair("kuma.mesh", "default"),
        }),
    );
    let mut plan = Plan::new(&lab);
    let on_socket = json!({"load_assignment": {"endpoints": [{"lb_endpoints": [endpoint]}]}});
    plan.cluster(collector.cluster().with(http2()).with(on_socket));
    let caller = plan.service(hcm("api").with(logs([log])), cluster("api", [origin.address]));
    let proxy = plan.start().await;

    for (count, path) in (1..).zip(["/first", "/second"]) {
        caller.get(path).await;
        let method = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
        let (resource, record) =
            collector.items(method, count, Proto::exported).await.pop().unwrap();
        assert_eq!(record.get(5).get(1).text(), format!("{path} -"));
        assert_eq!(record.attributes(6), json!({"status": "200"}));
        assert_has(
            &resource,
            json!({"log_name": "MeshAccessLog", "node_name": "default.egress", "kuma.mesh": "default"}),
        );
    }
    proxy.expect_stat("access_logs.open_telemetry_access_log.logs_written", 2).await;
}
