//! Judges Envoy's configuration with the translator that the proxy itself uses.

use super::{
    fragments::{self, Fragment, Layout, ResourceType},
    keys::KeyChecker,
    redacted,
    references::Ledger,
};
use crate::{
    config::{Code, Diagnostic, Severity},
    document::{Node, child_path},
    envoy::{self, Bootstrap, Translated},
};

pub(super) fn bootstrap(
    root: &Node,
    keys: &mut KeyChecker,
) -> (Option<Bootstrap>, Vec<Diagnostic>) {
    let mut judge = Judge { keys, ledger: Ledger::default(), diagnostics: Vec::new() };
    let bootstrap = judge.bootstrap(root, "");
    // A control plane may yet bring what the file lacks.
    if bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.ads.is_none()) {
        judge.diagnostics.extend(judge.ledger.dangling());
    }
    (bootstrap, judge.diagnostics)
}

/// A snapshot or dump may lack its other half, and seldom has real keys: those are only warnings.
pub(super) fn fragments(root: &Node, layout: Layout, keys: &mut KeyChecker) -> Vec<Diagnostic> {
    let (mut fragments, mut diagnostics) = fragments::find(root, layout);
    for Fragment { node, path, .. } in &mut fragments {
        diagnostics.extend(redacted::fill_in(node).map(|warning| below(path, warning)));
    }
    let mut judge = Judge { keys, ledger: Ledger::default(), diagnostics };
    fragments.iter().for_each(|fragment| judge.fragment(fragment));
    let Judge { ledger, mut diagnostics, .. } = judge;
    diagnostics.extend(ledger.dangling());
    for diagnostic in &mut diagnostics {
        if matches!(diagnostic.code, Code::Secret | Code::Dangling) {
            diagnostic.severity = Severity::Warning;
        }
    }
    diagnostics
}

struct Judge<'a> {
    keys: &'a mut KeyChecker,
    ledger: Ledger<'a>,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> Judge<'a> {
    fn fragment(&mut self, fragment: &'a Fragment) {
        let Fragment { resource_type, node, path } = fragment;
        self.ledger.define(*resource_type, node);
        let faults = match resource_type {
            ResourceType::Bootstrap => self.bootstrap(node, path).map(|_| Vec::new()),
            ResourceType::Listener => {
                self.translate(fragment, envoy::listener).map(|it| self.keys.listener(&it))
            }
            ResourceType::Cluster => {
                self.translate(fragment, envoy::cluster).map(|it| self.keys.cluster(&it, node))
            }
            ResourceType::Secret => {
                self.translate(fragment, envoy::secret).map(|it| self.keys.secret(&it))
            }
            ResourceType::Assignment => self.translate(fragment, envoy::assignment).and(None),
            ResourceType::RouteTable => self.translate(fragment, envoy::route_table).and(None),
        };
        self.report(path, faults.unwrap_or_default());
    }

    fn bootstrap(&mut self, root: &'a Node, path: &str) -> Option<Bootstrap> {
        let nodes = |list| {
            let list = root.field("static_resources").and_then(|(_, all)| all.field(list));
            list.and_then(|(_, list)| list.as_list()).unwrap_or_default()
        };
        nodes("clusters").iter().for_each(|it| self.ledger.define(ResourceType::Cluster, it));
        nodes("secrets").iter().for_each(|it| self.ledger.define(ResourceType::Secret, it));

        let bootstrap = self.accept(envoy::bootstrap(root), root, path)?;
        let item = |list, index| child_path(path, &format!("static_resources.{list}[{index}]"));
        let resources = &bootstrap.resources;
        for (index, listener) in resources.listeners.iter().enumerate() {
            let faults = self.keys.listener(listener);
            self.report(&item("listeners", index), faults);
        }
        for (index, cluster) in resources.clusters.iter().enumerate() {
            let faults = self.keys.cluster(cluster, nodes("clusters").get(index).unwrap_or(root));
            self.report(&item("clusters", index), faults);
        }
        for (index, (_, secret)) in resources.secrets.iter().enumerate() {
            let faults = self.keys.secret(secret);
            self.report(&item("secrets", index), faults);
        }
        Some(bootstrap)
    }

    fn translate<T>(
        &mut self,
        fragment: &'a Fragment,
        translator: fn(&[u8]) -> Translated<T>,
    ) -> Option<T> {
        let Fragment { resource_type, node, path } = fragment;
        let encoded = envoy::encode(node, resource_type.message_name());
        let bytes = encoded.map_err(|faults| self.report(path, faults)).ok()?;
        self.accept(translator(&bytes), node, path)
    }

    fn accept<T>(&mut self, translated: Translated<T>, node: &'a Node, path: &str) -> Option<T> {
        self.report(path, translated.diagnostics);
        self.ledger.refer(translated.references, node, path);
        translated.value
    }

    fn report(&mut self, path: &str, diagnostics: Vec<Diagnostic>) {
        self.diagnostics.extend(diagnostics.into_iter().map(|found| below(path, found)));
    }
}

/// Makes a path that starts at a resource start at the document.
fn below(resource: &str, diagnostic: Diagnostic) -> Diagnostic {
    Diagnostic { path: child_path(resource, &diagnostic.path), ..diagnostic }
}
