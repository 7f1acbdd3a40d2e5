//! Tells a series that creeps upwards from one that is flat but for noise and a step or two.

/// With the warm-up, the first quarter, a run has eight equal parts.
pub(crate) const WARM_UP_WINDOWS: usize = 2;
const WINDOWS: usize = WARM_UP_WINDOWS + 6;

/// How far a series may rise after the warm-up.
pub(crate) struct Allowance {
    /// From one window to the next, in most of the five cases. A leak rises in all of them.
    pub usual_rise: u64,
    /// From the first window to the last, however it came about.
    pub whole_rise: u64,
}

/// In KiB. Over 20 minutes, the first is 2 KiB for each change or 25 bytes for each request.
pub(crate) const MEMORY: Allowance = Allowance { usual_rise: 256, whole_rise: 4096 };
pub(crate) const DESCRIPTORS: Allowance = Allowance { usual_rise: 1, whole_rise: 12 };

/// The median of each window, or nothing if there are fewer samples than windows.
pub(crate) fn medians(samples: &[u64]) -> Vec<u64> {
    let length = (samples.len() / WINDOWS).max(1);
    let windows = samples.rchunks_exact(length).take(WINDOWS).rev();
    windows.filter(|_| samples.len() >= WINDOWS).map(|window| median(window.to_vec())).collect()
}

impl Allowance {
    pub(crate) fn judge(&self, samples: &[u64]) -> Result<(), String> {
        let medians = medians(samples);
        let Some(warm @ [first, .., last]) = medians.get(WARM_UP_WINDOWS..) else {
            return Err("has too few samples".into());
        };
        let rises = warm.array_windows().map(|[before, after]| after.saturating_sub(*before));
        match (median(rises.collect()), last.saturating_sub(*first)) {
            (rise, _) if rise > self.usual_rise => Err(format!("rises by {rise} in each window")),
            (_, rise) if rise > self.whole_rise => Err(format!("rose by {rise} after the warm-up")),
            _ => Ok(()),
        }
    }
}

fn median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty minutes of `level`, with noise of up to `noise` and a tall spike each minute.
    fn series(noise: u64, level: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut rng = fastrand::Rng::with_seed(1);
        let spike = |second| if second % 60 == 0 { 20 * noise } else { 0 };
        (0..1200).map(|second| level(second) + rng.u64(..=noise) + spike(second)).collect()
    }

    #[test]
    fn a_warm_up_noise_and_two_steps_of_an_allocator_are_flat() {
        let steps = |second| [500, 900].iter().filter(|at| second > **at).count() as u64 * 1500;
        let memory = series(600, |second| 30 * second.min(280) + steps(second));
        assert_eq!(MEMORY.judge(&memory), Ok(()));
        assert_eq!(DESCRIPTORS.judge(&series(8, |second| 40 + second.min(200) / 10)), Ok(()));
    }

    #[test]
    fn a_small_steady_leak_is_not() {
        assert!(MEMORY.judge(&series(600, |second| 9000 + 3 * second)).is_err());
        assert!(DESCRIPTORS.judge(&series(8, |second| 40 + second / 60)).is_err());
    }

    #[test]
    fn nor_is_one_large_step_or_a_series_too_short_to_tell() {
        assert!(MEMORY.judge(&series(600, |second| second / 700 * 5000)).is_err());
        assert!(DESCRIPTORS.judge(&series(8, |second| second / 700 * 20)).is_err());
        assert!(MEMORY.judge(&[1; 7]).is_err());
    }
}
