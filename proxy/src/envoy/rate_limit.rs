//! The local rate limit filters, for connections and for requests.

use std::mem;

use envoy_types::pb::envoy::{
    config::core::v3::RuntimeFractionalPercent,
    extensions::filters::{
        http::local_ratelimit::v3 as http_pb, network::local_ratelimit::v3 as network_pb,
    },
    r#type::v3 as pb,
};
use http::StatusCode;

use super::{
    header_edits,
    report::{Report, take},
    value::{self, count},
};
use crate::config::{Chance, ConnectionLimit, RequestLimit, TokenBucket};

pub(super) fn connections(
    cx: &mut Report,
    mut pb: network_pb::LocalRateLimit,
) -> Option<ConnectionLimit> {
    let stat_name = value::stat_name(&mem::take(&mut pb.stat_prefix));
    let bucket = take!(cx.required, pb.token_bucket, bucket);
    let enabled =
        pb.runtime_enabled.take().and_then(|flag| flag.default_value).is_none_or(|on| on.value);
    cx.finish(&pb);
    Some(ConnectionLimit { stat_name, bucket: bucket.filter(|_| enabled)? })
}

/// One with no bucket limits nothing, as Kuma's filter does apart from its routes.
pub(super) fn requests(cx: &mut Report, mut pb: http_pb::LocalRateLimit) -> Option<RequestLimit> {
    let stat_name = value::stat_name(&mem::take(&mut pb.stat_prefix));
    let bucket = take!(cx.optional, pb.token_bucket, bucket);
    let share = |cx: &mut Report, mut pb: RuntimeFractionalPercent| {
        take!(cx.required, pb.default_value, value::chance)
    };
    let enabled: Chance = take!(cx.optional, pb.filter_enabled, share).unwrap_or_default();
    let enforced = take!(cx.optional, pb.filter_enforced, share).unwrap_or_default();
    // Envoy answers 429 in place of a status that is no error.
    let status = (pb.status.take())
        .and_then(|status| StatusCode::from_u16(status.code.try_into().ok()?).ok())
        .filter(|status| status.is_client_error() || status.is_server_error())
        .unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    let response_edits = take!(cx.list, pb.response_headers_to_add, header_edits::addition);
    cx.finish(&pb);
    Some(RequestLimit { stat_name, bucket: bucket?, enabled, enforced, status, response_edits })
}

fn bucket(cx: &mut Report, mut pb: pb::TokenBucket) -> Option<TokenBucket> {
    let capacity = mem::take(&mut pb.max_tokens);
    let per_fill = count(&mut pb.tokens_per_fill).unwrap_or(1);
    let interval = take!(cx.required, pb.fill_interval, value::positive_duration);
    cx.finish(&pb);
    let period = interval?
        .checked_div(per_fill)
        .or_else(|| cx.invalid("tokens_per_fill must be above zero"))?;
    Some(TokenBucket { capacity, period })
}
