//! `postern check`, and the loading of files for a proxy that is about to serve them.
//! Both give the same findings. Nothing here opens a socket.

mod caution;
mod files;
mod fragments;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod keyring;
mod keys;
mod kind;
mod loader;
mod redacted;
mod references;
#[cfg(test)]
mod tests;
mod user_file;
mod watch;
mod xds;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

pub(crate) use self::{
    files::Files,
    loader::{Inputs, Loader, Remote, Sources, Unparsed, Verdict},
    watch::Pace,
};
use self::{keys::KeyChecker, kind::Kind};
use crate::{
    config::{Code, Diagnostic, Parent, Severity},
    document::{Document, Finding, Locator, Source},
    envoy::Bootstrap,
    resources::{self, Reading, Settings},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Checks files and folders of any kind, and prints the findings.
pub(crate) fn run(
    paths: &[PathBuf],
    settings: &Settings,
    strict: bool,
    format: Format,
) -> ExitCode {
    let (checker, files) = check(paths, settings);
    let errors = checker.errors();
    let warnings = checker.warnings();
    let output = match format {
        Format::Json => {
            let list: serde_json::Value = checker.findings.iter().map(Finding::to_json).collect();
            format!("{list:#}\n")
        }
        Format::Text => {
            let (errors, warnings) = (count(errors, "error"), count(warnings, "warning"));
            format!("{}Checked {}: {errors}, {warnings}.\n", checker.text(), count(files, "file"))
        }
    };
    // A reader such as `head` may leave early, which changes nothing about the verdict.
    let _ = io::stdout().write_all(output.as_bytes());
    if checker.passes(strict) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The bootstrap in a file, unless a finding, printed to stderr, is an error.
pub(crate) fn load_bootstrap(path: &Path) -> Option<Bootstrap> {
    let mut checker = Checker::default();
    let source = Source::read(path).map_err(|finding| checker.findings.push(*finding)).ok();
    let mut documents = source.iter().flat_map(Source::documents);
    let mut bootstrap = None;
    match documents.next().map(|document| (document, Kind::of(document.root))) {
        Some((document, Kind::Bootstrap | Kind::Unknown)) => {
            bootstrap = checker.bootstrap(document)
        }
        Some((document, Kind::Resource)) => {
            checker.refuse(document, "this is a resource file; use `postern run`");
        }
        Some((document, Kind::Fragments(_))) => checker.refuse(document, NOT_SERVABLE),
        None => checker.findings.extend(source.as_ref().map(|_| files::nothing_in(path))),
    }
    if let Some(second) = documents.next().filter(|_| bootstrap.is_some()) {
        checker.refuse(second, "a bootstrap is one document; remove this one");
    }
    checker.conclude(bootstrap).flatten()
}

/// The parent proxy of Envoy's clusters, unless a finding, printed to stderr, is an error. It holds
/// its CAs as they are now, so that a file that breaks later rejects no cluster.
pub(crate) fn load_parent(mut parent: Arc<Parent>) -> Option<Arc<Parent>> {
    let mut checker = Checker::default();
    checker.findings = checker.keys.process_parent(&parent);
    checker.keys.keyring.embed(Arc::make_mut(&mut parent));
    checker.conclude(parent)
}

const NOT_SERVABLE: &str = "this is a part of Envoy's configuration; only `postern check` takes it";
const UNKNOWN_KIND: &str = "this is no resource, bootstrap, snapshot, dump, listener or cluster; \
                            a service starts with `type: externalService`";

/// Also says how many files were read.
fn check(paths: &[PathBuf], settings: &Settings) -> (Checker, usize) {
    let mut checker = Checker::default();
    let files = Files::read(paths);
    let inputs = || files.inputs().values();
    checker
        .findings
        .extend(inputs().filter_map(|input| input.as_ref().err()).map(|it| it.error.clone()));
    let count = inputs().len() - checker.findings.iter().filter(|it| it.file().is_dir()).count();
    let mut resources = Vec::new();
    for document in inputs().flatten().flat_map(|source| source.documents()) {
        match Kind::of(document.root) {
            Kind::Resource => resources.push(document),
            Kind::Bootstrap => drop(checker.bootstrap(document)),
            Kind::Fragments(layout) => {
                let diagnostics = xds::fragments(document.root, layout, &mut checker.keys);
                checker.report(document, diagnostics);
            }
            Kind::Unknown => checker.refuse(document, UNKNOWN_KIND),
        }
    }
    checker.services(&resources, settings);
    checker.findings.sort_by(Finding::reading_order);
    (checker, count)
}

#[derive(Default)]
struct Checker {
    findings: Vec<Finding>,
    keys: KeyChecker,
    /// Whether the files that flags name are another checker's to judge.
    skips_flags: bool,
}

impl Checker {
    /// Judges what `postern run` is given.
    fn servable<'a>(
        &mut self,
        documents: impl Iterator<Item = Document<'a>>,
        settings: &Settings,
    ) -> Reading<'a> {
        let mut resources = Vec::new();
        for document in documents {
            match Kind::of(document.root) {
                Kind::Resource => resources.push(document),
                Kind::Bootstrap => self.refuse(document, "this is a bootstrap; use `postern -c`"),
                Kind::Fragments(_) => self.refuse(document, NOT_SERVABLE),
                Kind::Unknown => self.refuse(document, UNKNOWN_KIND),
            }
        }
        self.keys.told_of_system = false;
        self.services(&resources, settings)
    }

    /// Resources are judged together, since one proxy would serve them all.
    fn services<'a>(&mut self, documents: &[Document<'a>], settings: &Settings) -> Reading<'a> {
        if !self.skips_flags {
            self.findings.extend(self.keys.settings(settings));
        }
        let mut reading = resources::read(documents, settings);
        self.findings.append(&mut reading.findings);
        for (document, keys) in &reading.lent_keys {
            let diagnostics = self.keys.lent(keys);
            self.report(*document, diagnostics);
        }
        for (document, service) in &reading.services {
            let diagnostics = self.keys.service(service);
            self.report(*document, diagnostics);
            self.report(*document, service.missing_identity(settings));
        }
        self.findings.extend(resources::conflicts(&reading, settings));
        self.findings.extend(resources::hints(&reading, settings));
        reading
    }

    fn bootstrap(&mut self, document: Document<'_>) -> Option<Bootstrap> {
        let (bootstrap, diagnostics) = xds::bootstrap(document.root, &mut self.keys);
        self.report(document, diagnostics);
        bootstrap
    }

    fn report(&mut self, document: Document<'_>, diagnostics: Vec<Diagnostic>) {
        let mut locator = Locator::default();
        self.findings.extend(diagnostics.into_iter().map(|found| locator.finding(document, found)));
    }

    fn refuse(&mut self, document: Document<'_>, message: &str) {
        self.findings.push(document.finding(Diagnostic::error(Code::Invalid, "", message)));
    }

    fn conclude<T>(mut self, loaded: T) -> Option<T> {
        self.findings.sort_by(Finding::reading_order);
        eprint!("{}", self.text());
        self.passes(false).then_some(loaded)
    }

    fn passes(&self, strict: bool) -> bool {
        self.errors() == 0 && (!strict || self.warnings() == 0)
    }

    fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.diagnostic.is_error()).count()
    }

    fn warnings(&self) -> usize {
        self.findings.iter().filter(|it| it.diagnostic.severity == Severity::Warning).count()
    }

    fn text(&self) -> String {
        self.findings.iter().map(|finding| format!("{finding}\n\n")).collect()
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
