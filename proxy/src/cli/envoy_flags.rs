//! Running in Envoy's place.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use super::LogLevel;
use crate::{app::Plan, check, envoy::Bootstrap};

#[derive(clap::Args)]
pub(super) struct EnvoyFlags {
    /// An Envoy bootstrap, in YAML or JSON
    #[arg(short, long, value_name = "FILE")]
    config_path: PathBuf,
    /// Worker threads [default: one for each CPU that the process may use]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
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
    pub log_level: LogLevel,
    /// Accepted for Envoy's sake: postern has no hot restart
    #[arg(long)]
    disable_hot_restart: bool,
}

impl EnvoyFlags {
    pub(super) fn plan(&self) -> Option<Plan> {
        let Bootstrap { admin, resources, dns_servers, ads } =
            check::load_bootstrap(&self.config_path)?;
        let drain_time = Duration::from_secs(self.drain_time_s.into());
        Some(Plan {
            resources,
            ads,
            admin,
            dns_servers,
            workers: self.concurrency,
            drain_time,
            banner: String::new(),
        })
    }
}
