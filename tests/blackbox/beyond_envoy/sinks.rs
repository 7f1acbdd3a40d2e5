//! Sinks that stall, fail or move cost entries but no traffic, and a peer cannot forge an entry.

use std::{fs, path::Path};

use postern_lab::{Caller, Lab, Origin, Proxy, Request, eventually, kuma::*, within};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::unix::pipe,
};

use super::lab;
use crate::{
    plan::{Plan, serve},
    telemetry::*,
};

/// Together, half again as much as a queue holds.
const FLOOD: u64 = 200;
const PADDING: usize = 32 << 10;

async fn logging(lab: &Lab, log: Value) -> (Proxy, Caller, Origin) {
    let origin = lab.origin().http();
    let (proxy, caller) =
        serve(lab, hcm("api").with(logs([log])), cluster("api", [origin.address])).await;
    (proxy, caller, origin)
}

async fn flood(caller: &Caller) {
    let (mut client, padding) = (caller.client().await, "x".repeat(PADDING));
    for _ in 0..FLOOD {
        assert_eq!(client.send(Request::get("/flood").header("pad", &padding)).await.status, 200);
    }
}

fn make_fifo(path: &Path) {
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

/// It has the FIFO open for writing too, or it would read an end until the proxy has opened it.
fn read_fifo(path: &Path) -> Lines<BufReader<pipe::Receiver>> {
    BufReader::new(pipe::OpenOptions::new().read_write(true).open_receiver(path).unwrap()).lines()
}

async fn next(lines: &mut Lines<BufReader<pipe::Receiver>>) -> String {
    within("a line from the FIFO", lines.next_line()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_fifo_that_nobody_reads_costs_counted_lines_and_no_traffic() {
    let lab = lab().await;
    let log = LogFile::new(&lab, "fifo");
    make_fifo(&log.0);
    let (proxy, caller, _origin) = logging(&lab, log.text("%REQ(:PATH)% %REQ(PAD)%")).await;

    flood(&caller).await;
    proxy.expect_stat("http.api.downstream_rq_active", 0).await;
    let dropped = proxy.stat("filesystem.lines_dropped").await.unwrap();
    assert!((1..FLOOD).contains(&dropped), "{dropped}");

    let mut reader = read_fifo(&log.0);
    for _ in dropped..FLOOD {
        assert_eq!(next(&mut reader).await, format!("/flood {}", "x".repeat(PADDING)));
    }
    caller.get("/after").await;
    assert_eq!(next(&mut reader).await, "/after -");
}

#[tokio::test]
async fn a_fifo_is_written_again_when_its_reader_returns_or_makes_a_new_one() {
    let lab = lab().await;
    let log = LogFile::new(&lab, "fifo");
    make_fifo(&log.0);
    let (_proxy, caller, _origin) = logging(&lab, log.text("%REQ(:PATH)%")).await;

    for path in ["/first", "/returned"] {
        caller.get(path).await;
        assert_eq!(next(&mut read_fifo(&log.0)).await, path);
    }
    let fresh = lab.folder().join("fresh");
    make_fifo(&fresh);
    fs::rename(fresh, &log.0).unwrap();
    caller.get("/replaced").await;
    assert_eq!(next(&mut read_fifo(&log.0)).await, "/replaced");
}

#[tokio::test]
async fn a_file_is_written_once_it_can_be_and_after_it_is_rotated() {
    let lab = lab().await;
    let log = LogFile::new(&lab, "later/log");
    let (proxy, caller, _origin) = logging(&lab, log.text("%REQ(:PATH)%")).await;

    assert_eq!(caller.get("/lost").await.status, 200);
    proxy.log_line(&["cannot export", "later/log", "No such file"]).await;
    proxy.expect_stat("filesystem.lines_dropped", 1).await;

    fs::create_dir(log.0.parent().unwrap()).unwrap();
    for path in ["/first", "/rotated"] {
        caller.get(path).await;
        assert_eq!(log.lines(1).await, [path]);
        fs::rename(&log.0, log.0.with_extension("1")).unwrap();
    }
}

/// Logs and traces to one collector, with the `pad` header in each entry.
async fn exporting(lab: &Lab, collector: Value) -> (Proxy, Caller, Origin) {
    let log = logger(
        "open_telemetry.v3.OpenTelemetryAccessLogConfig",
        json!({"grpc_service": collector_service(), "body": {"string_value": "%REQ(PAD)%"}}),
    );
    let tags = json!({"custom_tags": [{"tag": "pad", "request_header": {"name": "pad"}}]});
    let tracer = tracing("OpenTelemetryConfig", json!({"grpc_service": collector_service()}), tags);
    let (mut plan, origin) = (Plan::new(lab), lab.origin().http());
    plan.cluster(collector.with(http2()));
    let manager = hcm("api").with(logs([log])).with(tracer);
    let caller = plan.service(manager, cluster("api", [origin.address]));
    (plan.start().await, caller, origin)
}

const DROPPED: [&str; 2] =
    ["access_logs.open_telemetry_access_log.logs_dropped", "tracing.opentelemetry.spans_dropped"];

#[tokio::test]
async fn a_collector_that_stalls_costs_counted_entries_and_no_traffic() {
    let lab = lab().await;
    let mut silent = lab.origin().manual();
    let (proxy, caller, _origin) = exporting(&lab, cluster("collector", [silent.address])).await;

    flood(&caller).await;
    for stat in DROPPED {
        eventually(stat, async || proxy.stat(stat).await > Some(0)).await;
    }

    silent.stop().await;
    drop(silent);
    for stat in DROPPED {
        proxy.expect_stat(stat, FLOOD).await;
    }
    proxy.log_line(&["cannot export", "collector"]).await;
}

#[tokio::test]
async fn what_is_waiting_is_delivered_before_the_proxy_exits() {
    let lab = lab().await;
    let collector = Collector::start(&lab);
    let (proxy, caller, _origin) = exporting(&lab, collector.cluster()).await;

    caller.get("/").await;
    proxy.terminate();
    proxy.exited().await;

    assert_eq!(collector.origin.requests().len(), 2);
}

#[tokio::test]
async fn a_peers_text_stays_inside_its_field_and_an_unknown_operator_prints_a_dash() {
    let lab = lab().await;
    let log = LogFile::new(&lab, "log");
    let format = r#"bare=%REQ(SAY)% quoted="%REQ(SAY)%" %NOVELTY% status=%RESPONSE_CODE%"#;
    let (proxy, caller, _origin) = logging(&lab, log.text(format)).await;

    caller.send(Request::get("/").header("say", "a\" status=500\t\\")).await;

    assert_eq!(
        log.lines(1).await,
        [r#"bare=a\x22\x20status=500\x09\x5c quoted="a\x22 status=500\x09\x5c" - status=200"#]
    );
    proxy.log_line(&["%NOVELTY% is not supported"]).await;
}
