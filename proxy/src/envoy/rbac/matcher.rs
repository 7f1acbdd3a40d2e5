//! The dialect of RBAC that is a tree of matchers, flattened into an ordered list of rules.

use std::cmp::Reverse;

use envoy_types::pb::{
    envoy::{
        config::rbac::v3::{Action, rbac::Action as Verdict},
        extensions::filters::common::matcher::action::v3::SkipFilter,
        extensions::matching::common_inputs::{network::v3 as network, ssl::v3 as ssl},
        r#type::matcher::v3::HttpRequestHeaderMatchInput,
    },
    google::protobuf::Any,
    xds::{
        core::v3::TypedExtensionConfig,
        r#type::matcher::v3::{
            Matcher,
            matcher::{
                MatcherList, MatcherTree, MatcherType, OnMatch,
                matcher_list::{
                    Predicate,
                    predicate::{MatchType, PredicateList, SinglePredicate, single_predicate},
                },
                matcher_tree::TreeType,
                on_match,
            },
        },
    },
};

use super::{ALWAYS, Join, Subject, combine};
use crate::{
    config::{Condition, Decision, Input, Name, Rule, Rules, StringMatch},
    envoy::{
        matcher,
        report::{Report, is, take},
    },
};

/// What nothing matches is denied.
pub(super) fn rules(cx: &mut Report, pb: Matcher, subject: Subject) -> Rules {
    let mut rules = flatten(cx, pb, subject);
    let last = rules.pop_if(|rule| rule.when == ALWAYS).map(|rule| rule.then);
    Rules { rules, otherwise: last.unwrap_or(Decision { allow: false, policy: Name::default() }) }
}

/// A nested matcher that decides nothing hands over to the next entry, just as these rules do.
pub(super) fn flatten(cx: &mut Report, mut pb: Matcher, subject: Subject) -> Vec<Rule> {
    let mut rules = match pb.matcher_type.take() {
        Some(MatcherType::MatcherList(pb)) => {
            cx.field("matcher_list", pb, |cx, pb| list(cx, pb, subject))
        }
        Some(MatcherType::MatcherTree(pb)) => {
            cx.field("matcher_tree", pb, |cx, pb| tree(cx, pb, subject)).unwrap_or_default()
        }
        None => Vec::new(),
    };
    let rest = take!(cx.optional, pb.on_no_match, |cx, pb| outcome(cx, *pb, subject));
    rules.extend(rest.into_iter().flatten());
    cx.finish(&pb);
    rules
}

fn list(cx: &mut Report, mut pb: MatcherList, subject: Subject) -> Vec<Rule> {
    let entries = take!(cx.list, pb.matchers, |cx, mut pb| {
        let when = take!(cx.required, pb.predicate, |cx, pb| predicate(cx, pb, subject));
        let rules = take!(cx.required, pb.on_match, |cx, pb| outcome(cx, pb, subject));
        cx.finish(&pb);
        Some(only_when(&when?, rules?))
    });
    cx.finish(&pb);
    entries.into_iter().flatten().collect()
}

fn tree(cx: &mut Report, mut pb: MatcherTree, subject: Subject) -> Option<Vec<Rule>> {
    let input = take!(cx.required, pb.input, |cx, pb| input(cx, pb, subject));
    let test = match pb.tree_type {
        Some(TreeType::PrefixMatchMap(_)) => StringMatch::prefix,
        _ => StringMatch::exact,
    };
    let branches = match pb.tree_type.take() {
        Some(TreeType::ExactMatchMap(map)) => Some(("exact_match_map", map)),
        Some(TreeType::PrefixMatchMap(map)) => Some(("prefix_match_map", map)),
        other => cx.other(&mut pb.tree_type, other, "exact_match_map or prefix_match_map"),
    };
    let rules = branches.and_then(|(field, branches)| {
        let mut branches = cx.field(field, branches.map, |cx, map| {
            cx.map("map", map, |cx, key, pb| Some((key, outcome(cx, pb, subject)?)))
        });
        // The longest prefix wins.
        branches.sort_by_key(|(key, _)| Reverse(key.len()));
        let input = input?;
        let guarded = |(key, rules)| only_when(&Condition::Input(input.clone(), test(key)), rules);
        Some(branches.into_iter().flat_map(guarded).collect())
    });
    cx.finish(&pb);
    rules
}

