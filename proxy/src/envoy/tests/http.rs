//! Connection managers and routes.

use ::http::{HeaderValue, StatusCode};

use super::*;
use crate::{
    config::{
        EscapedSlashes, Forward, HeaderEdit, HostRewrite, Http, HttpTimeouts, PathMatch,
        RouteAction, RouteSource, RouteTable, ServerHeader, Service,
    },
    envoy,
};

const ROUTER: &str = "http_filters: {typed_config: {!Router}}";
const RDS: &str = "rds: {route_config_name: table, config_source: {ads: {}}}";

fn manager(fields: &str) -> Translated<config::Listener> {
    lone_chain(&format!("filters: {{typed_config: {{!Http, {fields}}}}}"))
}

fn http(listener: Translated<config::Listener>) -> Http {
    match listener.clean().chains.remove(0).chain.unwrap().service.clone() {
        Service::Http(http) => (*http).clone(),
        _ => panic!(),
    }
}

fn table(fields: &str) -> Translated<RouteTable> {
    let yaml = format!("{{name: table, {fields}}}");
    envoy::route_table(&encoded(&yaml, "envoy.config.route.v3.RouteConfiguration"))
}

fn routes(routes: &str) -> Translated<RouteTable> {
    table(&format!("virtual_hosts: {{domains: '*', routes: [{routes}]}}"))
}

fn forward(fields: &str) -> Forward {
    let mut table = routes(&format!("{{match: {{prefix: /}}, route: {{{fields}}}}}")).clean();
    match table.hosts.remove(0).routes.remove(0).action.clone() {
        RouteAction::Forward(forward) => forward,
        _ => panic!(),
    }
}

#[test]
fn unset_fields_take_envoys_defaults() {
    let listener = manager(&format!("{ROUTER}, {RDS}, internal_address_config: {{}}"));
    assert_eq!(names(&listener.references.route_tables), ["table"]);
    let http = http(listener);
    assert_eq!(http.routes, RouteSource::Named("table".into()));
    assert_eq!(http.timeouts, HttpTimeouts::default());
    assert_eq!(http.headers.server, ServerHeader::Overwrite(HeaderValue::from_static("envoy")));
    assert!(http.headers.request_id && http.headers.envoy && http.http1.absolute_urls);
    assert_eq!((http.max_request_headers, http.max_request_head_bytes), (100, 60 * 1024));

    let route = forward("cluster: c");
    assert_eq!((route.timeout, route.stream_idle), (seconds(15), None));
    assert_eq!(route.missing_cluster_status, StatusCode::SERVICE_UNAVAILABLE);
}

#[test]
fn settings_reach_the_model_and_zero_turns_a_timeout_off() {
    let http = http(manager(&format!(
        "{RDS}, http_filters: {{typed_config: {{!Router, suppress_envoy_headers: true}}}},
         stream_idle_timeout: 0s, request_headers_timeout: 2s, use_remote_address: false,
         normalize_path: true, path_with_escaped_slashes_action: REJECT_REQUEST,
         common_http_protocol_options: {{idle_timeout: 0s, max_headers_count: 7}},
         http2_protocol_options: {{max_concurrent_streams: 9}}"
    )));
    let HttpTimeouts { idle, stream_idle, request_head, .. } = http.timeouts;
    assert_eq!((idle, stream_idle, request_head), (None, None, seconds(2)));
    assert!(http.path.normalize && !http.headers.envoy);
    assert_eq!(http.path.escaped_slashes, EscapedSlashes::Reject);
    assert_eq!((http.max_request_headers, http.http2.max_streams), (7, 9));

    let route = forward("cluster: c, timeout: 0s, idle_timeout: 0s, auto_host_rewrite: true");
    assert_eq!((route.timeout, route.stream_idle), (None, Some(None)));
    assert_eq!(route.host_rewrite, HostRewrite::Endpoint);
}

#[test]
fn a_faulty_manager_rejects_its_chain() {
    for (fields, path) in [
        (String::new(), "http_filters"),
        ("http_filters: [{typed_config: {!Router}}, {typed_config: {!RequestRbac}}]".into(), "[1]"),
        (format!("{ROUTER}, request_timeout: -1s"), "request_timeout"),
        (format!("{ROUTER}, http2_protocol_options: {{initial_stream_window_size: 9}}"), "_size"),
    ] {
        let listener = manager(&format!("{RDS}, {fields}"));
        listener.assert_error(Code::Invalid, path);
        assert!(listener.chain(0).is_err());
        assert_eq!(names(&listener.references.route_tables), ["table"]);
    }
}

