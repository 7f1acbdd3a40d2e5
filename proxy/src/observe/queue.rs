//! The bounded queue between the workers and one sink. A full queue drops entries and counts them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::stats::{Counter, Group, Reading, Stats, group};

/// What a sink may have waiting or on its way: about 15,000 lines of Kuma's default format.
const CAPACITY: usize = 4 << 20;

/// Well below the 4 MiB that a gRPC collector takes by default.
const BATCH_BYTES: usize = 1 << 20;

/// The workers' end. When the last copy is dropped, its [`Drain`] runs dry.
#[derive(Clone)]
pub(crate) struct Queue {
    sender: UnboundedSender<Vec<u8>>,
    backlog: Arc<Backlog>,
}

/// The sink's end.
pub(crate) struct Drain {
    receiver: UnboundedReceiver<Vec<u8>>,
    pub backlog: Arc<Backlog>,
}

pub(crate) struct Backlog {
    bytes: AtomicUsize,
    tally: Tally,
}

/// Entries that count against their queue until they are dropped, and then as sent or lost.
pub(crate) struct Batch {
    pub entries: Vec<Vec<u8>>,
    pub delivered: bool,
    bytes: usize,
    backlog: Arc<Backlog>,
}

/// The stats of a kind of sink.
pub(crate) enum Tally {
    Lines(Stats<LineStats>),
    Records(Stats<RecordStats>),
    Spans(Stats<SpanStats>),
}

group! {
    /// Under `filesystem`.
    LineStats {
        write_completed: Counter,
        write_failed: Counter,
        lines_dropped: Counter,
    }
}

group! {
    /// Under `access_logs.open_telemetry_access_log`.
    RecordStats {
        logs_written: Counter,
        logs_dropped: Counter,
    }
}

group! {
    /// Under `tracing.<provider>`.
    SpanStats {
        spans_sent: Counter,
        spans_dropped: Counter,
        reports_sent: Counter,
        reports_failed: Counter,
    }
}

impl Queue {
    pub(crate) fn new(tally: Tally) -> (Self, Drain) {
        let (sender, receiver) = unbounded_channel();
        let backlog = Arc::new(Backlog { bytes: AtomicUsize::new(0), tally });
        (Self { sender, backlog: backlog.clone() }, Drain { receiver, backlog })
    }

    /// Never waits. `entry` is not even made if there is no room.
    pub(crate) fn push(&self, entry: impl FnOnce() -> Vec<u8>) {
        let Backlog { bytes, tally } = &*self.backlog;
        if bytes.load(Relaxed) >= CAPACITY {
            return tally.dropped(1);
        }
        let entry = entry();
        let weight = weight(&entry);
        bytes.fetch_add(weight, Relaxed);
        if self.sender.send(entry).is_err() {
            bytes.fetch_sub(weight, Relaxed);
            tally.dropped(1);
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.sender.strong_count() > 1
    }
}

impl Drain {
    /// Waits for an entry, and begins a batch with it.
    pub(crate) async fn begin(&mut self) -> Option<Batch> {
        self.receiver.recv().await.map(|first| self.batch(first))
    }

    pub(crate) fn begin_blocking(&mut self) -> Option<Batch> {
        self.receiver.blocking_recv().map(|first| self.batch(first))
    }

    /// Whether enough is waiting that a batch need not linger for more.
    pub(crate) fn is_busy(&self) -> bool {
        self.backlog.bytes.load(Relaxed) >= BATCH_BYTES / 4
    }

    /// Adds what is waiting.
    pub(crate) fn fill(&mut self, batch: &mut Batch) {
        while batch.bytes < BATCH_BYTES
            && let Ok(entry) = self.receiver.try_recv()
        {
            batch.bytes += weight(&entry);
            batch.entries.push(entry);
        }
    }

    fn batch(&self, first: Vec<u8>) -> Batch {
        let backlog = self.backlog.clone();
        Batch { bytes: weight(&first), entries: vec![first], delivered: false, backlog }
    }
}

/// The memory that an entry holds.
fn weight(entry: &Vec<u8>) -> usize {
    entry.capacity() + size_of_val(entry)
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let (count, tally) = (self.entries.len() as u64, &self.backlog.tally);
        match (tally, self.delivered) {
            (Tally::Lines(stats), true) => stats.write_completed.inc(),
            (Tally::Lines(stats), false) => stats.write_failed.inc(),
            (Tally::Records(stats), true) => stats.logs_written.add(count),
            (Tally::Records(_), false) => {}
            (Tally::Spans(stats), true) => {
                stats.reports_sent.inc();
                stats.spans_sent.add(count);
            }
            (Tally::Spans(stats), false) => stats.reports_failed.inc(),
        }
        if !self.delivered {
            tally.dropped(count);
        }
        self.backlog.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Tally {
    fn dropped(&self, count: u64) {
        match self {
            Self::Lines(stats) => stats.lines_dropped.add(count),
            Self::Records(stats) => stats.logs_dropped.add(count),
            Self::Spans(stats) => stats.spans_dropped.add(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_takes_4_mib_and_more_only_when_that_has_been_written() {
        let stats = Stats::<RecordStats>::new("full_queue".into());
        let (queue, mut drain) = Queue::new(Tally::Records(stats.clone()));
        let dropped_after = |entries| {
            (0..entries).for_each(|_| queue.push(|| vec![0; 1 << 20]));
            stats.total(|it| it.logs_dropped.read())
        };
        assert_eq!(dropped_after(4), 0);
        assert_eq!(dropped_after(1), 1);
        drain.begin_blocking().unwrap().delivered = true;
        assert_eq!(dropped_after(1), 1);
    }
}
