//! Where postern's process and admin port say more than Envoy's, or show less.

use std::{fs, process::Command};

use postern_lab::{Ca, Lab, Outcome, Request, eventually, kuma::*, within};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Value, json};

use super::{lab, service_at};
use crate::plan::serve;

/// With no way to find a proxy but what `environment` gives it.
async fn execute(lab: &Lab, arguments: &[&str], environment: &[(&str, &str)]) -> Outcome {
    let mut command = Command::new(&lab.program.path);
    command.args(arguments).env_clear().envs(environment.iter().copied());
    let run = tokio::task::spawn_blocking(move || command.output().unwrap());
    let output = within("the command to end", run).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[tokio::test]
async fn the_version_names_postern_and_the_envoy_that_it_stands_in_for() {
    let lab = lab().await;
    let version =
        async |named| execute(&lab, &["--version"], &[("POSTERN_ENVOY_VERSION", named)]).await;
    let own = format!("version: postern-{}", env!("CARGO_PKG_VERSION"));

    assert!(version("").await.stdout.contains(&format!("{own}/1.38.2/")));
    assert!(version("v1.39.0\n").await.stdout.contains(&format!("{own}/1.39.0/")));
    let refused = version("1.39/0").await;
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("POSTERN_ENVOY_VERSION"));
}

#[tokio::test]
async fn there_is_a_worker_for_each_cpu_that_the_process_may_use() {
    let lab = lab().await;
    let all = sched_getaffinity(None).unwrap();
    let mut one = CpuSet::new();
    one.set((0..CpuSet::MAX_CPU).find(|cpu| all.is_set(*cpu)).unwrap());

    for (cpus, expected) in [(all, std::thread::available_parallelism().unwrap().get()), (one, 1)] {
        // A child inherits the affinity of the thread that starts it.
        sched_setaffinity(None, &cpus).unwrap();
        let launch = lab.launch().default_workers().flags(["--cpuset-threads"]);
        let proxy = launch.start(lab.bootstrap()).await;
        assert_eq!(proxy.stat("server.concurrency").await, Some(expected as u64));
    }
    sched_setaffinity(None, &all).unwrap();
}

#[tokio::test]
async fn a_web_page_cannot_give_orders() {
    let lab = lab().await;
    let proxy = lab.start(lab.bootstrap()).await;

    let order = Request::post("/healthcheck/fail").header("origin", "https://page.test");

    assert_eq!(proxy.admin.send(order).await.status, 403);
    assert!(proxy.is_ready().await);
}

#[tokio::test]
async fn a_new_log_level_takes_effect() {
    let lab = lab().await;
    let bootstrap = lab.bootstrap();
    let proxy = lab.launch().flags(["--log-level", "error"]).start(bootstrap).await;

    for order in ["/healthcheck/fail", "/logging?level=info", "/healthcheck/ok"] {
        proxy.admin.send(Request::post(order)).await;
    }

    proxy.log_line(&["INFO", "failing=false"]).await;
    assert!(!proxy.log().contains("failing=true"));
}

#[tokio::test]
async fn sigterm_lets_requests_in_flight_finish() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;
    let mut open = Vec::new();
    for caller in [caller.clone(), caller.http2()] {
        open.push((caller.start(Request::get("/")).await, origin.next().await));
    }

    proxy.terminate();
    eventually("the port to close", async || caller.try_connect().await.is_err()).await;

    assert_eq!(proxy.admin.get("/ready").await.text(), "DRAINING\n");
    for (call, mut exchange) in open {
        exchange.respond(200, &[], "late");
        assert_eq!(call.reply().await.text(), "late");
    }
    assert_eq!(proxy.exited().await.code(), Some(0));
}

#[tokio::test]
async fn no_report_shows_a_token_or_the_settings_of_an_unknown_extension() {
    let lab = lab().await;
    let header = json!({"header": {"key": "X-Api-Key", "value": "hush-header"}});
    let keyed = route("/", "api").with(json!({"request_headers_to_add": [header]}));
    let optional = |config| json!({"name": "extra", "is_optional": true, "typed_config": config});
    let mut manager = hcm("api").with(routes([keyed]));
    for config in [
        json!({"@type": "type.googleapis.com/vendor.Filter", "password": "hush-unknown"}),
        json!({
            "@type": "type.googleapis.com/xds.type.v3.TypedStruct",
            "type_url": "type.googleapis.com/vendor.Other",
            "value": {"password": "hush-struct"},
        }),
    ] {
        manager["http_filters"].as_array_mut().unwrap().insert(0, optional(config));
    }
    let silent_plane = cluster("ads_cluster", [lab.address()]);
    let bootstrap = (lab.bootstrap().listener(listener(lab.address(), [chain([manager])])))
        .ads_through(silent_plane, Xds::Delta, Some("hush-token"));
    let proxy = lab.launch().spawn(bootstrap);
    eventually("the admin port", async || proxy.admin.try_get("/ready").await.is_ok()).await;

    let dump = proxy.admin.get("/config_dump?include_eds").await;
    for shown in ["authorization", "X-Api-Key", "vendor.Filter", "TypedStruct"] {
        assert!(dump.text().contains(shown), "{shown}");
    }
    for route in ["/config_dump?include_eds", "/server_info", "/clusters", "/status"] {
        assert!(!proxy.admin.get(route).await.text().contains("hush"), "{route}");
    }
}

