//! The hold that configuration changes keep on an open connection.

use std::{
    cell::{Cell, RefCell},
    task::{Context, Waker},
};

use tokio::time::Instant;

use super::{Cause, Failure};

#[derive(Default)]
pub(crate) struct Tether {
    cut: Cell<Option<Failure>>,
    drain_by: Cell<Option<Instant>>,
    task: RefCell<Option<Waker>>,
}

impl Tether {
    /// Closes the connection before it moves another byte.
    pub(crate) fn cut(&self, why: Failure) {
        self.cut.set(Some(why));
        self.wake();
    }

    /// Lets the connection finish what it is doing, until the deadline or an earlier one.
    pub(crate) fn drain(&self, deadline: Instant) {
        self.drain_by.set(Some(self.drain_by.get().map_or(deadline, |first| first.min(deadline))));
        self.wake();
    }

    /// Calls off a drain, because the service is back.
    pub(crate) fn reprieve(&self) {
        self.drain_by.set(None);
    }

    pub(crate) fn wake(&self) {
        if let Some(task) = &*self.task.borrow() {
            task.wake_by_ref();
        }
    }

    /// For the connection's own task, each time it runs. Gives the deadline of a drain, if any.
    pub(crate) fn check(&self, cx: &Context<'_>) -> Result<Option<Instant>, Failure> {
        self.task.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        match (self.cut.take(), self.drain_by.get()) {
            (Some(why), _) => Err(why),
            (None, Some(deadline)) if deadline <= Instant::now() => {
                Err(Failure::new(Cause::ServiceRemoved, "still open when the drain time ran out"))
            }
            (None, deadline) => Ok(deadline),
        }
    }
}
