//! Weighted round robin that all workers share without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In any run of picks as long as the sum of the weights, each choice comes up exactly its weight.
pub(super) struct Rotation<T> {
    /// Each choice owns the positions from the previous one's end up to its own.
    choices: Box<[(u64, T)]>,
    /// The step between positions. It visits all of them, and scatters a choice's turns evenly.
    stride: u64,
    turn: AtomicU64,
}

impl<T> Rotation<T> {
    pub(super) fn new(weighted: impl IntoIterator<Item = (u64, T)>) -> Self {
        let mut choices: Box<[_]> =
            weighted.into_iter().filter(|(weight, _)| *weight > 0).collect();
        let unit = choices.iter().fold(0, |unit, (weight, _)| gcd(unit, *weight));
        let mut total: u64 = 0;
        for (weight, _) in &mut choices {
            total = total.saturating_add(*weight / unit);
            *weight = total;
        }
        // Steps of the golden ratio spread most evenly.
        let near_golden = (total as f64 * 0.618) as u64;
        let stride = (near_golden..total).find(|stride| gcd(*stride, total) == 1).unwrap_or(1);
        // A random start keeps replicas from calling the same host in step.
        Self { choices, stride, turn: AtomicU64::new(fastrand::u32(..).into()) }
    }

    pub(super) fn next(&self) -> Option<&T> {
        let (total, last) = self.choices.last()?;
        if self.choices.len() == 1 {
            return Some(last);
        }
        let turn = u128::from(self.turn.fetch_add(1, Relaxed));
        let position = (turn * u128::from(self.stride) % u128::from(*total)) as u64;
        let at = self.choices.partition_point(|(end, _)| *end <= position);
        self.choices.get(at).map(|(_, choice)| choice)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.choices.iter().map(|(_, choice)| choice)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cycle_follows_the_weights_exactly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let weights: Vec<u64> = (0..rng.usize(1..6)).map(|_| rng.u64(0..30)).collect();
            let rotation = Rotation::new(weights.iter().copied().zip(0_usize..));
            let mut picks = vec![0; weights.len()];
            for _ in 0..weights.iter().sum::<u64>() {
                picks[*rotation.next().unwrap()] += 1;
            }
            assert_eq!(picks, weights);
        }
    }

    #[test]
    fn a_heavy_choice_does_not_take_its_turns_in_one_burst() {
        let rotation = Rotation::new([(501, 'a'), (500, 'b')]);
        let picks: String = (0..1001).map(|_| rotation.next().unwrap()).collect();
        assert!(!picks.contains("aaaa") && !picks.contains("bbbb"));
    }
}
