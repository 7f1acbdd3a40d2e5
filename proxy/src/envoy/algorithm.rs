//! A cluster's balancing algorithm, in the plain spelling and as a typed policy.

use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::{
                self as pb,
                cluster::{LbConfig, LbPolicy, ring_hash_lb_config},
            },
            core::v3::RuntimeDouble,
        },
        extensions::load_balancing_policies::{
            common::v3::{LocalityLbConfig, locality_lb_config::LocalityConfigSpecifier},
            least_request::v3::LeastRequest,
            maglev::v3::Maglev,
            random::v3::Random,
            ring_hash::v3::{RingHash, ring_hash},
            round_robin::v3::RoundRobin,
        },
    },
    google::protobuf::{Any, UInt32Value, UInt64Value},
};

use super::{
    report::{Harmless, Report, is, take},
    value::within,
};
use crate::config::{Algorithm, Balancing, Code, HashFunction};

const MAX_RING_SIZE: u64 = 8 << 20;
const MAX_TABLE_SIZE: u64 = 5_000_011;

/// A typed policy has its own settings for localities, which replace those in `balancing`.
pub(super) fn choose(cx: &mut Report, pb: &mut pb::Cluster, balancing: &mut Balancing) {
    let named = take!(cx.variant, pb.lb_policy);
    let algorithm = match pb.load_balancing_policy.is_some() {
        true => take!(cx.optional, pb.load_balancing_policy, |cx, pb| first(cx, pb, balancing)),
        false => named.and_then(|policy| plain(cx, policy, &mut pb.lb_config)),
    };
    balancing.algorithm = algorithm.unwrap_or(Algorithm::RoundRobin);
    // As in Envoy, a hash always leads to a host.
    balancing.fail_on_panic &= !balancing.algorithm.hashes();
}

/// Settings for another policy than the one in use are left for the cluster to report.
fn plain(cx: &mut Report, policy: LbPolicy, settings: &mut Option<LbConfig>) -> Option<Algorithm> {
    match (policy, settings.take()) {
        (LbPolicy::LeastRequest, Some(LbConfig::LeastRequestLbConfig(pb))) => {
            cx.field("least_request_lb_config", pb, |cx, mut pb| {
                let found =
                    least_request(cx, pb.choice_count.take(), pb.active_request_bias.take());
                cx.finish_but(&pb, Harmless::tuning(&["slow_start_config"]));
                found
            })
        }
        (LbPolicy::RingHash, Some(LbConfig::RingHashLbConfig(pb))) => {
            cx.field("ring_hash_lb_config", pb, |cx, mut pb| {
                let murmur = take!(cx.variant, pb.hash_function)
                    == Some(ring_hash_lb_config::HashFunction::MurmurHash2);
                let found =
                    ring(cx, pb.minimum_ring_size.take(), pb.maximum_ring_size.take(), murmur);
                cx.finish(&pb);
                found
            })
        }
        (LbPolicy::Maglev, Some(LbConfig::MaglevLbConfig(pb))) => {
            cx.field("maglev_lb_config", pb, |cx, mut pb| {
                let found = maglev(cx, pb.table_size.take());
                cx.finish(&pb);
                found
            })
        }
        (policy, unused) => {
            *settings = unused;
            match policy {
                LbPolicy::RoundRobin => Some(Algorithm::RoundRobin),
                LbPolicy::LeastRequest => least_request(cx, None, None),
                LbPolicy::Random => Some(Algorithm::Random),
                LbPolicy::RingHash => ring(cx, None, None, false),
                LbPolicy::Maglev => maglev(cx, None),
                LbPolicy::ClusterProvided | LbPolicy::LoadBalancingPolicyConfig => {
                    let message = "is not supported; round robin is used";
                    cx.warn_at("lb_policy", Code::Unsupported, message);
                    None
                }
            }
        }
    }
}

/// Envoy takes the first policy that it knows. One that narrows the choice of endpoints, as the
/// subset policy does, cannot be replaced by another.
fn first(
    cx: &mut Report,
    pb: pb::LoadBalancingPolicy,
    balancing: &mut Balancing,
) -> Option<Algorithm> {
    let first = pb.policies.into_iter().next().and_then(|policy| policy.typed_extension_config);
    cx.item("policies", 0, |cx| {
        cx.required("typed_extension_config", first, |cx, mut pb| {
            take!(cx.required, pb.typed_config, |cx, any| typed(cx, &any, balancing))
        })
    })
}

