//! Running in Envoy's place.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::{ValueEnum, builder::BoolishValueParser};

use super::via::ViaFlags;
use crate::{app::Plan, check, control::DefaultParent, envoy::Bootstrap, observe::log::Level};

#[derive(clap::Args)]
pub(super) struct EnvoyFlags {
    /// An Envoy bootstrap, in YAML or JSON
    #[arg(short, long, value_name = "FILE")]
    config_path: PathBuf,
    #[arg(long, value_enum, default_value = "serve", ignore_case = true)]
    pub mode: Mode,
    /// Worker threads [default: one for each CPU that the process may use]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// How long connections may go on after their service is removed, or after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    drain_time_s: u32,
    #[arg(
        short,
        long,
        value_enum,
        value_name = "LEVEL",
        default_value = "info",
        ignore_case = true
    )]
    pub log_level: Level,
    /// Use each endpoint's own name for SNI and the certificate check, not the first endpoint's
    #[arg(long, env = "POSTERN_SNI_PER_ENDPOINT", value_parser = BoolishValueParser::new())]
    sni_per_endpoint: bool,
    /// Accepted for Envoy's sake: postern's log has one level
    #[arg(long, value_name = "LEVELS")]
    component_log_level: Option<String>,
    /// Accepted for Envoy's sake: a drain always applies to all connections at once
    #[arg(long, value_name = "STRATEGY", value_parser = ["immediate", "gradual"])]
    drain_strategy: Option<String>,
    /// Accepted for Envoy's sake: the cpuset is always heeded
    #[arg(long)]
    cpuset_threads: bool,
    /// Accepted for Envoy's sake: postern has no hot restart
    #[arg(long)]
    disable_hot_restart: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Mode {
    /// Run the proxy
    Serve,
    /// Check the bootstrap and exit, opening no socket
    Validate,
}

impl EnvoyFlags {
    pub(super) fn plan(&self, via: &ViaFlags) -> Option<Plan> {
        if self.component_log_level.as_ref().is_some_and(|levels| !levels.is_empty()) {
            eprintln!("warning: --component-log-level has no effect; use --log-level");
        }
        let Bootstrap {
            admin,
            admin_logs,
            node,
            resources,
            dns_servers,
            ads,
            hds,
            stat_tags,
            overload,
            encoded,
        } = check::load_bootstrap(&self.config_path)?;
        let servers = ads.iter().map(|ads| &ads.cluster).chain(hds.iter().map(|hds| &hds.cluster));
        let spared = servers.map(|cluster| cluster.name.clone()).collect();
        let default_parent = match via.parent() {
            Some(parent) => Some(DefaultParent { parent: check::load_parent(parent)?, spared }),
            None => None,
        };
        let drain_time = Duration::from_secs(self.drain_time_s.into());
        Some(Plan {
            resources,
            ads,
            hds,
            sni_per_endpoint: self.sni_per_endpoint,
            default_parent,
            admin,
            read_only: None,
            reloading: None,
            interception: None,
            state_folder: None,
            shutdown_delay: Duration::ZERO,
            dns_servers,
            // Envoy, too, takes 0 for 1.
            workers: (self.concurrency).map(|n| NonZeroUsize::new(n).unwrap_or(NonZeroUsize::MIN)),
            overload,
            drain_time,
            banner: String::new(),
            bootstrap: Some((self.config_path.clone(), encoded)),
            stat_tags,
            admin_logs,
            node,
        })
    }

    pub(super) fn validate(&self, via: &ViaFlags) -> ExitCode {
        if self.plan(via).is_none() {
            return ExitCode::FAILURE;
        }
        // Nobody need be reading.
        let _ = writeln!(io::stdout(), "configuration '{}' OK", self.config_path.display());
        ExitCode::SUCCESS
    }
}
