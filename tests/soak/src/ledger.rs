//! What happened at one site, and what went wrong there.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use crate::{
    faults::Fault,
    line::Mishap,
    round::Round,
    service::{Protocol, Service},
};

/// One fault of the proxy can fail thousands of calls.
const MOST_BREACHES_KEPT: usize = 20;

pub(crate) struct Ledger {
    pub entries: RefCell<Entries>,
    /// Origins run on tasks of their own.
    pub corrupted_questions: Arc<AtomicU64>,
    opened: Instant,
}

#[derive(Default)]
pub(crate) struct Entries {
    /// By the row of the report.
    pub counts: BTreeMap<Count, u64>,
    /// The first few.
    pub breaches: Vec<String>,
    /// Resident anonymous memory in KiB, and open descriptors, each second.
    pub memory: Vec<u64>,
    pub descriptors: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Count {
    Requests(Protocol),
    Connections,
    BytesUp,
    BytesDown,
    FailedRequests,
    CorruptedMessages,
    Changes,
    /// It was seen to bite, and all served again afterwards.
    Fault(Fault),
    /// Calls to a service at fault that the proxy put down to this cause.
    Cause(String),
    Breaches,
}

impl Default for Ledger {
    fn default() -> Self {
        let (entries, corrupted_questions) = Default::default();
        Self { entries, corrupted_questions, opened: Instant::now() }
    }
}

impl Ledger {
    pub(crate) fn add(&self, count: Count, amount: u64) {
        *self.entries.borrow_mut().counts.entry(count).or_default() += amount;
    }

    pub(crate) fn total(&self, count: &Count) -> u64 {
        self.entries.borrow().counts.get(count).copied().unwrap_or_default()
    }

    pub(crate) fn answered(&self, service: &Service, round: Round) {
        let (question, answer) = round.lengths();
        self.add(Count::Requests(service.protocol), 1);
        self.add(Count::BytesUp, question as u64);
        self.add(Count::BytesDown, answer as u64);
    }

    /// Takes the outcome of a step on a healthy service, which must succeed.
    pub(crate) fn judge<T>(&self, service: &Service, outcome: Result<T, Mishap>) -> Option<T> {
        let note = |mishap: &Mishap| {
            self.add(Count::FailedRequests, 1);
            self.add(Count::CorruptedMessages, (*mishap == Mishap::Corrupted).into());
            self.breach(format_args!("a call to {} failed: {mishap:?}", service.name));
        };
        outcome.inspect_err(note).ok()
    }

    pub(crate) fn breach(&self, what: impl Display) {
        self.add(Count::Breaches, 1);
        let breaches = &mut self.entries.borrow_mut().breaches;
        if breaches.len() < MOST_BREACHES_KEPT {
            breaches.push(format!("at {:.1} s, {what}", self.opened.elapsed().as_secs_f64()));
        }
    }
}
