//! One lazy timer for all of a connection's deadlines.
//!
//! A deadline that moves later costs nothing: the alarm rings at the old time, and its owner
//! looks at what is really due and sets it again.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    task::Context,
    time::Duration,
};

use tokio::time::{Instant, Sleep};

/// Must be polled by one task only, though anything on its thread may set it.
pub(crate) struct Alarm {
    at: Cell<Instant>,
    sleep: RefCell<Pin<Box<Sleep>>>,
    registered: Cell<bool>,
}

impl Alarm {
    /// An alarm is never off, so that it always holds its task's waker.
    const LONGEST: Duration = Duration::from_secs(24 * 3600);

    pub(crate) fn new() -> Self {
        let at = Instant::now() + Self::LONGEST;
        let sleep = RefCell::new(Box::pin(tokio::time::sleep_until(at)));
        Self { at: Cell::new(at), sleep, registered: Cell::new(false) }
    }

    pub(crate) fn ring_by(&self, deadline: Option<Instant>) {
        if let Some(deadline) = deadline.filter(|deadline| *deadline < self.at.get()) {
            self.set(deadline);
        }
    }

    /// Whether a deadline has passed. If it has not, the alarm is set for it.
    pub(crate) fn has_passed(&self, deadline: Option<Instant>, now: Instant) -> bool {
        self.ring_by(deadline.filter(|deadline| *deadline > now));
        deadline.is_some_and(|deadline| deadline <= now)
    }

    /// Whether it has rung. If so, all deadlines are forgotten: set those that remain, and poll
    /// again before waiting.
    pub(crate) fn has_rung(&self, cx: &mut Context<'_>) -> bool {
        let mut sleep = self.sleep.borrow_mut();
        if self.registered.get() && !sleep.is_elapsed() {
            return false;
        }
        // Out of budget, tokio would put off the poll without taking the waker.
        let rung = Pin::new(&mut tokio::task::unconstrained(sleep.as_mut())).poll(cx).is_ready();
        drop(sleep);
        if rung {
            self.set(Instant::now() + Self::LONGEST);
        }
        self.registered.set(!rung);
        rung
    }

    fn set(&self, at: Instant) {
        self.at.set(at);
        // The timer may have fired unseen, which used up the waker.
        self.registered.set(false);
        self.sleep.borrow_mut().as_mut().reset(at);
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, task::Poll};

    use super::*;

    async fn rung(alarm: &Alarm) {
        poll_fn(|cx| if alarm.has_rung(cx) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_deadline_wins_even_when_set_during_the_wait() {
        let (alarm, start) = (Alarm::new(), Instant::now());
        let after = |seconds| Some(start + Duration::from_secs(seconds));
        alarm.ring_by(after(60));
        tokio::join!(rung(&alarm), async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            alarm.ring_by(after(5));
            alarm.ring_by(after(30));
        });
        assert_eq!(start.elapsed().as_secs(), 5);

        alarm.ring_by(after(90));
        rung(&alarm).await;
        assert_eq!(start.elapsed().as_secs(), 90);
    }
}
