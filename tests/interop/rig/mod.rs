//! What the interop tests add to `postern-lab`: a zone, configured through its control plane.

pub(crate) mod capture;
pub(crate) mod daemon;
pub(crate) mod helm;
pub(crate) mod install;
mod outbound;
pub(crate) mod pod;
mod service;
mod tap;
mod zone;

use std::{env, path::PathBuf};

use postern_lab::Program;
pub(crate) use postern_lab::control_plane::{ControlPlane, Kind, Type};

pub(crate) use self::{
    outbound::Outbound,
    service::{Protocol, Service, SniFormat},
    tap::Tap,
    zone::Zone,
};

/// The proxy under test. Envoy can stand in, which tells a wrong test from a wrong proxy.
pub(crate) fn subject() -> Program {
    match env::var("INTEROP_SUBJECT").as_deref() {
        Ok("envoy") => envoy(),
        Ok("postern") | Err(_) => Program::postern(env!("CARGO_BIN_EXE_postern")),
        Ok(other) => panic!("INTEROP_SUBJECT is postern or envoy, not {other}"),
    }
}

pub(crate) fn envoy() -> Program {
    Program::envoy(peer("ENVOY_BIN"))
}

fn peer(variable: &str) -> PathBuf {
    let missing = || panic!("{variable} is not set: run this suite with tests/interop/run");
    env::var_os(variable).unwrap_or_else(missing).into()
}
