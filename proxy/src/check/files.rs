//! Turns the paths of a command line into parsed files.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    config::{Code, Diagnostic},
    document::{Finding, Source},
};

/// Reads each file once, however often it is named. A path that holds no document is an error,
/// so that a truncated file or a wrong folder does not pass.
pub(super) fn read(paths: &[PathBuf], findings: &mut Vec<Finding>) -> Vec<Source> {
    let mut walk = Walk { seen: HashSet::new(), sources: Vec::new(), findings };
    for path in paths {
        if !walk.visit(path) {
            walk.findings.push(nothing_in(path));
        }
    }
    walk.sources
}

pub(super) fn nothing_in(path: &Path) -> Finding {
    let message = match path.is_dir() {
        true => "the folder has no .yaml, .yml or .json file with anything in it",
        false => "the file is empty",
    };
    Finding::about_file(path, Diagnostic::error(Code::Invalid, "", message))
}

/// Whether a finding stands for a file that gave no source.
pub(super) fn is_unread(finding: &Finding) -> bool {
    finding.diagnostic.code == Code::Syntax
}

struct Walk<'a> {
    /// Also ends a loop of symbolic links.
    seen: HashSet<PathBuf>,
    sources: Vec<Source>,
    findings: &'a mut Vec<Finding>,
}

impl Walk<'_> {
    /// False if the path turns out to be empty.
    fn visit(&mut self, path: &Path) -> bool {
        if !self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return true;
        }
        let visited = if path.is_dir() { self.folder(path) } else { self.file(path) };
        visited.map_err(|finding| self.findings.push(*finding)).unwrap_or(true)
    }

    fn file(&mut self, path: &Path) -> Result<bool, Box<Finding>> {
        let source = Source::read(path)?;
        let filled = source.documents().next().is_some();
        self.sources.push(source);
        Ok(filled)
    }

    fn folder(&mut self, path: &Path) -> Result<bool, Box<Finding>> {
        let mut entries = list(path).map_err(|error| {
            let message = format!("cannot read the folder: {error}");
            Finding::about_file(path, Diagnostic::error(Code::Syntax, "", message))
        })?;
        entries.sort();
        let mut filled = false;
        for entry in entries.iter().filter(|entry| is_wanted(entry)) {
            filled |= self.visit(entry);
        }
        Ok(filled)
    }
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Hidden entries are editors' drafts, or the `..data` of a mounted ConfigMap.
fn is_wanted(entry: &Path) -> bool {
    let hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = entry.extension().unwrap_or_default();
    let known = ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known));
    !hidden && (known || entry.is_dir())
}
