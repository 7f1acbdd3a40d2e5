//! Whether the proxy owned up to each failed call, and named a cause that fits the fault.

use std::collections::BTreeMap;

use crate::{
    Verdict,
    ledger::Count,
    line::Mishap,
    site::{Site, until},
};

/// As the stats name it, and as `Proxy-Status` does.
pub(super) type Cause = (&'static str, &'static str);

type Counts = BTreeMap<String, u64>;

/// The failures that the proxy had counted when a fault began.
pub(super) struct Blame<'a> {
    site: &'a Site,
    /// An expression for the stats' names.
    counters: String,
    before: Counts,
}

impl<'a> Blame<'a> {
    pub(super) async fn of_service(site: &'a Site, name: &str) -> Self {
        Self::of(site, format!("postern.service.{name}.failures")).await
    }

    /// For a failure that comes before a call has a service.
    pub(super) async fn of_cause(site: &'a Site, (name, _): Cause) -> Self {
        Self::of(site, format!("postern.service.*failures.{name}")).await
    }

    /// `mishaps` are what callers have seen since.
    pub(super) async fn settle(self, mishaps: &[Mishap], fitting: &[Cause]) -> Verdict {
        mishaps.iter().try_for_each(|mishap| judge_mishap(mishap, fitting))?;
        // A caller may learn of a failure before it is counted.
        let counted = until("the causes", async || {
            let mut counted = by_cause(self.site.stats(&self.counters).await);
            for (cause, count) in &mut counted {
                *count = count.saturating_sub(self.before.get(cause).copied().unwrap_or_default());
            }
            counted.retain(|_, count| *count > 0);
            judge_counts(&counted, mishaps.len(), fitting).map(|()| counted)
        });
        for (cause, count) in counted.await? {
            self.site.ledger.add(Count::Cause(cause), count);
        }
        Ok(())
    }

    async fn of(site: &'a Site, counters: String) -> Self {
        Self { site, before: by_cause(site.stats(&counters).await), counters }
    }
}

fn by_cause(stats: Counts) -> Counts {
    let mut causes = Counts::new();
    for (name, count) in stats {
        *causes.entry(name.rsplit('.').next().unwrap_or_default().into()).or_default() += count;
    }
    causes
}

fn judge_mishap(mishap: &Mishap, fitting: &[Cause]) -> Result<(), String> {
    let fits = match mishap {
        Mishap::Refused { error, .. } => fitting.iter().any(|(_, it)| error.as_deref() == Some(it)),
        _ => mishap.is_honest(),
    };
    if fits { Ok(()) } else { Err(format!("the caller saw {mishap:?}")) }
}

fn judge_counts(counted: &Counts, failed: usize, fitting: &[Cause]) -> Result<(), String> {
    let fits = |cause: &String| fitting.iter().any(|(name, _)| name == cause);
    match counted.keys().all(fits) && counted.values().sum::<u64>() >= failed as u64 {
        true => Ok(()),
        false => Err(format!("{failed} calls failed, and the proxy counted {counted:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FITTING: [Cause; 1] = [("connect_refused", "connection_refused")];

    #[test]
    fn a_caller_must_be_told_a_fitting_error_or_see_its_stream_break() {
        let refused =
            |error: Option<&str>| Mishap::Refused { status: 503, error: error.map(Into::into) };
        for fitting in [refused(Some("connection_refused")), Mishap::Broken("reset".into())] {
            assert_eq!(judge_mishap(&fitting, &FITTING), Ok(()));
        }
        let dishonest = [Mishap::LooksWhole, Mishap::Corrupted, Mishap::Unanswered];
        for mishap in [refused(None), refused(Some("dns_error"))].iter().chain(&dishonest) {
            assert!(judge_mishap(mishap, &FITTING).is_err(), "{mishap:?}");
        }
    }

    #[test]
    fn each_failure_must_be_counted_under_a_fitting_cause() {
        let judge = |counted: &[(&str, u64)]| {
            let stat =
                |&(cause, n): &(&str, u64)| (format!("postern.service.a.failures.{cause}"), n);
            judge_counts(&by_cause(counted.iter().map(stat).collect()), 2, &FITTING).is_ok()
        };
        assert!(judge(&[("connect_refused", 2)]));
        assert!(!judge(&[("connect_refused", 1)]));
        assert!(!judge(&[("connect_refused", 2), ("no_cluster", 1)]));
    }
}
