//! The state of one caller's HTTP connection: its exchanges in flight, and its deadlines.

mod streams;
mod traffic;

use std::{
    cell::{Cell, Ref, RefCell},
    rc::Rc,
    sync::Arc,
    task::Context,
    time::Duration,
};

use slab::Slab;
use tokio::time::Instant;

use self::traffic::Watch;
pub(super) use self::{
    streams::{MOST_EARLY_RESETS, StreamSpawner},
    traffic::Traffic,
};
use super::{Guide, Service, exchange::Exchange};
use crate::{
    net::{Alarm, Cause, Failure, Tether, http_limits::HeadLimits},
    observe::{HttpStats, Stats},
    policy::Caller,
};

/// How long a closing connection with no exchange left may go without taking what was sent to it.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    pub(super) caller: Rc<Caller>,
    pub(super) tether: Rc<Tether>,
    pub(super) alarm: Alarm,
    /// On a gateway port, it takes the place of the chain's routes.
    pub(super) guide: Option<Rc<dyn Guide>>,
    /// What the next request will be served by.
    service: RefCell<Arc<Service>>,
    exchanges: RefCell<Slab<Rc<Exchange>>>,
    opened: Instant,
    idle_since: Cell<Instant>,
    requests: Cell<u32>,
    /// Requests whose response hyper has yet to take whole, even if their exchange has ended.
    tickets: Cell<u32>,
    /// Whether some of a response that hyper has taken may still be in its buffer.
    unflushed: Cell<bool>,
    early_resets: Cell<u32>,
    /// The key of the exchange that began last, until its task is spawned.
    newest: Cell<Option<usize>>,
    /// Those that hyper was given, which no update changes.
    limits: HeadLimits,
    watch: RefCell<Watch>,
    /// Set while a head is unfinished.
    head_deadline: Cell<Option<Instant>>,
    served_http10: Cell<bool>,
    winding_down: Cell<bool>,
    /// Set once the connection is to take no more requests: when it last sent anything.
    finishing: Cell<Option<Instant>>,
    stats: Stats<HttpStats>,
    /// Whether the caller has closed its side.
    hung_up: Cell<bool>,
    /// Whether the response in hand is the last of HTTP on the connection.
    switched: Cell<bool>,
}

impl Session {
    pub(crate) fn new(
        service: Arc<Service>,
        caller: Rc<Caller>,
        tether: Rc<Tether>,
        guide: Option<Rc<dyn Guide>>,
    ) -> Rc<Self> {
        let (now, stats) = (Instant::now(), service.stats.clone());
        stats.downstream_cx_total.inc();
        stats.downstream_cx_active.inc();
        let (alarm, timeouts) = (Alarm::new(), service.options.timeouts);
        alarm.ring_by(timeouts.idle.map(|limit| now + limit));
        alarm.ring_by(timeouts.max_connection_duration.map(|limit| now + limit));
        let (exchanges, requests, head_deadline, served_http10, winding_down, finishing) =
            Default::default();
        let limits = HeadLimits::of_requests(&service.options);
        let (service, idle_since) = (service.into(), now.into());
        Rc::new(Self {
            caller,
            tether,
            alarm,
            service,
            exchanges,
            opened: now,
            idle_since,
            requests,
            tickets: Cell::new(0),
            unflushed: Cell::new(false),
            early_resets: Cell::new(0),
            newest: Cell::new(None),
            limits,
            watch: Watch::new(true).into(),
            head_deadline,
            served_http10,
            winding_down,
            finishing,
            stats,
            hung_up: Cell::new(false),
            switched: Cell::new(false),
            guide,
        })
    }

    /// Serves later requests by a new version of the chain, and ends those in flight that it denies.
    pub(crate) fn update(&self, service: &Arc<Service>) {
        if Arc::ptr_eq(&self.service.replace(service.clone()), service) {
            return;
        }
        self.alarm.ring_by(Some(Instant::now()));
        for exchange in self.in_flight() {
            exchange.review(&service.access);
        }
    }

    /// Ends the requests in flight that the guide now denies. Those whose service is gone have until
    /// `drain_by`, and the connection's others carry on.
    pub(crate) fn review_routes(&self, drain_by: Option<Instant>) {
        self.in_flight().iter().for_each(|exchange| exchange.review_route(drain_by));
    }

    pub(super) fn switch(&self) {
        self.switched.set(true);
    }

    pub(super) fn has_switched(&self) -> bool {
        self.switched.get()
    }

    /// Closes the connection after its next response. Closing it while idle instead could cross a
    /// request on the wire.
    pub(crate) fn wind_down(&self, on: bool) {
        self.winding_down.set(on);
    }

    /// For a response's head: whether it is to say that the connection will close.
    pub(super) fn closes_after_response(&self) -> bool {
        if self.has_switched() {
            return false;
        }
        if self.winding_down.get() {
            self.finish();
        }
        self.is_finishing() && self.is_http1()
    }

