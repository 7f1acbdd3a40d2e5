//! A route configuration and its virtual hosts.

use std::{collections::HashSet, mem, sync::Arc};

use envoy_types::pb::envoy::config::route::v3 as pb;

use super::{
    forward::mirrors,
    header_edits::{Edits, take_edits},
    report::{Harmless, Report, take},
    retry::retry,
    route::{self, Inherited},
    value::count,
};
use crate::config::{Code, Forward, Name, RouteMatch, RouteTable, VirtualHost};

const MAX_BODY_BYTES: u32 = 4096;

const HOST_HARMLESS: Harmless = Harmless {
    // The last two are read only by filters that are rejected.
    no_effect: &["metadata", "rate_limits", "cors"],
    tuning: &[
        "virtual_clusters",
        "retry_policy_typed_config",
        "hedge_policy",
        "include_request_attempt_count",
        "include_attempt_count_in_response",
        "include_is_timeout_retry_header",
    ],
};

pub(super) fn route_table(cx: &mut Report, mut pb: pb::RouteConfiguration) -> Option<RouteTable> {
    let inherited = Inherited {
        edits: take_edits!(cx, pb),
        specific_edits_win: mem::take(&mut pb.most_specific_header_mutations_wins),
        max_body_bytes: count(&mut pb.max_direct_response_body_size_bytes)
            .unwrap_or(MAX_BODY_BYTES),
        retry: None,
        mirrors: mirrors(cx, &mut pb.request_mirror_policies, &[]),
        buffer_bytes: Forward::BUFFER_BYTES,
    };
    let mut domains = HashSet::new();
    let hosts = take!(cx.list, pb.virtual_hosts, |cx, host| virtual_host(
        cx,
        host,
        &inherited,
        &mut domains
    ));
    let ignore_port = mem::take(&mut pb.ignore_port_in_host_matching);
    pb.name.clear();
    cx.finish_but(&pb, Harmless::no_effect(&["metadata", "validate_clusters"]));
    Some(RouteTable { hosts, ignore_port })
}

/// A table that refuses every request.
pub(super) fn refusing() -> RouteTable {
    let routes = vec![route::rejected(Name::default(), RouteMatch::everything()).into()];
    let host = VirtualHost { name: Name::default(), domains: vec!["*".into()], routes };
    RouteTable { hosts: vec![host], ..RouteTable::default() }
}

/// Unreadable domains are an error for the table. After any other, the host keeps its domains
/// and refuses their requests.
fn virtual_host(
    cx: &mut Report,
    mut pb: pb::VirtualHost,
    table: &Inherited,
    taken: &mut HashSet<String>,
) -> Option<VirtualHost> {
    let name = Name::from(mem::take(&mut pb.name));
    let domains = cx.beside_access(|cx| {
        if pb.domains.is_empty() {
            cx.error_at("domains", Code::Invalid, "a virtual host needs a domain");
        }
        take!(cx.list, pb.domains, |cx, mut domain| {
            domain.make_ascii_lowercase();
            if !taken.insert(domain.clone()) {
                cx.error(Code::Conflict, format!("the domain {domain:?} appears twice"));
            }
            Some(domain)
        })
    });
    let routes = cx.contained(|cx| {
        let edits: Edits = take_edits!(cx, pb);
        let inherited = Inherited {
            edits: table.with(edits),
            retry: take!(cx.optional, pb.retry_policy, retry).map(Arc::new),
            mirrors: mirrors(cx, &mut pb.request_mirror_policies, &table.mirrors),
            buffer_bytes: route::buffer_bytes(
                &mut pb.request_body_buffer_limit,
                &mut pb.per_request_buffer_limit_bytes,
            )
            .unwrap_or(table.buffer_bytes),
            ..*table
        };
        let routes =
            take!(cx.list, pb.routes, |cx, pb| route::route(cx, pb, &inherited).map(Arc::new));
        cx.finish_but(&pb, HOST_HARMLESS);
        Some(routes)
    });
    let routes = routes
        .unwrap_or_else(|| vec![route::rejected(name.clone(), RouteMatch::everything()).into()]);
    Some(VirtualHost { name, domains, routes })
}