fn typed(cx: &mut Report, any: &Any, balancing: &mut Balancing) -> Option<Algorithm> {
    (balancing.weigh_localities, balancing.fail_on_panic) = (false, false);
    let mut by_locality = |cx: &mut Report, pb| localities(cx, pb, balancing);
    let algorithm;
    if is::<LeastRequest>(any) {
        let mut pb: LeastRequest = cx.unpack(any)?;
        algorithm = least_request(cx, pb.choice_count.take(), pb.active_request_bias.take());
        take!(cx.optional, pb.locality_lb_config, &mut by_locality);
        let tuning = &["slow_start_config", "enable_full_scan", "selection_method"];
        cx.finish_but(&pb, Harmless::tuning(tuning));
    } else if is::<Random>(any) {
        let mut pb: Random = cx.unpack(any)?;
        algorithm = Some(Algorithm::Random);
        take!(cx.optional, pb.locality_lb_config, &mut by_locality);
        cx.finish(&pb);
    } else if is::<RingHash>(any) {
        let mut pb: RingHash = cx.unpack(any)?;
        let murmur =
            take!(cx.variant, pb.hash_function) == Some(ring_hash::HashFunction::MurmurHash2);
        algorithm = ring(cx, pb.minimum_ring_size.take(), pb.maximum_ring_size.take(), murmur);
        balancing.weigh_localities = pb.locality_weighted_lb_config.take().is_some();
        let tuning =
            &["use_hostname_for_hashing", "hash_balance_factor", "consistent_hashing_lb_config"];
        cx.finish_but(&pb, Harmless::tuning(tuning));
    } else if is::<Maglev>(any) {
        let mut pb: Maglev = cx.unpack(any)?;
        algorithm = maglev(cx, pb.table_size.take());
        balancing.weigh_localities = pb.locality_weighted_lb_config.take().is_some();
        cx.finish_but(&pb, Harmless::tuning(&["consistent_hashing_lb_config"]));
    } else {
        let mut pb: RoundRobin = cx.unpack(any)?;
        algorithm = Some(Algorithm::RoundRobin);
        take!(cx.optional, pb.locality_lb_config, &mut by_locality);
        cx.finish_but(&pb, Harmless::tuning(&["slow_start_config"]));
    }
    algorithm
}

fn localities(cx: &mut Report, pb: LocalityLbConfig, balancing: &mut Balancing) -> Option<()> {
    match pb.locality_config_specifier? {
        LocalityConfigSpecifier::LocalityWeightedLbConfig(_) => balancing.weigh_localities = true,
        LocalityConfigSpecifier::ZoneAwareLbConfig(pb) => {
            cx.field("zone_aware_lb_config", pb, |cx, mut pb| {
                balancing.fail_on_panic = std::mem::take(&mut pb.fail_traffic_on_panic);
                if pb != Default::default() {
                    cx.warn(Code::Unsupported, "only fail_traffic_on_panic is supported");
                }
            });
        }
    }
    Some(())
}

fn least_request(
    cx: &mut Report,
    choices: Option<UInt32Value>,
    bias: Option<RuntimeDouble>,
) -> Option<Algorithm> {
    let choices = cx.optional("choice_count", choices, within(2..=u32::MAX)).unwrap_or(2);
    // Envoy too falls back on the default for a bias that makes no sense.
    let bias = bias.map(|bias| bias.default_value).filter(|bias| *bias >= 0.0).unwrap_or(1.0);
    Some(Algorithm::LeastRequest { choices, bias })
}

fn ring(
    cx: &mut Report,
    min_size: Option<UInt64Value>,
    max_size: Option<UInt64Value>,
    murmur: bool,
) -> Option<Algorithm> {
    let min_size = min_size.map_or(1024, |size| size.value);
    let max_size = max_size.map_or(MAX_RING_SIZE, |size| size.value);
    if min_size > max_size || max_size > MAX_RING_SIZE {
        return cx.invalid(format!(
            "needs minimum_ring_size ({min_size}) <= maximum_ring_size <= {MAX_RING_SIZE}"
        ));
    }
    let function = if murmur { HashFunction::Murmur2 } else { HashFunction::Xx };
    Some(Algorithm::RingHash { min_size: min_size.max(1), max_size: max_size.max(1), function })
}

fn maglev(cx: &mut Report, size: Option<UInt64Value>) -> Option<Algorithm> {
    let size = size.map_or(65_537, |size| size.value);
    let usable = (2..=MAX_TABLE_SIZE).contains(&size)
        && (2..=size.isqrt()).all(|factor| !size.is_multiple_of(factor));
    match usable {
        true => Some(Algorithm::Maglev { size }),
        false => cx.invalid(format!("table_size must be a prime of at most {MAX_TABLE_SIZE}")),
    }
}
