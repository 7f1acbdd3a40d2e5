//! Stats that nothing records, because they can be looked up when they are asked for.

use std::{fs, time::UNIX_EPOCH};

use postern_xds::Kind;

use crate::{
    admin::{View, certs, life::State},
    config::ServedSecret,
    observe::{failure_records, stats::Reading},
};

/// What Envoy reports when it has no certificate.
const NO_EXPIRY: u64 = i32::MAX as u64;

pub(super) fn readings(view: &View) -> impl Iterator<Item = (String, Reading)> {
    let gauges = server(view).into_iter().map(|(name, value)| (name.to_owned(), value));
    let gauges = gauges.chain(expiries(view)).map(|(name, value)| (name, Reading::Gauge(value)));
    let failures = failure_records().into_iter().flat_map(|(service, record)| {
        record.counts.into_iter().map(move |(cause, count)| {
            (format!("postern.service.{service}.failures.{cause}"), Reading::Counter(count))
        })
    });
    gauges.chain(failures)
}

pub(super) fn texts(view: &View) -> impl Iterator<Item = (String, String)> {
    let scopes = [(Kind::Cluster, "cluster_manager.cds"), (Kind::Listener, "listener_manager.lds")];
    scopes.into_iter().filter_map(|(kind, scope)| {
        Some((format!("{scope}.version_text"), view.overview.versions.get(&kind)?.clone()))
    })
}

fn server(view: &View) -> Vec<(&'static str, u64)> {
    let View { state, connections, process, overview } = view;
    let certificates = certs::in_use(view)
        .into_iter()
        .flat_map(|it| it.certificate().into_iter().chain(it.authorities()));
    let days_left = certificates.map(|certificate| certificate.days_left()).min();
    let active = overview.clusters.iter().filter(|slot| slot.get().is_ok()).count();
    let state_number = match state {
        State::Live => 0,
        State::Draining => 1,
        State::Initializing => 3,
    };
    let mut gauges = vec![
        ("cluster_manager.active_clusters", active as u64),
        ("listener_manager.total_listeners_active", overview.listeners.len() as u64),
        ("server.concurrency", process.workers as u64),
        ("server.days_until_first_cert_expiring", days_left.unwrap_or(NO_EXPIRY)),
        ("server.live", (*state != State::Draining).into()),
        ("server.state", state_number),
        ("server.total_connections", *connections as u64),
        ("server.uptime", process.started.elapsed().as_secs()),
    ];
    gauges.extend(memory());
    gauges
}

/// As the kernel counts it: the allocator keeps no totals.
fn memory() -> Vec<(&'static str, u64)> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
    };
    let fields = [
        ("server.memory_allocated", "RssAnon:"),
        ("server.memory_heap_size", "RssAnon:"),
        ("server.memory_physical_size", "VmRSS:"),
    ];
    fields.into_iter().filter_map(|(name, field)| Some((name, bytes(field)?))).collect()
}

fn expiries(view: &View) -> impl Iterator<Item = (String, u64)> {
    view.overview.listeners.iter().flat_map(|listener| {
        listener.credentials.iter().filter_map(|credentials| {
            let certificate = credentials.certificate()?;
            let name = match view.overview.identities.get(credentials.identity.as_ref()?) {
                Some(key) => ServedSecret::from_key(key).map_or(&**key, |it| it.name).to_owned(),
                None => format!("unnamed_cert_{}", certificate.serial),
            };
            let scope = format!("listener.{}.ssl.certificate.{name}", listener.stat_name);
            let expires = certificate.expires.duration_since(UNIX_EPOCH).ok()?.as_secs();
            Some((format!("{scope}.expiration_unix_time_seconds"), expires))
        })
    })
}
