//! Ejects hosts whose calls fail, and lets them return.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    checks::up_to,
    vitals::{Streak, Tally, Vitals},
};
use crate::{
    config::{OutlierDetection, Rate},
    observe::{
        Stats,
        stats::{Counter, Gauge, Group, Reading, group},
    },
    upstream::Host,
};

group! {
    /// Under `cluster.<name>.outlier_detection`.
    OutlierStats {
        ejections_active: Gauge,
        ejections_overflow: Counter,
        ejections_enforced_total: Counter,
        ejections_detected_consecutive_5xx: Counter,
        ejections_enforced_consecutive_5xx: Counter,
        ejections_detected_consecutive_gateway_failure: Counter,
        ejections_enforced_consecutive_gateway_failure: Counter,
        ejections_detected_consecutive_local_origin_failure: Counter,
        ejections_enforced_consecutive_local_origin_failure: Counter,
        ejections_detected_success_rate: Counter,
        ejections_enforced_success_rate: Counter,
        ejections_detected_local_origin_success_rate: Counter,
        ejections_enforced_local_origin_success_rate: Counter,
        ejections_detected_failure_percentage: Counter,
        ejections_enforced_failure_percentage: Counter,
        ejections_detected_local_origin_failure_percentage: Counter,
        ejections_enforced_local_origin_failure_percentage: Counter,
    }
}

/// The outlier detection of one cluster.
#[derive(Default)]
pub(crate) struct Outliers {
    stats: Option<Stats<OutlierStats>>,
    interval_began: Option<Instant>,
}

/// A host's history of ejections.
#[derive(Default)]
pub(super) struct Record {
    ejected_until: Option<Instant>,
    /// Rises with each ejection, and falls with each whole interval without one.
    offences: u32,
    /// Whether it has been in rotation for all of this interval.
    clean: bool,
    /// Whether it has passed an active check since it was ejected.
    vouched: bool,
}

#[derive(Clone, Copy, Debug)]
enum Detector {
    Consecutive5xx,
    GatewayFailures,
    LocalFailures,
    SuccessRate,
    LocalSuccessRate,
    FailurePercentage,
    LocalFailurePercentage,
}

/// One pass over a cluster's hosts.
struct Hearing<'a> {
    hosts: &'a [Arc<Host>],
    rules: &'a OutlierDetection,
    stats: &'a OutlierStats,
    now: Instant,
}

impl Outliers {
    /// Acts on what has happened since the last call. Returns when the interval ends.
    pub(crate) fn judge(
        &mut self,
        hosts: &[Arc<Host>],
        rules: Option<&OutlierDetection>,
        cluster: &str,
    ) -> Option<Instant> {
        let Some(rules) = rules else {
            hosts.iter().for_each(|host| host.vitals.verdicts().outlier = Record::default());
            *self = Self::default();
            return None;
        };
        let stats = self.stats.insert(Stats::new(format!("cluster.{cluster}.outlier_detection")));
        let hearing = Hearing { hosts, rules, stats, now: Instant::now() };
        let began = self.interval_began.get_or_insert(hearing.now);
        hearing.hear_news();
        if *began + rules.interval <= hearing.now {
            hearing.end_interval();
            *began = hearing.now;
        }
        hearing.stats.ejections_active.set(hearing.ejected());
        Some(*began + rules.interval)
    }
}

impl Hearing<'_> {
    fn hear_news(&self) {
        for host in self.hosts {
            for streak in host.vitals.take_tripped() {
                let detector = match streak {
                    Streak::Gateway => Detector::GatewayFailures,
                    Streak::Any5xx => Detector::Consecutive5xx,
                    Streak::Local => Detector::LocalFailures,
                };
                self.accuse(host, detector);
            }
            let vouched = std::mem::take(&mut host.vitals.verdicts().outlier.vouched);
            if vouched && self.rules.check_restores {
                restore(host);
            }
        }
    }

    fn end_interval(&self) {
        for host in self.hosts {
            let until = host.vitals.verdicts().outlier.ejected_until;
            if until.is_some_and(|until| until <= self.now) {
                restore(host);
            }
        }
        self.compare(|host| &host.responses, Detector::SuccessRate, Detector::FailurePercentage);
        self.compare(
            |host| &host.local,
            Detector::LocalSuccessRate,
            Detector::LocalFailurePercentage,
        );
        for host in self.hosts {
            let record = &mut host.vitals.verdicts().outlier;
            record.offences = record.offences.saturating_sub(record.clean.into());
            record.clean = !record.is_ejected();
        }
    }

    /// Judges each host's rate of success: against the others', and against a fixed one.
    fn compare(&self, tally: fn(&Vitals) -> &Tally, relative: Detector, absolute: Detector) {
        let counts = self.hosts.iter().map(|host| (host, tally(&host.vitals).take()));
        let counts: Vec<_> = counts.filter(|(host, _)| !is_ejected(host)).collect();
        let rates = |rule: Rate| {
            let busy = counts.iter().filter(|(_, (_, all))| *all >= rule.volume.max(1).into());
            let rates: Vec<_> =
                busy.map(|&(host, (good, all))| (host, 100.0 * good as f64 / all as f64)).collect();
            if rates.len() >= rule.minimum_hosts as usize { rates } else { Vec::new() }
        };

        let rule = self.rules.success_rate;
        let compared = rates(rule);
        let floor = floor(compared.iter().map(|(_, rate)| *rate), rule.threshold);
        for (host, _) in compared.iter().filter(|(_, rate)| *rate < floor) {
            self.accuse(host, relative);
        }
        let rule = self.rules.failure_percentage;
        for (host, _) in
            rates(rule).iter().filter(|(_, rate)| 100.0 - rate >= rule.threshold.into())
        {
            self.accuse(host, absolute);
        }
    }

    fn accuse(&self, host: &Host, detector: Detector) {
        if is_ejected(host) {
            return;
        }
        let Self { rules, stats, .. } = self;
        let (enforcing, detected, enforced) = detector.terms(rules, stats);
        detected.inc();
        let ejected = self.ejected();
        let has_room = (ejected + 1) * 100 <= self.hosts.len() * rules.max_ejected_percent as usize
            || (ejected == 0 && rules.always_eject_one);
        if !has_room {
            return stats.ejections_overflow.inc();
        }
        if fastrand::u32(..100) >= enforcing {
            return;
        }
        enforced.inc();
        stats.ejections_enforced_total.inc();
        let record = &mut host.vitals.verdicts().outlier;
        let term = record.eject(rules, self.now);
        let (service, endpoint) = (&*host.link.cluster, &*host.label);
        tracing::warn!(service, endpoint, ?detector, ?term, "ejected the endpoint as an outlier");
    }

    fn ejected(&self) -> usize {
        self.hosts.iter().filter(|host| is_ejected(host)).count()
    }
}

