//! The snapshot that workers read, and a connection's way from accept to its service.

mod admission;
mod balancer;
mod connection;
mod dispatch;
mod downstream;
mod index;
mod inspect;
mod port;
mod ports;
mod relief;
mod summary;
mod worker;

use std::{collections::HashMap, sync::Arc, time::Duration};

use self::inspect::HttpInspectorStats;
pub(crate) use self::{
    index::{ChainIndex, Facts},
    port::Which,
    worker::{Worker, Workers},
};
use crate::{
    config::{Address, ChainMatch, Exemption, Inspection, Keepalive, Name},
    gateway, http,
    net::{Bound, Failure},
    observe::{AccessLog, ListenerStats, Stats},
    policy::{Access, ConnectionLimit},
    tcp,
    tls::ServerContext,
};

/// All that is listened on. It is never changed, only replaced. A listener with no socket
/// gets only what others hand to it.
pub(crate) type Snapshot = HashMap<Address, (Option<Arc<Bound>>, Arc<Listener>)>;

pub(crate) struct Listener {
    pub name: Name,
    pub inbound: bool,
    pub exemption: Exemption,
    /// Whether its IPv6 address takes IPv4 connections too.
    pub dual_stack: bool,
    pub keepalive: Option<Keepalive>,
    pub inspection: Inspection,
    /// A chain that cannot serve keeps its match, and refuses with its reason.
    pub chains: ChainIndex<Result<Arc<Chain>, Failure>>,
    /// Never an empty list.
    pub logs: Option<Arc<[AccessLog]>>,
    pub stats: Stats<ListenerStats>,
    pub http_inspector: Option<Stats<HttpInspectorStats>>,
}

pub(crate) struct Chain {
    /// How logs name it.
    pub name: Name,
    pub matches: Arc<ChainMatch>,
    pub tls: Option<Arc<ServerContext>>,
    pub handshake_timeout: Option<Duration>,
    pub limits: Arc<[ConnectionLimit]>,
    pub access: Access,
    pub service: Service,
}

#[derive(Clone)]
pub(crate) enum Service {
    Tcp(Arc<tcp::Service>),
    Http(Arc<http::Service>),
    Gateway(Arc<gateway::Service>),
}

impl Service {
    /// Those that it names itself. A gateway's are in its directory.
    pub(crate) fn clusters(&self) -> Vec<&Name> {
        match self {
            Self::Tcp(tcp) => tcp.destinations.clusters().collect(),
            Self::Http(http) => http.router.clusters().collect(),
            Self::Gateway(_) => Vec::new(),
        }
    }

    /// Whether both are the same object.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tcp(ours), Self::Tcp(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Http(ours), Self::Http(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Gateway(ours), Self::Gateway(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }
}
