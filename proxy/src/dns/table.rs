//! Where answers are kept: up to a number of them, and only while they can be of use.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hickory_resolver::proto::rr::{RData, RecordType};
use tokio::time::Instant;

use super::{Answer, client::Reply, entry::Entry};
use crate::config::DnsOptions;

/// Even an answer that may not be used past its expiry tells the next lookup where a search ended.
const SHORTEST_STAY: Duration = Duration::from_secs(60);

/// Only a new name starts a sweep, since nothing else makes the table grow.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Table(Mutex<Generations>);

/// When the newer is full, whatever was not used in its time is forgotten, which costs a constant
/// for each name.
struct Generations {
    limit: usize,
    newer: HashMap<Key, Arc<Slot>>,
    older: HashMap<Key, Arc<Slot>>,
    swept: Instant,
}

type Key = (String, RecordType);

#[derive(Default)]
pub(super) struct Slot {
    entry: Mutex<Option<Entry>>,
    /// The latest that any of its readers may need it.
    needed_until: Mutex<Option<Instant>>,
    /// Whoever holds it asks. The others then find a fresh entry.
    pub turn: Arc<tokio::sync::Mutex<()>>,
}

impl Table {
    pub(super) fn new(limit: usize) -> Self {
        let (newer, older) = Default::default();
        Self(Mutex::new(Generations { limit, newer, older, swept: Instant::now() }))
    }

    pub(super) fn find(&self, name: &str, kind: RecordType) -> Option<Arc<Slot>> {
        lock(&self.0).find(&(name.to_owned(), kind))
    }

    pub(super) fn slot(&self, name: &str, kind: RecordType) -> Arc<Slot> {
        let (mut generations, key) = (lock(&self.0), (name.to_owned(), kind));
        generations.find(&key).unwrap_or_else(|| {
            generations.sweep();
            generations.insert(key, Arc::default())
        })
    }
}

impl Generations {
    fn find(&mut self, key: &Key) -> Option<Arc<Slot>> {
        if let Some(slot) = self.newer.get(key) {
            return Some(slot.clone());
        }
        let (key, slot) = self.older.remove_entry(key)?;
        Some(self.insert(key, slot))
    }

    fn insert(&mut self, key: Key, slot: Arc<Slot>) -> Arc<Slot> {
        if self.newer.len() >= self.limit / 2 {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(key, slot.clone());
        slot
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        if now < self.swept + SWEEP_INTERVAL {
            return;
        }
        self.swept = now;
        for slots in [&mut self.newer, &mut self.older] {
            // A slot that is shared has a query under way.
            slots.retain(|_, it| Arc::strong_count(it) > 1 || *lock(&it.needed_until) > Some(now));
        }
    }
}

impl Slot {
    pub(super) fn answer(&self, options: &DnsOptions) -> Option<Answer<RData>> {
        let answer = lock(&self.entry).as_ref()?.answer(options);
        self.keep_for(&answer, options);
        Some(answer)
    }

    pub(super) fn record(&self, reply: Reply, options: &DnsOptions) -> Answer<RData> {
        let mut entry = lock(&self.entry);
        let previous = entry.take();
        let answer = entry.insert(Entry::after(previous, reply)).answer(options);
        self.keep_for(&answer, options);
        answer
    }

    pub(super) fn keep_for(&self, answer: &Answer<RData>, options: &DnsOptions) {
        let stay = options.max_stale.max(options.withdrawal_grace).max(SHORTEST_STAY);
        let mut until = lock(&self.needed_until);
        *until = until.max(Some(answer.expires + stay));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use hickory_resolver::proto::rr::RecordType::A;
    use tokio::time::advance;

    use super::*;

    /// Whether an answer with a TTL of 600 s is still there when a new name comes so much later.
    async fn is_kept(seconds: u64, readers: &[DnsOptions]) -> bool {
        let table = Table::new(100);
        let records = vec![RData::A(Ipv4Addr::LOCALHOST.into())];
        table.slot("old", A).record(Reply::Records(records, Duration::from_secs(600)), &readers[0]);
        readers[1..].iter().for_each(|options| _ = table.slot("old", A).answer(options));
        advance(Duration::from_secs(seconds)).await;
        table.slot("new", A);
        table.find("old", A).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_forgotten_once_none_of_its_readers_may_use_it() {
        let usual = DnsOptions { respect_ttl: true, ..DnsOptions::DEFAULT };
        let strict = DnsOptions { max_stale: Duration::ZERO, ..usual };
        let lenient = DnsOptions { withdrawal_grace: Duration::from_secs(1000), ..usual };
        for (readers, lasts) in [
            (vec![usual.clone()], 900),
            (vec![strict.clone()], 660),
            (vec![usual, lenient, strict], 1600),
        ] {
            assert!(is_kept(lasts - 1, &readers).await, "{readers:?}");
            assert!(!is_kept(lasts, &readers).await, "{readers:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slot_stays_while_its_query_is_under_way() {
        let table = Table::new(100);
        let asking = table.slot("slow", A);
        advance(SWEEP_INTERVAL).await;
        table.slot("new", A);
        assert!(Arc::ptr_eq(&asking, &table.slot("slow", A)));
    }

    #[test]
    fn a_flood_of_names_evicts_only_those_that_are_not_in_use() {
        let table = Table::new(100);
        let (busy, idle) = (table.slot("busy", A), table.slot("idle", A));
        for index in 0..10_000 {
            table.slot(&index.to_string(), A);
            assert!(index % 40 != 0 || Arc::ptr_eq(&busy, &table.slot("busy", A)));
            let generations = lock(&table.0);
            assert!(generations.newer.len() + generations.older.len() <= 100);
        }
        assert_eq!(Arc::strong_count(&idle), 1);
    }
}
