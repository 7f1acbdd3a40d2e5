//! The fault filter, alone or behind a matcher that skips it.

use envoy_types::pb::envoy::extensions::{
    common::matching::v3::ExtensionWithMatcher,
    filters::{
        common::fault::v3::{
            FaultDelay, FaultRateLimit, fault_delay::FaultDelaySecifier,
            fault_rate_limit::LimitType,
        },
        http::fault::v3::{FaultAbort, HttpFault, fault_abort::ErrorType},
    },
};
use http::StatusCode;

use super::{
    matcher, rbac,
    report::{Report, take},
    value,
};
use crate::config::{Chance, Condition, Decision, Fault, Name, Rule, Rules};

pub(super) fn fault(cx: &mut Report, mut pb: HttpFault) -> Fault {
    let decision = |allow| Decision { allow, policy: Name::default() };
    let headers = take!(cx.list, pb.headers, matcher::header).into_iter().map(Condition::Header);
    let rules = vec![Rule { when: Condition::All(headers.collect()), then: decision(true) }];
    let fault = Fault {
        applies: Rules { rules, otherwise: decision(false) },
        delay: take!(cx.optional, pb.delay, delay),
        abort: take!(cx.optional, pb.abort, abort),
        bandwidth: take!(cx.optional, pb.response_rate_limit, bandwidth),
    };
    cx.finish(&pb);
    fault
}

pub(super) fn skippable(cx: &mut Report, mut pb: ExtensionWithMatcher) -> Option<Fault> {
    let skips = take!(cx.optional, pb.xds_matcher, |cx, pb| Some(rbac::skips(cx, pb)));
    let fault = take!(cx.required, pb.extension_config, |cx, mut pb| {
        take!(cx.required, pb.typed_config, |cx, any| cx.unpack(&any).map(|pb| fault(cx, pb)))
    });
    cx.finish(&pb);
    let mut fault = fault?;
    fault.applies.rules.splice(..0, skips.into_iter().flatten());
    Some(fault)
}

fn delay(cx: &mut Report, mut pb: FaultDelay) -> Option<(Chance, std::time::Duration)> {
    let chance = take!(cx.optional, pb.percentage, value::chance).unwrap_or_default();
    let delay = match pb.fault_delay_secifier.take() {
        Some(FaultDelaySecifier::FixedDelay(delay)) => {
            cx.field("fixed_delay", delay, value::duration)
        }
        other => cx.other(&mut pb.fault_delay_secifier, other, "fixed_delay"),
    };
    cx.finish(&pb);
    Some((chance, delay?))
}

fn abort(cx: &mut Report, mut pb: FaultAbort) -> Option<(Chance, StatusCode)> {
    let chance = take!(cx.optional, pb.percentage, value::chance).unwrap_or_default();
    let status = match pb.error_type.take() {
        Some(ErrorType::HttpStatus(status)) => cx.field("http_status", status, value::status),
        other => cx.other(&mut pb.error_type, other, "http_status"),
    };
    cx.finish(&pb);
    Some((chance, status?))
}

fn bandwidth(cx: &mut Report, mut pb: FaultRateLimit) -> Option<(Chance, u64)> {
    let chance = take!(cx.optional, pb.percentage, value::chance).unwrap_or_default();
    let rate = match pb.limit_type.take() {
        // Envoy's "kbps" are KiB per second.
        Some(LimitType::FixedLimit(limit)) if limit.limit_kbps > 0 => {
            Some(limit.limit_kbps.saturating_mul(1024))
        }
        Some(LimitType::FixedLimit(_)) => cx.invalid("limit_kbps must be above zero"),
        other => cx.other(&mut pb.limit_type, other, "fixed_limit"),
    };
    cx.finish(&pb);
    Some((chance, rate?))
}
