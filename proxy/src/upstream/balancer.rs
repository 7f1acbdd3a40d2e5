//! Chooses a host: first a subset, then a priority, then by weight.

use std::collections::{BTreeMap, HashMap};

use super::rotation::Rotation;
use crate::config::{Balancing, Labels, SubsetFallback, Subsets};

/// A host, and where it stands in its cluster.
pub(super) struct Candidate<'a, T> {
    pub host: T,
    pub weight: u64,
    /// The endpoint's priority, then its SRV record's.
    pub priority: (u32, u16),
    pub healthy: bool,
    pub labels: &'a Labels,
}

pub(super) struct Balancer<T> {
    all: Tiers<T>,
    subsets: HashMap<Labels, Tiers<T>>,
    rules: Option<Subsets>,
}

/// Priorities by their share of the traffic, and in each the hosts by their weight.
type Tiers<T> = Rotation<Rotation<T>>;

impl<T: Clone> Balancer<T> {
    pub(super) fn new(
        candidates: &[Candidate<'_, T>],
        balancing: &Balancing,
        overprovisioning: u32,
    ) -> Self {
        let having = |subset: &Labels| {
            let has =
                |labels: &Labels| subset.iter().all(|(key, value)| labels.get(key) == Some(value));
            let members = candidates.iter().filter(|candidate| has(candidate.labels));
            tiers(members.collect(), balancing.panic_threshold, overprovisioning)
        };
        let mut subsets = HashMap::new();
        for subset in
            balancing.subsets.iter().flat_map(|rules| reachable_subsets(rules, candidates))
        {
            subsets.entry(subset).or_insert_with_key(having);
        }
        Self { all: having(&Labels::new()), subsets, rules: balancing.subsets.clone() }
    }

    pub(super) fn pick(&self, wanted: &Labels) -> Option<&T> {
        self.tiers_for(wanted)?.next()?.next()
    }

    fn tiers_for(&self, wanted: &Labels) -> Option<&Tiers<T>> {
        let Some(rules) = &self.rules else { return Some(&self.all) };
        let selector =
            rules.selectors.iter().find(|selector| selector.keys.iter().eq(wanted.keys()));
        if let Some(tiers) = selector.and_then(|_| self.subsets.get(wanted)) {
            return Some(tiers);
        }
        match selector.map_or(&rules.fallback, |selector| &selector.fallback) {
            SubsetFallback::NoEndpoint => None,
            SubsetFallback::AnyEndpoint => Some(&self.all),
            SubsetFallback::Subset(labels) => self.subsets.get(labels),
        }
    }
}

/// The labels of every subset that a route can reach, with repeats.
fn reachable_subsets<T>(rules: &Subsets, candidates: &[Candidate<'_, T>]) -> Vec<Labels> {
    let selected = rules.selectors.iter().flat_map(|selector| {
        candidates.iter().filter_map(|candidate| {
            selector
                .keys
                .iter()
                .map(|key| Some((key.clone(), candidate.labels.get(key)?.clone())))
                .collect()
        })
    });
    let fallbacks =
        rules.selectors.iter().map(|selector| &selector.fallback).chain([&rules.fallback]);
    let defaults = fallbacks.filter_map(|fallback| match fallback {
        SubsetFallback::Subset(labels) => Some(labels.clone()),
        _ => None,
    });
    selected.chain(defaults).collect()
}

/// Shares traffic among priorities as Envoy does: each takes what its health allows, and the rest
/// spills to the next. If too few are healthy overall, health is disregarded.
fn tiers<T: Clone>(
    members: Vec<&Candidate<'_, T>>,
    panic_threshold: u32,
    overprovisioning: u32,
) -> Tiers<T> {
    let mut levels = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        levels.entry(member.priority).or_default().push(member);
    }
    let healthy_times = |level: &[&Candidate<'_, T>], factor: u32| {
        level.iter().filter(|member| member.healthy).count() as u64 * u64::from(factor)
            / level.len() as u64
    };
    let short_of_health =
        levels.values().map(|level| healthy_times(level, overprovisioning)).sum::<u64>() < 100;
    let panics = |level: &[&Candidate<'_, T>]| {
        short_of_health && healthy_times(level, 100) < panic_threshold.into()
    };
    let all_panic = levels.values().all(|level| panics(level));

    let mut unassigned = 100;
    Rotation::new(levels.values().map(|level| {
        let share = healthy_times(level, overprovisioning).min(unassigned);
        unassigned -= share;
        let use_all = panics(level);
        let hosts = level.iter().filter(|member| member.healthy || use_all);
        let hosts = Rotation::new(hosts.map(|member| (member.weight, member.host.clone())));
        (if all_panic { level.len() as u64 } else { share }, hosts)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::SubsetSelector;

    static NO_LABELS: Labels = Labels::new();

    /// Hosts are letters at a priority, in upper case if healthy.
    fn shares(levels: &[(u32, &str)], picks: usize) -> BTreeMap<char, usize> {
        let hosts =
            levels.iter().flat_map(|(priority, hosts)| hosts.chars().map(|host| (*priority, host)));
        let candidates: Vec<_> = hosts
            .map(|(priority, host)| Candidate {
                host,
                weight: 1,
                priority: (priority, 0),
                healthy: host.is_uppercase(),
                labels: &NO_LABELS,
            })
            .collect();
        let balancer = Balancer::new(&candidates, &Balancing::default(), 140);
        let mut counts = BTreeMap::new();
        for _ in 0..picks {
            *counts.entry(*balancer.pick(&NO_LABELS).unwrap()).or_default() += 1;
        }
        counts
    }

    #[test]
    fn traffic_spills_to_the_next_priority_only_as_health_falls() {
        assert_eq!(
            shares(&[(1, "ABCd"), (5, "Z")], 300),
            [('A', 100), ('B', 100), ('C', 100)].into()
        );
        assert_eq!(shares(&[(0, "Ab"), (1, "Z")], 100), [('A', 70), ('Z', 30)].into());
        assert_eq!(shares(&[(0, "ab"), (1, "Z")], 100), [('Z', 100)].into());
    }

    #[test]
    fn with_too_few_healthy_all_hosts_are_used() {
        assert_eq!(shares(&[(0, "Abc")], 3), [('A', 1), ('b', 1), ('c', 1)].into());
        assert_eq!(shares(&[(0, "ab"), (1, "z")], 3), [('a', 1), ('b', 1), ('z', 1)].into());
    }

    #[test]
    fn a_subset_that_has_no_endpoint_is_not_widened() {
        let labels = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
        let (v1, v2) = (labels("version", "v1"), labels("version", "v2"));
        let candidates = [(1, &v1), (2, &v2)].map(|(host, labels)| Candidate {
            host,
            weight: 1,
            priority: (0, 0),
            healthy: true,
            labels,
        });
        let selector =
            SubsetSelector { keys: vec!["version".into()], fallback: SubsetFallback::NoEndpoint };
        let subsets =
            Subsets { selectors: vec![selector], fallback: SubsetFallback::Subset(v1.clone()) };
        let balancer = Balancer::new(
            &candidates,
            &Balancing { subsets: Some(subsets), ..Balancing::default() },
            140,
        );

        assert_eq!([balancer.pick(&v2), balancer.pick(&v2)], [Some(&2); 2]);
        assert_eq!(balancer.pick(&labels("version", "v3")), None);
        assert_eq!([balancer.pick(&NO_LABELS), balancer.pick(&labels("zone", "a"))], [Some(&1); 2]);
    }
}
