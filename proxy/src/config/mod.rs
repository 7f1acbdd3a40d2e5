//! The one model that every configuration source ends in.
//!
//! These are plain values, already validated: no sockets, no protos, no parsed keys. Equality
//! decides whether an update touches a running part, so equal settings must give equal values.
//! A timeout of `None` is off.

mod access;
mod access_log;
mod balancing;
mod bypass;
mod cluster;
mod diagnostic;
mod directory;
mod function;
mod guard;
mod health;
mod http;
mod ip_range;
mod kafka;
mod listener;
mod matcher;
mod name_index;
mod name_pattern;
mod name_table;
mod overload;
mod own_names;
mod parent;
mod retry;
mod rewrite;
mod route;
mod shaping;
mod template;
mod tls;
mod tracing;
mod users;

use std::{collections::BTreeMap, fmt, net::SocketAddr, path::PathBuf, sync::Arc};

pub(crate) use self::{
    access::*, access_log::*, balancing::*, bypass::*, cluster::*, diagnostic::*, directory::*,
    function::*, guard::*, health::*, http::*, ip_range::*, kafka::*, listener::*, matcher::*,
    name_index::*, name_pattern::*, name_table::*, overload::*, parent::*, retry::*, rewrite::*,
    route::*, shaping::*, template::*, tls::*, tracing::*, users::*,
};

/// The name of a resource, cheap to copy into logs and references.
pub(crate) type Name = Arc<str>;

/// Labels on an endpoint, or the labels that something asks of one.
pub(crate) type Labels = BTreeMap<String, String>;

/// Resources that arrive together: a bootstrap's static ones, or those of resource files.
#[derive(Debug, Default)]
pub(crate) struct Resources {
    pub listeners: Vec<Listener>,
    pub clusters: Vec<Cluster>,
    pub secrets: Vec<(Name, Secret)>,
    pub directory: Directory,
}

/// Somewhere to listen or to dial.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Ip(SocketAddr),
    /// A Unix socket. A leading `@` stands for Linux's abstract namespace.
    Unix(PathBuf),
    /// A DNS name and a port, which only a parent proxy can dial.
    Unresolved(Name, u16),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
            Self::Unresolved(name, port) => write!(f, "{name}:{port}"),
        }
    }
}

/// TCP keepalive. What is `None` stays at the system's setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keepalive {
    pub time: Option<std::time::Duration>,
    pub interval: Option<std::time::Duration>,
    pub probes: Option<u32>,
}

/// One of several choices, taken in proportion to its weight.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Weighted<T> {
    pub weight: u32,
    pub value: T,
}
