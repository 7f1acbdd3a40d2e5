//! Filter state, as far as Kuma uses it: to let routes test the caller's SPIFFE ID.

use envoy_types::pb::envoy::{
    config::core::v3::substitution_format_string::Format,
    extensions::filters::{
        common::set_filter_state::v3::{
            FilterStateValue,
            filter_state_value::{Key, Value},
        },
        network::set_filter_state::v3::Config,
    },
    r#type::matcher::v3::{FilterStateMatcher, filter_state_matcher::Matcher},
};

use super::{
    matcher,
    report::{Report, take},
    value,
};
use crate::config::{Data, Name, StringMatch};

const CALLER_URIS: &str = "%DOWNSTREAM_PEER_URI_SAN%";

/// The keys under which the caller's URI SANs are stored.
pub(super) fn caller_keys(cx: &mut Report, mut pb: Config) -> Vec<Name> {
    let keys = take!(cx.list, pb.on_downstream_tls_handshake, caller_key);
    cx.finish(&pb);
    keys
}

fn caller_key(cx: &mut Report, pb: FilterStateValue) -> Option<Name> {
    if let FilterStateValue {
        key: Some(Key::ObjectKey(key)),
        value: Some(Value::FormatString(format)),
        skip_if_empty: true,
        shared_with_upstream: 0,
        factory_key,
        ..
    } = pb
        && factory_key == "envoy.string"
        && let Some(Format::TextFormatSource(source)) = format.format
        && value::data(cx, source)? == Data::Inline(CALLER_URIS.into())
    {
        return Some(key.into());
    }
    cx.unsupported(format!(
        "only {CALLER_URIS}, as an envoy.string with skip_if_empty, is supported"
    ))
}

pub(super) fn test(cx: &mut Report, mut pb: FilterStateMatcher) -> Option<(Name, StringMatch)> {
    let key = take!(cx.field, pb.key, value::name);
    let test = match pb.matcher.take() {
        Some(Matcher::StringMatch(test)) => cx.field("string_match", test, matcher::string),
        other => cx.other(&mut pb.matcher, other, "string_match"),
    };
    cx.finish(&pb);
    key.zip(test)
}
