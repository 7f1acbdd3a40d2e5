//! A cluster's outlier detection.

use std::{mem, time::Duration};

use envoy_types::pb::envoy::config::cluster::v3 as pb;

use super::{
    report::{Harmless, Report, take},
    value::{self, count, flag, within},
};
use crate::config::{Code, OutlierDetection, Rate, Streak};

const INTERVAL: Duration = Duration::from_secs(10);
const BASE_EJECTION: Duration = Duration::from_secs(30);
const MAX_EJECTION: Duration = Duration::from_secs(300);

pub(super) fn outlier_detection(
    cx: &mut Report,
    mut pb: pb::OutlierDetection,
) -> Option<Box<OutlierDetection>> {
    let base_ejection = take!(cx.optional, pb.base_ejection_time, value::positive_duration)
        .unwrap_or(BASE_EJECTION);
    let max_ejection = take!(cx.optional, pb.max_ejection_time, value::positive_duration)
        .unwrap_or(MAX_EJECTION.max(base_ejection));
    if max_ejection < base_ejection {
        cx.error_at("max_ejection_time", Code::Invalid, "must not be below base_ejection_time");
    }
    macro_rules! percent {
        ($field:ident, $default:literal) => {
            take!(cx.optional, pb.$field, within(0..=100)).unwrap_or($default)
        };
    }
    let detection = OutlierDetection {
        interval: take!(cx.optional, pb.interval, value::positive_duration).unwrap_or(INTERVAL),
        base_ejection,
        max_ejection,
        ejection_jitter: take!(cx.optional, pb.max_ejection_time_jitter, value::duration)
            .unwrap_or_default(),
        max_ejected_percent: percent!(max_ejection_percent, 10),
        always_eject_one: flag(&mut pb.always_eject_one_host).unwrap_or(false),
        check_restores: flag(&mut pb.successful_active_health_check_uneject_host).unwrap_or(true),
        split_origins: mem::take(&mut pb.split_external_local_origin_errors),
        consecutive_5xx: Streak {
            length: count(&mut pb.consecutive_5xx).unwrap_or(5),
            enforcing: percent!(enforcing_consecutive_5xx, 100),
        },
        consecutive_gateway: Streak {
            length: count(&mut pb.consecutive_gateway_failure).unwrap_or(5),
            enforcing: percent!(enforcing_consecutive_gateway_failure, 0),
        },
        consecutive_local: Streak {
            length: count(&mut pb.consecutive_local_origin_failure).unwrap_or(5),
            enforcing: percent!(enforcing_consecutive_local_origin_failure, 100),
        },
        success_rate: Rate {
            threshold: count(&mut pb.success_rate_stdev_factor).unwrap_or(1900),
            minimum_hosts: count(&mut pb.success_rate_minimum_hosts).unwrap_or(5),
            volume: count(&mut pb.success_rate_request_volume).unwrap_or(100),
            enforcing: percent!(enforcing_success_rate, 100),
            enforcing_local: percent!(enforcing_local_origin_success_rate, 100),
        },
        failure_percentage: Rate {
            threshold: percent!(failure_percentage_threshold, 85),
            minimum_hosts: count(&mut pb.failure_percentage_minimum_hosts).unwrap_or(5),
            volume: count(&mut pb.failure_percentage_request_volume).unwrap_or(50),
            enforcing: percent!(enforcing_failure_percentage, 0),
            enforcing_local: percent!(enforcing_failure_percentage_local_origin, 0),
        },
    };
    value::allow_false(&mut pb.detect_degraded_hosts);
    cx.finish_but(&pb, Harmless::tuning(&["monitors", "detect_degraded_hosts"]));
    Some(Box::new(detection))
}
