//! Behaviour that postern shares with Envoy, given the same bootstrap.

mod access_logs;
mod admin;
mod algorithms;
mod balancing;
mod bootstrap;
mod breakers;
mod certificates;
mod chains;
mod client_certificates;
mod dialling;
mod dns;
mod dns_filter;
mod draining;
mod faults;
mod framing;
mod hds;
mod health_checks;
mod inspectors;
mod limits;
mod messages;
mod metrics_listener;
mod mirrors;
mod mtls;
mod origination;
mod outliers;
mod overload;
mod pairings;
mod passthrough;
mod paths;
mod pools;
mod rate_limits;
mod rbac;
mod resumption;
mod retries;
mod retry_hosts;
mod route_actions;
mod route_telemetry;
mod routing;
mod sds;
mod sidecar;
mod sni;
mod stats;
mod streaming;
mod tcp;
mod timeouts;
mod tracing;

use postern_lab::{Lab, Program};

async fn lab() -> Lab {
    let postern = Program::postern(env!("CARGO_BIN_EXE_postern"));
    Lab::new(Program::envoy_from("BLACKBOX_ENVOY").unwrap_or(postern)).await
}
