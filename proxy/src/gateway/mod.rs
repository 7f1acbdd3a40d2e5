//! A standalone gateway's ports: learns where each caller wants to go, and lets it if the
//! directory does.

mod answers;
mod callers;
mod capture;
mod claim;
mod directory;
mod explain;
mod greeting;
mod kafka;
mod miss;
mod rebinding;
mod requests;
mod serve;
mod termination;
mod visit;
mod wanted;

use std::sync::Arc;

pub(crate) use self::{
    answers::Answers,
    capture::Capture,
    directory::Directory,
    explain::{Manner, Passage, Rule, Verdict},
    visit::Visit,
    wanted::{Host, Wanted},
};
use crate::{config::Name, http, tcp};

/// One version of a gateway port's settings.
pub(crate) struct Service {
    pub name: Name,
    pub directory: Arc<Directory>,
    /// The one service that a port of its own leads to.
    pub only: Option<Name>,
    /// The node id of the one Kafka broker of that service that it leads to.
    pub broker: Option<i32>,
    /// The one that it listens on.
    pub port: u16,
    pub is_on_loopback: bool,
    pub http: Arc<http::Service>,
    /// Relays upgraded connections, and logs those that reach no service.
    pub tcp: Arc<tcp::Service>,
}
