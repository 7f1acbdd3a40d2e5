//! A file that has been read and parsed, and the places in it that findings point at.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{
    Finding, Node, Span,
    excerpt::{Excerpt, mentions_secret_kind},
    finding::{Place, Position},
    limits::most_bytes,
    parse,
};
use crate::config::{Code, Diagnostic};

pub(crate) struct Source {
    path: PathBuf,
    text: String,
    line_starts: Vec<usize>,
    roots: Vec<Node>,
    /// The Secrets, in the order written. No line that touches one is shown.
    concealed: Vec<Span>,
    /// Whether a control plane sent it. Its text is then nothing that a user has seen.
    remote: bool,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self, Box<Finding>> {
        Self::from_bytes(path, Self::bytes_of(path).map_err(|why| Self::unreadable(path, why))?)
    }

    /// Reads no more than it takes to tell that a file is too large.
    pub(crate) fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
        let (file, limit) = (File::open(path)?, most_bytes());
        let too_large = || io::Error::other(format!("it is larger than {} MiB", limit >> 20));
        let stated = usize::try_from(file.metadata()?.len()).ok().filter(|it| *it <= limit);
        let mut bytes = Vec::with_capacity(stated.ok_or_else(too_large)?);
        // A pipe states no size, and a file may be growing.
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limit { Err(too_large()) } else { Ok(bytes) }
    }

    pub(crate) fn unreadable(path: &Path, why: impl Display) -> Box<Finding> {
        let what = if path.is_dir() { "folder" } else { "file" };
        refusal(path, format!("cannot read the {what}: {why}"))
    }

    pub(crate) fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Self, Box<Finding>> {
        match String::from_utf8(bytes) {
            Ok(text) => Self::from_text(path, text),
            Err(_) => Err(refusal(path, "the file is not UTF-8 text; save it as UTF-8".into())),
        }
    }

    pub(crate) fn from_text(path: &Path, text: String) -> Result<Self, Box<Finding>> {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let first = text.len() - text.trim_start_matches('\u{feff}').len();
        let line_starts = [first].into_iter().chain(breaks).collect();
        let (roots, concealed) = Default::default();
        let path = path.to_owned();
        let mut source = Self { path, text, line_starts, roots, concealed, remote: false };
        match parse(&source.text) {
            Ok(roots) => {
                source.roots = roots;
                let resources = source.documents().flat_map(Document::unlisted);
                let concealed =
                    resources.filter(|it| it.is_secret()).map(|it| it.root.span).collect();
                Ok(Self { concealed, ..source })
            }
            Err(error) => {
                if mentions_secret_kind(&source.text) {
                    source.concealed.push(Span { start: 0, end: source.text.len() });
                }
                let message = error.message + likely_cause(&source.text, error.span);
                let diagnostic = Diagnostic::error(Code::Syntax, "", message);
                Err(Box::new(Finding { diagnostic, place: source.place(error.span) }))
            }
        }
    }

    /// A resource from a control plane. `name` stands where a file's path would.
    pub(crate) fn remote(name: &Path, text: String) -> Result<Self, Box<Finding>> {
        match Self::from_text(name, text) {
            Ok(source) => Ok(Self { remote: true, ..source }),
            Err(finding) => Err(Finding::about_file(name, finding.diagnostic).into()),
        }
    }

    pub(crate) fn documents(&self) -> impl Iterator<Item = Document<'_>> {
        self.roots.iter().map(|root| Document { source: self, root, list: None })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    fn place(&self, span: Span) -> Place {
        if self.remote {
            return Place { file: self.path.clone(), position: None };
        }
        let line = self.line_starts.partition_point(|&start| start <= span.start).max(1);
        let start = self.line_starts.get(line - 1).copied().unwrap_or(0);
        let end = self.line_starts.get(line).copied().unwrap_or(self.text.len());
        let text = self.text.get(start..end).unwrap_or_default();
        let marked = span.start.saturating_sub(start)..span.end.saturating_sub(start);
        let column = text.get(..marked.start).unwrap_or_default().chars().count() + 1;
        let concealed = self.concealed.iter().any(|it| it.start < end && start < it.end);
        let excerpt = Excerpt::new(text, marked).filter(|_| !concealed);
        let position = Position { line, column, excerpt };
        Place { file: self.path.clone(), position: Some(position) }
    }
}

