//! The head of an HTTP request, in one form whichever version carried it.

use std::borrow::Cow;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONTENT_TYPE, Entry},
    uri::{Authority, PathAndQuery},
};

use crate::config::{Field, HeaderMatch};

#[derive(Clone)]
pub(crate) struct Head {
    pub method: Method,
    pub https: bool,
    /// This is what counts: a `Host` among the headers is overwritten with it.
    pub authority: Authority,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
}

impl Head {
    fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }

    /// Repeated headers are joined by commas.
    pub(crate) fn field(&self, field: &Field) -> Option<Cow<'_, [u8]>> {
        let pseudo = match field {
            Field::Method => self.method.as_str(),
            Field::Scheme => self.scheme(),
            Field::Authority => self.authority.as_str(),
            Field::Path => self.target.as_str(),
            Field::Header(name) => return header_value(&self.headers, name),
        };
        Some(pseudo.as_bytes().into())
    }

    pub(crate) fn satisfies(&self, test: &HeaderMatch) -> bool {
        match &test.field {
            Field::Header(name) => header_satisfies(&self.headers, name, test),
            pseudo => test.matches(self.field(pseudo).as_deref()),
        }
    }

    pub(crate) fn is_grpc(&self) -> bool {
        is_grpc(&self.headers)
    }

    #[cfg(any(test, feature = "microbench"))]
    pub(crate) fn get(authority: &'static str, target: &'static str) -> Self {
        Self {
            method: Method::GET,
            https: false,
            authority: Authority::from_static(authority),
            target: PathAndQuery::from_static(target),
            headers: HeaderMap::new(),
        }
    }
}

/// Each value of a repeated header is tested by itself: one must pass, or all if it is inverted.
pub(crate) fn header_satisfies(headers: &HeaderMap, name: &HeaderName, test: &HeaderMatch) -> bool {
    let mut values = headers.get_all(name).into_iter().peekable();
    let is_absent = values.peek().is_none();
    let mut verdicts = values.map(|value| test.matches(Some(value.as_bytes())));
    match (is_absent, test.invert) {
        (true, _) => test.matches(None),
        (false, true) => verdicts.all(|passed| passed),
        (false, false) => verdicts.any(|passed| passed),
    }
}

/// Repeated headers are joined by commas.
fn header_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    let values = headers.get_all(name).into_iter().map(|value| Cow::Borrowed(value.as_bytes()));
    values.reduce(|joined, next| [&*joined, &*next].join(&b',').into())
}

/// Makes one header of a repeated one.
pub(crate) fn join_header(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    if headers.len() > headers.keys_len()
        && let Entry::Occupied(mut values) = headers.entry(name)
        && values.iter().nth(1).is_some()
        && let parts = values.iter().filter(|it| !it.is_empty()).map(HeaderValue::as_bytes)
        && let Ok(mut joined) = HeaderValue::from_bytes(&Vec::from_iter(parts).join(separator))
    {
        joined.set_sensitive(values.iter().any(HeaderValue::is_sensitive));
        values.insert(joined);
    }
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE);
    matches!(
        kind.and_then(|it| it.as_bytes().strip_prefix(b"application/grpc")),
        Some([] | [b'+', ..])
    )
}
