//! The harness of postern's black-box tests, interop suite and benchmarks.
//!
//! A [`Lab`] owns some loopback addresses, a DNS server and a scratch folder. In it a test starts
//! [`Origin`]s, then a [`Proxy`] (postern or Envoy) configured with the builders of [`kuma`], and
//! sends traffic with a [`Caller`]:
//!
//! ```no_run
//! use postern_lab::{Caller, Lab, Program, kuma::*};
//!
//! # async fn story() {
//! let lab = Lab::new(Program::postern("target/debug/postern")).await;
//! let (mesh, egress) = (Mesh::builtin("default"), lab.address());
//! let origin = lab.origin().named("api").http();
//! let bootstrap = lab
//!     .bootstrap()
//!     .secrets(mesh.secrets(&mesh.egress))
//!     .listener(egress_listener(egress, [mesh.chain("api.mes", [hcm("api")])]))
//!     .cluster(cluster("api", [origin.address]));
//! let _proxy = lab.start(bootstrap).await;
//!
//! let caller = Caller::to(egress).tls("api.mes").identity(&mesh.workload("web"));
//! assert_eq!(caller.get("/").await.text(), "api");
//! # }
//! ```
//!
//! Every wait has a deadline, and everything stops when it is dropped.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how the harness fails a test"
)]

mod body;
mod caller;
pub mod catalogue;
mod client;
pub mod control_plane;
mod dns;
mod hello;
mod http_origin;
pub mod kuma;
mod lab;
mod lookup;
mod message;
mod namespaces;
mod nested;
mod origin;
mod pki;
mod program;
mod proxy;
mod tls;
mod tunnel;
mod wait;
mod wire;

pub use hickory_proto::op::ResponseCode;

pub use self::{
    body::{Content, Inflow, Outflow, grpc_message, noise},
    caller::Caller,
    client::{Call, Client},
    dns::{Dns, Srv},
    hello::{client_hello, server_name},
    http_origin::{Exchange, SeenRequest},
    lab::Lab,
    lookup::{Lookup, lookup},
    message::{Reply, Request},
    namespaces::{Namespaces, isolate},
    origin::{Origin, OriginBuilder, SeenConnection},
    pki::{Ca, Identity, KeyKind},
    program::{Launch, Outcome, Program},
    proxy::Proxy,
    tls::{TlsSession, TlsVersion},
    wait::{DEADLINE, eventually, eventually_eq, within},
    wire::Wire,
};
