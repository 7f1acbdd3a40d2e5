//! Failed calls: their counts, each service's latest, and a log line for each at a bounded rate.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use crate::{
    config::Name,
    net::{Cause, Failure},
};

/// Lines in a second from one worker. The first limit keeps one failing service from hiding others.
const PER_SERVICE_AND_CAUSE: u32 = 10;
const IN_ALL: u32 = 200;

/// How long the record of a name that is not configured outlasts its last failure.
const AFTERLIFE: Duration = Duration::from_secs(600);

/// Callers choose these names, so only the latest are kept, and only so much of each.
const MOST_UNDECLARED: usize = 100;
const LONGEST_UNDECLARED: usize = 260;

/// By service. The names come from configuration, never from a caller, so their number is bounded.
type Records = Mutex<HashMap<Name, FailureRecord>>;

/// Each thread has its own, so that a flood of refusals does not make workers wait for each other.
static ALL_RECORDS: Mutex<Vec<Arc<Records>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(crate) struct FailureRecord {
    /// By the name of the cause.
    pub counts: BTreeMap<&'static str, u64>,
    pub last: Failure,
    pub at: SystemTime,
    /// By the destination that was asked for.
    pub undeclared: BTreeMap<String, Refusals>,
}

#[derive(Clone, Copy)]
pub(crate) struct Refusals {
    pub count: u64,
    /// Of the latest.
    pub at: SystemTime,
}

impl FailureRecord {
    pub(crate) fn add(&mut self, more: Self) {
        for (cause, count) in more.counts {
            *self.counts.entry(cause).or_default() += count;
        }
        for (name, Refusals { count, at }) in more.undeclared {
            let known = self.undeclared.entry(name).or_insert(Refusals { count: 0, at });
            *known = Refusals { count: known.count + count, at: known.at.max(at) };
            if self.undeclared.len() > MOST_UNDECLARED {
                let oldest = self.undeclared.iter().min_by_key(|(_, refusals)| refusals.at);
                oldest.map(|(name, _)| name.clone()).and_then(|name| self.undeclared.remove(&name));
            }
        }
        if more.at >= self.at {
            (self.last, self.at) = (more.last, more.at);
        }
    }
}

thread_local! {
    static RECORDS: Arc<Records> = {
        let records = Arc::<Records>::default();
        locked(&ALL_RECORDS).push(records.clone());
        records
    };
    static BUDGET: RefCell<Budget> = RefCell::new(Budget::new(Instant::now()));
}

/// `scope` is the listener or chain, which stands in for a service that was not yet known.
pub(crate) fn log_failure(scope: &Name, caller: &dyn Display, failure: &Failure) {
    let service = failure.service().unwrap_or(scope);
    let cause = failure.cause();
    // Health probes and cancelled calls end this way all day.
    if cause == Cause::CallerClosed {
        return tracing::debug!(?service, caller = caller.to_string(), "{:?}", failure.detail());
    }
    record(service, failure.clone());
    let Some(skipped) =
        BUDGET.with_borrow_mut(|budget| budget.spend(service, cause, Instant::now()))
    else {
        return;
    };
    // Strings are quoted and escaped, so a peer's text cannot forge a field or a line.
    tracing::warn!(
        service = &**service,
        caller = caller.to_string(),
        requested = failure.requested(),
        endpoint = failure.endpoint().unwrap_or("-"),
        cause = %cause.name(),
        stage = %cause.stage(),
        flag = %cause.flag(),
        detail = failure.detail(),
        lines_skipped = (skipped > 0).then_some(skipped),
        "call failed"
    );
}

fn record(service: &Name, last: Failure) {
    let (cause, at) = (last.cause().name(), SystemTime::now());
    let is_undeclared = last.cause() == Cause::Undeclared && last.service().is_none();
    let undeclared = (last.requested().filter(|_| is_undeclared).into_iter())
        .map(|name| (format!("{name:.LONGEST_UNDECLARED$}"), Refusals { count: 1, at }))
        .collect();
    let record = FailureRecord { counts: [(cause, 1)].into(), last, at, undeclared };
    RECORDS.with(|records| add(&mut locked(records), service, record));
}

fn add(records: &mut HashMap<Name, FailureRecord>, service: &Name, more: FailureRecord) {
    #[cfg(test)]
    super::panics::trap("failure");
    match records.get_mut(service) {
        Some(record) => record.add(more),
        None => drop(records.insert(service.clone(), more)),
    }
}

pub(crate) fn failure_records() -> HashMap<Name, FailureRecord> {
    let mut all = HashMap::new();
    for records in locked(&ALL_RECORDS).iter() {
        let records = locked(records).clone();
        records.into_iter().for_each(|(service, record)| add(&mut all, &service, record));
    }
    all
}

/// Drops the records of services that are long gone. `configured` is called only if need be.
pub(crate) fn forget_failures(configured: impl FnOnce() -> HashSet<Name>) {
    let is_old = |record: &FailureRecord| record.at.elapsed().is_ok_and(|age| age > AFTERLIFE);
    let mut gone = failure_records();
    gone.retain(|_, record| is_old(record));
    if !gone.is_empty() {
        let configured = configured();
        gone.retain(|name, _| !configured.contains(name));
        for records in locked(&ALL_RECORDS).iter() {
            locked(records).retain(|name, _| !gone.contains_key(name));
        }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Budget {
    since: Instant,
    spent: HashMap<(Name, Cause), u32>,
    total: u32,
    skipped: u64,
}

impl Budget {
    fn new(since: Instant) -> Self {
        Self { since, spent: HashMap::new(), total: 0, skipped: 0 }
    }

    /// If a line may be written, how many were skipped since the last one.
    fn spend(&mut self, service: &Name, cause: Cause, now: Instant) -> Option<u64> {
        if now - self.since >= Duration::from_secs(1) {
            *self = Self { skipped: self.skipped, ..Self::new(now) };
        }
        if self.total < IN_ALL {
            let spent = self.spent.entry((service.clone(), cause)).or_default();
            if *spent < PER_SERVICE_AND_CAUSE {
                *spent += 1;
                self.total += 1;
                return Some(std::mem::take(&mut self.skipped));
            }
        }
        self.skipped += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_service_leaves_room_for_another_and_is_owned_up_to() {
        let start = Instant::now();
        let mut budget = Budget::new(start);
        let (loud, quiet) = ("loud".into(), "quiet".into());
        let written = (0..1000).filter_map(|_| budget.spend(&loud, Cause::Denied, start)).count();
        assert_eq!(written, 10);
        assert_eq!(budget.spend(&quiet, Cause::Denied, start), Some(990));
        assert_eq!(budget.spend(&loud, Cause::Denied, start + Duration::from_secs(1)), Some(0));
    }
}
