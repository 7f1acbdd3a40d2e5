//! The groups of measurements. Each runs its own rounds, and gives one section of the report.

mod connections;
mod fairness;
mod files;
mod latency;
mod request_cost;
mod services;
mod throughput;
mod workers;

use std::io;

use clap::ValueEnum;

pub(crate) use self::throughput::hold;
use crate::{
    options::Options,
    program::{Kind, Program},
    report::{Bound, Section, Target, grouped},
    rounds::Series,
    scenario::Scenario,
};

/// How far a cost may rise and still be called flat. Runs of one build differ by about as much.
const FLAT: Bound = Bound::AtMost(1.2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Group {
    /// Work per CPU-second
    Throughput,
    /// Latency that a proxy adds at a fixed rate
    Latency,
    /// Latency of small requests beside a bulk stream
    Fairness,
    /// Memory per idle connection
    Connections,
    /// How connections spread over two workers
    Workers,
    /// Memory, time to ready and time to update, over xDS
    Services,
    /// CPU per request, as services grow
    RequestCost,
    /// Memory, time to ready and time to reload, from resource files
    Files,
    /// Work per CPU-second with Kafka's frames
    Kafka,
}

impl Group {
    pub(crate) async fn run(self, options: &Options, programs: &[Program]) -> io::Result<Section> {
        let only = |kinds: &[Kind]| -> Vec<_> {
            programs.iter().filter(|program| kinds.contains(&program.kind)).collect()
        };
        let all = only(&[Kind::Envoy, Kind::Haproxy, Kind::Nginx, Kind::Postern]);
        let postern = only(&[Kind::Postern]);
        match self {
            Self::Throughput if !options.scenarios.is_empty() => {
                throughput::run(options, programs, &options.scenarios).await
            }
            Self::Throughput => throughput::run(options, programs, &scenarios(false)).await,
            Self::Kafka => {
                let section = throughput::run(options, programs, &scenarios(true)).await?;
                Ok(Section { title: "Kafka", ..section })
            }
            Self::Latency => latency::run(options, &all).await,
            Self::Fairness => fairness::run(options, &all).await,
            Self::Connections => connections::run(options, &all).await,
            Self::Workers => workers::run(options, &postern).await,
            Self::Services => services::run(options, &only(&[Kind::Envoy, Kind::Postern])).await,
            Self::RequestCost => request_cost::run(options, &postern).await,
            Self::Files => Ok(files::run(options, &postern).await),
        }
    }
}

fn scenarios(kafka: bool) -> Vec<Scenario> {
    let all = Scenario::value_variants().iter().copied();
    all.filter(|scenario| scenario.is_kafka() == kafka).collect()
}

/// Memory is linear if `each` costs about as much at the largest count as at a fifth of it or less.
fn linear(what: &str, counts: &[usize], each: impl Fn(usize) -> Series) -> Option<Target> {
    let &most = counts.last()?;
    let &few = counts.iter().rfind(|&&count| count * 5 <= most)?;
    let (what, base) =
        (format!("{what}, at {}", grouped(most)), format!("that at {}", grouped(few)));
    Some(Target::new(&what, FLAT, base, each(most).over(&each(few))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_grows_with_the_square_is_not_linear() {
        let is_linear = |each: fn(f64) -> f64| {
            linear("", &[1000, 4900, 5000], |count| [each(count as f64)].into())?.is_met()
        };
        assert_eq!(is_linear(|_| 10.0), Some(true));
        assert_eq!(is_linear(|count| count / 100.0), Some(false));
        assert!(linear("", &[4900, 5000], |_| [1.0].into()).is_none());
    }
}
