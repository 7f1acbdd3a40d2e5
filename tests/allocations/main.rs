//! Holds the hot paths to a number of allocations, and idle connections to a number of bytes.
//! Unlike a time, a count is the same on a busy machine.
//!
//! This program starts itself as the proxy, with an allocator that counts.

#![cfg(test)]

mod counter;

use std::{env, process::ExitCode};

use postern_lab::{Ca, Caller, Lab, Program, Request, grpc_message, kuma::*};
use serde_json::{Value, json};

use self::counter::Counter;

/// Set in the proxy's process, to the address of its counter.
const COUNTER: &str = "POSTERN_ALLOCATION_COUNTER";

/// Each figure is the mean of this many, so that a timer or a late last step does not move it.
const SAMPLES: usize = 200;

/// The path, its allocations for one exchange, and its bytes for one idle connection.
const BUDGETS: [(Path, usize, usize); 6] = [
    (Path::Tcp, 0, 2_400),
    (Path::MtlsToTcp, 2, 9_900),
    (Path::Http1, 37, 10_700),
    (Path::Http2, 28, 54_500),
    (Path::Grpc, 46, 47_000),
    (Path::Gateway, 28, 3_900),
];

/// Every HTTP path ends in TLS origination, and all but the gateway's begin with mTLS and RBAC.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Tcp,
    MtlsToTcp,
    Http1,
    Http2,
    Grpc,
    Gateway,
}

fn main() -> ExitCode {
    if let Ok(address) = env::var(COUNTER) {
        counter::serve(&address);
        return postern::main();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut verdict = ExitCode::SUCCESS;
    for (path, most_calls, most_bytes) in BUDGETS {
        let (calls, bytes) = runtime.block_on(measure(path));
        for (what, count, budget) in [
            ("allocations an exchange", calls, most_calls),
            ("bytes an idle connection", bytes, most_bytes),
        ] {
            println!("{path:?}: {count} {what}, of {budget}");
            // A budget with much to spare would guard nothing.
            if count > budget || count < budget * 4 / 5 {
                println!("FAILED: keep within the budget, and lower it when much is to spare");
                verdict = ExitCode::FAILURE;
            }
        }
    }
    verdict
}

async fn measure(path: Path) -> (usize, usize) {
    let lab = Lab::new(Program::postern(env::current_exe().unwrap())).await;
    let (mesh, ca) = (Mesh::builtin("default"), Ca::new("vendor"));
    let secured = || lab.origin().tls(&ca.issue(&["api.test"]));
    let origin = match path {
        Path::Tcp | Path::MtlsToTcp => lab.origin().echo(),
        Path::Grpc => secured().alpn(&["h2"]).grpc(),
        _ => secured().http(),
    };
    let (address, counter) = (lab.address(), lab.address());
    let launch = lab.launch().env(COUNTER, counter.to_string());
    let (sni, plain) = (mesh.hashed_sni("api", 80), Caller::to(address));
    let member = plain.tls(&sni).identity(&mesh.workload("web"));
    let access = || rules([authenticated(&mesh.spiffe_id("web"))]);
    let egress = |filters: Vec<Value>| egress_listener(address, [mesh.chain(&sni, filters)]);
    let http = || egress(vec![hcm("api").with(http_filters([http_rbac(access())]))]);
    let tcp = || cluster("api", [origin.address]);
    let tls = || tcp().with(originate(upstream_tls("api.test", &ca)));
    let start = |listener, cluster| {
        lab.bootstrap().secrets(mesh.secrets(&mesh.egress)).listener(listener).cluster(cluster)
    };
    let (bootstrap, caller) = match path {
        Path::Tcp => (Some(start(listener(address, [chain([tcp_proxy("api")])]), tcp())), plain),
        Path::MtlsToTcp => {
            let filters = vec![network_rbac("api", access()), tcp_proxy("api")];
            (Some(start(egress(filters), tcp())), member)
        }
        Path::Http1 => (Some(start(http(), tls())), member),
        Path::Http2 => (Some(start(http(), tls())), member.http2()),
        Path::Grpc => (Some(start(http(), tls().with(http2()))), member.http2()),
        Path::Gateway => (None, plain),
    };
    let _proxy = match bootstrap {
        Some(bootstrap) => launch.start(bootstrap).await,
        None => {
            let tls = json!({"enabled": true, "serverName": "api.test", "caCert": {"inlineString": ca.pem}});
            let instance = json!({"address": origin.address.ip(), "port": origin.address.port()});
            let spec = json!({
                "hostname": "api.test", "port": 80, "protocol": "http",
                "listen": address, "tls": tls, "instances": [instance],
            });
            let service =
                json!({"type": "externalService", "metadata": {"name": "api"}, "spec": spec});
            launch.serve([service]).await
        }
    };

    let mut counter = Counter::at(counter);
    let mut exchange = connect(path, &caller).await;
    exchange().await;
    let warm = counter.read();
    for _ in 0..SAMPLES {
        exchange().await;
    }
    let exchanged = counter.read();
    let mut idle = Vec::new();
    for _ in 0..SAMPLES {
        idle.push_mut(connect(path, &caller).await)().await;
    }
    let held = counter.read().held.saturating_sub(exchanged.held);
    ((exchanged.calls - warm.calls + SAMPLES / 2) / SAMPLES, held / SAMPLES)
}

/// Gives a function that makes one exchange on the connection.
async fn connect(path: Path, caller: &Caller) -> impl AsyncFnMut() + use<> {
    let (mut wire, mut client) = match path {
        Path::Tcp | Path::MtlsToTcp => (Some(caller.connect().await), None),
        _ => (None, Some(caller.client().await)),
    };
    async move || {
        if let Some(wire) = &mut wire {
            assert!(wire.echoes().await);
        }
        if let Some(client) = &mut client {
            let request = match path {
                Path::Grpc => Request::grpc("http://api.test/items/Get").body(grpc_message("item")),
                _ => Request::get("http://api.test/items").header("accept", "*/*"),
            };
            assert_eq!(client.send(request).await.status, 200);
        }
    }
}
