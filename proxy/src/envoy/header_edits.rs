//! The headers that a route, a virtual host or a route table adds and removes.

use envoy_types::pb::envoy::config::core::v3::{
    self as pb, HeaderValueOption, header_value_option::HeaderAppendAction as Action,
};
use http::{HeaderName, HeaderValue, header::HOST};

use super::{
    report::{Report, take},
    value::{flag, header_value},
};
use crate::config::{Code, HeaderEdit};

/// Takes the four lists of header changes, which have the same names at every level.
macro_rules! take_edits {
    ($report:ident, $message:ident) => {
        $crate::envoy::header_edits::Edits::new(
            $report,
            [&mut $message.request_headers_to_remove, &mut $message.response_headers_to_remove],
            [&mut $message.request_headers_to_add, &mut $message.response_headers_to_add],
        )
    };
}
pub(super) use take_edits;

#[derive(Clone, Default)]
pub(super) struct Edits {
    pub request: Vec<HeaderEdit>,
    pub response: Vec<HeaderEdit>,
}

impl Edits {
    /// Each pair has the request's list, then the response's.
    pub(super) fn new(
        cx: &mut Report,
        removed: [&mut Vec<String>; 2],
        added: [&mut Vec<HeaderValueOption>; 2],
    ) -> Self {
        let [request, response] = removed.map(std::mem::take);
        let mut edits = Self {
            request: cx.list("request_headers_to_remove", request, removal),
            response: cx.list("response_headers_to_remove", response, removal),
        };
        let [request, response] = added.map(std::mem::take);
        edits.request.extend(in_order(cx.list("request_headers_to_add", request, addition)));
        edits.response.extend(in_order(cx.list("response_headers_to_add", response, addition)));
        edits
    }

    pub(super) fn then(mut self, later: &Self) -> Self {
        self.request.extend_from_slice(&later.request);
        self.response.extend_from_slice(&later.response);
        self
    }
}

/// Within one level, Envoy overwrites before it appends.
fn in_order(mut edits: Vec<HeaderEdit>) -> Vec<HeaderEdit> {
    edits.sort_by_key(|edit| matches!(edit, HeaderEdit::Append(..) | HeaderEdit::SetIfAbsent(..)));
    edits
}

fn removal(cx: &mut Report, name: String) -> Option<HeaderEdit> {
    editable(cx, name).map(HeaderEdit::Remove)
}

/// Gives no edit for an empty value, unless that is asked for.
pub(super) fn addition(cx: &mut Report, mut option: HeaderValueOption) -> Option<HeaderEdit> {
    let header = take!(cx.required, option.header, header);
    let mut action = take!(cx.variant, option.append_action);
    if let Some(append) = flag(&mut option.append) {
        if action != Some(Action::AppendIfExistsOrAdd) {
            cx.error_at("append", Code::Invalid, "cannot be set together with append_action");
        }
        action = action.map(|action| if append { action } else { Action::OverwriteIfExistsOrAdd });
    }
    let keep_empty = std::mem::take(&mut option.keep_empty_value);
    cx.finish(&option);
    let (name, value) = header.filter(|(_, value)| keep_empty || !value.is_empty())?;
    Some(match action? {
        Action::AppendIfExistsOrAdd => HeaderEdit::Append(name, value),
        Action::AddIfAbsent => HeaderEdit::SetIfAbsent(name, value),
        Action::OverwriteIfExistsOrAdd => HeaderEdit::Set(name, value),
        Action::OverwriteIfExists => HeaderEdit::SetIfPresent(name, value),
    })
}

fn header(cx: &mut Report, mut header: pb::HeaderValue) -> Option<(HeaderName, HeaderValue)> {
    let name = take!(cx.field, header.key, editable);
    let value = take!(cx.field, header.value, |cx, value| {
        if value.replace("%%", "").contains('%') {
            return cx.unsupported("format operators are not supported; write %% for a plain %");
        }
        header_value(cx, value.replace("%%", "%"))
    });
    cx.finish(&header);
    name.zip(value)
}

fn editable(cx: &mut Report, name: String) -> Option<HeaderName> {
    (HeaderName::try_from(&name).ok().filter(|name| name != HOST))
        .or_else(|| cx.invalid(format!("{name:?} is not a header that can be changed")))
}
