//! The delay between attempts to connect.

use std::time::Duration;

/// Exponential backoff with full jitter, so that a fleet does not return to a restarted server at
/// one moment.
pub(crate) struct Backoff {
    initial: Duration,
    max: Duration,
    ceiling: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    pub(crate) fn new(initial: Duration, max: Duration, rng: fastrand::Rng) -> Self {
        Self { initial, max, ceiling: initial, rng }
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        let ceiling = self.ceiling.min(self.max);
        self.ceiling = ceiling.saturating_mul(2);
        ceiling.mul_f64(self.rng.f64())
    }

    pub(crate) fn reset(&mut self) {
        self.ceiling = self.initial;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_fill_a_range_that_doubles_up_to_the_maximum() {
        let ceilings = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0];
        let rng = fastrand::Rng::with_seed(1);
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30), rng);

        let outages: Vec<_> = (0..200)
            .map(|_| {
                backoff.reset();
                ceilings.map(|ceiling| backoff.next_delay().as_secs_f64() / ceiling)
            })
            .collect();

        for attempt in 0..ceilings.len() {
            let shares = || outages.iter().map(|outage| outage[attempt]);
            assert!(shares().all(|share| share <= 1.0), "attempt {attempt}");
            assert!(shares().any(|share| share < 0.1), "attempt {attempt}");
            assert!(shares().any(|share| share > 0.9), "attempt {attempt}");
        }
    }
}
