//! Holds a response's body to an injected bandwidth.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::{Instant, Sleep, sleep};

/// As in Envoy, a second's bytes go out in this many slices.
const SLICES: u64 = 20;

pub(super) struct Throttle {
    bytes_per_second: u64,
    /// What has come from the origin, and is still to go out.
    pub held: Bytes,
    next: Pin<Box<Sleep>>,
}

impl Throttle {
    pub(super) fn new(bytes_per_second: u64) -> Box<Self> {
        Box::new(Self {
            bytes_per_second,
            held: Bytes::new(),
            next: Box::pin(sleep(Duration::ZERO)),
        })
    }

    pub(super) fn poll_slice(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        ready!(self.next.as_mut().poll(cx));
        let most = usize::try_from(self.bytes_per_second.div_ceil(SLICES)).unwrap_or(usize::MAX);
        let slice = self.held.split_to(self.held.len().min(most));
        // Counting from the last deadline keeps the timer's lateness from adding up.
        let since = self.next.deadline().max(Instant::now() - Duration::from_millis(1000 / SLICES));
        let cost = Duration::from_secs_f64(slice.len() as f64 / self.bytes_per_second as f64);
        self.next.as_mut().reset(since + cost);
        Poll::Ready(slice)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn bytes_leave_at_the_rate_however_they_arrive() {
        for piece in [100, 50_000] {
            let (mut throttle, start) = (Throttle::new(10_000), Instant::now());
            for _ in 0..50_000 / piece {
                throttle.held = vec![0; piece].into();
                while !throttle.held.is_empty() {
                    poll_fn(|cx| throttle.poll_slice(cx)).await;
                }
            }
            assert!((4900..=5000).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
        }
    }
}
