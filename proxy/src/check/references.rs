//! Finds the names that xDS resources use, and that nothing in their document defines.

use std::collections::{HashMap, HashSet};

use super::fragments::ResourceType;
use crate::{
    config::{Code, Diagnostic, ServedSecret},
    document::{Node, child_path, same_field},
    envoy::References,
};

#[derive(Default)]
pub(super) struct Ledger<'a> {
    defined: HashSet<(ResourceType, &'a str)>,
    users: Vec<User<'a>>,
}

/// A resource, and what it refers to.
struct User<'a> {
    references: References,
    node: &'a Node,
    path: String,
}

impl<'a> Ledger<'a> {
    /// A faulty resource counts too, so that its fault is not reported again at each use.
    pub(super) fn define(&mut self, resource_type: ResourceType, node: &'a Node) {
        let field = if resource_type == ResourceType::Assignment { "cluster_name" } else { "name" };
        let name = node.field(field).and_then(|(_, name)| name.as_str());
        self.defined.extend(name.map(|name| (resource_type, name)));
    }

    pub(super) fn refer(&mut self, mut references: References, node: &'a Node, path: &str) {
        references.secrets.retain(|key| ServedSecret::from_key(key).is_none());
        self.users.push(User { references, node, path: path.to_owned() });
    }

    pub(super) fn dangling(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for User { references, node, path } in &self.users {
            let mut uses = None;
            for (resource_type, noun, names) in [
                (ResourceType::Cluster, "cluster", &references.clusters),
                (ResourceType::Assignment, "endpoint assignment", &references.assignments),
                (ResourceType::RouteTable, "route configuration", &references.route_tables),
                (ResourceType::Secret, "secret", &references.secrets),
            ] {
                for name in
                    names.iter().filter(|name| !self.defined.contains(&(resource_type, name)))
                {
                    let uses = uses.get_or_insert_with(|| Uses::within(node, path));
                    let path = uses.0.get(&(resource_type, &**name)).unwrap_or(path);
                    let message = format!("there is no {noun} named `{name}`");
                    // Only its own calls fail without a cluster, and Kuma leaves one out on purpose.
                    found.push(match resource_type {
                        ResourceType::Cluster => Diagnostic::warning(Code::Dangling, path, message),
                        _ => Diagnostic::error(Code::Dangling, path, message),
                    });
                }
            }
        }
        found
    }
}

/// The path at which each name is first used. The translator keeps only the names.
#[derive(Default)]
struct Uses<'a>(HashMap<(ResourceType, &'a str), String>);

impl<'a> Uses<'a> {
    fn within(node: &'a Node, path: &str) -> Self {
        let mut uses = Self::default();
        uses.visit(node, "", path);
        uses
    }

    fn visit(&mut self, node: &'a Node, parent: &str, path: &str) {
        for (index, item) in node.as_list().unwrap_or_default().iter().enumerate() {
            self.visit(item, parent, &format!("{path}[{index}]"));
        }
        for (key, value) in node.as_map().unwrap_or_default() {
            let path = child_path(path, &key.text);
            match referent(parent, &key.text).zip(value.as_str()) {
                Some(name) => drop(self.0.entry(name).or_insert(path)),
                None => self.visit(value, &key.text, &path),
            }
        }
    }
}

/// What a field refers to, if it is a reference.
fn referent(parent: &str, field: &str) -> Option<ResourceType> {
    let parent = parent.replace('_', "").to_ascii_lowercase();
    match field {
        "cluster" if parent != "node" => Some(ResourceType::Cluster),
        "name" if parent == "clusters" => Some(ResourceType::Cluster),
        "name" if parent.contains("sdssecretconfig") => Some(ResourceType::Secret),
        _ if same_field(field, "service_name") => Some(ResourceType::Assignment),
        _ if same_field(field, "route_config_name") => Some(ResourceType::RouteTable),
        _ => None,
    }
}
