//! The admin routes that report on the proxy, and the flags that kuma-dp starts it with.

use postern_lab::{Ca, Caller, Proxy, Request, eventually, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::{Plan, serve};

pub(crate) async fn get_json(proxy: &Proxy, target: &str) -> Value {
    let reply = proxy.admin.get(target).await;
    assert_eq!((reply.status, reply.header("content-type")), (200, Some("application/json")));
    serde_json::from_slice(&reply.body).unwrap()
}

#[tokio::test]
async fn it_starts_with_the_flags_of_kuma_dp_and_reports_them() {
    let lab = lab().await;
    let flags = "--drain-time-s 30 --drain-strategy immediate --log-level warning \
                 --component-log-level upstream:debug --cpuset-threads";
    let proxy = lab.launch().workers(3).flags(flags.split(' ')).start(lab.bootstrap()).await;

    let info = get_json(&proxy, "/server_info").await;
    let options = &info["command_line_options"];
    assert_eq!(
        json!([options["concurrency"], options["drain_time"], options["log_level"]]),
        json!([3, "30s", "warning"])
    );
    assert_eq!(json!([info["state"], info["node"]["id"]]), json!(["LIVE", "default.egress"]));

    let printed = lab.program.execute(["--version"]).await.stdout;
    let build = printed.split_once("version: ").unwrap().1.trim();
    assert_eq!(build.split('/').count(), 5);
    assert_eq!(info["version"], build);
}

#[tokio::test]
async fn validating_a_bootstrap_binds_nothing_and_tells_good_from_bad() {
    let lab = lab().await;
    let taken = lab.origin().echo();
    let good = lab.bootstrap().listener(listener(taken.address, [chain([tcp_proxy("api")])]));
    let good = good.cluster(cluster("api", [lab.address()]));
    let bad = good.clone().with(json!({"admin": {"adress": {}}}));
    let validate = async |name, bootstrap: Bootstrap| {
        let file = lab.file(name, bootstrap.json.to_string());
        lab.program.execute(["--mode", "validate", "-c", file.to_str().unwrap()]).await
    };

    let outcome = validate("good.json", good).await;
    assert_eq!(outcome.code, Some(0));
    assert!(outcome.stdout.ends_with("good.json' OK\n"), "{outcome:?}");
    let outcome = validate("bad.json", bad).await;
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.contains("adress"), "{outcome:?}");
}

#[tokio::test]
async fn only_a_post_changes_anything() {
    let lab = lab().await;
    let proxy = lab.start(lab.bootstrap()).await;

    for path in
        ["/healthcheck/fail", "/healthcheck/ok", "/drain_listeners", "/quitquitquit", "/logging"]
    {
        let reply = proxy.admin.get(path).await;
        assert_eq!((reply.status, reply.text()), (405, "Method GET not allowed, POST required."));
    }
    assert_eq!(proxy.admin.get("/nothing").await.status, 404);
    assert_eq!(proxy.admin.get("/ready").await.text(), "LIVE\n");
}

#[tokio::test]
async fn the_log_level_can_be_changed() {
    let lab = lab().await;
    let proxy = lab.start(lab.bootstrap()).await;
    let post = async |target| proxy.admin.send(Request::post(target)).await;

    assert!(post("/logging").await.text().contains(": info\n"));
    assert_eq!(post("/logging?level=debug").await.status, 200);
    for wrong in ["/logging?level=loud", "/logging?nobody=info"] {
        assert_eq!(post(wrong).await.status, 400);
    }
    let listing = post("/logging").await;
    assert!(listing.text().starts_with("active loggers:\n"));
    assert!(listing.text().contains(": debug\n") && !listing.text().contains(": info\n"));
}

#[tokio::test]
async fn clusters_show_their_limits_and_the_health_of_each_host() {
    let lab = lab().await;
    let (up, down) = (lab.address(), lab.address());
    let hosts = [Endpoint::from(up).weight(3), Endpoint::from(down).priority(1).unhealthy()];
    let api = cluster("api", hosts).with(thresholds(json!({"max_requests": 7})));
    let (proxy, _) = serve(&lab, hcm("api"), api).await;

    let text = proxy.admin.get("/clusters").await;
    for line in [
        "api::observability_name::api".to_owned(),
        "api::default_priority::max_requests::7".to_owned(),
        "api::added_via_api::false".to_owned(),
        format!("api::{up}::health_flags::healthy"),
        format!("api::{up}::weight::3"),
        format!("api::{down}::health_flags::/failed_eds_health"),
        format!("api::{down}::priority::1"),
    ] {
        assert!(text.text().lines().any(|it| it == line), "no {line} in {}", text.text());
    }

    let api = &get_json(&proxy, "/clusters?format=json").await["cluster_statuses"][0];
    assert_eq!(api["circuit_breakers"]["thresholds"][0]["max_requests"], 7);
    let hosts = api["host_statuses"].as_array().unwrap().iter();
    let hosts = hosts.map(|it| json!([it["address"], it["health_status"], it["priority"]]));
    assert_eq!(
        Value::from_iter(hosts),
        json!([
            [socket_address(up), {"eds_health_status": "HEALTHY"}, null],
            [socket_address(down), {"eds_health_status": "UNHEALTHY"}, 1],
        ])
    );
}

