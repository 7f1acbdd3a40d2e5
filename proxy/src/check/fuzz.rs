//! Properties of any file. The files that it names are not opened.

use std::path::Path;

use super::{
    fragments::{self, Fragment},
    kind::Kind,
    redacted,
};
use crate::{
    document::{Document, Finding, Source},
    envoy,
    resources::{self, Catalogue, Exposure, Settings},
};

pub(crate) fn file(input: &[u8]) {
    let found = findings(input.to_vec());
    for finding in found.as_ref().unwrap_or_else(|errors| errors) {
        let shown = finding.to_string();
        assert!(!shown.contains(|it: char| it.is_control() && it != '\n'), "{shown:?}");
    }
    if let (Ok(clean), Ok(text)) = (found, str::from_utf8(input))
        && !text.contains(['\r', '\u{feff}'])
    {
        let from_windows = findings(format!("\u{feff}{}", text.replace('\n', "\r\n")).into());
        let listed = |all: Vec<Finding>| Vec::from_iter(all.iter().map(Finding::to_json));
        assert_eq!(from_windows.map(listed).map_err(listed), Ok(listed(clean)));
    }
}

/// An error if it cannot be parsed.
fn findings(bytes: Vec<u8>) -> Result<Vec<Finding>, Vec<Finding>> {
    let source = Source::from_bytes(Path::new("a.yaml"), bytes).map_err(|error| vec![*error])?;
    let (mut services, mut found) = (Vec::new(), Vec::new());
    for document in source.documents() {
        let diagnostics = match Kind::of(document.root) {
            Kind::Resource | Kind::Unknown => {
                services.push(document);
                continue;
            }
            Kind::Bootstrap => {
                let bootstrap = envoy::bootstrap(document.root);
                envoy::fuzz::is_explained(&bootstrap);
                bootstrap.diagnostics
            }
            Kind::Fragments(layout) => {
                let (fragments, mut diagnostics) = fragments::find(document.root, layout);
                for Fragment { resource_type, mut node, .. } in fragments {
                    diagnostics.extend(redacted::fill_in(&mut node));
                    match envoy::encode(&node, resource_type.message_name()) {
                        Ok(body) => envoy::fuzz::encoded(resource_type.message_name(), &body),
                        Err(faults) => diagnostics.extend(faults),
                    }
                }
                diagnostics
            }
        };
        found.extend(diagnostics.into_iter().map(|diagnostic| document.finding(diagnostic)));
    }
    found.extend(served(&services));
    Ok(found)
}

fn served(documents: &[Document<'_>]) -> Vec<Finding> {
    let settings = Settings::default();
    let mut reading = resources::read(documents, &settings);
    let mut found = std::mem::take(&mut reading.findings);
    found.extend(resources::conflicts(&reading, &settings));
    found.extend(resources::hints(&reading, &settings));
    if !found.iter().any(|finding| finding.diagnostic.is_error()) {
        Exposure::of(&reading, &settings);
        let banner = Catalogue::new(reading, &settings).banner;
        assert!(!banner.contains(|it: char| it.is_control() && it != '\n'), "{banner:?}");
    }
    found
}
