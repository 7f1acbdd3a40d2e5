//! Where traffic arrives: a listener, and the chains among which its connections are divided.

use std::{ops::Range, sync::Arc, time::Duration};

use ipnet::IpNet;

use super::{
    AccessLog, Address, BackOff, ConnectionLimit, Destinations, Exemption, Gateway, Http,
    Keepalive, Name, NameTable, PathRules, Rbac, ServerTls, Validation,
};

/// A listener that was rejected has no chains: it keeps its address and refuses everyone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listener {
    pub name: Name,
    /// What follows `listener.` in the names of its stats.
    pub stat_name: Name,
    pub binding: Binding,
    pub intake: Intake,
    /// Whether a drain of inbound listeners applies to it.
    pub inbound: bool,
    pub exemption: Exemption,
    pub keepalive: Option<Keepalive>,
    pub inspection: Inspection,
    /// Each connection that it takes has one entry in each, when it ends.
    pub logs: Vec<AccessLog>,
    /// No two have matches that overlap exactly.
    pub chains: Vec<ChainEntry>,
    /// For connections that no chain matches. Its own match is disregarded.
    pub default_chain: Option<ChainEntry>,
}

/// How traffic reaches a listener.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Intake {
    /// Connections, on a socket of its own.
    Socket,
    /// Only the connections that another listener hands to it.
    HandOff,
    /// DNS queries over UDP, for which it needs no chains. There is no table if it was rejected.
    Queries(Option<NameTable>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Binding {
    pub address: Address,
    pub reuse_port: bool,
    /// Whether an IPv6 socket also takes IPv4 connections.
    pub dual_stack: bool,
    /// The permissions of a Unix socket's file.
    pub mode: Option<u32>,
    pub backlog: Option<u32>,
}

impl Binding {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, reuse_port: false, dual_stack: false, mode: None, backlog: None }
    }
}

/// What is read from a connection before its chain is chosen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Inspection {
    /// The peers whose connections start with a PROXY header, which gives the real source.
    pub balancers: Vec<IpNet>,
    /// Whether a redirected connection's destination is where it was going.
    pub original_destination: bool,
    /// Whether such a connection goes on to the listener of its destination, if there is one.
    pub hands_off: bool,
    pub tls: bool,
    /// The destination ports on which TLS is not looked for, as for a server that speaks first.
    pub tls_except: PortSet,
    /// Whether the version of plaintext HTTP counts as an application protocol.
    pub http: bool,
    pub http_except: PortSet,
    pub timeout: Option<Duration>,
    /// Whether a caller that stays silent goes on as plaintext, rather than being closed.
    pub continue_on_timeout: bool,
}

impl Default for Inspection {
    fn default() -> Self {
        Self {
            balancers: Vec::new(),
            original_destination: false,
            hands_off: false,
            tls: false,
            tls_except: PortSet::Empty,
            http: false,
            http_except: PortSet::Empty,
            timeout: Some(Duration::from_secs(15)),
            continue_on_timeout: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum PortSet {
    #[default]
    Empty,
    Range(Range<i32>),
    Any(Vec<PortSet>),
    All(Vec<PortSet>),
    Not(Box<PortSet>),
}

impl PortSet {
    /// A Unix socket has no port, and so is in no range.
    pub(crate) fn contains(&self, port: Option<u16>) -> bool {
        match self {
            Self::Empty => false,
            Self::Range(range) => port.is_some_and(|port| range.contains(&port.into())),
            Self::Any(sets) => sets.iter().any(|set| set.contains(port)),
            Self::All(sets) => sets.iter().all(|set| set.contains(port)),
            Self::Not(set) => !set.contains(port),
        }
    }
}

/// A match, and what its connections get.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChainEntry {
    /// For messages only: names may repeat, or be empty.
    pub name: Name,
    pub matches: Arc<ChainMatch>,
    pub chain: Result<Arc<Chain>, RejectedChain>,
}

/// Which connections a chain takes. What is empty matches all, and least specifically.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ChainMatch {
    pub destination_port: Option<u16>,
    pub destination_ranges: Vec<IpNet>,
    /// In lower case. `*.example.com` matches at any depth.
    pub server_names: Vec<String>,
    /// `tls` or `raw_buffer`.
    pub transport_protocol: Option<String>,
    pub application_protocols: Vec<String>,
    pub direct_source_ranges: Vec<IpNet>,
    pub source_type: SourceType,
    pub source_ranges: Vec<IpNet>,
    pub source_ports: Vec<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum SourceType {
    #[default]
    Any,
    /// The same address as the destination, loopback, or a Unix socket.
    Local,
    External,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chain {
    pub tls: Option<ServerTls>,
    /// With none, the proxy's own limit applies.
    pub handshake_timeout: Option<Duration>,
    /// Applied before the handshake, which is what they are there to spare.
    pub limits: Vec<ConnectionLimit>,
    /// Judged once for each connection. All must allow it.
    pub access: Vec<Rbac>,
    pub service: Service,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Service {
    Tcp(Tcp),
    Http(Arc<Http>),
    Gateway(Box<Gateway>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tcp {
    /// What follows `tcp.` in the names of its stats.
    pub stat_name: Name,
    pub destinations: Destinations,
    pub idle_timeout: Option<Duration>,
    pub max_duration: Option<Duration>,
    /// At least 1.
    pub connect_attempts: u32,
    /// With none, one attempt follows another at once.
    pub back_off: Option<BackOff>,
    /// Whether a balancer that goes by a hash is given that of the caller's IP address.
    pub hashes_source: bool,
    pub logs: Vec<AccessLog>,
    /// Whether a connection is logged when its origin is connected, as well as when it ends.
    pub logs_on_connect: bool,
    /// If its connections speak Kafka, what follows `kafka.` in the names of their stats.
    pub kafka: Option<Name>,
}

/// A chain that could not be translated. It keeps its match, so its traffic reaches no other.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RejectedChain {
    /// Who it would have let in. `None` if the fault could bear on that, as an unknown filter
    /// could. The last good version stays in service only while this is the same as its own.
    pub guard: Option<Box<Guard>>,
}

/// All the settings of a chain that decide who gets through.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Guard {
    pub terminates_tls: bool,
    pub validation: Option<Validation>,
    pub require_client_certificate: bool,
    pub connection_access: Vec<Rbac>,
    pub request_access: Vec<Rbac>,
    /// They decide which path the request rules see.
    pub path: PathRules,
}

impl Chain {
    pub(crate) fn guard(&self) -> Guard {
        let tls = self.tls.as_ref();
        let (request_access, path) = match &self.service {
            Service::Tcp(_) | Service::Gateway(_) => Default::default(),
            Service::Http(http) => (http.access.clone(), http.path),
        };
        Guard {
            terminates_tls: tls.is_some(),
            validation: tls.and_then(|tls| tls.validation.clone()),
            require_client_certificate: tls.is_some_and(|tls| tls.require_client_certificate),
            connection_access: self.access.clone(),
            request_access,
            path,
        }
    }
}
