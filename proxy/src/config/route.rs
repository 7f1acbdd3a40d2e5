//! Route tables: which route a request takes, and what that route does with it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};

use super::{
    Chance, Destinations, HeaderMatch, Name, PathRewrite, Redirect, RequestLimit, Retry,
    StringMatch,
};

/// Where in Envoy's dynamic metadata Kuma's access logs look for a route's id.
pub(crate) const ROUTE_ID_NAMESPACE: &str = "kuma.routes";
pub(crate) const ROUTE_ID_KEY: &str = "route_kri";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RouteTable {
    /// No domain appears twice.
    pub hosts: Vec<VirtualHost>,
    /// Whether the port is dropped from a request's host before it is matched.
    pub ignore_port: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VirtualHost {
    pub name: Name,
    /// In lower case: a name, `*`, or a name with `*` at one end.
    pub domains: Vec<String>,
    /// The first that matches is used.
    pub routes: Vec<Arc<Route>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub name: Name,
    /// What access logs know it by, on a chain that has [`Step::NoteRoute`](super::Step).
    pub id: Option<Name>,
    pub matches: RouteMatch,
    pub action: RouteAction,
    /// Those of the route, its virtual host and its table, in the order that they apply.
    pub request_edits: Vec<HeaderEdit>,
    pub response_edits: Vec<HeaderEdit>,
    /// Its own limits, by the filter that applies them.
    pub limits: Vec<(Name, RequestLimit)>,
}

impl Route {
    pub(crate) fn new(name: Name, matches: RouteMatch, action: RouteAction) -> Self {
        let (request_edits, response_edits, limits) = Default::default();
        Self { name, id: None, matches, action, request_edits, response_edits, limits }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RouteMatch {
    pub path: PathMatch,
    pub headers: Vec<HeaderMatch>,
    /// A parameter that must be present, and a test on its first value.
    pub query: Vec<(String, Option<StringMatch>)>,
    pub grpc_only: bool,
    /// Tests on what the chain keeps under a key; see [`Http::caller_keys`](super::Http).
    pub state: Vec<(Name, StringMatch)>,
    /// Of the requests that pass the tests, the share that match. `None` for all.
    pub share: Option<Chance>,
}

impl RouteMatch {
    pub(crate) fn everything() -> Self {
        let path = PathMatch::Prefix { text: String::new(), ignore_case: false };
        let (headers, query, state) = Default::default();
        Self { path, headers, query, grpc_only: false, state, share: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PathMatch {
    /// On the path with its query.
    Prefix { text: String, ignore_case: bool },
    /// The path, or anything below it.
    Segments { text: String, ignore_case: bool },
    /// An exact path or a pattern, on the path without its query.
    Whole(StringMatch),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RouteAction {
    Forward(Forward),
    Redirect(Redirect),
    Respond {
        status: StatusCode,
        body: Bytes,
    },
    /// The route could not be translated. It keeps its match, so its traffic reaches no other.
    Rejected,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Forward {
    pub destinations: Destinations,
    /// By the place in `destinations`. It may be empty.
    pub destination_edits: Vec<DestinationEdits>,
    pub hash: Vec<super::HashPolicy>,
    pub host_rewrite: HostRewrite,
    pub path_rewrite: Option<PathRewrite>,
    /// From the end of the request to the end of the response.
    pub timeout: Option<Duration>,
    pub stream_idle: Override<Option<Duration>>,
    pub max_stream_duration: Override<Option<Duration>>,
    pub missing_cluster_status: StatusCode,
    pub retry: Option<Arc<Retry>>,
    pub mirrors: Vec<Mirror>,
    /// How much of a request's body may be held for a retry or a mirror.
    pub buffer_bytes: usize,
}

impl Forward {
    pub(crate) const BUFFER_BYTES: usize = 1 << 20;

    /// Changes nothing, has no timeout of its own, and tries once.
    pub(crate) fn to(destinations: Destinations) -> Self {
        Self {
            destinations,
            destination_edits: Vec::new(),
            hash: Vec::new(),
            host_rewrite: HostRewrite::Keep,
            path_rewrite: None,
            timeout: None,
            stream_idle: None,
            max_stream_duration: None,
            missing_cluster_status: StatusCode::SERVICE_UNAVAILABLE,
            retry: None,
            mirrors: Vec::new(),
            buffer_bytes: Self::BUFFER_BYTES,
        }
    }
}

/// The changes for one of a route's clusters. They apply before the route's own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DestinationEdits {
    pub request: Vec<HeaderEdit>,
    pub response: Vec<HeaderEdit>,
    pub host: Option<HeaderValue>,
}

/// A cluster that gets a copy of requests.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mirror {
    pub cluster: Name,
    pub share: Chance,
    /// Whether a copy's host gets `-shadow` after its name.
    pub marks_host: bool,
}

/// A route's own value for a setting of its chain. `None` keeps the chain's.
pub(crate) type Override<T> = Option<T>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HostRewrite {
    Keep,
    Literal(HeaderValue),
    /// The name of the endpoint that was picked, if it has one.
    Endpoint,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HeaderEdit {
    Remove(HeaderName),
    Append(HeaderName, HeaderValue),
    SetIfAbsent(HeaderName, HeaderValue),
    Set(HeaderName, HeaderValue),
    SetIfPresent(HeaderName, HeaderValue),
}

impl HeaderEdit {
    pub(crate) fn apply(&self, headers: &mut http::HeaderMap) {
        match self {
            Self::Remove(name) => drop(headers.remove(name)),
            Self::Append(name, value) => drop(headers.append(name, value.clone())),
            Self::SetIfAbsent(name, _) if headers.contains_key(name) => {}
            Self::SetIfPresent(name, _) if !headers.contains_key(name) => {}
            Self::Set(name, value)
            | Self::SetIfAbsent(name, value)
            | Self::SetIfPresent(name, value) => {
                headers.insert(name, value.clone());
            }
        }
    }
}
