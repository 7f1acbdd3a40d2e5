//! The dialect of RBAC that has named policies, each with permissions and principals.

use envoy_types::pb::envoy::{
    config::rbac::v3::{
        self as pb, permission::Rule as Permission, principal::Identifier, rbac::Action,
    },
    config::route::v3::HeaderMatcher,
    r#type::{
        matcher::v3::{PathMatcher, path_matcher},
        v3::Int32Range,
    },
};

use super::{ALWAYS, Join, Subject, combine};
use crate::{
    config::{Condition, Decision, Name, Rule, Rules},
    envoy::{
        address, matcher,
        report::{Harmless, Report, take},
    },
};

/// Policies are tried in the order of their names, as in Envoy.
pub(super) fn rules(cx: &mut Report, mut pb: pb::Rbac, subject: Subject) -> Option<Rules> {
    let action: Option<Action> = take!(cx.variant, pb.action);
    let allow = action != Some(Action::Deny);
    let rules = take!(cx.map, pb.policies, |cx, name, pb| {
        Some(Rule { when: policy(cx, pb, subject)?, then: Decision { allow, policy: name.into() } })
    });
    cx.finish_but(&pb, Harmless::tuning(&["audit_logging_options"]));
    let otherwise = Decision { allow: action? != Action::Allow, policy: Name::default() };
    Some(Rules { rules, otherwise })
}

fn policy(cx: &mut Report, mut pb: pb::Policy, subject: Subject) -> Option<Condition> {
    let permissions = permissions(cx, "permissions", &mut pb.permissions, subject, Condition::Any);
    let principals = principals(cx, "principals", &mut pb.principals, subject, Condition::Any);
    cx.finish(&pb);
    let mut parts = vec![permissions?, principals?];
    parts.retain(|part| *part != ALWAYS);
    Some(combine(parts, Condition::All))
}

fn permissions(
    cx: &mut Report,
    field: &'static str,
    all: &mut Vec<pb::Permission>,
    subject: Subject,
    join: Join,
) -> Option<Condition> {
    if all.is_empty() {
        return cx.invalid(format!("{field} must not be empty"));
    }
    Some(combine(cx.list(field, std::mem::take(all), |cx, pb| permission(cx, pb, subject)), join))
}

fn principals(
    cx: &mut Report,
    field: &'static str,
    all: &mut Vec<pb::Principal>,
    subject: Subject,
    join: Join,
) -> Option<Condition> {
    if all.is_empty() {
        return cx.invalid(format!("{field} must not be empty"));
    }
    Some(combine(cx.list(field, std::mem::take(all), |cx, pb| principal(cx, pb, subject)), join))
}

fn permission(cx: &mut Report, mut pb: pb::Permission, subject: Subject) -> Option<Condition> {
    let condition = match pb.rule.take() {
        Some(Permission::Any(any)) => cx.field("any", any, always),
        Some(Permission::AndRules(set)) => cx.field("and_rules", set, |cx, mut set| {
            permissions(cx, "rules", &mut set.rules, subject, Condition::All)
        }),
        Some(Permission::OrRules(set)) => cx.field("or_rules", set, |cx, mut set| {
            permissions(cx, "rules", &mut set.rules, subject, Condition::Any)
        }),
        Some(Permission::NotRule(inner)) => cx
            .field("not_rule", *inner, |cx, inner| permission(cx, inner, subject))
            .map(|inner| Condition::Not(Box::new(inner))),
        Some(Permission::Header(test)) => header(cx, test, subject),
        Some(Permission::UrlPath(test)) => cx.field("url_path", test, url_path),
        Some(Permission::DestinationIp(range)) => {
            cx.field("destination_ip", range, address::range).map(Condition::DestinationIp)
        }
        Some(Permission::DestinationPort(port)) => cx
            .field("destination_port", port, address::port)
            .map(|port| Condition::DestinationPort(port..=port)),
        Some(Permission::DestinationPortRange(range)) => {
            cx.field("destination_port_range", range, port_range)
        }
        Some(Permission::RequestedServerName(test)) => {
            cx.field("requested_server_name", test, matcher::string).map(Condition::ServerName)
        }
        other => cx.other(&mut pb.rule, other, "a rule, such as any"),
    };
    cx.finish(&pb);
    condition
}

fn principal(cx: &mut Report, mut pb: pb::Principal, subject: Subject) -> Option<Condition> {
    let condition = match pb.identifier.take() {
        Some(Identifier::Any(any)) => cx.field("any", any, always),
        Some(Identifier::AndIds(set)) => cx.field("and_ids", set, |cx, mut set| {
            principals(cx, "ids", &mut set.ids, subject, Condition::All)
        }),
        Some(Identifier::OrIds(set)) => cx.field("or_ids", set, |cx, mut set| {
            principals(cx, "ids", &mut set.ids, subject, Condition::Any)
        }),
        Some(Identifier::NotId(inner)) => cx
            .field("not_id", *inner, |cx, inner| principal(cx, inner, subject))
            .map(|inner| Condition::Not(Box::new(inner))),
        Some(Identifier::Authenticated(test)) => cx.field("authenticated", test, |cx, mut test| {
            let name = take!(cx.optional, test.principal_name, matcher::string);
            cx.finish(&test);
            Some(Condition::Authenticated(name))
        }),
        Some(Identifier::SourceIp(range)) => {
            cx.field("source_ip", range, address::range).map(Condition::SourceIp)
        }
        Some(Identifier::DirectRemoteIp(range)) => {
            cx.field("direct_remote_ip", range, address::range).map(Condition::SourceIp)
        }
        Some(Identifier::RemoteIp(range)) => cx.field("remote_ip", range, |cx, range| {
            let range = address::range(cx, range);
            subject.needs_connection(cx, range).map(Condition::SourceIp)
        }),
        Some(Identifier::Header(test)) => header(cx, test, subject),
        Some(Identifier::UrlPath(test)) => cx.field("url_path", test, url_path),
        other => cx.other(&mut pb.identifier, other, "an identifier, such as any"),
    };
    cx.finish(&pb);
    condition
}

fn always(cx: &mut Report, any: bool) -> Option<Condition> {
    if any { Some(ALWAYS) } else { cx.invalid("must be true") }
}

fn header(cx: &mut Report, test: HeaderMatcher, subject: Subject) -> Option<Condition> {
    cx.field("header", test, |cx, test| {
        let test = matcher::header(cx, test);
        subject.needs_request(cx, test).map(Condition::Header)
    })
}

fn url_path(cx: &mut Report, test: PathMatcher) -> Option<Condition> {
    let test = test.rule.map(|path_matcher::Rule::Path(test)| test);
    cx.required("path", test, matcher::string).map(Condition::UrlPath)
}

/// Envoy's range leaves out its end.
fn port_range(cx: &mut Report, range: Int32Range) -> Option<Condition> {
    match (u16::try_from(range.start), u16::try_from(range.end.saturating_sub(1))) {
        (Ok(first), Ok(last)) if first <= last => Some(Condition::DestinationPort(first..=last)),
        _ => cx.invalid("needs 0 <= start < end <= 65536"),
    }
}
