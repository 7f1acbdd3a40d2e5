//! The part of a line that is safe to show. Findings end up in logs, and files hold keys.
//!
//! This judges text and not the tree, so that it also covers comments and files that do not
//! parse. When in doubt it shows less: a finding still has its line and column.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// What fits a wide terminal.
const MAX_BYTES: usize = 120;

/// A line that starts in any other way may be the middle of a key.
static STARTS_WITH_FIELD: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"^[\s\-{\[,]*["']?[\w@./<-]+["']?\s*:"#).ok());

/// What follows this may be secret.
static SECRET_FIELD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let names = r"key|token|secret|passw|credential|authorization|inline|\b(raw_?)?value";
    Regex::new(&format!(r#"(?i)({names})[\w.-]*["']?\s*[:=]"#)).ok()
});

/// PEM, a token, the user and password before a host, or a word that is long enough to be encoded data.
static SECRET_TEXT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"-----|(?i:bearer|basic) |eyJ|://\S*@|\w:[^\s"']*@|[A-Za-z0-9+/=]{24,}"#).ok()
});

static SECRET_KIND: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?i)(kind|type)["']?\s*:\s*["']?(global)?secret"#).ok());

/// Whether a text that does not parse may have a Secret in it, whose keys can have any name.
pub(super) fn mentions_secret_kind(text: &str) -> bool {
    SECRET_KIND.as_ref().is_none_or(|kind| kind.is_match(text))
}

#[derive(Clone, Debug)]
pub(super) struct Excerpt {
    pub text: String,
    pub marked: Range<usize>,
}

impl Excerpt {
    /// `None` if the start of what is marked cannot be shown.
    pub(super) fn new(line: &str, marked: Range<usize>) -> Option<Self> {
        // Twice what is shown, so that a secret which straddles the end is still recognised.
        let line = line.get(..line.floor_char_boundary(2 * MAX_BYTES))?.trim_end();
        let shown = line.get(..line.floor_char_boundary(safe_length(line)?.min(MAX_BYTES)))?;
        let whole = shown.len() == line.len();
        if marked.start >= shown.len() + usize::from(whole) {
            return None;
        }
        let text = if whole { shown.to_owned() } else { format!("{} ...", shown.trim_end()) };
        // The renderer disarms only ASCII's controls. The dot is as long as one of these.
        let text = text.replace(|it| matches!(it, '\u{80}'..='\u{9f}'), "·");
        let marked = marked.start..marked.end.min(shown.len());
        text.get(marked.clone())?;
        Some(Self { text, marked })
    }
}

fn safe_length(line: &str) -> Option<usize> {
    STARTS_WITH_FIELD.as_ref()?.find(line)?;
    let field = SECRET_FIELD.as_ref()?.find(line).map(|found| found.end());
    // Long field and type names have no digits, and encoded data nearly always has.
    let is_name = |text: &str| {
        (24..40).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphabetic())
    };
    let text = SECRET_TEXT.as_ref()?.find_iter(line).find(|found| !is_name(found.as_str()));
    let word_start = |at| line.get(..at)?.rfind([' ', '"', '\'']).map(|before| before + 1);
    let text = text.map(|found| word_start(found.start()).unwrap_or(0));
    field.into_iter().chain(text).chain([line.len()]).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(line: &str) -> Option<String> {
        Excerpt::new(line, 0..1).map(|excerpt| excerpt.text)
    }

    #[test]
    fn an_ordinary_line_is_shown_whole() {
        for line in [
            "  tls: {clientCert: {file: east.crt}}",
            "  - portValue: 80 # why",
            "\t\"typedExtensionProtocolOptions\": {",
        ] {
            assert_eq!(shown(&format!("{line}\r\n")).unwrap(), line);
        }
    }

    #[test]
    fn a_line_ends_where_a_secret_may_start() {
        for (line, expected) in [
            ("tls: {clientKey: {inline: c2VjcmV0}}", "tls: {clientKey: ..."),
            ("\"inline_bytes\": \"c2VjcmV0\"", "\"inline_bytes\": ..."),
            ("- {name: x-auth, value: hunter2}", "- {name: x-auth, value: ..."),
            ("port: 80 # old token=hunter2", "port: 80 # old token= ..."),
            ("clientKy: -----BEGIN PRIVATE KEY----- MC4C", "clientKy: ..."),
            ("data: a-b_MC4CAQAwBQYDK2VwBCIEIHs4Zm9v", "data: ..."),
            ("tokn: eyJhbGciOi.e30.c2ln", "tokn: ..."),
            ("- address: https://bob:hunter2@db.test", "- address: ..."),
            ("address: bob:hunter2@db.test:5432", "address: ..."),
            ("{\"address\":\"redis://:it's@db.test\"}", "{\"address\":\" ..."),
            ("header: Bearer hunter2", "header: ..."),
        ] {
            assert_eq!(shown(line).unwrap(), expected);
        }
    }

    #[test]
    fn no_control_can_steer_a_terminal() {
        assert_eq!(shown("name: a\u{9b}2J\u{85}b").unwrap(), "name: a·2J·b");
    }

    #[test]
    fn a_line_from_inside_a_value_is_not_shown() {
        assert_eq!(shown("    Zm9vYg=="), None);
        assert_eq!(shown("    Zm9vYg==\", port: 80}"), None);
    }

    #[test]
    fn a_giant_line_is_cut_and_a_mark_beyond_the_cut_shows_nothing() {
        let line = format!("ports: [{}]", "é, ".repeat(100_000));
        assert!(shown(&line).unwrap().len() <= MAX_BYTES + " ...".len());
        assert!(Excerpt::new(&line, 5000..5002).is_none());
    }
}
