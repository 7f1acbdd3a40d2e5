//! `postern run`.

use std::{
    net::{AddrParseError, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use ipnet::Ipv4Net;

use super::{access_log::AccessLogFlags, kds::KdsFlags, settings::SettingsFlags};
use crate::{
    app::{Plan, Reloader, cgroup_limit},
    check::{Files, Loader},
    config::{Address, Binding, MemoryLimit, Overload},
    document,
    kds::Subscription,
    observe::log::Level,
    resources::{Interception, Settings},
};

/// Within the 30 s that Kubernetes gives a pod to stop.
const STOPPING_TIME: Duration = Duration::from_secs(25);

/// Enough for a balancer to see that readiness fails, or that the pod has left its Service.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);

/// What is left for the drain by default, however long the delay.
const LEAST_DRAIN_TIME: Duration = Duration::from_secs(5);

const LONGEST_DURATION: Duration = Duration::from_secs(24 * 3600);

/// With less, the proxy would shed work when it has hardly any.
const LEAST_MEMORY: u64 = 32 << 20;

#[derive(clap::Args)]
pub(super) struct RunFlags {
    /// Resource files, or folders of them
    #[arg(required_unless_present_any = ["kds", "audit"], value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingsFlags,
    #[command(flatten)]
    access_log: AccessLogFlags,
    /// A DNS server, as IP or IP:PORT; may be repeated [default: the system's]
    #[arg(long, value_name = "ADDR", value_parser = dns_server)]
    dns_server: Vec<SocketAddr>,
    /// Answer DNS here, giving declared names virtual addresses; may be repeated
    #[arg(long, value_name = "ADDR", value_parser = dns_listen)]
    dns_listen: Vec<SocketAddr>,
    /// Where virtual addresses are taken from
    #[arg(long, value_name = "CIDR", default_value = "240.0.0.0/4", value_parser = virtual_range)]
    virtual_range: Ipv4Net,
    /// A folder in which virtual addresses and the catalogue from --kds outlast a restart
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Worker threads [default: one for each CPU that the process may use]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// The most connections that callers may have open [default: by the limit on open files]
    #[arg(long, value_name = "N")]
    max_connections: Option<NonZeroUsize>,
    /// Shed work to stay below this much memory, such as 512MiB [default: the cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    memory_limit: Option<u64>,
    /// How long to go on accepting after SIGTERM [default: 5s with --read-only, else 0s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    shutdown_delay: Option<Duration>,
    /// How long connections may go on after that, or after their service is removed [default: 25s
    /// less the delay]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    drain_time: Option<Duration>,
    #[arg(long, value_enum, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: Level,
    #[command(flatten)]
    kds: Box<KdsFlags>,
}

impl RunFlags {
    pub(super) fn plan(&self) -> Option<Plan> {
        if self.would_ask_itself() {
            eprintln!(
                "error: --dns-listen would forward queries to itself; name another server in --dns-server"
            );
            return None;
        }
        let mut settings = Settings {
            access_logs: Vec::from_iter(self.access_log.log()),
            ..self.settings.settings()
        };
        settings.interception = (!self.dns_listen.is_empty()).then(|| Interception {
            dns: self.dns_listen.clone(),
            range: self.virtual_range,
            ipv6: settings.gateways().any(|address| address.is_ipv6()),
        });
        let memory = self.memory_limit.or_else(cgroup_limit);
        memory.into_iter().for_each(document::fit_limits_to);
        let files = Files::read(&self.paths);
        let global = self.kds.options().inspect_err(|why| eprintln!("error: {why}")).ok()?;
        let global = global.map(|it| Subscription::new(it, &settings, self.state_dir.as_deref()));
        let stored = global.as_ref().map(Subscription::catalogue).unwrap_or_default();
        let (loader, catalogue, findings) =
            Loader::start_over(files.inputs(), stored, settings.clone())?;
        // Only through the read-only port can a balancer be watching.
        let watched = settings.read_only.map(|_| SHUTDOWN_DELAY);
        let shutdown_delay = self.shutdown_delay.or(watched).unwrap_or_default();
        let time_left = STOPPING_TIME.saturating_sub(shutdown_delay).max(LEAST_DRAIN_TIME);
        Some(Plan {
            banner: catalogue.banner,
            resources: catalogue.resources,
            reloading: Some((findings, Reloader { files, loader, global })),
            interception: settings.interception,
            state_folder: self.state_dir.clone(),
            ads: None,
            hds: None,
            sni_per_endpoint: false,
            default_parent: None,
            admin: Some(Binding::new(Address::Ip(settings.admin))),
            read_only: settings.read_only.map(|address| Binding::new(Address::Ip(address))),
            dns_servers: self.dns_server.clone(),
            workers: self.workers,
            overload: Overload {
                connections: self.max_connections.map(NonZeroUsize::get),
                memory: memory.map(MemoryLimit::hard),
                ..Overload::default()
            },
            shutdown_delay,
            drain_time: self.drain_time.unwrap_or(time_left),
            bootstrap: None,
            admin_logs: Vec::new(),
            node: Default::default(),
            stat_tags: Vec::new(),
        })
    }

    /// Whoever listens on port 53 is there to be the system's resolver.
    fn would_ask_itself(&self) -> bool {
        let is_own = |server: &SocketAddr| self.dns_listen.contains(server);
        self.dns_server.iter().any(is_own)
            || self.dns_server.is_empty() && self.dns_listen.iter().any(|own| own.port() == 53)
    }
}

/// A socket on all addresses would reply from another than the one that was asked.
fn dns_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse::<SocketAddr>().ok().filter(|it| !it.ip().is_unspecified());
    address.ok_or("expected one address and a port, such as 127.0.0.1:15053")
}

fn virtual_range(text: &str) -> Result<Ipv4Net, &'static str> {
    let range = text.parse::<Ipv4Net>().ok().filter(|range| (4..=24).contains(&range.prefix_len()));
    range.map(|range| range.trunc()).ok_or("expected an IPv4 range, from /4 to /24")
}

/// Kubernetes writes the units without their `B`.
fn memory_size(text: &str) -> Result<u64, &'static str> {
    let short = text.strip_suffix('B').unwrap_or(text);
    let in_unit =
        |unit, size: u64| short.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(size);
    let bytes = text.parse().ok().or(in_unit("Mi", 1 << 20)).or(in_unit("Gi", 1 << 30));
    bytes.filter(|it| *it >= LEAST_MEMORY).ok_or("expected bytes, MiB or GiB, and at least 32MiB")
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|it| *it <= LONGEST_DURATION);
    duration.ok_or("expected a duration with its unit, such as 500ms or 20s, of at most 24h")
}

pub(super) fn dns_server(text: &str) -> Result<SocketAddr, AddrParseError> {
    text.parse().or_else(|_| Ok(SocketAddr::new(text.parse()?, 53)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memory_limit_is_in_bytes_or_binary_units_and_not_tiny() {
        for text in ["1GiB", "1Gi", "1024MiB", "1073741824"] {
            assert_eq!(memory_size(text), Ok(1 << 30));
        }
        assert_eq!(memory_size("32MiB"), Ok(32 << 20));
        for text in ["31MiB", "512", "1GB", "1.5GiB", "", "99999999999999GiB"] {
            assert!(memory_size(text).is_err(), "{text}");
        }
    }
}
