//! Requests and connections that pass, and the ways in which they fail.

use postern_lab::{Request, grpc_message, kuma::*};
use serde_json::json;

use super::{Trial, each};

#[tokio::test]
async fn requests_in_each_pairing_of_versions() {
    let mut trial = Trial::new().await;
    let origin = trial.origin("api");
    trial.cluster(cluster("one", [origin]).with(http1()));
    trial.cluster(cluster("two", [origin]).with(http2()));
    let ports = [trial.port(hcm("one")), trial.port(hcm("two"))];

    let facts = trial.compare(async |run| {
        for caller in ports.iter().flat_map(|port| [port.clone(), port.http2()]) {
            let get = Request::get("/a?b=%20").header("user-agent", "till/1.0 (test)");
            run.send("GET", &caller, get.header("x-twice", "1").header("x-twice", "2")).await;
            run.send("POST", &caller, Request::post("/").body("12345")).await;
            run.send("HEAD", &caller, Request::new("HEAD", "/")).await;
            run.get(&caller, "/status/503").await;
        }
        run.send("gRPC", &ports[1].http2(), Request::grpc("/grpc").body(grpc_message("a"))).await;
    });
    assert_eq!(each(&facts.await, "status"), "200 200 200 503 ".repeat(4) + "200");
}

#[tokio::test]
async fn routes_that_rewrite_edit_and_answer() {
    let mut trial = Trial::new().await;
    let origin = trial.origin("api");
    trial.cluster(cluster("api", [origin]));
    let add = |key| json!([{"header": {"key": key, "value": "1"}}]);
    let port = trial.port(hcm("api").with(json!({"normalize_path": true})).with(routes([
        route("/old", "api").with(json!({"name": "moved", "route": {"prefix_rewrite": "/new"}})),
        route("/host", "api")
            .with(json!({"route": {"auto_host_rewrite": null, "host_rewrite_literal": "other.test"}})),
        route("/edit", "api").with(json!({
            "request_headers_to_add": add("x-asked"),
            "response_headers_to_add": add("x-answered"),
            "response_headers_to_remove": ["x-origin"],
        })),
        json!({"match": {"path": "/own"}, "direct_response": {"status": 418, "body": {"inline_string": "tea"}}}),
    ])));

    let facts = trial.compare(async |run| {
        for target in ["/old/a?b", "/x/../old", "/host", "/edit", "/own", "/none"] {
            run.get(&port, target).await;
        }
    });
    assert_eq!(each(&facts.await, "status"), "200 200 200 200 418 404");
}

#[tokio::test]
async fn origins_that_are_missing_dead_or_rude() {
    let mut trial = Trial::new().await;
    let origin = trial.origin("api");
    trial.cluster(cluster("drop", [origin]));
    trial.cluster(cluster("dead", [trial.lab.address()]));
    trial.cluster(cluster("empty", [origin; 0]));
    let names = ["drop", "dead", "empty", "lost"];
    let port =
        trial.port(hcm("api").with(routes(names.map(|name| route(&format!("/{name}"), name)))));

    let facts = trial.compare(async |run| {
        for name in names {
            run.get(&port, &format!("/{name}")).await;
        }
        run.send("gRPC", &port.http2(), Request::grpc("/empty")).await;
    });
    assert_eq!(each(&facts.await, "log RESPONSE_FLAGS"), "UC UF UH NC UH");
}

#[tokio::test]
async fn tcp_connections() {
    let mut trial = Trial::new().await;
    let origin = trial.watch(trial.lab.origin().echo());
    trial.cluster(cluster("db", [origin]));
    trial.cluster(cluster("dead", [trial.lab.address()]));
    trial.cluster(cluster("empty", [origin; 0]));
    let ports = ["db", "dead", "empty", "lost"].map(|name| (name, trial.port(tcp_proxy(name))));

    let facts = trial.compare(async |run| {
        for (name, port) in &ports {
            run.echo(name, port).await;
        }
    });
    assert_eq!(each(&facts.await, "log RESPONSE_FLAGS"), "- UF,URX UH NC");
}
