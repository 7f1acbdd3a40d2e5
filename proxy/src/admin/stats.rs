//! Prints stats as Envoy does.

use crate::observe::stats::{self, BOUNDS_MS, Reading};

/// Counters and gauges, then histograms in the form of Envoy's `histogram_buckets=cumulative`,
/// with one count for each bucket.
pub(super) fn text() -> String {
    let (mut values, mut histograms) = (String::new(), String::new());
    for (name, reading) in stats::read() {
        let name = name.replace(char::is_control, "_");
        match reading {
            Reading::Counter(value) | Reading::Gauge(value) => {
                values += &format!("{name}: {value}\n")
            }
            Reading::Histogram(counts) if counts.iter().all(|count| *count == 0) => {
                histograms += &format!("{name}: No recorded values\n");
            }
            Reading::Histogram(counts) => {
                let totals = counts.iter().scan(0, |total, count| {
                    *total += count;
                    Some(*total)
                });
                let buckets: Vec<_> = BOUNDS_MS
                    .iter()
                    .zip(totals)
                    .map(|(bound, total)| format!("B{bound}({total})"))
                    .collect();
                histograms += &format!("{name}: {}\n", buckets.join(" "));
            }
        }
    }
    values + &histograms
}
