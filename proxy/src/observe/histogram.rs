//! Histograms with Envoy's default buckets.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::stats::Reading;

/// In milliseconds, for a histogram of durations.
const BOUNDS: [f64; 19] = [
    0.5, 1., 5., 10., 25., 50., 100., 250., 500., 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 6e5, 1.8e6,
    3.6e6,
];
const BUCKETS: usize = BOUNDS.len() + 1;

#[derive(Default)]
pub(crate) struct Histogram {
    counts: [AtomicU64; BUCKETS],
    thousandths: AtomicU64,
}

impl Histogram {
    #[inline]
    pub(crate) fn record(&self, duration: Duration) {
        self.record_value(duration.as_secs_f64() * 1e3);
    }

    #[inline]
    pub(crate) fn record_value(&self, value: f64) {
        let below = BOUNDS.iter().take_while(|bound| **bound < value).count();
        if let Some(bucket) = self.counts.get(below) {
            bucket.fetch_add(1, Relaxed);
        }
        self.thousandths.fetch_add((value * 1e3) as u64, Relaxed);
    }

    pub(crate) fn read(&self) -> Reading {
        Reading::Histogram(Box::new(Distribution {
            counts: self.counts.each_ref().map(|bucket| bucket.load(Relaxed)),
            thousandths: self.thousandths.load(Relaxed),
        }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Distribution {
    /// How many values fell in each bucket, the last of which has no bound.
    counts: [u64; BUCKETS],
    thousandths: u64,
}

impl Distribution {
    pub(super) fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(total, part)| *total += part);
        self.thousandths = self.thousandths.wrapping_add(other.thousandths);
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn sum(&self) -> f64 {
        self.thousandths as f64 / 1e3
    }

    /// Each bound, and how many values are at or below it.
    pub(crate) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(self.counts).scan(0, |total, (bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }

    /// An estimate, which takes the values in a bucket to be evenly spread, as Prometheus does.
    pub(crate) fn percentile(&self, percent: f64) -> Option<f64> {
        let rank = self.count() as f64 * percent / 100.;
        let (mut floor, mut below) = (0., 0);
        for (bound, total) in self.cumulative() {
            if total > below && total as f64 >= rank {
                let share = (rank - below as f64) / (total - below) as f64;
                return Some(((floor + (bound - floor) * share) * 1e3).round() / 1e3);
            }
            (floor, below) = (bound, total);
        }
        (self.count() > 0).then_some(floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_lie_in_the_bucket_of_their_rank() {
        let histogram = Histogram::default();
        for millis in [6, 7, 8, 40] {
            histogram.record(Duration::from_millis(millis));
        }
        let Reading::Histogram(seen) = histogram.read() else { panic!("not a histogram") };
        assert_eq!((seen.count(), seen.sum()), (4, 61.));
        let percentiles = [0., 37.5, 75., 100.].map(|percent| seen.percentile(percent).unwrap());
        assert_eq!(percentiles, [5., 7.5, 10., 50.]);
    }
}
