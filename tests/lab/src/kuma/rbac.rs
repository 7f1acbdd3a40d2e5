//! Access rules, in the ZoneEgress's dialect (`rules`) and the mesh-scoped one (`matcher`).

use serde_json::{Value, json};

use super::{With, list, typed};

/// A network filter that applies `access`. Its counters begin with `<name>.rbac.`.
pub fn network_rbac(name: &str, access: Value) -> Value {
    typed("extensions.filters.network.rbac.v3.RBAC", access)
        .with(json!({"stat_prefix": format!("{name}.")}))
}

/// An HTTP filter that applies `access`, for [`http_filters`](super::http_filters).
pub fn http_rbac(access: Value) -> Value {
    typed("extensions.filters.http.rbac.v3.RBAC", access)
}

/// The same access in either dialect, counted but not enforced.
pub fn shadow(access: Value) -> Value {
    let fields = access.as_object().unwrap().iter();
    fields.map(|(name, value)| (format!("shadow_{name}"), value.clone())).collect()
}

/// Access for these principals only, which may be none.
pub fn rules(principals: impl IntoIterator<Item = Value>) -> Value {
    let principals: Vec<_> = principals.into_iter().collect();
    if principals.is_empty() {
        return json!({"rules": {}});
    }
    let policy = json!({"permissions": [anyone()], "principals": principals});
    json!({"rules": {"policies": {"MeshTrafficPermission": policy}}})
}

pub fn anyone() -> Value {
    json!({"any": true})
}

/// A principal: a caller with this among its URI SANs.
pub fn authenticated(uri: &str) -> Value {
    json!({"authenticated": {"principal_name": {"exact": uri}}})
}

/// Access by the first of these [`allow`]s and [`deny`]s that holds. The rest are denied.
pub fn matcher(entries: impl IntoIterator<Item = Value>) -> Value {
    let entries: Vec<_> = entries.into_iter().collect();
    let mut matcher = json!({"on_no_match": action("default", "DENY")});
    if !entries.is_empty() {
        matcher["matcher_list"] = json!({"matchers": entries});
    }
    json!({"matcher": matcher})
}

pub fn allow(predicate: Value) -> Value {
    json!({"predicate": predicate, "on_match": action("kri_mtp_default___allow_", "ALLOW")})
}

pub fn deny(predicate: Value) -> Value {
    json!({"predicate": predicate, "on_match": action("kri_mtp_default___deny_", "DENY")})
}

/// A predicate on the caller's URI SANs, such as `{"prefix": "spiffe://default/"}`.
pub fn uri_san(test: Value) -> Value {
    predicate("uri_san", "ssl.v3.UriSanInput", test)
}

/// A predicate on the SNI.
pub fn requested_name(test: Value) -> Value {
    predicate("server_name", "network.v3.ServerNameInput", test)
}

pub fn all_of(predicates: impl IntoIterator<Item = Value>) -> Value {
    json!({"and_matcher": {"predicate": list(predicates)}})
}

pub fn any_of(predicates: impl IntoIterator<Item = Value>) -> Value {
    json!({"or_matcher": {"predicate": list(predicates)}})
}

fn predicate(name: &str, kind: &str, test: Value) -> Value {
    let input = json!({
        "name": format!("envoy.matching.inputs.{name}"),
        "typed_config": typed(&format!("extensions.matching.common_inputs.{kind}"), json!({})),
    });
    json!({"single_predicate": {"input": input, "value_match": test}})
}

fn action(name: &str, action: &str) -> Value {
    let config = typed("config.rbac.v3.Action", json!({"name": name, "action": action}));
    json!({"action": {"name": "envoy.filters.rbac.action", "typed_config": config}})
}
