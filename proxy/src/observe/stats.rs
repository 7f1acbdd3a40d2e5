//! Counters, gauges and histograms. Each thread writes its own copy, and readers add them up.

use std::{
    any::{Any, TypeId},
    cell::Cell,
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use super::histogram::Distribution;
pub(crate) use super::histogram::Histogram;

static WORKERS: AtomicUsize = AtomicUsize::new(0);

/// Locked only to build configuration and to read stats, never to record one.
static SCOPES: Mutex<BTreeMap<Key, Weak<dyn Scope>>> = Mutex::new(BTreeMap::new());

/// A group's prefix and type.
type Key = (Arc<str>, TypeId);

thread_local! {
    static WORKER: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Must come before the first [`Stats`] is made.
pub(crate) fn set_workers(count: usize) {
    WORKERS.store(count, Relaxed);
}

/// Makes the current thread record into the copies of this worker.
pub(crate) fn enter_worker(index: usize) {
    WORKER.set(Some(index));
}

/// A group of stats under a prefix. It dereferences to the current thread's copy.
pub(crate) struct Stats<G>(Arc<Copies<G>>);

/// A copy is allocated when its thread first uses it, so an unused service costs little.
struct Copies<G> {
    prefix: Arc<str>,
    workers: Box<[OnceLock<Box<G>>]>,
    others: OnceLock<Box<G>>,
}

impl<G: Group> Stats<G> {
    /// Shares the values of any live group of this type and prefix, so that they outlast updates.
    pub(crate) fn new(prefix: String) -> Self {
        let mut scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
        let prefix = Arc::<str>::from(prefix);
        let key = (prefix.clone(), TypeId::of::<G>());
        let live = scopes
            .get(&key)
            .and_then(Weak::upgrade)
            .map(|scope| scope as Arc<dyn Any + Send + Sync>);
        if let Some(Ok(copies)) = live.map(Arc::downcast) {
            return Self(copies);
        }
        let workers = (0..WORKERS.load(Relaxed)).map(|_| OnceLock::new()).collect();
        let copies = Arc::new(Copies::<G> { prefix, workers, others: OnceLock::new() });
        scopes.insert(key, Arc::downgrade(&copies) as Weak<dyn Scope>);
        Self(copies)
    }

    /// One counter or gauge, over all threads.
    pub(crate) fn total(&self, read: impl Fn(&G) -> Reading) -> u64 {
        self.0.allocated().map(read).fold(0, |total, reading| match reading {
            Reading::Counter(part) | Reading::Gauge(part) => total.wrapping_add(part),
            _ => total,
        })
    }
}

impl<G: Group> Deref for Stats<G> {
    type Target = G;

    #[inline]
    fn deref(&self) -> &G {
        let own = WORKER.get().and_then(|worker| self.0.workers.get(worker));
        own.unwrap_or(&self.0.others).get_or_init(Box::default)
    }
}

impl<G> Clone for Stats<G> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<G> PartialEq for Stats<G> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Drops the names of groups that are no longer in use.
pub(crate) fn prune() {
    let mut scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
    scopes.retain(|_, scope| scope.strong_count() > 0);
}

/// Every stat, by its full name.
pub(crate) fn read() -> BTreeMap<String, Reading> {
    read_where(|_, _| true)
}

/// The counters and histograms that have counted something, and the gauges of every group that
/// has been written to: a gauge that is back at zero is still of use.
pub(crate) fn read_used() -> BTreeMap<String, Reading> {
    read_where(|reading, written| match reading {
        Reading::Counter(count) => *count > 0,
        Reading::Histogram(values) => values.count() > 0,
        Reading::Gauge(value) => written || *value > 0,
        Reading::Counters(_) => false,
    })
}

fn read_where(is_wanted: fn(&Reading, bool) -> bool) -> BTreeMap<String, Reading> {
    let scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
    let live: Vec<_> = scopes.values().filter_map(Weak::upgrade).collect();
    drop(scopes);
    let mut readings = BTreeMap::new();
    for scope in live {
        let written = scope.is_written();
        readings.extend(scope.read().into_iter().filter(|(_, it)| is_wanted(it, written)));
    }
    readings
}

/// The prefixes under which there are groups of this type.
pub(super) fn prefixes<G: Group>() -> Vec<String> {
    let scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
    let keys = scopes.keys().filter(|(_, group)| *group == TypeId::of::<G>());
    keys.map(|(prefix, _)| prefix.to_string()).collect()
}

trait Scope: Any + Send + Sync {
    fn read(&self) -> Vec<(String, Reading)>;
    fn is_written(&self) -> bool;
}

impl<G> Copies<G> {
    fn allocated(&self) -> impl Iterator<Item = &G> {
        self.workers.iter().chain([&self.others]).filter_map(|copy| copy.get().map(Box::as_ref))
    }
}

impl<G: Group> Scope for Copies<G> {
    fn read(&self) -> Vec<(String, Reading)> {
        let mut totals = G::default().read();
        for copy in self.allocated() {
            for ((_, total), (_, part)) in totals.iter_mut().zip(copy.read()) {
                total.add(part);
            }
        }
        let full = |name: &str| format!("{}.{name}", self.prefix);
        let mut readings = Vec::new();
        for (name, total) in totals {
            match total {
                Reading::Counters(all) => readings
                    .extend(all.iter().map(|(name, count)| (full(name), Reading::Counter(*count)))),
                single => readings.push((full(name), single)),
            }
        }
        readings
    }

    fn is_written(&self) -> bool {
        self.allocated().next().is_some()
    }
}

/// A struct of stats, declared with [`group!`].
pub(crate) trait Group: Default + Send + Sync + 'static {
    fn read(&self) -> Vec<(&'static str, Reading)>;
}

/// Declares a group. A stat is named after its field unless a name is given.
macro_rules! group {
    ($(#[$doc:meta])* $group:ident { $($field:ident $(as $name:literal)?: $kind:ident,)* }) => {
        $(#[$doc])*
        #[derive(Default)]
        pub(crate) struct $group {
            $(pub $field: $kind,)*
        }

        impl Group for $group {
            fn read(&self) -> Vec<(&'static str, Reading)> {
                vec![$(([$($name,)? stringify!($field)][0], self.$field.read()),)*]
            }
        }
    };
}
pub(crate) use group;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reading {
    Counter(u64),
    Gauge(u64),
    Histogram(Box<Distribution>),
    /// Counters that name themselves. [`read`] gives them one by one.
    Counters(BTreeMap<String, u64>),
}

impl Reading {
    fn add(&mut self, other: Self) {
        match (self, other) {
            (Self::Counter(total), Self::Counter(part))
            | (Self::Gauge(total), Self::Gauge(part)) => {
                *total = total.wrapping_add(part);
            }
            (Self::Histogram(total), Self::Histogram(part)) => total.add(&part),
            (Self::Counters(totals), Self::Counters(parts)) => {
                parts.into_iter().for_each(|(name, part)| *totals.entry(name).or_default() += part);
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn inc(&self) {
        self.add(1);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn read(&self) -> Reading {
        Reading::Counter(self.0.load(Relaxed))
    }
}

/// One thread may lower what another raised: the copies wrap, and their sum is right.
#[derive(Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub(crate) fn inc(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn dec(&self) {
        self.0.fetch_sub(1, Relaxed);
    }

    /// For a gauge that only one thread writes.
    pub(crate) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    pub(crate) fn read(&self) -> Reading {
        Reading::Gauge(self.0.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    group! {
        Sample {
            calls: Counter,
            open as "cx.open": Gauge,
        }
    }

    #[test]
    fn copies_add_up_and_last_while_any_version_of_their_owner_does() {
        set_workers(2);
        let first = Stats::<Sample>::new("sample".into());
        first.open.inc();
        first.open.inc();
        std::thread::scope(|scope| {
            for worker in 0..2 {
                let first = &first;
                scope.spawn(move || {
                    enter_worker(worker);
                    first.calls.add(3);
                    if worker == 1 {
                        first.open.dec();
                    }
                });
            }
        });
        let second = Stats::<Sample>::new("sample".into());
        drop(first);
        assert_eq!(read()["sample.calls"], Reading::Counter(6));
        assert_eq!(read()["sample.cx.open"], Reading::Gauge(1));

        drop(second);
        assert!(!read().contains_key("sample.calls"));
    }
}
