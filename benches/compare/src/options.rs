//! The command line.

use std::{io, ops::RangeInclusive, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, builder::RangedU64ValueParser, value_parser};

use crate::{
    groups::Group,
    program::{Kind, Program},
    scenario::Scenario,
    xds::Variant,
};

/// Measures postern beside Envoy, HAProxy and nginx, and prints each target beside its result.
#[derive(Parser)]
#[command(bin_name = "benches/run")]
pub(crate) struct Options {
    /// What to measure [default: all but kafka; with --scenarios, throughput]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    groups: Vec<Group>,
    /// The scenarios of the throughput group [default: all but Kafka's]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub(crate) scenarios: Vec<Scenario>,
    /// Whom to measure; postern-run is `postern run`, in http1-plain and Kafka's scenarios
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    #[arg(default_value = "envoy,haproxy,nginx,postern,postern-run")]
    pub(crate) proxies: Vec<Kind>,
    /// Runs of each proxy in each case
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,
    /// Length of a run, after its warm-up
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    pub(crate) seconds: u16,
    /// Numbers of services
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = count())]
    #[arg(default_value = "10,100,1000,10000")]
    pub(crate) services: Vec<usize>,
    /// The number of services at which postern is compared with Envoy
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = count())]
    pub(crate) compared_services: usize,
    /// Numbers of idle connections; postern is compared with Envoy at the largest
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = count())]
    #[arg(default_value = "1000,2500,5000")]
    pub(crate) connections: Vec<usize>,
    /// The variant of xDS
    #[arg(long, default_value = "sotw")]
    pub(crate) xds: Variant,
    /// Requests a second in the latency group [default: half of what Envoy can do]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub(crate) rate: Option<u32>,
    /// Draw the throughput group in this SVG file
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
    /// For a profiler: keep one scenario running against one proxy this long, and print its pid
    #[arg(long, value_name = "SECONDS", conflicts_with_all = ["rounds", "groups", "chart"])]
    pub(crate) hold: Option<u16>,
    /// The postern to measure [default: what release/binary builds of this tree]
    #[arg(long, value_name = "FILE")]
    postern: Option<PathBuf>,
    /// The Envoy to measure [default: the pinned release]
    #[arg(long, value_name = "FILE", env = "ENVOY_BIN", hide_env_values = true)]
    envoy: Option<PathBuf>,
    /// The HAProxy to measure [default: the one on PATH]
    #[arg(long, value_name = "FILE")]
    haproxy: Option<PathBuf>,
    /// The nginx to measure [default: Debian's]
    #[arg(long, value_name = "FILE")]
    nginx: Option<PathBuf>,
}

impl Options {
    /// Fills in what depends on other flags, and refuses now what would fail minutes later.
    pub(crate) fn settle(mut self) -> io::Result<Self> {
        if self.groups.is_empty() && self.scenarios.is_empty() {
            self.groups.extend(Group::value_variants().iter().filter(|it| **it != Group::Kafka));
        } else if self.groups.is_empty() {
            self.groups.push(Group::Throughput);
        }
        for counts in [&mut self.services, &mut self.connections] {
            counts.sort_unstable();
            counts.dedup();
        }
        let has_envoy = self.proxies.contains(&Kind::Envoy);
        if self.groups.contains(&Group::Latency) && !has_envoy && self.rate.is_none() {
            return Err(io::Error::other("the latency group needs envoy in --proxies, or --rate"));
        }
        if self.chart.is_some() && !(has_envoy && self.groups.contains(&Group::Throughput)) {
            return Err(io::Error::other("--chart needs the throughput group, and envoy"));
        }
        Ok(self)
    }

    pub(crate) fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub(crate) fn each_round(&self) -> RangeInclusive<u16> {
        1..=self.rounds
    }

    pub(crate) fn window(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub(crate) fn programs(&self) -> io::Result<Vec<Program>> {
        let given = |kind| match kind {
            Kind::Envoy => &self.envoy,
            Kind::Haproxy => &self.haproxy,
            Kind::Nginx => &self.nginx,
            Kind::Postern | Kind::PosternRun => &self.postern,
        };
        self.proxies.iter().map(|&kind| Program::find(kind, given(kind).clone())).collect()
    }
}

fn count() -> RangedU64ValueParser<usize> {
    (1..).into()
}
