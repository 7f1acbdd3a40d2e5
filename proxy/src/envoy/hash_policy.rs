//! What of a request a route hashes, for the balancers that go by a hash.

use std::mem;

use envoy_types::pb::envoy::config::route::v3::route_action::{
    self as pb,
    hash_policy::{Cookie, PolicySpecifier},
};

use super::{
    matcher,
    report::{Harmless, Report, take},
    value,
};
use crate::config::{HashPolicy, HashSource};

pub(super) fn hash_policy(cx: &mut Report, mut pb: pb::HashPolicy) -> Option<HashPolicy> {
    let source = match pb.policy_specifier.take() {
        Some(PolicySpecifier::Header(pb)) => cx.field("header", pb, |cx, mut pb| {
            let field = take!(cx.field, pb.header_name, matcher::field);
            cx.finish_but(&pb, Harmless::tuning(&["regex_rewrite"]));
            field.map(HashSource::Header)
        }),
        Some(PolicySpecifier::Cookie(pb)) => cx.field("cookie", pb, cookie),
        Some(PolicySpecifier::ConnectionProperties(pb)) => {
            pb.source_ip.then_some(HashSource::SourceIp)
        }
        Some(PolicySpecifier::QueryParameter(pb)) => Some(HashSource::QueryParameter(pb.name)),
        // Only filters that are rejected could set state that has a hash.
        Some(PolicySpecifier::FilterState(_)) => None,
        None => cx.invalid("needs something to hash"),
    };
    let terminal = mem::take(&mut pb.terminal);
    cx.finish(&pb);
    Some(HashPolicy { source, terminal })
}

fn cookie(cx: &mut Report, mut pb: Cookie) -> Option<HashSource> {
    let sendable =
        |cx: &mut Report, text: String| value::header_value(cx, text.clone()).map(|_| text);
    let name = take!(cx.field, pb.name, sendable);
    let path = take!(cx.field, pb.path, sendable);
    let ttl = take!(cx.optional, pb.ttl, value::duration);
    cx.finish_but(&pb, Harmless::tuning(&["attributes"]));
    Some(HashSource::Cookie { name: name?, ttl, path: path? })
}
