//! Tracing, and the collectors that spans and log records are sent to.

use std::time::Duration;

use http::{
    HeaderMap,
    uri::{Authority, PathAndQuery},
};

use super::{Field, Name, Template};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tracing {
    pub dialect: Dialect,
    pub collector: Collector,
    pub sampling: Sampling,
    pub tags: Vec<(String, Tag)>,
    /// Whether the call to the origin is a span of its own.
    pub upstream_span: bool,
    /// Whether its listener takes an application's calls to other services.
    pub outbound: bool,
    pub max_path_bytes: usize,
}

impl Tracing {
    /// Whether a request's first span is a client's, as the proxy stands in for the caller.
    pub(crate) fn acts_as_client(&self) -> bool {
        self.outbound && !self.upstream_span
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Dialect {
    OpenTelemetry { service: String },
    Zipkin { json: bool, wide_ids: bool, shares_spans: bool },
    Datadog { service: String },
}

/// Each is a share of [`Sampling::ALL`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sampling {
    /// Of the requests that carry `x-client-trace-id`.
    pub client: u32,
    pub random: u32,
    /// Of those that the other two chose.
    pub overall: u32,
}

impl Sampling {
    pub(crate) const ALL: u32 = 10_000;
}

/// A tag whose value is empty is left out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tag {
    Literal(String),
    Environment { name: String, default: String },
    Header { field: Field, default: String },
    Formatted(Template),
}

/// How this proxy names itself to collectors.
#[derive(Debug, Default)]
pub(crate) struct Node {
    pub id: String,
    pub cluster: String,
    pub zone: String,
}

/// Where batches are posted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Collector {
    pub cluster: Name,
    pub grpc: bool,
    pub authority: Authority,
    pub path: PathAndQuery,
    /// The values are marked sensitive, as they often are keys.
    pub headers: HeaderMap,
    pub timeout: Duration,
}
