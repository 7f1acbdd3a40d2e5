//! Tests on strings and headers, shared by routes, access rules and certificate checks.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
};

use http::HeaderName;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StringMatch {
    Exact { text: String, ignore_case: bool },
    Prefix { text: String, ignore_case: bool },
    Suffix { text: String, ignore_case: bool },
    Contains { text: String, ignore_case: bool },
    Regex(Pattern),
}

impl StringMatch {
    pub(crate) fn exact(text: impl Into<String>) -> Self {
        Self::Exact { text: text.into(), ignore_case: false }
    }

    pub(crate) fn prefix(text: impl Into<String>) -> Self {
        Self::Prefix { text: text.into(), ignore_case: false }
    }

    pub(crate) fn matches(&self, value: &[u8]) -> bool {
        let same = |part: &[u8], text: &str, ignore_case: &bool| match ignore_case {
            true => part.eq_ignore_ascii_case(text.as_bytes()),
            false => part == text.as_bytes(),
        };
        match self {
            Self::Exact { text, ignore_case } => same(value, text, ignore_case),
            Self::Prefix { text, ignore_case } => {
                value.get(..text.len()).is_some_and(|head| same(head, text, ignore_case))
            }
            Self::Suffix { text, ignore_case } => (value.len().checked_sub(text.len()))
                .and_then(|start| value.get(start..))
                .is_some_and(|tail| same(tail, text, ignore_case)),
            Self::Contains { text, ignore_case } => {
                text.is_empty()
                    || value.windows(text.len()).any(|part| same(part, text, ignore_case))
            }
            Self::Regex(pattern) => pattern.0.is_match(value),
        }
    }
}

/// With `*` for whatever may stand before or after.
impl fmt::Display for StringMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact { text, .. } => f.write_str(text),
            Self::Prefix { text, .. } => write!(f, "{text}*"),
            Self::Suffix { text, .. } => write!(f, "*{text}"),
            Self::Contains { text, .. } => write!(f, "*{text}*"),
            Self::Regex(Pattern(anchored)) => {
                let written = anchored.as_str().strip_prefix(r"\A(?:");
                write!(
                    f,
                    "/{}/",
                    written.and_then(|it| it.strip_suffix(r")\z")).unwrap_or_default()
                )
            }
        }
    }
}

/// A regular expression that must match the whole value, as in Envoy.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(regex::bytes::Regex);

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Result<Self, regex::Error> {
        // Alone first: `a)|(b` is invalid, but would compile inside the anchors and escape them.
        compile_regex(pattern)?;
        compile_regex(&format!(r"\A(?:{pattern})\z")).map(Self)
    }
}

/// It goes by bytes, as Envoy's do. By characters, one byte that is not UTF-8 would get a value
/// past a rule that denies `.*word.*`.
pub(super) fn compile_regex(pattern: &str) -> Result<regex::bytes::Regex, regex::Error> {
    /// Compiled size. Kuma's largest patterns, which match tags, take a few KiB.
    const SIZE_LIMIT: usize = 1 << 20;
    regex::bytes::RegexBuilder::new(pattern).unicode(false).size_limit(SIZE_LIMIT).build()
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HeaderMatch {
    pub field: Field,
    pub test: HeaderTest,
    pub invert: bool,
    pub missing_is_empty: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HeaderTest {
    Present(bool),
    Value(StringMatch),
    Range(Range<i64>),
}

/// A header or pseudo-header of a request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Field {
    Method,
    Scheme,
    /// `:authority`, or `host`.
    Authority,
    /// `:path`, which includes the query.
    Path,
    Header(HeaderName),
}

impl Field {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            ":method" => Self::Method,
            ":scheme" => Self::Scheme,
            ":authority" | "host" => Self::Authority,
            ":path" => Self::Path,
            name => Self::Header(name.parse().ok()?),
        })
    }
}

impl HeaderMatch {
    /// Judges the field's value, with repeated headers joined by commas.
    pub(crate) fn matches(&self, value: Option<&[u8]>) -> bool {
        let value = value.or(self.missing_is_empty.then_some(&[]));
        let holds = match (&self.test, value) {
            (HeaderTest::Present(wanted), value) => value.is_some() == *wanted,
            // An absent header fails a test of its value, inverted or not.
            (_, None) => return false,
            (HeaderTest::Value(test), Some(value)) => test.matches(value),
            (HeaderTest::Range(range), Some(value)) => (str::from_utf8(value).ok())
                .and_then(|text| text.parse().ok())
                .is_some_and(|number| range.contains(&number)),
        };
        holds != self.invert
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_whole_value() {
        let pattern = StringMatch::Regex(Pattern::new("a|b+").unwrap());
        assert!(pattern.matches(b"bb"));
        assert!(!pattern.matches(b"ab"));
        assert!(!pattern.matches(b"a\n"));
        assert!(Pattern::new("a)|(b").is_err());
    }

    #[test]
    fn a_pattern_is_limited_in_compiled_size_and_in_nesting() {
        assert!(Pattern::new("(a{100}){100}").is_ok());
        let large = Pattern::new("(a{1000}){100}");
        assert!(matches!(large, Err(regex::Error::CompiledTooBig(0x10_0000))));
        let nested = |depth| Pattern::new(&format!("{}a{}", "(".repeat(depth), ")".repeat(depth)));
        assert!(nested(248).is_ok());
        assert!(nested(251).is_err());
    }

    #[test]
    fn case_is_ignored_only_on_request() {
        let text = || "Pay".to_owned();
        assert!(StringMatch::Suffix { text: text(), ignore_case: true }.matches(b"repay"));
        assert!(!StringMatch::Suffix { text: text(), ignore_case: false }.matches(b"repay"));
        assert!(StringMatch::Contains { text: text(), ignore_case: true }.matches(b"repays"));
        assert!(!StringMatch::Prefix { text: text(), ignore_case: true }.matches(b"pa"));
    }

    #[test]
    fn an_absent_header_fails_an_inverted_value_test_unless_it_counts_as_empty() {
        let mut test = HeaderMatch {
            field: Field::parse("X-Team").unwrap(),
            test: HeaderTest::Value(StringMatch::exact("red")),
            invert: true,
            missing_is_empty: false,
        };
        assert!(test.matches(Some(b"blue")));
        assert!(!test.matches(None));
        test.missing_is_empty = true;
        assert!(test.matches(None));
    }
}
