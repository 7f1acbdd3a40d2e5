//! What the targets in `fuzz/` run. Each takes any bytes, and panics if a property does not hold.
//!
//! The properties stand beside the parsers, whose internals they need. A build that is neither a
//! test nor a fuzzer has none of this.

use crate::{check, envoy, kafka, observe, tcp, tls, upstream};

/// Panics if there is no such target.
pub fn run(target: &str, input: &[u8]) {
    let found = TARGETS.iter().find(|(name, _)| *name == target);
    assert!(found.is_some(), "there is no target {target}");
    found.inspect(|(_, check)| check(input));
}

type Check = fn(&[u8]);

const TARGETS: [(&str, Check); 7] = [
    ("cel", envoy::fuzz::cel),
    ("files", check::fuzz::file),
    ("hello", tls::fuzz::opening),
    ("kafka", kafka::fuzz::conversation),
    ("log_format", observe::fuzz::format),
    ("starttls", |input| {
        upstream::fuzz::smtp_reply(input);
        tcp::fuzz::postgres_answer(input);
    }),
    ("xds", envoy::fuzz::resource),
];

#[cfg(test)]
mod tests {
    use std::{fs, panic, path::Path};

    use fastrand::Rng;

    use super::*;

    const MUTANTS_OF_A_SEED: usize = 60;

    fn mutant(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
        let mut bytes = seed.to_vec();
        for _ in 0..rng.usize(1..4) {
            let [start, other] = [bytes.len(), seed.len()].map(|length| rng.usize(..=length));
            let replaced = start..bytes.len().min(start + rng.usize(..3));
            let inserted = match rng.bool() {
                true => vec![rng.u8(..); replaced.len()],
                false => seed[other..].iter().copied().take(rng.usize(..12)).collect(),
            };
            bytes.splice(replaced, inserted);
        }
        bytes
    }

    /// The seeds include each input that once broke a property.
    #[test]
    fn every_property_holds_for_the_seeds_and_their_mutants() {
        let all_seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds");
        for (target, _) in TARGETS {
            for file in fs::read_dir(all_seeds.join(target)).unwrap() {
                let (path, mut rng) = (file.unwrap().path(), Rng::with_seed(1));
                let seed = fs::read(&path).unwrap();
                let mutants = (0..MUTANTS_OF_A_SEED).map(|_| mutant(&seed, &mut rng));
                for input in [seed.clone()].into_iter().chain(mutants) {
                    let holds = panic::catch_unwind(|| run(target, &input)).is_ok();
                    assert!(holds, "from {}: {}", path.display(), input.escape_ascii());
                }
            }
        }
    }
}