#[test]
fn a_faulty_route_keeps_its_match_and_spares_the_others() {
    for (action, code, path) in [
        ("non_forwarding_action: {}", Code::Unsupported, "routes[0].non_forwarding_action"),
        ("redirect: {port_redirect: 65536}", Code::Invalid, "port_redirect"),
        (r#"redirect: {host_redirect: "a\r\nb"}"#, Code::Invalid, "host_redirect"),
        ("redirect: {regex_rewrite: {pattern: {regex: (}}}", Code::Invalid, "pattern"),
        ("route: {cluster: a, retry_policy: {retry_back_off: {}}}", Code::Invalid, "base_interval"),
        ("route: {cluster: a, host_rewrite_header: x}", Code::Unsupported, "host_rewrite_header"),
        ("route: {weighted_clusters: {clusters: {name: a, weight: 0}}}", Code::Invalid, "clusters"),
        ("direct_response: {status: 99}", Code::Invalid, "status"),
    ] {
        let table = routes(&format!(
            "{{match: {{prefix: /a}}, {action}}}, {{match: {{prefix: /}}, route: {{cluster: b}}}}"
        ));
        table.assert_error(code, path);
        let routes = &table.value.as_ref().unwrap().hosts[0].routes;
        assert_eq!(
            routes[0].matches.path,
            PathMatch::Prefix { text: "/a".into(), ignore_case: false }
        );
        assert_eq!(routes[0].action, RouteAction::Rejected);
        assert!(matches!(routes[1].action, RouteAction::Forward(_)));
    }
}

#[test]
fn an_unreadable_match_closes_its_virtual_host_alone() {
    let route = |test| format!("{{match: {{prefix: /, {test}}}, route: {{cluster: c}}}}");
    let table = table(&format!(
        "virtual_hosts: [{{domains: A, routes: [{}, {}]}}, {{domains: b, routes: {}}}]",
        route("tls_context: {presented: true}"),
        route(""),
        route("headers: {name: x, exact_match: y}"),
    ));
    table.assert_error(Code::Unsupported, "virtual_hosts[0].routes[0].match.tls_context");
    let hosts = table.value.unwrap().hosts;
    assert_eq!(hosts[0].domains, ["a"]);
    assert!(hosts[0].routes.iter().map(|route| &route.action).eq([&RouteAction::Rejected]));
    let test = &hosts[1].routes[0].matches.headers[0];
    assert!(test.matches(Some(b"y")) && !test.matches(Some(b"yy")));
}

#[test]
fn a_rejected_table_gives_way_to_its_last_version_only_if_access_is_not_in_doubt() {
    let repeated = table("virtual_hosts: [{domains: a}, {domains: A}]");
    repeated.assert_error(Code::Conflict, "virtual_hosts[1].domains[0]");
    assert!(repeated.value.is_none());

    let per_filter = table("typed_per_filter_config: {rbac: {'@type': a/b.C}}");
    per_filter.assert_error(Code::Unsupported, "typed_per_filter_config");
    assert_eq!(per_filter.value.unwrap().hosts[0].routes[0].action, RouteAction::Rejected);
}

#[test]
fn the_last_level_to_edit_a_header_is_the_table_unless_it_says_otherwise() {
    let set = |value| {
        format!("request_headers_to_add: {{header: {{key: x, value: '{value}'}}, append: false}}")
    };
    for (specific_wins, expected) in [(false, ["1%", "2", "3"]), (true, ["3", "2", "1%"])] {
        let table = table(&format!(
            "most_specific_header_mutations_wins: {specific_wins}, {},
             virtual_hosts: {{domains: a, {}, routes: {{match: {{path: /}}, route: {{cluster: c}}, {}}}}}",
            set("3"),
            set("2"),
            set("1%%"),
        ));
        let edit = |value| HeaderEdit::Set("x".parse().unwrap(), HeaderValue::from_static(value));
        assert_eq!(table.clean().hosts[0].routes[0].request_edits, expected.map(edit));
    }
    routes(&format!("{{match: {{path: /}}, route: {{cluster: c}}, {}}}", set("%START_TIME%")))
        .assert_error(Code::Unsupported, "header.value");
}

#[test]
fn any_lua_but_kumas_script_rejects_its_chain() {
    let kumas = r#"function envoy_on_request(handle)\r\n local meta = handle:metadata():get(\"route_kri\")
        if meta ~= nil then handle:streamInfo():dynamicMetadata():set(\"kuma.routes\", \"route_kri\", meta)
        end end"#;
    let with = |script: &str| {
        let lua = "'@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua";
        manager(&format!(
            r#"{RDS}, http_filters: [
             {{name: envoy.filters.http.lua,
               typed_config: {{{lua}, default_source_code: {{inline_string: "{script}"}}}}}},
             {{typed_config: {{!Router}}}}]"#
        ))
    };
    assert_eq!(http(with(kumas)).steps, [config::Step::NoteRoute]);
    for other in [kumas.replace("kuma.routes", "mine"), format!("{kumas} print(1)")] {
        let listener = with(&other);
        listener.assert_error(Code::Unsupported, "http_filters[0].typed_config");
        assert!(listener.chain(0).is_err());
    }
}
