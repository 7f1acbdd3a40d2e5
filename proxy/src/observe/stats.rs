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
    time::Duration,
};

static WORKERS: AtomicUsize = AtomicUsize::new(0);

/// Locked only to build configuration and to read stats, never to record one.
static SCOPES: Mutex<BTreeMap<(String, TypeId), Weak<dyn Scope>>> = Mutex::new(BTreeMap::new());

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
    prefix: String,
    workers: Box<[OnceLock<Box<G>>]>,
    others: OnceLock<Box<G>>,
}

impl<G: Group> Stats<G> {
    /// Shares the values of any live group of this type and prefix, so that they outlast updates.
    pub(crate) fn new(prefix: String) -> Self {
        let mut scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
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
    let scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
    let mut readings = BTreeMap::new();
    for scope in scopes.values().filter_map(Weak::upgrade) {
        scope.read(&mut readings);
    }
    readings
}

trait Scope: Any + Send + Sync {
    fn read(&self, readings: &mut BTreeMap<String, Reading>);
}

impl<G: Group> Scope for Copies<G> {
    fn read(&self, readings: &mut BTreeMap<String, Reading>) {
        let mut totals = G::default().read();
        for copy in self.workers.iter().chain([&self.others]).filter_map(OnceLock::get) {
            for ((_, total), (_, part)) in totals.iter_mut().zip(copy.read()) {
                total.add(&part);
            }
        }
        for (name, total) in totals {
            readings.insert(format!("{}.{name}", self.prefix), total);
        }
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
    /// How many durations fell in each of [`BOUNDS_MS`], and then above the last.
    Histogram(Box<[u64; BUCKETS]>),
}

impl Reading {
    fn add(&mut self, other: &Self) {
        match (self, other) {
            (Self::Counter(total), Self::Counter(part))
            | (Self::Gauge(total), Self::Gauge(part)) => {
                *total = total.wrapping_add(*part);
            }
            (Self::Histogram(totals), Self::Histogram(parts)) => {
                totals.iter_mut().zip(parts.iter()).for_each(|(total, part)| *total += part);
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

/// Envoy's default buckets.
pub(crate) const BOUNDS_MS: [f64; 19] = [
    0.5, 1., 5., 10., 25., 50., 100., 250., 500., 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 6e5, 1.8e6,
    3.6e6,
];
const BUCKETS: usize = BOUNDS_MS.len() + 1;

#[derive(Default)]
pub(crate) struct Histogram([AtomicU64; BUCKETS]);

impl Histogram {
    #[inline]
    pub(crate) fn record(&self, duration: Duration) {
        let millis = duration.as_secs_f64() * 1e3;
        let below = BOUNDS_MS.iter().take_while(|bound| **bound < millis).count();
        if let Some(bucket) = self.0.get(below) {
            bucket.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn read(&self) -> Reading {
        Reading::Histogram(Box::new(self.0.each_ref().map(|bucket| bucket.load(Relaxed))))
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
