//! Chooses a host: first a subset, then a priority, then a locality, and last by the algorithm.

mod chooser;
mod maglev;
mod priorities;
mod ring;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::priorities::Priorities;
use crate::{
    config::{Balancing, Labels, Locality, SubsetFallback, Subsets},
    observe::{
        Stats,
        stats::{Counter, Gauge, Group, Reading, group},
    },
};

group! {
    /// Under `cluster.<name>`. Every cluster writes these, so they are apart from the large group.
    BalancerStats {
        membership_total: Gauge,
        membership_healthy: Gauge,
        lb_healthy_panic: Counter,
        lb_subsets_active: Gauge,
        lb_subsets_selected: Counter,
        lb_subsets_fallback: Counter,
    }
}

/// A host, and where it stands in its cluster.
pub(super) struct Candidate<'a> {
    /// What a pick of it gives.
    pub host: usize,
    /// What places it on a ring or in a table. It is the same in every replica.
    pub key: String,
    pub weight: u64,
    /// The endpoint's priority, then its SRV record's.
    pub priority: (u32, u16),
    pub locality: &'a Locality,
    pub healthy: bool,
    pub labels: &'a Labels,
}

/// How a pick for a retry differs from the first.
#[derive(Clone, Copy, Default)]
pub(super) struct Redraw<'a> {
    /// How many picks were turned down before it. With each, a hash leads somewhere else.
    pub number: u32,
    /// The hosts whose priorities are left out.
    pub left: &'a [usize],
}

pub(super) struct Balancer {
    all: Priorities,
    subsets: HashMap<Labels, Priorities>,
    rules: Option<Subsets>,
    stats: Stats<BalancerStats>,
}

impl Balancer {
    pub(super) fn new(
        candidates: &[Candidate<'_>],
        balancing: &Balancing,
        overprovisioning: u32,
        stats: Stats<BalancerStats>,
    ) -> Self {
        let having = |subset: &Labels| {
            let has =
                |labels: &Labels| subset.iter().all(|(key, value)| labels.get(key) == Some(value));
            let members = candidates.iter().filter(|candidate| has(candidate.labels));
            Priorities::new(members, balancing, overprovisioning)
        };
        let mut subsets = HashMap::new();
        if let Some(rules) = &balancing.subsets {
            for subset in reachable_subsets(rules, candidates) {
                subsets.entry(subset).or_insert_with_key(having);
            }
        }
        stats.lb_subsets_active.set(subsets.len());
        Self { all: having(&Labels::new()), subsets, rules: balancing.subsets.clone(), stats }
    }

    /// `load` tells how many calls a host has in flight.
    pub(super) fn pick(
        &self,
        wanted: &Labels,
        hash: Option<u64>,
        load: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        self.pick_again(wanted, hash, Redraw::default(), load)
    }

    pub(super) fn pick_again(
        &self,
        wanted: &Labels,
        hash: Option<u64>,
        redraw: Redraw<'_>,
        load: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        let priorities = self.subset(wanted)?;
        let level = match redraw.left {
            [] => priorities.level(hash)?,
            left => priorities.level_without(left, hash)?,
        };
        if level.panics {
            self.stats.lb_healthy_panic.inc();
        }
        level.localities.next()?.pick(hash, redraw.number, load)
    }

    fn subset(&self, wanted: &Labels) -> Option<&Priorities> {
        let Some(rules) = &self.rules else { return Some(&self.all) };
        let selector = rules.selector_for(wanted);
        if let Some(subset) = selector.and_then(|_| self.subsets.get(wanted)) {
            self.stats.lb_subsets_selected.inc();
            return Some(subset);
        }
        let fallback = match selector.map_or(&rules.fallback, |selector| &selector.fallback) {
            SubsetFallback::NoEndpoint => None,
            SubsetFallback::AnyEndpoint => Some(&self.all),
            SubsetFallback::Subset(labels) => self.subsets.get(labels),
        };
        fallback.inspect(|_| self.stats.lb_subsets_fallback.inc())
    }
}

/// The labels of every subset that a route can reach, with repeats.
fn reachable_subsets(rules: &Subsets, candidates: &[Candidate<'_>]) -> Vec<Labels> {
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