fn is_ejected(host: &Host) -> bool {
    host.vitals.verdicts().outlier.is_ejected()
}

fn restore(host: &Host) {
    host.vitals.verdicts().outlier.ejected_until = None;
    host.vitals.end_streaks();
    let (service, endpoint) = (&*host.link.cluster, &*host.label);
    tracing::info!(service, endpoint, "the endpoint's ejection has ended");
}

/// The mean, less so many `thousandths` of the standard deviation.
fn floor(rates: impl ExactSizeIterator<Item = f64> + Clone, thousandths: u32) -> f64 {
    /// Keeps rounding from setting equal rates below their own mean.
    const SLACK: f64 = 1e-9;
    let count = rates.len() as f64;
    let mean = rates.clone().sum::<f64>() / count;
    let variance = rates.map(|rate| (rate - mean).powi(2)).sum::<f64>() / count;
    mean - variance.sqrt() * f64::from(thousandths) / 1000.0 - SLACK
}

impl Record {
    pub(super) fn is_ejected(&self) -> bool {
        self.ejected_until.is_some()
    }

    /// Notes that an active check passed, and returns whether that matters.
    pub(super) fn vouch(&mut self) -> bool {
        self.vouched = self.is_ejected();
        self.vouched
    }

    fn eject(&mut self, rules: &OutlierDetection, now: Instant) -> Duration {
        let term = |offences| rules.base_ejection.saturating_mul(offences).min(rules.max_ejection);
        if term(self.offences) < rules.max_ejection {
            self.offences += 1;
        }
        let term = term(self.offences) + up_to(rules.ejection_jitter);
        (self.ejected_until, self.clean) = (Some(now + term), false);
        term
    }
}

impl Detector {
    /// How often it is enforced in percent, and its counters of detections and of ejections.
    fn terms<'a>(
        self,
        rules: &OutlierDetection,
        stats: &'a OutlierStats,
    ) -> (u32, &'a Counter, &'a Counter) {
        match self {
            Self::Consecutive5xx => (
                rules.consecutive_5xx.enforcing,
                &stats.ejections_detected_consecutive_5xx,
                &stats.ejections_enforced_consecutive_5xx,
            ),
            Self::GatewayFailures => (
                rules.consecutive_gateway.enforcing,
                &stats.ejections_detected_consecutive_gateway_failure,
                &stats.ejections_enforced_consecutive_gateway_failure,
            ),
            Self::LocalFailures => (
                rules.consecutive_local.enforcing,
                &stats.ejections_detected_consecutive_local_origin_failure,
                &stats.ejections_enforced_consecutive_local_origin_failure,
            ),
            Self::SuccessRate => (
                rules.success_rate.enforcing,
                &stats.ejections_detected_success_rate,
                &stats.ejections_enforced_success_rate,
            ),
            Self::LocalSuccessRate => (
                rules.success_rate.enforcing_local,
                &stats.ejections_detected_local_origin_success_rate,
                &stats.ejections_enforced_local_origin_success_rate,
            ),
            Self::FailurePercentage => (
                rules.failure_percentage.enforcing,
                &stats.ejections_detected_failure_percentage,
                &stats.ejections_enforced_failure_percentage,
            ),
            Self::LocalFailurePercentage => (
                rules.failure_percentage.enforcing_local,
                &stats.ejections_detected_local_origin_failure_percentage,
                &stats.ejections_enforced_local_origin_failure_percentage,
            ),
        }
    }
}
