//! Decides after each attempt whether a request is sent again, and after how long.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, Response};
use hyper::body::Body;

use super::{exchange::Exchange, replay::Replay};
use crate::{
    config::{BackOff, Field, ResetFormat, Retry, RetryOn},
    net::{Cause, Failure, Head, header_satisfies},
    upstream::{
        Cluster, Host, RetryPermit, Tried,
        http::{Download, Upload},
    },
};

type Outcome = Result<Response<Download>, Failure>;

/// One request's retries. Until the first, it holds nothing but the copy of a body.
pub(super) struct Retries<'a> {
    pub policy: &'a Retry,
    pub tried: Tried,
    made: u32,
    /// `None` if the request has no body.
    replay: Option<Replay>,
    /// Held from the decision to retry until that attempt has its outcome.
    permit: Option<RetryPermit>,
}

/// The next attempt.
pub(super) struct Again {
    pub pause: Duration,
    /// Whether the origin named the pause.
    pub told: bool,
    pub upload: Upload,
}

impl<'a> Retries<'a> {
    /// `None` if the policy does not cover this request. Otherwise `upload` is now being kept.
    pub(super) fn begin(
        policy: &'a Retry,
        head: &Head,
        upload: &mut Upload,
        buffer_bytes: usize,
    ) -> Option<Self> {
        if !policy.requests.is_empty() && !policy.requests.iter().any(|it| head.satisfies(it)) {
            return None;
        }
        let mut replay = None;
        if !upload.is_end_stream() {
            let source = std::mem::replace(upload, Upload::empty());
            *upload = replay.insert(Replay::new(source, buffer_bytes)).play()?;
        }
        Some(Self { policy, tried: Tried::default(), made: 0, replay, permit: None })
    }

    pub(super) fn have_begun(&self) -> bool {
        self.made > 0
    }

    pub(super) fn judge(
        &mut self,
        outcome: &Outcome,
        (cluster, host): (&Cluster, &Arc<Host>),
        exchange: &Exchange,
    ) -> Option<Again> {
        let (stats, was_retry) = (host.stats(), self.permit.take().is_some());
        if self.replay.as_ref().is_some_and(|replay| !replay.is_whole()) {
            stats.retry_or_shadow_abandoned.inc();
            return None;
        }
        let wanted = match outcome {
            Ok(response) => covers_response(&self.policy.on, response),
            Err(_) if exchange.is_aborted() => return None,
            Err(failure) => covers_failure(&self.policy.on, failure),
        };
        if !wanted {
            if was_retry {
                stats.upstream_rq_retry_success.inc();
            }
            return None;
        }
        if self.made >= self.policy.retries {
            stats.upstream_rq_retry_limit_exceeded.inc();
            exchange.record(|record| record.call.retry_flag = Some("URX"));
            return None;
        }
        self.permit = cluster.permit_retry();
        if self.permit.is_none() {
            stats.upstream_rq_retry_overflow.inc();
            exchange.record(|record| record.call.retry_flag = Some("UO"));
            return None;
        }

        let upload = self.replay.as_ref().map_or_else(|| Some(Upload::empty()), Replay::play)?;
        let back_off = &self.policy.back_off;
        let asked = outcome.as_ref().ok().and_then(|it| asked_pause(back_off, it.headers()));
        stats.count_retried(outcome.as_ref().map(Response::status));
        let pause = match asked {
            // Callers who were all told the same time must not all come back at once.
            Some(asked) => asked + (asked / 2).mul_f64(fastrand::f64()),
            None => back_off.bound(self.made).mul_f64(fastrand::f64()),
        };
        self.made += 1;
        self.tried.add(host.clone());
        Some(Again { pause, told: asked.is_some(), upload })
    }
}

fn covers_failure(on: &RetryOn, failure: &Failure) -> bool {
    use Cause::*;
    match failure.cause() {
        ConnectRefused | ConnectTimeout | ConnectFailed | TlsCertificate | TlsAlert
        | TlsProtocol => on.no_response || on.connect_failure && !failure.was_delivered(),
        // A password that is tried again may lock its account.
        ParentUnreachable | ParentTls | ParentDenied | ParentFailed | ParentTimeout
        | ParentProtocol => on.connect_failure || on.no_response,
        OriginClosed | OriginReset | OriginProtocol | AttemptTimeout => {
            on.no_response || (on.refused_stream && failure.is_unprocessed())
        }
        _ => false,
    }
}

fn covers_response<B>(on: &RetryOn, response: &Response<B>) -> bool {
    let headers = response.headers();
    let has_grpc_status = || {
        let status = number(headers, "grpc-status").and_then(|status| status.try_into().ok());
        status.is_some_and(|status| on.grpc_statuses.contains(&status))
    };
    let is_covered = on.statuses.iter().any(|range| range.contains(&response.status().as_u16()))
        || (!on.grpc_statuses.is_empty() && has_grpc_status())
        || on.headers.iter().any(|test| match &test.field {
            Field::Header(name) => header_satisfies(headers, name, test),
            _ => test.matches(None),
        });
    // The usual response is spared the lookup.
    match (is_covered || on.rate_limited) && headers.contains_key("x-envoy-ratelimited") {
        true => on.rate_limited,
        false => is_covered,
    }
}

fn asked_pause(back_off: &BackOff, headers: &HeaderMap) -> Option<Duration> {
    let mut pauses = back_off.reset_headers.iter().filter_map(|(name, format)| {
        let now = match format {
            ResetFormat::Seconds => 0,
            ResetFormat::UnixTime => SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs(),
        };
        number(headers, name.as_str())?.checked_sub(now).map(Duration::from_secs)
    });
    pauses.find(|pause| *pause <= back_off.longest_reset).filter(|pause| !pause.is_zero())
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use http::HeaderName;

    use super::*;

    #[test]
    fn the_bound_doubles_up_to_the_maximum() {
        let bounds = [0, 1, 2, 3, 4, u32::MAX].map(|made| BackOff::default().bound(made));
        assert_eq!(bounds.map(|bound| bound.as_millis()), [25, 50, 100, 200, 250, 250]);
    }

    #[test]
    fn the_first_reset_header_that_is_usable_names_the_pause() {
        let [after, reset] = ["retry-after", "x-reset"].map(HeaderName::from_static);
        let reset_headers =
            vec![(after.clone(), ResetFormat::Seconds), (reset.clone(), ResetFormat::UnixTime)];
        let back_off = BackOff { reset_headers, ..BackOff::default() };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let pause = |seconds: &str, at: u64| {
            let headers = [(after.clone(), seconds.parse().unwrap()), (reset.clone(), at.into())];
            asked_pause(&back_off, &HeaderMap::from_iter(headers)).map(|pause| pause.as_secs())
        };
        assert_eq!(pause("7", now + 200), Some(7));
        for unusable in ["301", "-1", "soon", "18446744073709551615"] {
            assert!(matches!(pause(unusable, now + 200), Some(100..=200)), "{unusable}");
            assert_eq!(pause(unusable, now - 1), None);
        }
    }
}
