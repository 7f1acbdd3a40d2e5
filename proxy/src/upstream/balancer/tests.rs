//! How picks fall, for hosts that are letters: in upper case if healthy.

use std::collections::BTreeMap;

use super::*;
use crate::config::{Algorithm, HashFunction, SubsetSelector};

static NO_LABELS: Labels = Labels::new();
static NOWHERE: Locality = weighing(0);

const HASHING: [Algorithm; 3] = [
    Algorithm::RingHash { min_size: 4096, max_size: 8192, function: HashFunction::Xx },
    Algorithm::RingHash { min_size: 4096, max_size: 8192, function: HashFunction::Murmur2 },
    Algorithm::Maglev { size: 5003 },
];

const fn weighing(weight: u32) -> Locality {
    Locality { region: String::new(), zone: String::new(), sub_zone: String::new(), weight }
}

fn host(letter: char) -> Candidate<'static> {
    Candidate {
        host: letter as usize,
        key: letter.to_lowercase().collect(),
        weight: 1,
        priority: (0, 0),
        locality: &NOWHERE,
        healthy: letter.is_uppercase(),
        labels: &NO_LABELS,
    }
}

fn build(candidates: &[Candidate<'_>], balancing: Balancing) -> Balancer {
    Balancer::new(candidates, &balancing, 140, Stats::new("balancer".into()))
}

fn using(algorithm: Algorithm) -> Balancing {
    Balancing { algorithm, ..Balancing::default() }
}

/// `A` has three calls in flight.
fn count(balancer: &Balancer, picks: usize) -> BTreeMap<char, usize> {
    fastrand::seed(1);
    let mut counts = BTreeMap::new();
    for _ in 0..picks {
        let host = balancer.pick(&NO_LABELS, None, |host| 3 * u32::from(host == 'A' as usize));
        *counts.entry(char::from(host.unwrap() as u8)).or_default() += 1;
    }
    counts
}

fn shares(levels: &[(u32, &str)], picks: usize) -> BTreeMap<char, usize> {
    let hosts = levels.iter().flat_map(|&(priority, letters)| {
        letters.chars().map(move |letter| Candidate { priority: (priority, 0), ..host(letter) })
    });
    count(&build(&hosts.collect::<Vec<_>>(), Balancing::default()), picks)
}

#[test]
fn traffic_spills_to_the_next_priority_only_as_health_falls() {
    assert_eq!(shares(&[(1, "ABCd"), (5, "Z")], 300), [('A', 100), ('B', 100), ('C', 100)].into());
    assert_eq!(shares(&[(0, "Ab"), (1, "Z")], 100), [('A', 70), ('Z', 30)].into());
    assert_eq!(shares(&[(0, "ab"), (1, "Z")], 100), [('Z', 100)].into());
}

#[test]
fn with_too_few_healthy_all_hosts_are_used() {
    assert_eq!(shares(&[(0, "Abc")], 3), [('A', 1), ('b', 1), ('c', 1)].into());
    assert_eq!(shares(&[(0, "ab"), (1, "z")], 3), [('a', 1), ('b', 1), ('z', 1)].into());
}

#[test]
fn a_locality_loses_weight_with_its_health() {
    let (light, heavy) = (weighing(1), weighing(2));
    let hosts = [('A', &light), ('b', &light), ('C', &heavy), ('D', &NOWHERE)]
        .map(|(letter, locality)| Candidate { locality, ..host(letter) });
    let balancer = build(&hosts, Balancing { weigh_localities: true, ..Balancing::default() });

    assert_eq!(count(&balancer, 270), [('A', 70), ('C', 200)].into());
}

#[test]
fn the_bias_sets_how_much_load_counts_against_weight() {
    let hosts = [Candidate { weight: 4, ..host('A') }, host('B')];
    for (bias, expected) in [(0.0, 8000), (1.0, 5000), (2.0, 2000)] {
        let balancer = build(&hosts, using(Algorithm::LeastRequest { choices: 2, bias }));
        assert!(count(&balancer, 10_000)[&'A'].abs_diff(expected) < 250, "{bias}");
    }
}

#[test]
fn hashing_follows_weights() {
    for algorithm in HASHING {
        let balancer = build(&[host('A'), Candidate { weight: 3, ..host('B') }], using(algorithm));
        assert!(count(&balancer, 10_000)[&'A'].abs_diff(2500) < 400, "{algorithm:?}");
    }
}

#[test]
fn a_host_that_fails_moves_few_hashes_but_its_own() {
    for algorithm in HASHING {
        let [before, after] = [['A', 'B', 'C', 'D'], ['A', 'B', 'C', 'd']]
            .map(|letters| build(&letters.map(host), using(algorithm)));
        let mut rng = fastrand::Rng::with_seed(1);
        let moved = (0..1000).filter(|_| {
            let hash = Some(rng.u64(..));
            let [was, is] = [&before, &after].map(|at| at.pick(&NO_LABELS, hash, |_| 0).unwrap());
            was != is && was != 'D' as usize
        });
        assert!(moved.count() < 200, "{algorithm:?}");
    }
}

/// The letters are where Envoy 1.40 sent the keys 0 to 39.
#[test]
fn a_key_leads_to_the_same_host_as_in_envoy() {
    let ring = |function| Algorithm::RingHash { min_size: 1024, max_size: 8 << 20, function };
    let hosts = [('A', 1), ('B', 2), ('C', 3)].map(|(letter, weight)| Candidate {
        key: format!("127.0.77.{weight}:18080"),
        weight,
        ..host(letter)
    });
    for (algorithm, expected) in [
        (ring(HashFunction::Xx), "CCCCCCACCABACCCCBBABABCABCAABABCBCCACCBC"),
        (ring(HashFunction::Murmur2), "CCBBACBAACCCBCBCCBBCCCBCCCCACBCBCBBAABAC"),
        (Algorithm::Maglev { size: 65_537 }, "CCBCBCCCABCCBCCCACCCBBCBCBCBABCBCCAABCCB"),
    ] {
        let balancer = build(&hosts, using(algorithm));
        let owners = (0..40).map(|key: u8| {
            let hash = xxhash_rust::xxh64::xxh64(key.to_string().as_bytes(), 0);
            char::from(balancer.pick(&NO_LABELS, Some(hash), |_| 0).unwrap() as u8)
        });
        assert_eq!(owners.collect::<String>(), expected, "{algorithm:?}");
    }
}

#[test]
fn a_subset_that_has_no_endpoint_is_not_widened() {
    let labels = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
    let (v1, v2) = (labels("version", "v1"), labels("version", "v2"));
    let hosts =
        [(1, &v1), (2, &v2)].map(|(at, labels)| Candidate { host: at, labels, ..host('A') });
    let selector =
        SubsetSelector { keys: vec!["version".into()], fallback: SubsetFallback::NoEndpoint };
    let subsets =
        Subsets { selectors: vec![selector], fallback: SubsetFallback::Subset(v1.clone()) };
    let balancer = build(&hosts, Balancing { subsets: Some(subsets), ..Balancing::default() });
    let pick = |wanted: &Labels| balancer.pick(wanted, None, |_| 0);

    assert_eq!([pick(&v2), pick(&v2)], [Some(2); 2]);
    assert_eq!(pick(&labels("version", "v3")), None);
    assert_eq!([pick(&NO_LABELS), pick(&labels("zone", "a"))], [Some(1); 2]);
}
