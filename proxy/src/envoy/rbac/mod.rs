//! The network and HTTP RBAC filters.

mod matcher;
mod policies;

use std::mem;

use envoy_types::pb::{
    envoy::{
        config::rbac::v3::Rbac as Policies,
        extensions::filters::{http::rbac::v3 as http, network::rbac::v3 as network},
    },
    xds::r#type::matcher::v3::Matcher,
};

use super::report::{Harmless, Report};
use crate::config::{Code, Condition, Rbac, Rule, Rules};

const ALWAYS: Condition = Condition::All(Vec::new());

/// `Condition::All` or `Condition::Any`.
type Join = fn(Vec<Condition>) -> Condition;

/// What a filter judges.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Connection,
    Request,
    /// A request, for which another filter may be skipped.
    Skip,
}

pub(super) fn network(cx: &mut Report, mut pb: network::Rbac) -> Rbac {
    let prefix = join(&mem::take(&mut pb.stat_prefix), "rbac");
    let filter = Rbac {
        shadow_stat_prefix: join(&prefix, &mem::take(&mut pb.shadow_rules_stat_prefix)),
        stat_prefix: prefix,
        enforced: enforced(cx, pb.rules.take(), pb.matcher.take(), Subject::Connection),
        shadow: shadow(cx, pb.shadow_rules.take(), pb.shadow_matcher.take(), Subject::Connection),
    };
    // Open connections are always judged again when the rules change, and their facts never do.
    cx.finish_but(&pb, Harmless { no_effect: &["enforcement_type"], tuning: &["delay_deny"] });
    filter
}

pub(super) fn http(cx: &mut Report, mut pb: http::Rbac) -> Rbac {
    let filter = Rbac {
        stat_prefix: join("rbac", &mem::take(&mut pb.rules_stat_prefix)),
        shadow_stat_prefix: join("rbac", &mem::take(&mut pb.shadow_rules_stat_prefix)),
        enforced: enforced(cx, pb.rules.take(), pb.matcher.take(), Subject::Request),
        shadow: shadow(cx, pb.shadow_rules.take(), pb.shadow_matcher.take(), Subject::Request),
    };
    cx.finish_but(&pb, Harmless::tuning(&["track_per_rule_stats"]));
    filter
}

/// The rules of a matcher that says when to skip a filter. Each of them denies.
pub(super) fn skips(cx: &mut Report, pb: Matcher) -> Vec<Rule> {
    matcher::flatten(cx, pb, Subject::Skip)
}

fn enforced(
    cx: &mut Report,
    policies: Option<Policies>,
    matcher: Option<Matcher>,
    subject: Subject,
) -> Option<Rules> {
    either_dialect(cx, ("rules", policies), ("matcher", matcher), subject)
}

fn shadow(
    cx: &mut Report,
    policies: Option<Policies>,
    matcher: Option<Matcher>,
    subject: Subject,
) -> Option<Rules> {
    let (policies, matcher) = (("shadow_rules", policies), ("shadow_matcher", matcher));
    cx.observing(|cx| Some(either_dialect(cx, policies, matcher, subject))).flatten()
}

fn either_dialect(
    cx: &mut Report,
    (policies_field, policies): (&'static str, Option<Policies>),
    (matcher_field, matcher): (&'static str, Option<Matcher>),
    subject: Subject,
) -> Option<Rules> {
    let Some(matcher) = matcher else {
        return cx.optional(policies_field, policies, |cx, pb| policies::rules(cx, pb, subject));
    };
    if policies.is_some() {
        cx.warn_at(policies_field, Code::Conflict, format!("is ignored beside {matcher_field}"));
    }
    Some(cx.field(matcher_field, matcher, |cx, pb| matcher::rules(cx, pb, subject)))
}

fn join(prefix: &str, name: &str) -> String {
    match (prefix.trim_matches('.'), name.trim_matches('.')) {
        ("", only) | (only, "") => only.to_owned(),
        (prefix, name) => format!("{prefix}.{name}"),
    }
}

/// Joins conditions, unless there is just one.
fn combine(mut parts: Vec<Condition>, join: Join) -> Condition {
    let lone = parts.len() == 1;
    parts.pop_if(|_| lone).unwrap_or_else(|| join(parts))
}

impl Subject {
    /// Passes a test that needs a request.
    fn needs_request<T>(self, cx: &mut Report, test: Option<T>) -> Option<T> {
        match self {
            Self::Connection => cx.invalid("a network filter cannot test a request"),
            Self::Request | Self::Skip => test,
        }
    }

    /// Passes a test of the caller's address, which for a request Envoy takes from a header.
    fn needs_connection<T>(self, cx: &mut Report, test: Option<T>) -> Option<T> {
        match self {
            Self::Connection => test,
            Self::Request | Self::Skip => cx.unsupported(
                "an address from x-forwarded-for is not supported; test the direct one",
            ),
        }
    }
}