/// One document of a file, or one item of a list of resources.
#[derive(Clone, Copy)]
pub(crate) struct Document<'a> {
    pub(super) source: &'a Source,
    pub root: &'a Node,
    /// The list that it is an item of.
    pub(super) list: Option<&'a Node>,
}

impl<'a> Document<'a> {
    pub(crate) fn file(self) -> &'a Path {
        &self.source.path
    }

    pub(crate) fn is_remote(self) -> bool {
        self.source.remote
    }

    /// Where the field of this path stands, or else its nearest ancestor.
    pub(crate) fn place(self, path: &str) -> Place {
        self.source.place(self.root.locate(path))
    }

    pub(crate) fn finding(self, diagnostic: Diagnostic) -> Finding {
        Finding { place: self.place(&diagnostic.path), diagnostic }
    }
}

fn refusal(path: &Path, message: String) -> Box<Finding> {
    Finding::about_file(path, Diagnostic::error(Code::Syntax, "", message)).into()
}

/// Two slips that the parser takes for text, so that it stumbles only on what follows.
fn likely_cause(text: &str, fault: Span) -> &'static str {
    let mut lines = text.get(..fault.start).unwrap_or_default().lines().rev().take(3);
    let cause = |line: &str| match line {
        _ if line.contains('\u{a0}') => Some("; replace the no-break space on this line or above"),
        _ if line.trim_start().starts_with("//") => Some("; `//` does not start a comment"),
        _ => None,
    };
    lines.find_map(cause).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path) -> String {
        Source::read(path).err().unwrap().diagnostic.message
    }

    #[test]
    fn lines_and_columns_are_those_that_an_editor_shows() {
        let text = "\u{feff}a: 1\r\n---\r\né: {b: 1}\r\n";
        let source = Source::from_text(Path::new("f"), text.to_owned()).unwrap();
        let documents: Vec<_> = source.documents().collect();
        assert_eq!(documents[0].place("a").to_string(), "f:1:1");
        assert_eq!(documents[1].place("é.b").to_string(), "f:3:5");
    }

    #[test]
    fn a_file_that_cannot_be_used_says_why() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.yaml");
        assert!(refusal(&path).starts_with("cannot read the file: "));
        std::fs::write(&path, b"\xff\xfea\0:\0").unwrap();
        assert!(refusal(&path).contains("not UTF-8"));
        File::create(&path).unwrap().set_len(64 << 20).unwrap();
        assert_eq!(Source::bytes_of(&path).unwrap().len(), 64 << 20);
        File::create(&path).unwrap().set_len((64 << 20) + 1).unwrap();
        for path in [&path, Path::new("/dev/zero")] {
            assert_eq!(refusal(path), "cannot read the file: it is larger than 64 MiB");
        }
    }

    #[test]
    fn a_slip_on_the_line_before_is_named() {
        for (text, cause) in [("a:\u{a0}1\nb: 2", "no-break space"), ("// a\n{\n\"b\": 2}", "`//`")]
        {
            let finding = Source::from_text(Path::new("f"), text.to_owned()).err().unwrap();
            assert!(finding.diagnostic.message.contains(cause), "{finding}");
        }
    }

    #[test]
    fn no_damage_to_a_file_causes_a_panic() {
        let clean = "\u{feff}a: &x {é: [1, \"ü\\n\"]}\r\nb:\n  - <<: *x\n    key: |\n      字\n";
        let alphabet: Vec<char> = clean.chars().chain("\t\0'#!%?".chars()).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text: Vec<char> = clean.chars().collect();
            for _ in 0..3 {
                let at = random.usize(..text.len());
                text[at] = *random.choice(&alphabet).unwrap();
            }
            let findings = match Source::from_text(Path::new("f"), text.iter().collect()) {
                Err(finding) => vec![*finding],
                Ok(source) => (source.documents())
                    .map(|found| found.finding(Diagnostic::error(Code::Invalid, "a.é[1]", "no")))
                    .collect(),
            };
            assert!(findings.iter().all(|finding| finding.to_string().contains("--> f:")));
        }
    }
}
