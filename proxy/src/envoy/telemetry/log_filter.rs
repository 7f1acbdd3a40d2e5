//! The filter that decides which calls an access log gets.

use std::{mem, ops::RangeInclusive};

use envoy_types::pb::envoy::{
    config::accesslog::v3::{
        self as pb, access_log_filter::FilterSpecifier as Filter, comparison_filter::Op,
        extension_filter::ConfigType,
    },
    extensions::access_loggers::filters::cel::v3::ExpressionFilter,
};

use super::cel;
use crate::{
    config::LogFilter,
    envoy::{
        matcher,
        report::{Report, take},
        value::flag,
    },
};

pub(super) fn log_filter(cx: &mut Report, mut pb: pb::AccessLogFilter) -> Option<LogFilter> {
    let each = |cx: &mut Report, filters| cx.list("filters", filters, log_filter);
    let filter = match pb.filter_specifier.take() {
        Some(Filter::AndFilter(all)) => {
            Some(LogFilter::All(cx.field("and_filter", all.filters, each)))
        }
        Some(Filter::OrFilter(any)) => {
            Some(LogFilter::Any(cx.field("or_filter", any.filters, each)))
        }
        Some(Filter::ExtensionFilter(pb)) => cx.field("extension_filter", pb, expression),
        Some(Filter::MetadataFilter(pb)) => cx.field("metadata_filter", pb, metadata),
        Some(Filter::StatusCodeFilter(pb)) => cx.field("status_code_filter", pb, |cx, pb| {
            cx.required("comparison", pb.comparison, comparison(LogFilter::Status))
        }),
        Some(Filter::DurationFilter(pb)) => cx.field("duration_filter", pb, |cx, pb| {
            cx.required("comparison", pb.comparison, comparison(LogFilter::Milliseconds))
        }),
        Some(Filter::HeaderFilter(pb)) => cx.field("header_filter", pb, |cx, pb| {
            cx.required("header", pb.header, matcher::header).map(LogFilter::Header)
        }),
        Some(Filter::ResponseFlagFilter(pb)) => Some(LogFilter::Flags(pb.flags)),
        other => cx.other(&mut pb.filter_specifier, other, "a filter"),
    };
    cx.finish(&pb);
    filter
}

fn expression(cx: &mut Report, pb: pb::ExtensionFilter) -> Option<LogFilter> {
    cx.required("typed_config", pb.config_type, |cx, ConfigType::TypedConfig(any)| {
        let mut pb: ExpressionFilter = cx.unpack(&any)?;
        let filter = take!(cx.field, pb.expression, |cx, source| match cel::parse(&source) {
            Ok(filter) => Some(filter),
            Err(rest) => cx.unsupported(format!("this CEL is not supported, from {rest:?} on")),
        });
        cx.finish(&pb);
        filter
    })
}

/// No filter that is supported sets dynamic metadata, except where Envoy's own report to each other.
fn metadata(cx: &mut Report, mut pb: pb::MetadataFilter) -> Option<LogFilter> {
    let namespace = mem::take(&mut pb.matcher).unwrap_or_default().filter;
    if namespace.starts_with("envoy.") {
        return cx.unsupported(format!("the metadata of {namespace:?} is not supported"));
    }
    Some(LogFilter::Constant(flag(&mut pb.match_if_key_not_found).unwrap_or(true)))
}

fn comparison(
    within: fn(RangeInclusive<u64>) -> LogFilter,
) -> impl Fn(&mut Report, pb::ComparisonFilter) -> Option<LogFilter> {
    move |cx, mut pb| {
        let value = take!(cx.required, pb.value, |_, value| Some(value.default_value.into()))?;
        Some(match take!(cx.variant, pb.op)? {
            Op::Eq => within(value..=value),
            Op::Ge => within(value..=u64::MAX),
            Op::Le => within(0..=value),
            Op::Ne => LogFilter::Not(Box::new(within(value..=value))),
        })
    }
}