#[tokio::test]
async fn listeners_are_listed_with_their_addresses() {
    let lab = lab().await;
    let (proxy, Caller { address, .. }) =
        serve(&lab, hcm("api"), cluster("api", [lab.address()])).await;

    let name = format!("outbound:{address}");
    assert_eq!(proxy.admin.get("/listeners").await.text(), format!("{name}::{address}\n"));
    assert_eq!(
        get_json(&proxy, "/listeners?format=json").await,
        json!({"listener_statuses": [{"name": name, "local_address": socket_address(address)}]})
    );
}

#[tokio::test]
async fn certificates_are_listed_with_their_names_and_expiry() {
    let lab = lab().await;
    let (mesh, ca) = (Mesh::builtin("default"), Ca::new("vendor"));
    let mut plan = Plan::new(&lab);
    plan.join(&mesh);
    plan.egress([mesh.chain("api.mes", [hcm("api")])]);
    let stale = own_certificate(&ca.issue_expired(&["client.test"]));
    let tls = upstream_tls("api.test", &ca).with(stale);
    plan.cluster(cluster("api", [lab.address()]).with(secured(tls)));
    let proxy = plan.start().await;

    let listed = get_json(&proxy, "/certs").await;
    let days_left = |name: Value| {
        let mut all = listed["certificates"].as_array().unwrap().iter();
        let found = all.find(|it| it["cert_chain"][0]["subject_alt_names"][0] == name).unwrap();
        assert!(found["ca_cert"][0]["expiration_time"].as_str().unwrap().ends_with('Z'));
        found["cert_chain"][0]["days_until_expiration"].as_str().unwrap().parse::<u64>().unwrap()
    };
    assert!(days_left(json!({"uri": mesh.spiffe_id("zone-egress")})) > 0);
    assert_eq!(days_left(json!({"dns": "client.test"})), 0);
    proxy.expect_stat("server.days_until_first_cert_expiring", 0).await;
}

#[tokio::test]
async fn the_dump_has_the_configuration_and_no_private_key() {
    let lab = lab().await;
    let identity = Ca::new("mesh").issue(&["egress.test"]);
    let api = cluster("api", [lab.address()]).with(json!({
        "connect_timeout": "1.500s",
        "dns_lookup_family": "V4_ONLY",
        "common_lb_config": {"healthy_panic_threshold": {"value": 12.5}},
        "circuit_breakers": {"thresholds": [{"max_retries": 0, "track_remaining": true}]},
        "metadata": {"filter_metadata": {"x": {"all": [1, "two", false, null, {"five": 5.5}]}}},
    }));
    let mut plan = Plan::new(&lab);
    plan.secrets([identity_secret("own", &identity)]);
    plan.port(chain([hcm("api")]).with(secured(downstream_tls(&identity))));
    plan.cluster(api.clone());
    let proxy = plan.start().await;

    let dump = get_json(&proxy, "/config_dump?include_eds=true").await;
    let section = |name: &str| {
        let url = format!("type.googleapis.com/envoy.admin.v3.{name}ConfigDump");
        dump["configs"].as_array().unwrap().iter().find(|it| it["@type"] == url).unwrap()
    };
    assert_eq!(section("Bootstrap")["bootstrap"]["node"]["id"], "default.egress");
    let dumped = &section("Clusters")["static_clusters"][0]["cluster"];
    for field in
        ["connect_timeout", "dns_lookup_family", "common_lb_config", "circuit_breakers", "metadata"]
    {
        assert_eq!(dumped[field], api[field]);
    }
    let endpoints = &section("Endpoints")["static_endpoint_configs"][0]["endpoint_config"];
    assert_eq!(endpoints["cluster_name"], "api");
    assert_eq!(section("Routes")["static_route_configs"][0]["route_config"]["name"], "api");

    let chain = &section("Listeners")["static_listeners"][0]["listener"]["filter_chains"][0];
    let tls = &chain["transport_socket"]["typed_config"]["common_tls_context"];
    let secret = &section("Secrets")["static_secrets"][0]["secret"];
    let redacted = json!({"inline_bytes": "W3JlZGFjdGVkXQ=="});
    for pair in [&tls["tls_certificates"][0], &secret["tls_certificate"]] {
        assert_eq!(pair["certificate_chain"], inline(&identity.chain));
        assert_eq!(pair["private_key"], redacted);
    }
    assert!(!dump.to_string().contains(&inline(&identity.key).to_string()));

    assert!(!proxy.admin.get("/config_dump").await.text().contains("EndpointsConfigDump"));
    let secrets = get_json(&proxy, "/config_dump?resource=static_secrets").await;
    assert_eq!(secrets["configs"][0]["name"], "own");
    assert_eq!(proxy.admin.get("/config_dump?resource=nothing").await.status, 404);
}

#[tokio::test]
async fn requests_to_the_admin_port_can_be_logged() {
    let lab = lab().await;
    let path = lab.folder().join("admin.log");
    let file = typed("extensions.access_loggers.file.v3.FileAccessLog", json!({"path": path}));
    let log = json!({"name": "envoy.access_loggers.file", "typed_config": file});
    let proxy = lab.start(lab.bootstrap().with(json!({"admin": {"access_log": [log]}}))).await;

    proxy.admin.send(Request::post("/healthcheck/ok?why").header("user-agent", "probe")).await;

    eventually("the line", async || {
        let lines = std::fs::read_to_string(&path).unwrap_or_default();
        lines.lines().any(|line| {
            line.contains(r#"Z] "POST /healthcheck/ok?why HTTP/1.1" 200 - 0 3 "#)
                && line.ends_with(r#""probe" "-" "service.test" "-""#)
        })
    })
    .await;
}
