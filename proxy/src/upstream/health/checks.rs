//! Active health checks: a task for each host, which probes it and keeps its standing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    events,
    probe::{Fault, FaultKind, Prober},
};
use crate::{
    config::{HealthCheck, Intervals},
    observe::{
        Stats,
        stats::{Counter, Gauge, Group, Reading, group},
    },
    upstream::Host,
};

group! {
    /// Under `cluster.<name>.health_check`.
    CheckStats {
        attempt: Counter,
        success: Counter,
        failure: Counter,
        network_failure: Counter,
        healthy: Gauge,
    }
}

/// The checks of one cluster. Dropping it stops them.
#[derive(Default)]
pub(crate) struct Checks {
    running: Option<(Arc<HealthCheck>, Stats<CheckStats>)>,
    /// By the host's address in memory, which its task keeps from being reused.
    tasks: HashMap<*const Host, JoinSet<()>>,
}

/// What the checks have made of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Standing {
    /// It was in use before its cluster had a check, and stays so until the first result.
    #[default]
    Unchecked,
    /// It is new, and is not used until the first result.
    Pending,
    Passing {
        failures: u32,
    },
    Failing {
        passes: u32,
        timed_out: bool,
    },
}

impl Checks {
    /// Starts and stops tasks, so that exactly `hosts` get `check`.
    pub(crate) fn cover(
        &mut self,
        hosts: &[Arc<Host>],
        check: Option<&Arc<HealthCheck>>,
        cluster: &str,
    ) {
        let wanted = check
            .map(|check| (check.clone(), Stats::new(format!("cluster.{cluster}.health_check"))));
        let mut old = std::mem::take(&mut self.tasks);
        if wanted != self.running {
            old.clear();
            self.running = wanted;
        }
        let Some((check, stats)) = &self.running else {
            return hosts
                .iter()
                .for_each(|host| host.vitals.verdicts().check = Standing::Unchecked);
        };
        for host in hosts {
            self.tasks.entry(Arc::as_ptr(host)).or_insert_with_key(|key| {
                old.remove(key).unwrap_or_else(|| {
                    let mut task = JoinSet::new();
                    task.spawn_local(keep_checking(host.clone(), check.clone(), stats.clone()));
                    task
                })
            });
        }
        stats
            .healthy
            .set(hosts.iter().filter(|host| host.vitals.verdicts().check.is_fit()).count());
    }
}

async fn keep_checking(host: Arc<Host>, check: Arc<HealthCheck>, stats: Stats<CheckStats>) {
    let mut prober = Prober::new(&host, &check);
    sleep(up_to(check.intervals.initial_jitter)).await;
    loop {
        stats.attempt.inc();
        let fault = prober.probe().await.err();
        match &fault {
            None => stats.success.inc(),
            Some(fault) => {
                stats.failure.inc();
                stats.network_failure.add(fault.kind.is_network().into());
            }
        }
        let standing = judge(&host, &check, fault.as_ref());
        pause(&host, &check.intervals, standing).await;
    }
}

fn judge(host: &Host, check: &HealthCheck, fault: Option<&Fault>) -> Standing {
    let health = host.vitals.health(false);
    let mut verdicts = host.vitals.verdicts();
    let before = verdicts.check;
    let after = before.after(fault.map(|fault| fault.kind), check);
    verdicts.check = after;
    let vouched = after == (Standing::Passing { failures: 0 }) && verdicts.outlier.vouch();
    drop(verdicts);

    events::record(host, check, before, after, fault);
    if vouched || host.vitals.health(false) != health {
        host.link.sensors.stirred.notify_one();
    }
    after
}

/// A cluster that nobody has called is probed less often, until its first call.
async fn pause(host: &Host, intervals: &Intervals, standing: Standing) {
    let (usual, unused) = match standing {
        Standing::Passing { failures: 1.. } => (intervals.falling, intervals.unused),
        Standing::Failing { passes: 0, .. } => (intervals.unhealthy, intervals.unused),
        Standing::Failing { .. } => (intervals.rising, intervals.unused),
        _ => (intervals.healthy, intervals.unused_healthy),
    };
    let [usual, unused] = [usual, unused].map(|pause| {
        let proportional = pause.saturating_mul(intervals.jitter_percent) / 100;
        pause + up_to(proportional) + up_to(intervals.jitter)
    });
    let began = Instant::now();
    loop {
        let due = if host.link.sensors.is_used() { usual } else { unused };
        match due.checked_sub(began.elapsed()) {
            Some(rest) if !rest.is_zero() => sleep(rest.min(usual)).await,
            _ => return,
        }
    }
}

pub(super) fn up_to(limit: Duration) -> Duration {
    limit.mul_f64(fastrand::f64())
}

impl Standing {
    pub(super) fn is_fit(self) -> bool {
        matches!(self, Self::Unchecked | Self::Passing { .. })
    }

    pub(super) fn is_first(self) -> bool {
        matches!(self, Self::Unchecked | Self::Pending)
    }

    /// The first result counts at once, and so does a wrong answer. Others need their threshold.
    fn after(self, fault: Option<FaultKind>, check: &HealthCheck) -> Self {
        match (self, fault) {
            (Self::Failing { passes, timed_out }, None) if passes + 1 < check.healthy_threshold => {
                Self::Failing { passes: passes + 1, timed_out }
            }
            (_, None) => Self::Passing { failures: 0 },
            (Self::Passing { failures }, Some(kind))
                if kind != FaultKind::WrongAnswer && failures + 1 < check.unhealthy_threshold =>
            {
                Self::Passing { failures: failures + 1 }
            }
            (_, Some(kind)) => Self::Failing { passes: 0, timed_out: kind == FaultKind::Timeout },
        }
    }
}
