//! An egress proxy. `docs/architecture.md` describes how the modules fit together.

mod admin;
mod app;
mod check;
mod cli;
mod config;
mod control;
mod dns;
mod document;
mod envoy;
mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod http;
mod kafka;
mod kds;
mod listener;
#[cfg(feature = "microbench")]
#[path = "../../benches/micro/suite.rs"]
mod microbench;
mod nameserver;
mod net;
mod observe;
mod policy;
mod resources;
mod tcp;
mod tls;
mod upstream;

/// Runs the `postern` command with the process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main(std::env::args_os())
}
