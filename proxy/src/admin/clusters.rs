//! `/clusters`.

use postern_xds::Kind;
use serde_json::{Value, json};

use super::{
    View,
    message::{Answer, Query, Reply, address, one_line, sparse},
};
use crate::upstream::report::{ClusterReport, Health, HostReport};

pub(super) fn clusters(view: &View, query: &Query) -> Answer {
    let clusters = view.overview.cluster_reports().map(|cluster| {
        let dynamic = view.overview.received.contains_key(&(Kind::Cluster, cluster.name.clone()));
        (cluster, dynamic)
    });
    Ok(if query.wants_json() {
        let statuses = Vec::from_iter(clusters.map(|(it, dynamic)| cluster_json(&it, dynamic)));
        Reply::json(&sparse(json!({"cluster_statuses": statuses})))
    } else {
        Reply::text(String::from_iter(clusters.map(|(it, dynamic)| cluster_text(&it, dynamic))))
    })
}

fn limits(cluster: &ClusterReport) -> [(&'static str, u32); 4] {
    let limits = &cluster.limits;
    [
        ("max_connections", limits.connections),
        ("max_pending_requests", limits.pending_requests),
        ("max_requests", limits.requests),
        ("max_retries", limits.retries),
    ]
}

fn cluster_text(cluster: &ClusterReport, dynamic: bool) -> String {
    let mut facts = vec![format!("observability_name::{}", cluster.stat_name)];
    facts.extend(limits(cluster).map(|(name, limit)| format!("default_priority::{name}::{limit}")));
    facts.push(format!("added_via_api::{dynamic}"));
    for host in &cluster.hosts {
        let of_host = [
            ("hostname", host.hostname.clone().unwrap_or_default()),
            ("health_flags", health_flags(host.health)),
            ("weight", host.weight.to_string()),
            ("region", host.locality.region.clone()),
            ("zone", host.locality.zone.clone()),
            ("sub_zone", host.locality.sub_zone.clone()),
            ("priority", host.priority.to_string()),
        ];
        facts.extend(of_host.map(|(name, value)| format!("{}::{name}::{value}", host.address)));
    }
    facts.iter().map(|fact| one_line(&format!("{}::{fact}", cluster.name)) + "\n").collect()
}

fn health_flags(health: Health) -> String {
    let flags = [
        (health.failed_active_check, "/failed_active_hc"),
        (health.ejected, "/failed_outlier_check"),
        (health.failed_eds, "/failed_eds_health"),
        (health.pending_active_check, "/pending_active_hc"),
        (health.active_check_timed_out, "/active_hc_timeout"),
    ];
    match health.is_healthy() {
        true => "healthy".to_owned(),
        false => flags.iter().filter(|(set, _)| *set).map(|(_, name)| *name).collect(),
    }
}

fn cluster_json(cluster: &ClusterReport, dynamic: bool) -> Value {
    sparse(json!({
        "name": *cluster.name,
        "added_via_api": dynamic,
        "host_statuses": Vec::from_iter(cluster.hosts.iter().map(host_json)),
        "circuit_breakers": {"thresholds": [Value::from_iter(limits(cluster))]},
        "observability_name": *cluster.stat_name,
    }))
}

fn host_json(host: &HostReport) -> Value {
    let HostReport { health, locality, .. } = host;
    sparse(json!({
        "address": address(&host.address),
        "health_status": sparse(json!({
            "failed_active_health_check": health.failed_active_check,
            "failed_outlier_check": health.ejected,
            "pending_active_hc": health.pending_active_check,
            "active_hc_timeout": health.active_check_timed_out,
            "eds_health_status": if health.failed_eds { "UNHEALTHY" } else { "HEALTHY" },
        })),
        "weight": host.weight,
        "hostname": host.hostname,
        "priority": host.priority,
        "locality": sparse(json!({
            "region": locality.region,
            "zone": locality.zone,
            "sub_zone": locality.sub_zone,
        })),
    }))
}