#[tokio::test]
async fn failures_are_counted_by_service_and_cause_and_names_stay_text() {
    let lab = lab().await;
    let name = "pay.example\"} 1\nforged";
    let (proxy, caller) = serve(&lab, hcm(name), cluster(name, [lab.address()])).await;
    for _ in 0..25 {
        assert_eq!(caller.get("/").await.status, 503);
    }

    let scrape = proxy.admin.get("/stats/prometheus").await;
    let label = r#""pay.example\"} 1\nforged""#;
    for line in [
        format!(
            r#"postern_service_failures{{postern_service={label},postern_cause="connect_refused"}} 25"#
        ),
        format!("envoy_cluster_upstream_cx_connect_fail{{envoy_cluster_name={label}}} 25"),
    ] {
        assert!(scrape.text().lines().any(|it| it == line), "{line} in {}", scrape.text());
    }
    for route in ["/stats/prometheus", "/stats", "/clusters", "/status"] {
        assert!(!proxy.admin.get(route).await.text().contains("\nforged"), "{route}");
    }
}

#[tokio::test]
async fn hosts_that_callers_make_up_do_not_become_labels() {
    let lab = lab().await;
    let proxy = lab.run([service_at("api", lab.address(), json!({}))]).await;
    for host in ["one", "two", "three"] {
        assert_eq!(proxy.get(&format!("http://{host}.test/")).await.status, 403);
    }

    let stats = proxy.stats().await;
    let failures = stats.iter().filter(|(name, _)| name.contains(".failures."));
    assert_eq!(Vec::from_iter(failures.map(|(_, count)| *count)), [3]);
}

#[tokio::test]
async fn a_tag_that_cannot_be_compiled_is_a_warning() {
    let lab = lab().await;
    let tags = json!([{"tag_name": "twice", "regex": r"((a)\2)"}]);
    let proxy =
        lab.start(lab.bootstrap().with(json!({"stats_config": {"stats_tags": tags}}))).await;

    proxy.log_line(&["warning: regex", "needs backtracking"]).await;
}

#[tokio::test]
async fn status_shows_endpoints_health_certificates_and_the_last_error() {
    let lab = lab().await;
    let (ca, dead, marked) = (Ca::new("vendor"), lab.address(), lab.address());
    let stale = own_certificate(&ca.issue_expired(&["client.test"]));
    let api = cluster("api", [Endpoint::from(dead), Endpoint::from(marked).unhealthy()])
        .with(secured(upstream_tls("api.test", &ca).with(stale)));
    let (proxy, caller) = serve(&lab, hcm("api"), api).await;
    caller.get("/").await;
    let admin = proxy.admin.address.to_string();

    let printed = execute(&lab, &["status", "--admin", &admin], &[]).await.stdout;
    for part in [
        "\nservice api\n".to_owned(),
        format!("  endpoint     {dead}: healthy\n"),
        format!("  endpoint     {marked}: marked unhealthy\n"),
        "  certificate  client.test: EXPIRED ".to_owned(),
        "  failures     connect_refused 1\n".to_owned(),
        format!(", at {dead}\n"),
    ] {
        assert!(printed.contains(&part), "{part} in {printed}");
    }

    let printed = execute(&lab, &["status", "--admin", &admin, "--format", "json"], &[]).await;
    let api = &serde_json::from_str::<Value>(&printed.stdout).unwrap()["services"][0];
    assert_eq!(api["failures"], json!({"connect_refused": 1}));
    assert_eq!(api["last_error"]["endpoint"], dead.to_string());
}

#[tokio::test]
async fn status_finds_the_socket_of_the_proxy_that_kuma_dp_started_last() {
    let lab = lab().await;
    let lay_out = |folder: &str| {
        let socket = lab.folder().join(folder).join("kuma-envoy-admin.sock");
        let mut bootstrap = lab.bootstrap().cluster(cluster("api", [lab.address()]));
        bootstrap.json["admin"]["address"] = json!({"pipe": {"path": socket, "mode": 0o600}});
        (lab.file(&format!("{folder}/bootstrap.yaml"), bootstrap.json.to_string()), socket)
    };
    let (left_behind, _) = lay_out("kuma-dp-999");
    fs::File::open(left_behind).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let (bootstrap, socket) = lay_out("kuma-dp-123");
    let _proxy = lab.launch().spawn_file(&bootstrap, lab.address());

    let by_flag = ["status", "--admin", socket.to_str().unwrap()];
    let finds = async |arguments, environment: &[_]| {
        execute(&lab, arguments, environment).await.stdout.contains("service api")
    };
    eventually("the socket", async || finds(&by_flag[..], &[]).await).await;
    assert!(finds(&["status"], &[("TMPDIR", lab.folder().to_str().unwrap())]).await);
    let folder = bootstrap.parent().unwrap().to_str().unwrap();
    assert!(finds(&["status"], &[("KUMA_DATAPLANE_RUNTIME_WORK_DIR", folder)]).await);
}

#[tokio::test]
async fn status_says_what_it_could_not_reach() {
    let lab = lab().await;
    let stranger = lab.origin().http_script(async |mut exchange| exchange.respond(404, &[], ""));

    for (address, why) in
        [(lab.address(), "refused"), (stranger.address, "not postern's admin port")]
    {
        let outcome = execute(&lab, &["status", "--admin", &address.to_string()], &[]).await;
        assert_eq!(outcome.code, Some(1));
        assert!(outcome.stderr.contains(&address.to_string()) && outcome.stderr.contains(why));
    }
}
