//! Rate limits. A bucket is one atomic for the whole process, so it holds with any number of workers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

use super::happens;
use crate::{
    config::{self, TokenBucket},
    net::{Cause, Failure},
    observe::{
        Stats,
        stats::{Counter, Group, Reading, group},
    },
};

group! {
    /// Under `local_rate_limit.<name>`.
    ConnectionLimitStats {
        rate_limited: Counter,
    }
}

group! {
    /// Under `<name>.http_local_rate_limit`.
    RequestLimitStats {
        enabled: Counter,
        ok: Counter,
        rate_limited: Counter,
        enforced: Counter,
    }
}

pub(crate) struct ConnectionLimit {
    bucket: Bucket,
    stats: Stats<ConnectionLimitStats>,
}

impl ConnectionLimit {
    pub(crate) fn new(config: &config::ConnectionLimit) -> Self {
        Self {
            bucket: Bucket::new(config.bucket),
            stats: Stats::new(format!("local_rate_limit.{}", config.stat_name)),
        }
    }

    pub(crate) fn admit(&self) -> Result<(), Failure> {
        if self.bucket.take() {
            return Ok(());
        }
        self.stats.rate_limited.inc();
        Err(self.bucket.refusal("connection"))
    }
}

pub(crate) struct RequestLimit {
    pub config: config::RequestLimit,
    bucket: Bucket,
    stats: Stats<RequestLimitStats>,
}

impl RequestLimit {
    pub(crate) fn new(config: &config::RequestLimit) -> Self {
        let stats = Stats::new(format!("{}.http_local_rate_limit", config.stat_name));
        Self { config: config.clone(), bucket: Bucket::new(config.bucket), stats }
    }

    pub(crate) fn admit(&self) -> Result<(), Failure> {
        if !happens(self.config.enabled) {
            return Ok(());
        }
        self.stats.enabled.inc();
        if self.bucket.take() {
            self.stats.ok.inc();
            return Ok(());
        }
        self.stats.rate_limited.inc();
        if !happens(self.config.enforced) {
            return Ok(());
        }
        self.stats.enforced.inc();
        Err(self.bucket.refusal("request"))
    }
}

struct Bucket {
    config: TokenBucket,
    made: Instant,
    /// When it will be full again, in nanoseconds since it was made. Each token adds one period.
    full_at: AtomicU64,
}

impl Bucket {
    fn new(config: TokenBucket) -> Self {
        Self { config, made: Instant::now(), full_at: AtomicU64::new(0) }
    }

    fn take(&self) -> bool {
        let (now, period) = (self.made.elapsed().as_nanos(), self.config.period.as_nanos().max(1));
        let take = |full_at: u64| {
            let full_at = now.max(full_at.into()) + period;
            u64::try_from(full_at)
                .ok()
                .filter(|_| full_at - now <= period * u128::from(self.config.capacity))
        };
        self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    fn refusal(&self, unit: &str) -> Failure {
        let TokenBucket { capacity, period } = self.config;
        Failure::new(
            Cause::RateLimited,
            format!("over the limit of one {unit} in {period:?}, with bursts of {capacity}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bucket_starts_full_refills_smoothly_and_never_overflows() {
        let bucket = Bucket::new(TokenBucket { capacity: 5, period: Duration::from_secs(2) });
        let drain = || (0..100).filter(|_| bucket.take()).count();
        assert_eq!(drain(), 5);
        advance(Duration::from_secs(5)).await;
        assert_eq!(drain(), 2);
        advance(Duration::from_secs(1)).await;
        assert_eq!(drain(), 1);
        advance(Duration::from_secs(3600)).await;
        assert_eq!(drain(), 5);

        assert!(!Bucket::new(TokenBucket { capacity: 0, period: Duration::ZERO }).take());
    }
}
