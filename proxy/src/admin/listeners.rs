//! `/listeners`.

use serde_json::json;

use super::{
    View,
    message::{Answer, Query, Reply, address, one_line, sparse},
};

pub(super) fn listeners(view: &View, query: &Query) -> Answer {
    let listeners = view.overview.listeners.iter();
    if query.wants_json() {
        let statuses = listeners.map(
            |listener| json!({"name": *listener.name, "local_address": address(&listener.address)}),
        );
        return Ok(Reply::json(&sparse(json!({"listener_statuses": Vec::from_iter(statuses)}))));
    }
    let lines = listeners.map(|it| one_line(&format!("{}::{}", it.name, it.address)) + "\n");
    Ok(Reply::text(String::from_iter(lines)))
}