    pub(super) fn service(&self) -> Ref<'_, Arc<Service>> {
        self.service.borrow()
    }

    pub(super) fn start(self: &Rc<Self>, http2: bool) -> Traffic {
        match http2 {
            true => self.stats.downstream_cx_http2_total.inc(),
            false => self.stats.downstream_cx_http1_total.inc(),
        }
        self.watch.replace(Watch::new(http2));
        Traffic(self.clone())
    }

    /// Counts a request, and returns the fault that was seen in its head while it arrived, if any.
    pub(super) fn begin(&self, http10: bool) -> Option<&'static str> {
        self.served_http10.update(|before| before || http10);
        self.requests.update(|requests| requests.saturating_add(1));
        self.tickets.update(|tickets| tickets + 1);
        if self
            .service()
            .options
            .max_requests_per_connection
            .is_some_and(|most| self.requests.get() >= most)
        {
            self.finish();
        }
        self.head_deadline.set(None);
        match &mut *self.watch.borrow_mut() {
            Watch::Http1(requests) => requests.take_fault(),
            Watch::Http2(_) => None,
        }
    }

    /// For each request that [began](Self::begin), once hyper is done with its response.
    pub(super) fn hand_over(&self) {
        self.tickets.update(|tickets| tickets - 1);
        self.unflushed.set(true);
    }

    pub(super) fn register(&self, exchange: Rc<Exchange>) -> usize {
        let key = self.exchanges.borrow_mut().insert(exchange);
        self.newest.set(Some(key));
        key
    }

    pub(super) fn unregister(&self, key: usize, now: Instant) {
        self.exchanges.borrow_mut().try_remove(key);
        if self.exchanges.borrow().is_empty() {
            self.time_head();
            self.idle_since.set(now);
            self.alarm.ring_by(self.service().options.timeouts.idle.map(|limit| now + limit));
            self.alarm.ring_by(self.finishing.get().map(|_| now + CLOSE_PATIENCE));
        }
    }

    pub(super) fn is_http1(&self) -> bool {
        matches!(*self.watch.borrow(), Watch::Http1(_))
    }

    pub(super) fn has_served_http10(&self) -> bool {
        self.served_http10.get()
    }

    fn is_finishing(&self) -> bool {
        self.finishing.get().is_some()
    }

    /// Whether a request comes so long after the caller was told to stop that it did not cross the
    /// notice on the wire. Such a connection is no longer judged by updates.
    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.finishing.get().is_some_and(|since| now > since + CLOSE_PATIENCE)
    }

    /// Lets the exchanges in flight end, and then closes.
    pub(super) fn finish(&self) {
        if !self.is_finishing() {
            let now = Instant::now();
            self.finishing.set(Some(now));
            self.alarm.ring_by(Some(now + CLOSE_PATIENCE));
            self.tether.wake();
        }
    }

    /// For the connection's task, each time it runs. Returns whether to take no more requests, and
    /// fails if the connection must close now.
    pub(super) fn supervise(&self, cx: &mut Context<'_>) -> Result<bool, Failure> {
        while self.alarm.has_rung(cx) {
            self.enforce_deadlines(Instant::now()).inspect_err(|_| self.finish())?;
        }
        if let drain_by @ Some(_) = self.tether.check(cx).inspect_err(|_| self.finish())? {
            self.alarm.ring_by(drain_by);
            self.finish();
        }
        Ok(self.is_finishing())
    }

    fn enforce_deadlines(&self, now: Instant) -> Result<(), Failure> {
        for exchange in self.in_flight() {
            exchange.enforce_deadlines(now);
        }
        let has_passed = |since: Instant, limit: Option<Duration>| {
            self.alarm.has_passed(limit.map(|limit| since + limit), now)
        };
        let timeouts = self.service().options.timeouts;
        if !self.is_finishing() && has_passed(self.opened, timeouts.max_connection_duration) {
            self.stats.downstream_cx_max_duration_reached.inc();
            self.finish();
        }
        if !self.exchanges.borrow().is_empty() {
            return Ok(());
        }
        if let Some(last_sent) = self.finishing.get() {
            return match has_passed(last_sent.max(self.idle_since.get()), Some(CLOSE_PATIENCE)) {
                true => Err(Failure::new(
                    Cause::CallerClosed,
                    "the caller did not let the connection close",
                )),
                false => Ok(()),
            };
        }
        match self.head_deadline.get() {
            deadline @ Some(_) if self.alarm.has_passed(deadline, now) => {
                self.stats.downstream_rq_header_timeout.inc();
                return Err(Failure::new(
                    Cause::CallerTimeout,
                    "the request's head did not arrive in time",
                ));
            }
            None if has_passed(self.idle_since.get(), timeouts.idle) => {
                self.stats.downstream_cx_idle_timeout.inc();
                self.finish();
            }
            _ => {}
        }
        Ok(())
    }

    /// A copy, since acting on an exchange may remove it.
    fn in_flight(&self) -> Vec<Rc<Exchange>> {
        self.exchanges.borrow().iter().map(|(_, exchange)| exchange.clone()).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stats.downstream_cx_active.dec();
        self.stats.downstream_cx_destroy.inc();
        // A caller that asks for the close has ended the connection as much as one that hangs up.
        match self.hung_up.get() || !self.is_finishing() {
            true => self.stats.downstream_cx_destroy_remote.inc(),
            false => self.stats.downstream_cx_destroy_local.inc(),
        }
    }
}
