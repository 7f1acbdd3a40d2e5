//! One request and its response, from their start to their end, which may come early.
//!
//! hyper stops polling a body while its receiver is slow. So the session's alarm, not the body,
//! notices a timeout, and the origin's body lives here, where it can be dropped from outside.

mod attempt;
mod deadlines;
mod guided;
mod upload;

use std::{
    cell::{Cell, OnceCell, RefCell},
    future::poll_fn,
    ops::Deref,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Version};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::Instant,
};

use self::{attempt::AttemptClock, guided::Guided};
use super::{Service, Session, grpc::GrpcMeter, record::Record};
use crate::{
    config::Measure,
    net::{Cause, Failure, Head, pressure},
    observe::log_failure,
    policy::{Access, Caller},
    upstream::http::Download,
};

pub(super) struct Exchange {
    pub session: Rc<Session>,
    /// The version of the chain that was current when the request came.
    pub service: Arc<Service>,
    /// What was wrong with the head on the wire, though hyper accepted it.
    pub fault: Option<&'static str>,
    /// Whether a response has been made for a caller that is still there.
    pub answered: Cell<bool>,
    /// On HTTP/2, its stream's task.
    pub task: Cell<Option<JoinHandle<()>>>,
    /// Its place in the session, until it ends.
    key: Cell<Option<usize>>,
    started: Instant,
    moved: Cell<Instant>,
    uploaded: Cell<bool>,
    idle_timeout: Cell<Option<Duration>>,
    max_duration: Cell<Option<Duration>>,
    response_timeout: Cell<Option<Duration>>,
    /// When the response timeout began to run, if it is running.
    awaited_since: Cell<Option<Instant>>,
    attempt: AttemptClock,
    /// The head as the caller sent it, for the rules of later updates to judge.
    judged: OnceCell<Head>,
    guided: OnceCell<Guided>,
    /// Set if its credentials have named a user.
    identified: OnceCell<Rc<Caller>>,
    stage: RefCell<Stage>,
    responder: Cell<Option<Waker>>,
    uploader: Cell<Option<Waker>>,
    record: Option<Box<RefCell<Record>>>,
    /// Set if the chain counts gRPC calls, and this is one.
    pub grpc: OnceCell<Box<GrpcMeter>>,
}

enum Stage {
    Waiting,
    Downloading(Download),
    Done,
    Aborted(Failure),
}

/// Keeps an exchange in flight. It passes from the request's future to the response's body.
pub(super) struct Ticket(pub Rc<Exchange>);

impl Ticket {
    pub(super) fn new(session: &Rc<Session>, request: &Request<Incoming>) -> Self {
        let (now, service) = (Instant::now(), session.service().clone());
        let fault = session.begin(request.version() == Version::HTTP_10);
        let timeouts = service.options.timeouts;
        service.stats.downstream_rq_total.inc();
        match session.is_http1() {
            true => service.stats.downstream_rq_http1_total.inc(),
            false => service.stats.downstream_rq_http2_total.inc(),
        }
        service.stats.downstream_rq_active.inc();
        // A local reply, too, can meet a caller that never reads it.
        session.alarm.ring_by(timeouts.stream_idle.map(|limit| now + limit));
        let record = (!service.telemetry.is_off())
            .then(|| Box::new(Record::new(request, &session.caller, &service.name).into()));
        let exchange = Rc::new(Exchange {
            session: session.clone(),
            service,
            fault,
            answered: Cell::new(false),
            task: Cell::new(None),
            key: Cell::new(None),
            started: now,
            moved: now.into(),
            uploaded: request.body().is_end_stream().into(),
            idle_timeout: timeouts.stream_idle.into(),
            max_duration: timeouts.max_stream_duration.into(),
            response_timeout: Cell::new(None),
            // Until its body is read, a request that waits for a connection counts as complete.
            awaited_since: Some(now).into(),
            attempt: AttemptClock::default(),
            judged: OnceCell::new(),
            guided: OnceCell::new(),
            identified: OnceCell::new(),
            stage: RefCell::new(Stage::Waiting),
            responder: Cell::new(None),
            uploader: Cell::new(None),
            record,
            grpc: OnceCell::new(),
        });
        exchange.key.set(Some(session.register(exchange.clone())));
        Self(exchange)
    }
}

impl Deref for Ticket {
    type Target = Exchange;

    fn deref(&self) -> &Exchange {
        &self.0
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.end(Stage::Done);
        self.session.hand_over();
        if !self.answered.get() {
            self.session.count_reset(self.started);
        }
        self.record(|record| record.finish(&self.service.telemetry));
    }
}

impl Exchange {
    /// Does nothing on a chain that has no access log or tracer.
    #[inline]
    pub(super) fn record(&self, change: impl FnOnce(&mut Record)) {
        if let Some(record) = &self.record {
            change(&mut record.borrow_mut());
        }
    }

