//! How a cluster divides traffic among its endpoints, and its circuit breakers.

use std::mem;

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::{
            self as pb,
            cluster::{
                CommonLbConfig, LbPolicy, LbSubsetConfig,
                lb_subset_config::{
                    LbSubsetFallbackPolicy as Fallback, LbSubsetSelector,
                    lb_subset_selector::LbSubsetSelectorFallbackPolicy as SelectorFallback,
                },
            },
        },
        core::v3::RoutingPriority,
    },
    extensions::load_balancing_policies::{
        least_request::v3::LeastRequest, maglev::v3::Maglev, random::v3::Random,
        ring_hash::v3::RingHash, round_robin::v3::RoundRobin,
    },
};

use super::{
    report::{Harmless, Report, is, take},
    value::{self, count},
};
use crate::config::{Balancing, Code, Limits, SubsetFallback, SubsetSelector, Subsets};

const ONLY_ROUND_ROBIN: &str = "is not supported; round robin is used";

pub(super) fn balancing(cx: &mut Report, pb: &mut pb::Cluster) -> Balancing {
    let named_policy = take!(cx.variant, pb.lb_policy);
    if pb.load_balancing_policy.is_some() {
        take!(cx.optional, pb.load_balancing_policy, typed_policy);
    } else if named_policy.is_some_and(|policy: LbPolicy| policy != LbPolicy::RoundRobin) {
        cx.warn_at("lb_policy", Code::Unsupported, ONLY_ROUND_ROBIN);
    }
    Balancing {
        panic_threshold: take!(cx.optional, pb.common_lb_config, panic_threshold)
            .unwrap_or(Balancing::default().panic_threshold),
        subsets: take!(cx.optional, pb.lb_subset_config, subsets),
    }
}

/// Envoy takes the first policy that it knows. One that narrows the choice of endpoints, as the
/// subset policy does, cannot be replaced by round robin.
fn typed_policy(cx: &mut Report, pb: pb::LoadBalancingPolicy) -> Option<()> {
    let first = pb.policies.into_iter().next().and_then(|policy| policy.typed_extension_config);
    cx.item("policies", 0, |cx| {
        cx.required("typed_extension_config", first, |cx, mut pb| {
            take!(cx.required, pb.typed_config, |cx, any| {
                let others = [is::<LeastRequest>, is::<Random>, is::<RingHash>, is::<Maglev>];
                if others.iter().any(|is| is(&any)) {
                    cx.warn(Code::Unsupported, ONLY_ROUND_ROBIN);
                } else {
                    let policy: RoundRobin = cx.unpack(&any)?;
                    let tuning = &["slow_start_config", "locality_lb_config"];
                    cx.finish_but(&policy, Harmless::tuning(tuning));
                }
                Some(())
            })
        })
    })
}

fn panic_threshold(cx: &mut Report, mut pb: CommonLbConfig) -> Option<u32> {
    let threshold = take!(cx.optional, pb.healthy_panic_threshold, |cx, percent| {
        match (0.0..=100.0).contains(&percent.value) {
            true => Some(percent.value as u32),
            false => cx.invalid("must be from 0 to 100"),
        }
    });
    let tuning = &[
        "zone_aware_lb_config",
        "locality_weighted_lb_config",
        "consistent_hashing_lb_config",
        "update_merge_window",
        "ignore_new_hosts_until_first_hc",
        "close_connections_on_host_set_change",
        "override_host_status",
    ];
    cx.finish_but(&pb, Harmless::tuning(tuning));
    threshold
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
    cx.finish_but(&pb, Harmless::tuning(&["locality_weight_aware", "scale_locality_weight"]));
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
        };
        let harmless = Harmless {
            no_effect: &["track_remaining"],
            tuning: &["retry_budget", "max_connection_pools"],
        };
        cx.finish_but(&pb, harmless);
        (priority == Some(RoutingPriority::Default)).then_some(limits)
    });
    cx.finish_but(&pb, Harmless::tuning(&["per_host_thresholds"]));
    all.first().copied()
}
