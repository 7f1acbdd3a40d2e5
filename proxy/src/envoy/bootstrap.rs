//! The bootstrap: the admin address, static resources, DNS servers and the control plane.

use std::{collections::HashSet, net::SocketAddr, path::PathBuf};

use bytes::Bytes;
use envoy_types::pb::envoy::{
    config::{
        accesslog::v3::{AccessLog, access_log::ConfigType},
        bootstrap::v3::{self as pb, bootstrap::StaticResources},
        core::v3::Node,
    },
    extensions::access_loggers::file::v3::FileAccessLog,
};
use prost::Message;

use super::{
    address,
    ads::{self, Ads},
    cluster::cluster,
    dns,
    hds::{Hds, hds},
    listener::listener,
    overload,
    report::{Harmless, Report, is, take},
    secret::secret,
    stats_config,
};
use crate::{
    config::{Binding, Code, Name, Overload, Resources},
    observe::StatTag,
};

const HARMLESS: Harmless = Harmless {
    no_effect: &["default_regex_engine", "node_context_params", "grpc_async_client_manager_config"],
    tuning: &[
        "stats_sinks",
        "stats_flush_interval",
        "stats_flush_on_admin",
        "stats_eviction_interval",
        "stats_server_version_override",
        "deferred_stat_options",
        "enable_dispatcher_stats",
        "tracing",
        "perf_tracing_file_path",
        "application_log_config",
        "watchdog",
        "watchdogs",
        "fatal_actions",
        "flags_path",
        "memory_allocator_manager",
        "enable_worker_cpu_affinity",
        "inline_headers",
        "use_tcp_for_dns_lookups",
        "xds_config_tracker_extension",
    ],
};

pub(crate) struct Bootstrap {
    pub admin: Option<Binding>,
    /// The files that requests to the admin port are logged to.
    pub admin_logs: Vec<PathBuf>,
    pub resources: Resources,
    /// With none, the system's are asked.
    pub dns_servers: Vec<SocketAddr>,
    pub ads: Option<Ads>,
    pub hds: Option<Hds>,
    pub node: Node,
    pub stat_tags: Vec<StatTag>,
    pub overload: Overload,
    /// The whole message, secrets included.
    pub encoded: Bytes,
}

pub(super) fn bootstrap(
    cx: &mut Report,
    mut pb: pb::Bootstrap,
    encoded: Bytes,
) -> Option<Bootstrap> {
    let (admin, admin_logs) = take!(cx.optional, pb.admin, admin).unwrap_or_default();
    let declared: HashSet<_> = (pb.static_resources.iter())
        .flat_map(|resources| &resources.clusters)
        .map(|cluster| cluster.name.clone())
        .collect();
    let resources = take!(cx.optional, pb.static_resources, resources).unwrap_or_default();
    let legacy_servers = take!(cx.optional, pb.dns_resolution_config, dns::legacy_servers);
    let servers = take!(cx.optional, pb.typed_dns_resolver_config, dns::servers);
    let statics = ads::Statics { declared: &declared, clusters: &resources.clusters };
    let node = pb.node.take().unwrap_or_default();
    let hds = take!(cx.optional, pb.hds_config, |cx, pb| hds(cx, pb, node.clone(), &statics));
    let ads =
        take!(cx.optional, pb.dynamic_resources, |cx, pb| ads::ads(cx, pb, node.clone(), &statics));
    let stat_tags =
        take!(cx.optional, pb.stats_config, stats_config::stat_tags).unwrap_or_default();
    let mut overload =
        take!(cx.optional, pb.layered_runtime, overload::runtime).unwrap_or_default();
    take!(cx.optional, pb.overload_manager, |cx, pb| {
        overload::manager(cx, pb, &mut overload);
        Some(())
    });
    take!(cx.optional, pb.cluster_manager, |cx, pb| {
        let tuning = &[
            "local_cluster_name",
            "outlier_detection",
            "load_stats_config",
            "enable_deferred_cluster_creation",
        ];
        cx.finish_but(&pb, Harmless::tuning(tuning));
        Some(())
    });
    cx.finish_but(&pb, HARMLESS);
    let dns_servers = servers.or(legacy_servers).unwrap_or_default();
    Some(Bootstrap {
        admin,
        admin_logs,
        resources,
        dns_servers,
        ads,
        hds,
        node,
        stat_tags,
        overload,
        encoded,
    })
}

fn admin(cx: &mut Report, mut pb: pb::Admin) -> Option<(Option<Binding>, Vec<PathBuf>)> {
    let binding = take!(cx.optional, pb.address, address::binding);
    let mut logs = vec![std::mem::take(&mut pb.access_log_path)];
    pb.access_log.retain(|log| plain_file(log).map(|path| logs.push(path)).is_none());
    logs.retain(|path| !matches!(path.as_str(), "" | "/dev/null"));
    let harmless = Harmless {
        no_effect: &["ignore_global_conn_limit"],
        tuning: &["access_log", "profile_path", "socket_options"],
    };
    cx.finish_but(&pb, harmless);
    Some((binding, logs.into_iter().map(PathBuf::from).collect()))
}

/// The path of a file log that has no filter and no format of its own.
fn plain_file(log: &AccessLog) -> Option<String> {
    let Some(ConfigType::TypedConfig(any)) = &log.config_type else { return None };
    let file =
        is::<FileAccessLog>(any).then(|| FileAccessLog::decode(any.value.as_slice()))?.ok()?;
    let is_plain = log.filter.is_none() && file.access_log_format.is_none();
    (is_plain || file.path == "/dev/null").then_some(file.path)
}

fn resources(cx: &mut Report, mut pb: StaticResources) -> Option<Resources> {
    let mut names = HashSet::new();
    let mut claim = |cx: &mut Report, kind: &'static str, name: &Name| {
        if !names.insert((kind, name.clone())) {
            cx.error_at("name", Code::Conflict, format!("another {kind} is called {name:?}"));
        }
    };
    let listeners = take!(cx.list, pb.listeners, |cx, pb| {
        listener(cx, pb).inspect(|listener| claim(cx, "listener", &listener.name))
    });
    let clusters = take!(cx.list, pb.clusters, |cx, pb| {
        cluster(cx, pb).inspect(|cluster| claim(cx, "cluster", &cluster.name))
    });
    let secrets = take!(cx.list, pb.secrets, |cx, pb| {
        let name = Name::from(pb.name.as_str());
        claim(cx, "secret", &name);
        Some((name, secret(cx, pb)?))
    });
    cx.finish(&pb);
    Some(Resources { listeners, clusters, secrets, ..Resources::default() })
}