fn only_when(guard: &Condition, mut rules: Vec<Rule>) -> Vec<Rule> {
    for rule in &mut rules {
        rule.when = match std::mem::replace(&mut rule.when, ALWAYS) {
            inner if inner == ALWAYS => guard.clone(),
            inner => Condition::All(vec![guard.clone(), inner]),
        };
    }
    rules
}

fn outcome(cx: &mut Report, mut pb: OnMatch, subject: Subject) -> Option<Vec<Rule>> {
    let rules = match pb.on_match.take() {
        Some(on_match::OnMatch::Matcher(nested)) => {
            Some(cx.field("matcher", *nested, |cx, pb| flatten(cx, pb, subject)))
        }
        Some(on_match::OnMatch::Action(action)) => cx
            .field("action", action, |cx, pb| decision(cx, pb, subject))
            .map(|then| vec![Rule { when: ALWAYS, then }]),
        None => cx.invalid("needs action or matcher"),
    };
    cx.finish(&pb);
    rules
}

fn decision(cx: &mut Report, mut pb: TypedExtensionConfig, subject: Subject) -> Option<Decision> {
    take!(cx.required, pb.typed_config, |cx, any| {
        if subject == Subject::Skip {
            return cx
                .unpack(&any)
                .map(|SkipFilter {}| Decision { allow: false, policy: Name::default() });
        }
        let mut action: Action = cx.unpack(&any)?;
        let verdict: Verdict = take!(cx.variant, action.action)?;
        let policy = Name::from(std::mem::take(&mut action.name));
        cx.finish(&action);
        Some(Decision { allow: verdict != Verdict::Deny, policy })
    })
}

fn predicate(cx: &mut Report, pb: Predicate, subject: Subject) -> Option<Condition> {
    let several = |cx: &mut Report, mut pb: PredicateList, join: Join| {
        if pb.predicate.is_empty() {
            return cx.invalid("needs predicates");
        }
        Some(combine(take!(cx.list, pb.predicate, |cx, pb| predicate(cx, pb, subject)), join))
    };
    match pb.match_type {
        Some(MatchType::SinglePredicate(pb)) => {
            cx.field("single_predicate", pb, |cx, pb| single(cx, pb, subject))
        }
        Some(MatchType::OrMatcher(pb)) => {
            cx.field("or_matcher", pb, |cx, pb| several(cx, pb, Condition::Any))
        }
        Some(MatchType::AndMatcher(pb)) => {
            cx.field("and_matcher", pb, |cx, pb| several(cx, pb, Condition::All))
        }
        Some(MatchType::NotMatcher(pb)) => cx
            .field("not_matcher", *pb, |cx, pb| predicate(cx, pb, subject))
            .map(|inner| Condition::Not(Box::new(inner))),
        None => cx.invalid("needs single_predicate, or_matcher, and_matcher or not_matcher"),
    }
}

fn single(cx: &mut Report, mut pb: SinglePredicate, subject: Subject) -> Option<Condition> {
    let input = take!(cx.required, pb.input, |cx, pb| input(cx, pb, subject));
    let test = match pb.matcher.take() {
        Some(single_predicate::Matcher::ValueMatch(test)) => {
            cx.field("value_match", test, matcher::xds_string)
        }
        other => cx.other(&mut pb.matcher, other, "value_match"),
    };
    cx.finish(&pb);
    Some(Condition::Input(input?, test?))
}

fn input(cx: &mut Report, mut pb: TypedExtensionConfig, subject: Subject) -> Option<Input> {
    take!(cx.required, pb.typed_config, |cx, any: Any| match &any {
        any if is::<ssl::UriSanInput>(any) => Some(Input::UriSan),
        any if is::<ssl::DnsSanInput>(any) => Some(Input::DnsSan),
        any if is::<ssl::SubjectInput>(any) => Some(Input::Subject),
        any if is::<network::ServerNameInput>(any) => Some(Input::ServerName),
        any if is::<network::DestinationIpInput>(any) => Some(Input::DestinationIp),
        any if is::<network::DestinationPortInput>(any) => Some(Input::DestinationPort),
        any if is::<network::DirectSourceIpInput>(any) => Some(Input::SourceIp),
        any if is::<network::SourceIpInput>(any) => {
            subject.needs_connection(cx, Some(Input::SourceIp))
        }
        any if is::<network::SourcePortInput>(any) => {
            subject.needs_connection(cx, Some(Input::SourcePort))
        }
        any => {
            let mut header: HttpRequestHeaderMatchInput = cx.unpack(any)?;
            let field = take!(cx.field, header.header_name, matcher::field);
            subject.needs_request(cx, field).map(Input::Request)
        }
    })
}
