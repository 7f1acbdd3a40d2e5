//! The timeouts of an exchange, which its session's one alarm enforces.

use std::time::Duration;

use tokio::time::Instant;

use super::{Exchange, Stage};
use crate::{
    config::{Forward, UpstreamHttp},
    net::{Cause, Failure},
};

impl Exchange {
    /// An injected delay does not count towards the route's timeout.
    pub(in crate::http) fn was_delayed(&self) {
        self.awaited_since.set(Some(Instant::now()));
    }

    /// Starts the clocks, now that the route is known.
    pub(in crate::http) fn follow(&self, route: &Forward) {
        self.idle_timeout.update(|chain| route.stream_idle.unwrap_or(chain));
        self.max_duration.update(|chain| route.max_stream_duration.unwrap_or(chain));
        self.response_timeout.set(route.timeout);
        self.attempt.follow(route);
        self.enforce_deadlines(self.started);
    }

    pub(in crate::http) fn limit_to(&self, origin: &UpstreamHttp) {
        if let Some(limit) = origin.max_stream_duration {
            self.max_duration.update(|ours| Some(ours.map_or(limit, |ours| ours.min(limit))));
            self.enforce_deadlines(self.started);
        }
    }

    pub(in crate::http) fn enforce_deadlines(&self, now: Instant) {
        let (alarm, stats) = (&self.session.alarm, &self.service.stats);
        let passed = |since: Instant, limit: Option<Duration>| {
            limit.filter(|limit| alarm.has_passed(Some(since + *limit), now))
        };
        let awaits_request = !self.uploaded.get() && matches!(*self.stage.borrow(), Stage::Waiting);
        let request_timeout = self.service.options.timeouts.request.filter(|_| awaits_request);

        let awaits_origin = !self.download_progress().0;
        let failure = if let Some(limit) = self
            .awaited_since
            .get()
            .filter(|_| awaits_origin)
            .and_then(|since| passed(since, self.response_timeout.get()))
        {
            Failure::new(Cause::ResponseTimeout, format!("no complete response within {limit:?}"))
        } else if let Some(limit) = passed(self.moved.get(), self.idle_timeout.get()) {
            stats.downstream_rq_idle_timeout.inc();
            Failure::new(Cause::IdleTimeout, format!("nothing moved for {limit:?}"))
        } else if let Some(limit) = passed(self.started, self.max_duration.get()) {
            stats.downstream_rq_max_duration_reached.inc();
            Failure::new(Cause::DurationTimeout, format!("in flight for the limit of {limit:?}"))
        } else if let Some(limit) = passed(self.started, request_timeout) {
            stats.downstream_rq_timeout.inc();
            Failure::new(
                Cause::CallerTimeout,
                format!("the request was not complete within {limit:?}"),
            )
        } else if let Some(failure) = self.has_outlived_its_service(now) {
            failure
        } else {
            return self.enforce_attempt_timeout(now);
        };
        self.abort(failure);
    }

    pub(in crate::http) fn moved(&self) {
        self.moved.set(Instant::now());
    }
}
