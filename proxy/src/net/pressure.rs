//! What the process does at present for want of memory. One thread says, and workers ask.

use std::{
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    task::{Context, Poll},
};

use tokio::{sync::Notify, task::coop};

use super::{Cause, Failure};
use crate::config::Measure;

/// A bit for each measure.
static IN_FORCE: AtomicU8 = AtomicU8::new(0);

static RELIEF: Notify = Notify::const_new();

/// A read of this much is part of a body, and an ordinary request does not pay for it.
const BULK: usize = 4096;

/// The operations that tokio allows a task in one turn.
const TURN: usize = 128;

pub(crate) fn enforce(measures: impl Iterator<Item = Measure>) {
    let bits = measures.fold(0, |bits, measure| bits | 1 << measure as u8);
    // A store would take the cache line from every worker.
    if IN_FORCE.load(Relaxed) != bits {
        IN_FORCE.store(bits, Relaxed);
    }
}

#[inline]
pub(crate) fn calls_for(measure: Measure) -> bool {
    IN_FORCE.load(Relaxed) & 1 << measure as u8 != 0
}

/// Ends the task's turn after a large read, while memory is short. In a whole turn an HTTP/2
/// connection takes in 2 MiB, and dozens may have theirs before the worker gets to close any.
#[inline]
pub(super) fn pace(cx: &mut Context<'_>, bytes_read: usize) {
    if bytes_read >= BULK && calls_for(Measure::RefuseRequests) {
        end_turn(cx);
    }
}

#[cold]
fn end_turn(cx: &mut Context<'_>) {
    for _ in 0..TURN {
        let Poll::Ready(operation) = coop::poll_proceed(cx) else { return };
        operation.made_progress();
    }
}

/// Has the workers that are not already at it free what they can.
pub(crate) fn ask_for_relief() {
    RELIEF.notify_waiters();
}

pub(crate) async fn relief_is_wanted() {
    RELIEF.notified().await;
}

pub(crate) fn failure() -> Failure {
    Failure::new(Cause::ProxyOverloaded, "the proxy is near its memory limit")
}
