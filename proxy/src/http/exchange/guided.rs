//! An exchange on a gateway port: what admitted it and where it went, for updates to judge.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    pin::pin,
    sync::Arc,
};

use futures_util::future::LocalBoxFuture;
use http::HeaderValue;
use tokio::time::Instant;

use super::Exchange;
use crate::{
    http::Routed,
    net::{Cause, Failure, Head},
    policy::Caller,
    upstream::{Aim, Host, Reached},
};

pub(super) struct Guided {
    routed: Routed,
    origin: RefCell<Option<Reached>>,
    /// Whether an update has come since it was routed.
    outdated: Cell<bool>,
    /// Set while its service is gone.
    drain_by: Cell<Option<Instant>>,
}

impl Exchange {
    /// `None` if there is nothing to check. It is boxed, so that other requests carry none of it.
    pub(in crate::http) fn identify(
        &self,
        credentials: Option<HeaderValue>,
    ) -> Option<LocalBoxFuture<'_, Result<(), Failure>>> {
        let identifying = self.session.guide.as_ref()?.identify(credentials?)?;
        Some(Box::pin(async move {
            let caller = self.unless_aborted(pin!(identifying)).await?;
            self.record(|record| record.call.caller = caller.clone());
            self.identified.get_or_init(|| caller);
            Ok(())
        }))
    }

    pub(in crate::http) fn caller(&self) -> &Caller {
        self.identified.get().unwrap_or(&self.session.caller)
    }

    pub(in crate::http) fn keep_route(&self, routed: Routed) -> &Routed {
        let (origin, outdated, drain_by) = Default::default();
        &self.guided.get_or_init(|| Guided { routed, origin, outdated, drain_by }).routed
    }

    /// `head` must still have the host that the caller sent.
    pub(in crate::http) fn aim(&self, head: &Head) -> Aim {
        match &self.session.guide {
            Some(guide) => guide.aim(self.caller(), &head.authority),
            None => self.session.caller.aim(),
        }
    }

    /// Notes the connection that an attempt has got, which may have been dialled under older rules.
    /// Nothing may be sent on it if this fails.
    pub(in crate::http) fn connected(
        &self,
        host: &Arc<Host>,
        address: Option<SocketAddr>,
    ) -> Result<(), Failure> {
        let Some(guided) = self.guided.get() else { return Ok(()) };
        guided.origin.replace(Some(Reached { host: host.clone(), address }));
        if guided.outdated.get() {
            self.review_route(None);
        }
        self.check_not_aborted()
    }

    /// Ends it if it is denied now. If its service is gone, it has until `drain_by`.
    pub(in crate::http) fn review_route(&self, drain_by: Option<Instant>) {
        let (Some(guide), Some(head), Some(guided)) =
            (&self.session.guide, self.judged.get(), self.guided.get())
        else {
            return;
        };
        guided.outdated.set(true);
        let origin = guided.origin.borrow().clone();
        match guide.review(self.caller(), &head.authority, &guided.routed, origin) {
            Ok(()) => guided.drain_by.set(None),
            Err(gone) if gone.cause() == Cause::Undeclared => {
                guided.drain_by.update(|first| first.or(drain_by));
                self.session.alarm.ring_by(guided.drain_by.get());
            }
            Err(lost) => self.abort(lost),
        }
    }

    pub(super) fn has_outlived_its_service(&self, now: Instant) -> Option<Failure> {
        let deadline = self.guided.get()?.drain_by.get();
        let failure =
            || Failure::new(Cause::ServiceRemoved, "in flight when the drain time ran out");
        self.session.alarm.has_passed(deadline, now).then(failure)
    }
}
