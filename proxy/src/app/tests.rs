//! Panics in a running proxy. Only a test build has traps, so each test starts this very program as
//! its proxy.

use std::{env, fs, process};

use postern_lab::{Caller, Lab, Launch, Program, Proxy, Request, eventually, kuma::*};
use serde_json::json;

const ARGUMENTS: &str = "POSTERN_ARGUMENTS";

/// In the proxy's process it does not return.
fn become_the_proxy_if_asked() {
    if let Ok(arguments) = env::var(ARGUMENTS) {
        let run = || crate::cli::main(["postern"].into_iter().chain(arguments.lines()));
        // This thread has a runtime already.
        let code = std::thread::scope(|scope| scope.spawn(run).join().unwrap());
        process::exit((code != process::ExitCode::SUCCESS).into());
    }
}

async fn lab() -> Lab {
    become_the_proxy_if_asked();
    Lab::new(Program::postern(env::current_exe().unwrap())).await
}

fn trapped<'a>(lab: &'a Lab, place: &str) -> Launch<'a> {
    let test = std::thread::current().name().unwrap().to_owned();
    let script =
        format!(r#"{ARGUMENTS}=$(printf '%s\n' "$@") exec "$0" --exact {test} --nocapture"#);
    lab.launch().env("POSTERN_TRAP", place).under(["sh", "-c", &script])
}

/// Empties the log too, since the lab fails a test whose proxy has logged a panic.
async fn expect_panics(lab: &Lab, proxy: &Proxy, count: usize) {
    let lines = async || proxy.log().matches("a task panicked at proxy/src/").count() == count;
    eventually("a line for each panic", lines).await;
    assert!(!proxy.log().contains("secret"));
    let files = fs::read_dir(lab.folder()).unwrap().map(|file| file.unwrap().path());
    files.filter(|it| it.extension().unwrap() == "log").for_each(|it| fs::write(it, "").unwrap());
}

#[tokio::test]
async fn a_panic_ends_its_own_connection_or_stream_and_leaves_no_count_wrong() {
    let lab = lab().await;
    let (origin, web, dead) = (lab.origin().http(), lab.address(), lab.address());
    let is_bad = json!({"url_path": {"path": {"exact": "/bad"}}});
    let policy = json!({"permissions": [is_bad], "principals": [anyone()]});
    let access = http_rbac(json!({"rules": {"action": "DENY", "policies": {"bad": policy}}}));
    let limit =
        json!({"name": "a", "static_layer": {"overload.global_downstream_max_connections": 4}});
    let bootstrap = (lab.bootstrap().with(json!({"layered_runtime": {"layers": [limit]}})))
        .listener(listener(web, [chain([hcm("api").with(http_filters([access]))])]))
        .listener(listener(dead, [chain([tcp_proxy("dead")])]))
        .clusters([cluster("api", [origin.address]), cluster("dead", [lab.address()])]);
    // The trap is where a failure is recorded, under a lock.
    let proxy = trapped(&lab, "failure").start(bootstrap).await;
    let web = Caller::to(web);
    let (mut bystander, mut multiplexed) = (web.client().await, web.http2().client().await);

    // More rounds than there are places for connections.
    for _ in 0..5 {
        assert!(web.try_get("/bad").await.is_err());
        assert!(multiplexed.try_send(Request::get("/bad")).await.is_err());
        assert!(!Caller::to(dead).echoes().await);
        assert_eq!(bystander.get("/").await.status, 200);
        assert_eq!(multiplexed.get("/").await.status, 200);
        proxy.expect_stat("server.total_connections", 2).await;
    }

    assert_eq!(web.get("/").await.status, 200);
    proxy.expect_stat("server.envoy_bug_failures", 15).await;
    proxy.expect_stat("http.api.downstream_rq_active", 0).await;
    proxy.expect_stat("http.api.downstream_cx_active", 2).await;
    proxy.expect_stat("cluster.dead.upstream_cx_active", 0).await;
    expect_panics(&lab, &proxy, 15).await;
}

#[tokio::test]
async fn the_process_ends_with_a_worker() {
    let lab = lab().await;
    let proxy = trapped(&lab, "worker").start(lab.bootstrap()).await;

    let _answered_or_not = proxy.admin.try_send(Request::post("/healthcheck/fail")).await;

    assert_eq!(proxy.exited().await.code(), Some(1));
    proxy.log_line(&["error: a worker has panicked"]).await;
    expect_panics(&lab, &proxy, 1).await;
}

#[tokio::test]
async fn the_process_ends_with_its_xds_client() {
    let lab = lab().await;
    let proxy = trapped(&lab, "xds").spawn(lab.bootstrap().ads(lab.address(), Xds::Delta));

    assert_eq!(proxy.exited().await.code(), Some(1));
    proxy.log_line(&["error: the xDS client has panicked"]).await;
    expect_panics(&lab, &proxy, 1).await;
}
