//! How a cluster divides traffic among its endpoints, and its circuit breakers.

use std::mem;

use envoy_types::pb::envoy::config::{
    cluster::v3::{
        self as pb,
        cluster::{
            CommonLbConfig, LbSubsetConfig,
            common_lb_config::LocalityConfigSpecifier,
            lb_subset_config::{
                LbSubsetFallbackPolicy as Fallback, LbSubsetSelector,
                lb_subset_selector::LbSubsetSelectorFallbackPolicy as SelectorFallback,
            },
        },
    },
    core::v3::RoutingPriority,
};

use super::{
    algorithm,
    report::{Harmless, Report, take},
    value::{self, count},
};
use crate::config::{Balancing, Limits, SubsetFallback, SubsetSelector, Subsets};

pub(super) fn balancing(cx: &mut Report, pb: &mut pb::Cluster) -> Balancing {
    let mut balancing = take!(cx.optional, pb.common_lb_config, common).unwrap_or_default();
    algorithm::choose(cx, pb, &mut balancing);
    take!(cx.optional, pb.lb_subset_config, |cx, mut pb| {
        let aware = mem::take(&mut pb.locality_weight_aware);
        balancing.subsets = Some(subsets(cx, pb)?);
        balancing.weigh_localities &= aware;
        Some(())
    });
    balancing
}

fn common(cx: &mut Report, mut pb: CommonLbConfig) -> Option<Balancing> {
    let mut balancing = Balancing::default();
    let threshold = take!(cx.optional, pb.healthy_panic_threshold, |cx, percent| {
        match (0.0..=100.0).contains(&percent.value) {
            true => Some(percent.value as u32),
            false => cx.invalid("must be from 0 to 100"),
        }
    });
    balancing.panic_threshold = threshold.unwrap_or(balancing.panic_threshold);
    match pb.locality_config_specifier.take() {
        Some(LocalityConfigSpecifier::LocalityWeightedLbConfig(_)) => {
            balancing.weigh_localities = true;
        }
        Some(LocalityConfigSpecifier::ZoneAwareLbConfig(pb)) => {
            cx.field("zone_aware_lb_config", pb, |cx, mut pb| {
                balancing.fail_on_panic = mem::take(&mut pb.fail_traffic_on_panic);
                cx.finish_but(&pb, Harmless::tuning(&["routing_enabled", "min_cluster_size"]));
            });
        }
        None => {}
    }
    let tuning = &[
        "consistent_hashing_lb_config",
        "update_merge_window",
        "ignore_new_hosts_until_first_hc",
        "close_connections_on_host_set_change",
        "override_host_status",
    ];
    cx.finish_but(&pb, Harmless::tuning(tuning));
    Some(balancing)
}

/// Without selectors, Envoy makes no subsets.
fn subsets(cx: &mut Report, mut pb: LbSubsetConfig) -> Option<Subsets> {
    let default_subset = match pb.default_subset.take().map(value::labels) {
        Some(labels) if !labels.is_empty() => SubsetFallback::Subset(labels),
        _ => SubsetFallback::AnyEndpoint,
    };
    let fallback = match take!(cx.variant, pb.fallback_policy) {
        Some(Fallback::NoFallback) | None => SubsetFallback::NoEndpoint,
        Some(Fallback::AnyEndpoint) => SubsetFallback::AnyEndpoint,
        Some(Fallback::DefaultSubset) => default_subset.clone(),
    };
    let selectors =
        take!(cx.list, pb.subset_selectors, |cx, pb| selector(cx, pb, &fallback, &default_subset));
    cx.finish_but(&pb, Harmless::tuning(&["scale_locality_weight"]));
    (!selectors.is_empty()).then_some(Subsets { selectors, fallback })
}

fn selector(
    cx: &mut Report,
    mut pb: LbSubsetSelector,
    inherited: &SubsetFallback,
    default_subset: &SubsetFallback,
) -> Option<SubsetSelector> {
    let mut keys = mem::take(&mut pb.keys);
    keys.sort_unstable();
    keys.dedup();
    let fallback = take!(cx.variant, pb.fallback_policy).and_then(|policy| match policy {
        SelectorFallback::NotDefined => Some(inherited.clone()),
        SelectorFallback::NoFallback => Some(SubsetFallback::NoEndpoint),
        SelectorFallback::AnyEndpoint => Some(SubsetFallback::AnyEndpoint),
        SelectorFallback::DefaultSubset => Some(default_subset.clone()),
        SelectorFallback::KeysSubset => cx.unsupported("KEYS_SUBSET is not supported"),
    });
    cx.finish(&pb);
    Some(SubsetSelector { keys, fallback: fallback? }).filter(|selector| !selector.keys.is_empty())
}

/// Every request has the default priority, and the first thresholds for it count.
pub(super) fn limits(cx: &mut Report, mut pb: pb::CircuitBreakers) -> Option<Limits> {
    let default = Limits::default();
    let all = take!(cx.list, pb.thresholds, |cx, mut pb| {
        let priority = take!(cx.variant, pb.priority);
        let limits = Limits {
            connections: count(&mut pb.max_connections).unwrap_or(default.connections),
            pending_requests: count(&mut pb.max_pending_requests)
                .unwrap_or(default.pending_requests),
            requests: count(&mut pb.max_requests).unwrap_or(default.requests),
            retries: count(&mut pb.max_retries).unwrap_or(default.retries),
            track_remaining: mem::take(&mut pb.track_remaining),
        };
        let harmless = Harmless {
            // A pool is a list of connections here, and `max_connections` bounds those.
            no_effect: &["max_connection_pools"],
            tuning: &["retry_budget"],
        };
        cx.finish_but(&pb, harmless);
        (priority == Some(RoutingPriority::Default)).then_some(limits)
    });
    cx.finish_but(&pb, Harmless::tuning(&["per_host_thresholds"]));
    all.first().copied()
}
