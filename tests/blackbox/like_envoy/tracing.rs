//! Tracing with OpenTelemetry, Zipkin and Datadog: sampling, propagation and spans.

use bytes::Bytes;
use postern_lab::{Caller, Lab, Origin, Proxy, Request, SeenRequest, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::{plan::Plan, telemetry::*};

const EXPORT: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// A proxy that traces one service, whose origin fails requests for `/broken`.
struct Traced {
    proxy: Proxy,
    caller: Caller,
    origin: Origin,
    collector: Collector,
}

impl Traced {
    async fn start(lab: &Lab, tracing: Value, protocol: Value) -> Self {
        let origin = lab.origin().http_script(async |mut exchange| {
            let status = if exchange.request.target == "/broken" { 500 } else { 200 };
            exchange.respond(status, &[], "done");
        });
        let (mut plan, collector) = (Plan::new(lab), Collector::start(lab));
        plan.cluster(collector.cluster().with(protocol));
        plan.cluster(cluster("api", [origin.address]));
        let caller = plan.egress([chain([hcm("api").with(tracing)])]);
        Self { proxy: plan.start().await, caller, origin, collector }
    }

    async fn open_telemetry(lab: &Lab, settings: Value) -> Self {
        let config = json!({"grpc_service": collector_service(), "service_name": "egress-1"});
        Self::start(lab, tracing("OpenTelemetryConfig", config, settings), http2()).await
    }

    async fn zipkin(lab: &Lab, config: Value) -> Self {
        let defaults = json!({
            "collector_cluster": "collector",
            "collector_endpoint": "/api/v2/spans",
            "collector_endpoint_version": "HTTP_JSON",
            "collector_hostname": "zipkin.test:9411",
        });
        Self::start(lab, tracing("ZipkinConfig", defaults.with(config), json!({})), http1()).await
    }

    /// Gives the request as the origin saw it.
    async fn call(&self, target: &str, headers: &[(&str, &str)]) -> SeenRequest {
        let add = |request: Request, (name, value): &(&str, &str)| request.header(name, value);
        self.caller.send(headers.iter().fold(Request::get(target), add)).await;
        self.origin.last_request()
    }
}

fn traceparent(seen: &SeenRequest) -> [String; 4] {
    let parts: Vec<_> = seen.header("traceparent").unwrap().split('-').map(String::from).collect();
    parts.try_into().unwrap()
}

#[tokio::test]
async fn open_telemetry_continues_a_callers_trace_with_envoys_tags_and_custom_ones() {
    let lab = lab().await;
    let tags = json!({"custom_tags": [
        {"tag": "kuma.mesh", "literal": {"value": "default"}},
        {"tag": "team", "request_header": {"name": "x-team", "default_value": "none"}},
        {"tag": "tier", "request_header": {"name": "x-tier", "default_value": "free"}},
    ]});
    let traced = Traced::open_telemetry(&lab, tags).await;

    let parent = format!("00-{TRACE}-{PARENT}-01");
    let headers = [("traceparent", &*parent), ("tracestate", "a=b"), ("x-team", "red")];
    let seen = traced.call("/broken", &headers).await;

    let (resource, span) = traced.collector.items(EXPORT, 1, Proto::exported).await.remove(0);
    assert_eq!(resource["service.name"], "egress-1");
    assert_eq!(traceparent(&seen), ["00", TRACE, &span.get(2).hex(), "01"]);
    assert_eq!(seen.header("tracestate"), Some("a=b"));
    assert_eq!(
        [span.get(1).hex(), span.get(4).hex(), span.get(5).text()],
        [TRACE, PARENT, "ingress"]
    );
    assert_eq!((span.get(6).number(), span.get(15).get(3).number()), (2, 2), "a server's error");
    assert!(span.get(7).number() < span.get(8).number());
    let expected = json!({
        "http.url": "http://service.test/broken",
        "http.method": "GET",
        "http.status_code": "500",
        "response_size": "4",
        "upstream_cluster": "api",
        "node_id": "default.egress",
        "guid:x-request-id": seen.header("x-request-id"),
        "error": "true",
        "kuma.mesh": "default",
        "team": "red",
        "tier": "free",
    });
    assert_has(&span.attributes(9), expected);
    traced.proxy.expect_stat("tracing.opentelemetry.spans_sent", 1).await;
}

#[tokio::test]
async fn the_call_to_the_origin_can_be_a_span_of_its_own() {
    let lab = lab().await;
    let service = json!({"http_service": {
        "http_uri": {"uri": "http://otel.test/v1/traces", "cluster": "collector", "timeout": "10s"},
    }});
    let spawning = tracing("OpenTelemetryConfig", service, json!({"spawn_upstream_span": true}));
    let traced = Traced::start(&lab, spawning, http1()).await;

    let [_, trace, parent, _] = traceparent(&traced.call("/", &[]).await);

    let spans = traced.collector.items("/v1/traces", 2, Proto::exported).await;
    let [(_, client), (_, server)] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!([client.get(1).hex(), client.get(2).hex()], [trace, parent]);
    assert_eq!((client.get(5).text(), client.get(6).number()), ("router api egress".into(), 3));
    assert_eq!(client.attributes(9)["upstream_address"], traced.origin.address.to_string());
    assert_eq!([client.get(4).hex(), server.get(4).hex()], [server.get(2).hex(), String::new()]);
}

#[tokio::test]
async fn sampling_follows_the_request_id_unless_the_caller_has_declined() {
    let lab = lab().await;
    let shares = json!({"random_sampling": {"value": 25}, "overall_sampling": {"value": 50}});
    let traced = Traced::open_telemetry(&lab, shares).await;
    let id = |lot: u32, mark| format!("{lot:08x}-0000-{mark}000-8000-000000000000");
    let (kept, dropped) = (format!("00-{TRACE}-{PARENT}-01"), format!("00-{TRACE}-{PARENT}-00"));
    let (plain, asks) = (("x-plain", "1"), ("x-client-trace-id", "1"));

    for (lot, header, mark, flags) in [
        (2500, plain, '4', "00"),
        (5000, asks, '4', "00"),
        (0, ("traceparent", &dropped), '9', "00"),
        (2499, plain, '9', "01"),
        (4999, asks, 'b', "01"),
        (9999, ("traceparent", &kept), '4', "00"),
        (1, ("traceparent", &kept), '9', "01"),
    ] {
        let seen = traced.call("/", &[("x-request-id", &id(lot, '4')), header]).await;
        assert_eq!(seen.header("x-request-id"), Some(&*id(lot, mark)));
        assert_eq!(traceparent(&seen)[3], flags, "for the lot {lot}");
    }

    let spans = traced.collector.items(EXPORT, 3, Proto::exported).await;
    let ids: Vec<_> =
        spans.iter().map(|(_, it)| it.attributes(9)["guid:x-request-id"].take()).collect();
    assert_eq!(ids, [id(2499, '9'), id(4999, 'b'), id(1, '9')]);
    for (reason, count) in [("random_sampling", 3), ("client_enabled", 1), ("not_traceable", 3)] {
        traced.proxy.expect_stat(&format!("http.api.tracing.{reason}"), count).await;
    }
}

#[tokio::test]
async fn an_outbound_listeners_span_is_a_clients() {
    let lab = lab().await;
    let (mut plan, origin, collector) =
        (Plan::new(&lab), lab.origin().http(), Collector::start(&lab));
    plan.cluster(collector.cluster().with(http2()));
    let tracer =
        tracing("OpenTelemetryConfig", json!({"grpc_service": collector_service()}), json!({}));
    let caller = plan.service(hcm("api").with(tracer), cluster("api", [origin.address]));
    let _proxy = plan.start().await;

    caller.get("/").await;

    let (_, span) = collector.items(EXPORT, 1, Proto::exported).await.remove(0);
    assert_eq!((span.get(5).text(), span.get(6).number()), ("egress service.test".into(), 3));
}

fn json_list(body: Bytes) -> Vec<Value> {
    serde_json::from_slice(&body).unwrap()
}

#[tokio::test]
async fn zipkin_starts_wide_traces_and_shares_a_callers_span() {
    let lab = lab().await;
    let traced = Traced::zipkin(&lab, json!({"trace_id_128bit": true})).await;

    let root = traced.call("/", &[]).await;
    let single = format!("{TRACE}-{PARENT}-1-00000000000000aa");
    assert_eq!(traced.call("/", &[("b3", &single)]).await.header("b3"), Some(&*single));

    let spans = traced.collector.items("/api/v2/spans", 2, json_list).await;
    assert_eq!(root.header("x-b3-traceid").map(str::len), Some(32));
    assert_eq!(root.header("x-b3-sampled"), Some("1"));
    let expected = json!({
        "traceId": root.header("x-b3-traceid"),
        "id": root.header("x-b3-spanid"),
        "parentId": null,
        "kind": "SERVER",
        "name": "service.test",
        "localEndpoint": {"serviceName": "egress"},
        "tags": {"http.status_code": "200", "error": null},
    });
    assert_has(&spans[0], expected);
    let shared =
        json!({"traceId": TRACE, "id": PARENT, "parentId": "00000000000000aa", "shared": true});
    assert_has(&spans[1], shared);
    assert_eq!(traced.collector.origin.last_request().host, "zipkin.test:9411");
}

#[tokio::test]
async fn zipkin_can_make_a_child_span_and_send_it_as_protobuf() {
    let lab = lab().await;
    let config = json!({"shared_span_context": false, "collector_endpoint_version": "HTTP_PROTO"});
    let traced = Traced::zipkin(&lab, config).await;

    let seen = traced.call("/", &[("x-b3-traceid", TRACE), ("x-b3-spanid", PARENT)]).await;

    assert_eq!(seen.header("x-b3-traceid"), Some(TRACE));
    assert_eq!(seen.header("x-b3-parentspanid"), Some(PARENT));
    assert_ne!(seen.header("x-b3-spanid").unwrap(), PARENT);
    let span =
        traced.collector.items("/api/v2/spans", 1, |body| Proto(body).all(1)).await.remove(0);
    assert_eq!([span.get(1).hex(), span.get(5).text()], [TRACE, "service.test"]);
    assert_eq!((span.get(4).number(), span.get(8).get(1).text()), (2, "egress".into()));
    let tags: Value =
        span.all(11).iter().map(|tag| (tag.get(1).text(), tag.get(2).text())).collect();
    assert_eq!(tags["http.method"], "GET");
}

#[tokio::test]
async fn datadog_gets_every_trace_with_its_priority() {
    let lab = lab().await;
    let config = json!({"collector_cluster": "collector", "service_name": "egress-1"});
    let never = tracing("DatadogConfig", config, json!({"random_sampling": {"value": 0}}));
    let traced = Traced::start(&lab, never, http1()).await;

    let context = [
        ("x-datadog-trace-id", "123"),
        ("x-datadog-parent-id", "456"),
        ("x-datadog-sampling-priority", "2"),
    ];
    let (child, root) = (traced.call("/broken", &context).await, traced.call("/", &[]).await);

    let chunks = |mut body| message_pack(&mut body).as_array().unwrap().clone();
    let traces = traced.collector.items("/v0.4/traces", 2, chunks).await;
    let number = |seen: &SeenRequest, name| seen.header(name).unwrap().parse::<u64>().unwrap();
    let span_id = number(&child, "x-datadog-parent-id");
    let expected = json!({
        "service": "egress-1",
        "name": "envoy.proxy",
        "resource": "ingress",
        "trace_id": 123,
        "span_id": span_id,
        "parent_id": 456,
        "error": 1,
        "meta": {"http.status_code": "500"},
        "metrics": {"_sampling_priority_v1": 2.0},
    });
    assert_has(&traces[0][0], expected);
    assert_eq!(
        traceparent(&child),
        ["00", &format!("{:032x}", 123), &format!("{span_id:016x}"), "01"]
    );
    assert_eq!(root.header("x-datadog-sampling-priority"), Some("-1"));
    let unsampled = json!({
        "trace_id": number(&root, "x-datadog-trace-id"),
        "parent_id": 0,
        "metrics": {"_sampling_priority_v1": -1.0},
    });
    assert_has(&traces[1][0], unsampled);
}
