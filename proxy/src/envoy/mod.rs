//! Translates Envoy's v3 protos to `config`. Nothing here opens a file or a socket.
//!
//! No setting vanishes: `report` explains how what is not implemented gets named, and
//! `docs/envoy-compatibility.md` lists the outcome.

#![expect(deprecated, reason = "control planes still send Envoy's deprecated fields")]

mod address;
mod ads;
mod algorithm;
mod assignment;
mod balancing;
mod bootstrap;
mod chain;
mod chain_match;
mod cluster;
mod connection_manager;
mod dns;
mod dns_filter;
mod fault;
mod filter_state;
mod forward;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod google_grpc;
mod hash_policy;
mod hds;
mod header_edits;
mod health_check;
mod http_filters;
mod kafka_broker;
mod known_chains;
mod listener;
mod listener_filters;
mod lua;
mod matcher;
mod outlier_detection;
mod overload;
mod path;
mod proto;
mod protocol;
mod rate_limit;
mod rbac;
mod report;
mod retry;
mod rewrite;
mod route;
mod route_table;
mod secret;
mod secret_source;
mod stats_config;
mod tcp_proxy;
mod telemetry;
#[cfg(test)]
mod tests;
mod tls;
mod tls_parameters;
mod upstream_http;
mod value;

use std::collections::BTreeSet;

use bytes::Bytes;
use envoy_types::pb::envoy::{
    config::{
        bootstrap::v3 as pb, cluster::v3::Cluster, endpoint::v3::ClusterLoadAssignment,
        listener::v3::Listener, route::v3::RouteConfiguration,
    },
    extensions::transport_sockets::tls::v3::Secret,
};
use prost::Name as _;

pub(crate) use self::{
    ads::Ads,
    bootstrap::Bootstrap,
    google_grpc::grpc_server,
    hds::{Hds, checked_cluster},
    known_chains::KnownChains,
    proto::{encode, print},
    telemetry::node,
};
use self::{
    proto::{survey::Survey, wire},
    report::Report,
};
use crate::{
    config::{self, Diagnostic, Name},
    document::Node,
};

/// The outcome for one resource. A value may come with errors, if they reject only parts of it.
pub(crate) struct Translated<T> {
    pub name: Name,
    pub value: Option<T>,
    /// Complete, whatever was rejected.
    pub references: References,
    pub diagnostics: Vec<Diagnostic>,
}

/// The resources that another one names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct References {
    pub assignments: BTreeSet<Name>,
    pub route_tables: BTreeSet<Name>,
    /// Static secrets as well as those that arrive by SDS.
    pub secrets: BTreeSet<Name>,
    pub clusters: BTreeSet<Name>,
}

/// A rejected listener has no chains. It has no value if it has no address to hold.
pub(crate) fn listener(body: &[u8]) -> Translated<config::Listener> {
    listener_again(&Bytes::copy_from_slice(body), &mut KnownChains::default())
}

/// As [`listener`], given what is `known` of its last version.
pub(crate) fn listener_again(
    body: &Bytes,
    known: &mut KnownChains,
) -> Translated<config::Listener> {
    let mut translated = surveyed::<Listener, _>(body, |cx| listener::encoded(cx, body, known));
    if let Some(listener) = &translated.value {
        translated.name = listener.name.clone();
    }
    translated
}

pub(crate) fn cluster(body: &[u8]) -> Translated<config::Cluster> {
    let mut assignment = None;
    let mut translated = translate(body, |cx, cluster: Cluster| {
        assignment = cluster::assignment_name(&cluster);
        cx.checked(|cx| cluster::cluster(cx, cluster))
    });
    translated.references.assignments.extend(assignment);
    translated
}

pub(crate) fn assignment(body: &[u8]) -> Translated<config::Assignment> {
    translate(body, |cx, assignment: ClusterLoadAssignment| {
        cx.checked(|cx| assignment::assignment(cx, assignment, assignment::Hosts::Addresses))
    })
}

/// A rejected table has no value, so that its last good version stays. If the fault could bear on
/// who gets through, it is instead a table that refuses every request.
pub(crate) fn route_table(body: &[u8]) -> Translated<config::RouteTable> {
    translate(body, |cx, table: RouteConfiguration| {
        let table = cx.checked(|cx| route_table::route_table(cx, table));
        table.or_else(|| (cx.doubts() > 0).then(route_table::refusing))
    })
}

pub(crate) fn secret(body: &[u8]) -> Translated<config::Secret> {
    translate(body, |cx, secret: Secret| cx.checked(|cx| secret::secret(cx, secret)))
}

/// Has no value if there is any error.
pub(crate) fn bootstrap(root: &Node) -> Translated<Bootstrap> {
    let name = Name::from("bootstrap");
    let body = match encode(root, &pb::Bootstrap::full_name()) {
        Ok(body) => Bytes::from(body),
        Err(diagnostics) => {
            return Translated {
                name,
                value: None,
                references: References::default(),
                diagnostics,
            };
        }
    };
    let mut assignments = Vec::new();
    let mut translated = translate(&body, |cx, bootstrap: pb::Bootstrap| {
        let clusters = bootstrap.static_resources.iter().flat_map(|all| &all.clusters);
        assignments.extend(clusters.filter_map(cluster::assignment_name));
        bootstrap::bootstrap(cx, bootstrap, body.clone())
    });
    translated.references.assignments.extend(assignments);
    translated.value.take_if(|_| translated.diagnostics.iter().any(Diagnostic::is_error));
    Translated { name, ..translated }
}

fn translate<M: prost::Name + Default, T>(
    body: &[u8],
    translator: impl FnOnce(&mut Report, M) -> Option<T>,
) -> Translated<T> {
    surveyed::<M, T>(body, |cx| cx.decode(body).and_then(|message| translator(cx, message)))
}

fn surveyed<M: prost::Name, T>(
    body: &[u8],
    translator: impl FnOnce(&mut Report) -> Option<T>,
) -> Translated<T> {
    let Survey { references, unknown, .. } = Survey::of(&M::full_name(), body);
    let mut report = Report::new(unknown);
    let value = translator(&mut report);
    // Every resource has its name in field 1, which can be read even if the rest is malformed.
    let name = Name::from(String::from_utf8_lossy(wire::field(body, 1)));
    Translated { name, value, references, diagnostics: report.into_diagnostics() }
}
