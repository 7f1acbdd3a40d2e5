//! Both dialects of RBAC.

use super::*;
use crate::config::{Condition, Input, Rbac, Rules, StringMatch};

fn chain_with(fields: &str) -> Translated<config::Listener> {
    lone_chain(&format!(
        "filters: [{{typed_config: {{!NetworkRbac, {fields}}}}}, {{typed_config: {{!Tcp, cluster: c}}}}]"
    ))
}

fn filter(fields: &str) -> Rbac {
    chain_with(fields).clean().chains.remove(0).chain.unwrap().access[0].clone()
}

fn outline(rules: &Rules) -> Vec<(&str, bool)> {
    let decisions = rules.rules.iter().map(|rule| &rule.then).chain([&rules.otherwise]);
    decisions.map(|decision| (&*decision.policy, decision.allow)).collect()
}

fn action(name: &str, action: &str) -> String {
    format!("{{action: {{typed_config: {{!Action, name: {name}, action: {action}}}}}}}")
}

#[test]
fn absent_rules_allow_and_empty_ones_deny() {
    let open = filter("stat_prefix: web., shadow_rules_stat_prefix: trial");
    assert_eq!(open.enforced, None);
    assert_eq!((&*open.stat_prefix, &*open.shadow_stat_prefix), ("web.rbac", "web.rbac.trial"));
    for empty in ["rules: {}", "matcher: {}"] {
        assert_eq!(outline(&filter(empty).enforced.unwrap()), [("", false)]);
    }
}

#[test]
fn policies_apply_in_the_order_of_their_names() {
    for (action, matched, otherwise) in
        [("ALLOW", true, false), ("DENY", false, true), ("LOG", true, true)]
    {
        let rules = filter(&format!(
            "rules: {{action: {action}, policies: {{
               b: {{permissions: {{destination_port_range: {{start: 80, end: 82}}}}, principals: {{any: true}}}},
               a: {{permissions: {{any: true}},
                    principals: {{not_id: {{authenticated: {{principal_name: {{exact: me}}}}}}}}}}}}}}"
        ));
        let rules = rules.enforced.unwrap();
        assert_eq!(outline(&rules), [("a", matched), ("b", matched), ("", otherwise)]);
        let me = Condition::Authenticated(Some(StringMatch::exact("me")));
        assert_eq!(rules.rules[0].when, Condition::Not(Box::new(me)));
        assert_eq!(rules.rules[1].when, Condition::DestinationPort(80..=81));
    }
}

#[test]
fn nested_matchers_flatten_with_the_longest_prefix_first() {
    let tree = format!(
        "{{input: {{typed_config: {{!UriSan}}}}, prefix_match_map: {{map: {{a: {}, ab: {}}}}}}}",
        action("short", "LOG"),
        action("long", "DENY"),
    );
    let rules = filter(&format!(
        "matcher: {{on_no_match: {}, matcher_list: {{matchers: {{
           predicate: {{single_predicate: {{input: {{typed_config: {{!Sni}}}}, value_match: {{exact: s}}}}}},
           on_match: {{matcher: {{matcher_tree: {tree}}}}}}}}}}}",
        action("rest", "ALLOW"),
    ));
    let rules = rules.enforced.unwrap();
    assert_eq!(outline(&rules), [("long", false), ("short", true), ("rest", true)]);
    let both = vec![
        Condition::Input(Input::ServerName, StringMatch::exact("s")),
        Condition::Input(Input::UriSan, StringMatch::prefix("ab")),
    ];
    assert_eq!(rules.rules[0].when, Condition::All(both));
}

#[test]
fn an_unsupported_test_rejects_enforced_rules_but_only_drops_shadow_rules() {
    let rules = "{policies: {p.1: {permissions: {any: true},
        principals: {and_ids: {ids: [{any: true}, {filter_state: {key: k}}]}}}}}";
    let path = "rules.policies[\"p.1\"].principals[0].and_ids.ids[1].filter_state";

    let enforced = chain_with(&format!("rules: {rules}"));
    enforced.assert_error(Code::Unsupported, path);
    assert_eq!(enforced.chain(0).clone().unwrap_err().guard, None);

    let shadow = chain_with(&format!("shadow_rules: {rules}"));
    assert_eq!(shadow.errors(), []);
    assert!(matches!(shadow.warnings()[..], [(Code::Unsupported, found)] if found.ends_with(path)));
    assert_eq!(shadow.chain(0).as_ref().unwrap().access[0].shadow, None);
}

#[test]
fn a_test_that_was_left_empty_never_lets_everyone_in() {
    for principals in [
        "[]",
        "{}",
        "{any: false}",
        "{and_ids: {}}",
        "{authenticated: {principal_name: {}}}",
        "{authenticated: {principal_name: {prefix: ''}}}",
    ] {
        let policy = format!("{{permissions: {{any: true}}, principals: {principals}}}");
        let listener = chain_with(&format!("rules: {{policies: {{p: {policy}}}}}"));
        assert!(listener.chain(0).is_err(), "{principals}");
    }
}

/// A file's own limit on nesting comes first, so this is built as a control plane would send it.
#[test]
fn rules_nested_past_the_limit_of_the_decoder_are_refused() {
    use envoy_types::pb::envoy::config::rbac::v3::{Permission, permission::Rule};
    use prost::Message;

    use crate::envoy::report::Report;

    for (depth, is_read) in [(100, true), (101, false)] {
        let negated = |inner, _| Permission { rule: Some(Rule::NotRule(Box::new(inner))) };
        let body = (0..depth).fold(Permission::default(), negated).encode_to_vec();
        let decoded = Report::new(Default::default()).decode::<Permission>(&body);
        assert_eq!(decoded.is_some(), is_read, "{depth}");
    }
}
