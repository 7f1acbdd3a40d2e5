//! What postern does and Envoy does not: its own commands, and where it is stricter or says more.

mod access_log;
mod admin;
mod caller_tls;
mod callers;
mod check;
mod client_certificates;
mod dns;
mod dns_addresses;
mod dns_outages;
mod explain;
mod explain_probe;
mod explain_xds;
mod failover;
mod failures;
mod gateway;
mod half_updates;
mod instances;
mod istio_files;
mod istio_tls;
mod kafka;
mod kds;
mod kuma_files;
mod lambda;
mod manual;
mod memory;
mod memory_cap;
mod mesh_headers;
mod on_demand;
mod overload;
mod own_names;
mod parent;
mod pitfalls;
mod proxy_protocol;
mod quickstart;
mod rebinding;
mod reload;
mod rotation;
mod second_judgement;
mod sidecar_http;
mod silence;
mod sinks;
mod stale_connections;
mod starttls;
mod status;
mod stopping;
mod strangers;
mod streams;
mod truncation;
mod trust;
mod tuning;
mod tunnels;
mod users;
mod verification;
mod virtual_addresses;
mod websocket;
mod wildcards;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use postern_lab::{Lab, Program, kuma::With};
use serde_json::{Value, json};

async fn lab() -> Lab {
    Lab::new(Program::postern(env!("CARGO_BIN_EXE_postern"))).await
}

/// The native resource for HTTP on `<name>.test:80`, with `spec` laid over it.
fn service(name: &str, spec: Value) -> Value {
    let defaults = json!({"hostname": format!("{name}.test"), "port": 80, "protocol": "http"});
    json!({"type": "externalService", "metadata": {"name": name}, "spec": defaults.with(spec)})
}

/// Likewise, with one instance.
fn service_at(name: &str, origin: SocketAddr, spec: Value) -> Value {
    service(name, json!({"instances": [instance(origin)]}).with(spec))
}

fn instance(origin: SocketAddr) -> Value {
    json!({"address": origin.ip().to_string(), "port": origin.port()})
}

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples")
}
