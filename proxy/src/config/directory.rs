//! What a standalone gateway lets out: the declared services, and what is denied regardless.

use std::{collections::BTreeSet, sync::Arc};

use ipnet::IpNet;

use super::{
    Account, AddressGuard, Http, Kafka, Name, NamePattern, Route, ServerTls, StringMatch, Tcp,
    TokenBucket,
};

/// One for the process. All of its gateway ports serve by it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directory {
    pub services: Vec<Declared>,
    pub denials: Vec<Denial>,
    /// The names of the instances that `denials` have taken out of their services.
    pub denied_instances: BTreeSet<String>,
    /// Of callers that have no SPIFFE ID.
    pub namespace: Option<Name>,
    /// With none, undeclared destinations are refused.
    pub audit: Option<Audit>,
    /// The peers from which every port expects a PROXY header.
    pub balancers: Vec<IpNet>,
    /// Sorted by name. With none, `Proxy-Authorization` is disregarded.
    pub users: Option<Arc<[Account]>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared {
    pub name: Name,
    pub stat_name: Name,
    /// The resources that it is made of, such as `payments.yaml:3:9`. Not empty.
    pub sources: Vec<Name>,
    pub audience: Audience,
    /// With none, anyone in the audience may call.
    pub callers: Option<Callers>,
    /// With one, the gateway port ends the TLS of those who call it.
    pub caller_tls: Option<ServerTls>,
    /// Why nobody may call it, if that is so.
    pub barred: Option<String>,
    /// Counts HTTP requests, or else connections, over all of the listings.
    pub limit: Option<TokenBucket>,
    pub originates_tls: bool,
    /// Whether its origins speak HTTP/2, as its callers then usually do.
    pub http2: bool,
    pub kafka: Option<Kafka>,
    /// Not empty.
    pub listings: Vec<Listing>,
}

/// One way of calling a service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listing {
    pub names: Vec<NamePattern>,
    /// The addresses that a caller may dial, or name in place of a host.
    pub addresses: Vec<IpNet>,
    pub port: u16,
    /// Whether it is of Kafka brokers, which are also on any port that a response has given.
    pub brokers: bool,
    pub serves: Serves,
    /// That of its cluster, by which updates judge open connections.
    pub guard: AddressGuard,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Serves {
    Http(Arc<Route>),
    /// The caller's own TLS, passed through.
    Tls(Tcp),
    Tcp(Tcp),
}

/// The callers for whom a service exists. Others are treated as if it were not declared.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Audience {
    #[default]
    Everyone,
    Namespaces(BTreeSet<Name>),
}

/// A caller must meet one entry of any list.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Callers {
    pub addresses: Vec<IpNet>,
    pub spiffe_ids: Vec<StringMatch>,
    pub users: Vec<Name>,
}

/// Names and addresses that no service may reach.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Denial {
    pub name: Name,
    pub source: Name,
    pub names: Vec<NamePattern>,
    pub addresses: Vec<IpNet>,
}

/// Each with the name of its list.
pub(crate) fn denied_ranges(denials: &[Denial]) -> Arc<[(IpNet, Name)]> {
    denials.iter().flat_map(|it| it.addresses.iter().map(|at| (*at, it.name.clone()))).collect()
}

/// What undeclared destinations get while they are let through and recorded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Audit {
    pub http: Route,
    pub tcp: Tcp,
    pub guard: AddressGuard,
}

/// A chain that serves by the [`Directory`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gateway {
    /// The one service that a port of its own leads to.
    pub only: Option<Name>,
    /// The node id of the one Kafka broker of that service that it leads to.
    pub broker: Option<i32>,
    /// The one that it listens on.
    pub port: u16,
    pub is_on_loopback: bool,
    /// How HTTP is spoken to callers. Its routes are disregarded.
    pub http: Http,
    /// For upgraded connections, and those that reach no service. It has no destinations.
    pub tcp: Tcp,
}