    pub(super) fn admit(&self, head: &Head) -> Result<(), Failure> {
        if self.session.is_overdue(self.started) {
            return Err(Failure::new(Cause::ServiceRemoved, "the connection is closing"));
        }
        if pressure::calls_for(Measure::RefuseRequests) && !self.session.caller.is_never_shed {
            self.service.stats.downstream_rq_overload_close.inc();
            return Err(pressure::failure());
        }
        // An HTTP/2 request's task may first run after an update that came since its arrival.
        self.session.service().access.admit(&self.session.caller, Some(head))?;
        self.judged.get_or_init(|| head.clone());
        Ok(())
    }

    pub(super) fn review(&self, access: &Access) {
        if let Some(head) = self.judged.get()
            && let Err(failure) = access.review(&self.session.caller, Some(head))
        {
            self.abort(failure);
        }
    }

    pub(super) fn is_aborted(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Aborted(_))
    }

    fn check_not_aborted(&self) -> Result<(), Failure> {
        match &*self.stage.borrow() {
            Stage::Aborted(failure) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn is_uploaded(&self) -> bool {
        self.uploaded.get()
    }

    /// Waits for a step towards the response, unless the exchange is aborted first.
    pub(super) async fn unless_aborted<T>(
        &self,
        mut step: Pin<&mut impl Future<Output = Result<T, Failure>>>,
    ) -> Result<T, Failure> {
        poll_fn(|cx| {
            self.check_not_aborted()?;
            self.attempt.check()?;
            let outcome = step.as_mut().poll(cx);
            if outcome.is_pending() {
                remember(&self.responder, cx.waker());
            }
            outcome
        })
        .await
    }

    pub(super) fn begin_download(&self, download: Download, now: Instant) {
        self.record(|record| record.call.answered_after = Some(record.call.elapsed()));
        self.moved.set(now);
        self.stage.replace(Stage::Downloading(download));
    }

    pub(super) fn poll_download(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let polled = match &mut *self.stage.borrow_mut() {
            Stage::Downloading(download) => Pin::new(download).poll_frame(cx),
            Stage::Aborted(failure) => return Poll::Ready(Some(Err(failure.clone()))),
            Stage::Waiting | Stage::Done => return Poll::Ready(None),
        };
        if polled.is_pending() {
            remember(&self.responder, cx.waker());
        }
        let frame = ready!(polled);
        match &frame {
            Some(Err(failure)) => self.break_off(failure.clone()),
            _ => self.moved(),
        }
        Poll::Ready(frame)
    }

    /// Whether the origin's body has ended, and how much of it remains.
    pub(super) fn download_progress(&self) -> (bool, SizeHint) {
        match &*self.stage.borrow() {
            Stage::Downloading(download) => (download.is_end_stream(), download.size_hint()),
            _ => (false, SizeHint::default()),
        }
    }

    fn abort(&self, failure: Failure) {
        if matches!(*self.stage.borrow(), Stage::Downloading(_)) {
            self.break_off(failure);
            if self.session.is_http1() {
                self.session
                    .tether
                    .cut(Failure::new(Cause::CallerClosed, "its response was cut short"));
            }
        } else if self.key.get().is_some() {
            self.end(Stage::Aborted(failure));
        }
        if let Some(responder) = self.responder.take() {
            responder.wake();
        }
        // hyper asks for no more of a body that the caller is not taking, and so would never learn.
        // Ending its task resets the stream. If the task was just woken, it ends by itself first.
        if self.answered.get()
            && let Some(task) = self.task.take()
        {
            spawn_local(async move { task.abort() });
        }
    }

    /// Ends a response that has begun, so that no local reply can tell the caller why.
    fn break_off(&self, mut failure: Failure) {
        if let Stage::Downloading(download) = &*self.stage.borrow()
            && let Some(host) = download.host()
        {
            failure = host.blame(failure);
        }
        self.log(&failure);
        self.end(Stage::Aborted(failure));
    }

    pub(super) fn log(&self, failure: &Failure) {
        self.record(|record| record.failed(failure));
        let failure = failure.clone().asking_for(self.judged.get().map(|head| &head.authority));
        log_failure(&self.service.name, self.caller(), &failure);
    }

    fn end(&self, stage: Stage) {
        drop(self.stage.replace(stage));
        if let Some(uploader) = self.uploader.take() {
            uploader.wake();
        }
        if let Some(key) = self.key.take() {
            let now = Instant::now();
            self.service.stats.downstream_rq_active.dec();
            self.service.stats.downstream_rq_time.record(now - self.started);
            self.session.unregister(key, now);
        }
    }
}

fn remember(slot: &Cell<Option<Waker>>, task: &Waker) {
    slot.set(Some(
        slot.take().filter(|known| known.will_wake(task)).unwrap_or_else(|| task.clone()),
    ));
}
