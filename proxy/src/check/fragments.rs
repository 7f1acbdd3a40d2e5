//! Finds the xDS resources in a snapshot or a dump.

use crate::{
    config::{Code, Diagnostic},
    document::{Node, Value, child_path},
};

/// How a document holds its resources.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// It is one, and its fields tell the type.
    Lone(ResourceType),
    /// It is one, and has an `@type`.
    Typed,
    /// A `resources` list, as in Kuma's tests and in a discovery response.
    Snapshot,
    /// What Envoy's `/config_dump` gives.
    ConfigDump,
    /// What Kuma's `/_config` gives: `xds`, by type and then by name.
    InspectDump,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ResourceType {
    Bootstrap,
    Listener,
    Cluster,
    Assignment,
    RouteTable,
    Secret,
}

impl ResourceType {
    pub(super) fn message_name(self) -> &'static str {
        match self {
            Self::Bootstrap => "envoy.config.bootstrap.v3.Bootstrap",
            Self::Listener => "envoy.config.listener.v3.Listener",
            Self::Cluster => "envoy.config.cluster.v3.Cluster",
            Self::Assignment => "envoy.config.endpoint.v3.ClusterLoadAssignment",
            Self::RouteTable => "envoy.config.route.v3.RouteConfiguration",
            Self::Secret => "envoy.extensions.transport_sockets.tls.v3.Secret",
        }
    }

    fn from_url(url: &str) -> Option<Self> {
        use ResourceType::*;
        let name = url.rsplit('/').next()?;
        let all = [Bootstrap, Listener, Cluster, Assignment, RouteTable, Secret];
        all.into_iter().find(|known| known.message_name() == name)
    }
}

/// One resource, without its `@type`.
pub(super) struct Fragment {
    pub resource_type: ResourceType,
    pub node: Node,
    pub path: String,
}

/// The lists of a config dump, and the way from an item to its resource. Static endpoints and
/// routes are left out: they repeat what stands in clusters and listeners.
const DUMP_LISTS: &[(&str, &[&str], ResourceType)] = &[
    ("static_listeners", &["listener"], ResourceType::Listener),
    ("dynamic_listeners", &["active_state", "listener"], ResourceType::Listener),
    ("dynamic_listeners", &["warming_state", "listener"], ResourceType::Listener),
    ("static_clusters", &["cluster"], ResourceType::Cluster),
    ("dynamic_active_clusters", &["cluster"], ResourceType::Cluster),
    ("dynamic_warming_clusters", &["cluster"], ResourceType::Cluster),
    ("dynamic_endpoint_configs", &["endpoint_config"], ResourceType::Assignment),
    ("dynamic_route_configs", &["route_config"], ResourceType::RouteTable),
    ("static_secrets", &["secret"], ResourceType::Secret),
    ("dynamic_active_secrets", &["secret"], ResourceType::Secret),
];

pub(super) fn find(root: &Node, layout: Layout) -> (Vec<Fragment>, Vec<Diagnostic>) {
    let mut found = Found::default();
    let root = At { node: root, path: String::new() };
    match layout {
        Layout::Lone(resource_type) => found.add(root, resource_type),
        Layout::Typed => found.add_typed(root),
        Layout::Snapshot => {
            for item in found.items(root.field("resources")) {
                found.add_typed(item.field("resource").unwrap_or(item));
            }
        }
        Layout::ConfigDump => found.config_dump(&root),
        Layout::InspectDump => {
            for (url, group) in found.entries(root.field("xds")) {
                let Some(resource_type) = found.resource_type(url, &group.path) else { continue };
                for (_, resource) in found.entries(Some(group)) {
                    found.add(resource, resource_type);
                }
            }
        }
    }
    if found.fragments.is_empty() && found.diagnostics.is_empty() {
        let message = "there is no listener, cluster, route or secret here to check";
        found.diagnostics.push(Diagnostic::warning(Code::Invalid, "", message));
    }
    (found.fragments, found.diagnostics)
}

#[derive(Default)]
struct Found {
    fragments: Vec<Fragment>,
    diagnostics: Vec<Diagnostic>,
}

impl Found {
    fn config_dump(&mut self, root: &At<'_>) {
        let sections = self.items(root.field("configs"));
        let bootstrap = sections.iter().find_map(|section| section.field("bootstrap"));
        let repeats_bootstrap = |list: &str| bootstrap.is_some() && list.starts_with("static_");
        for section in &sections {
            for (list, way, resource_type) in
                DUMP_LISTS.iter().filter(|it| !repeats_bootstrap(it.0))
            {
                for item in self.items(section.field(list)) {
                    if let Some(resource) = way.iter().try_fold(item, |at, name| at.field(name)) {
                        self.add(resource, *resource_type);
                    }
                }
            }
        }
        if let Some(bootstrap) = bootstrap {
            self.add(bootstrap, ResourceType::Bootstrap);
        }
    }

    fn add_typed(&mut self, at: At<'_>) {
        let Some(url) = at.node.get("@type").and_then(Node::as_str) else {
            return self.invalid(at.path, "a resource needs an `@type`");
        };
        if let Some(resource_type) = self.resource_type(url, &child_path(&at.path, "@type")) {
            self.add(at, resource_type);
        }
    }

    fn add(&mut self, at: At<'_>, resource_type: ResourceType) {
        let mut node = at.node.clone();
        if let Value::Map(entries) = &mut node.value {
            entries.retain(|(key, _)| key.text != "@type");
        }
        self.fragments.push(Fragment { resource_type, node, path: at.path });
    }

    fn resource_type(&mut self, url: &str, path: &str) -> Option<ResourceType> {
        let known = ResourceType::from_url(url);
        if known.is_none() {
            let message = format!("resources of the type `{url:.128}` are not supported");
            self.diagnostics.push(Diagnostic::error(Code::Unsupported, path, message));
        }
        known
    }

    fn items<'a>(&mut self, list: Option<At<'a>>) -> Vec<At<'a>> {
        let Some(At { node, path }) = list else { return Vec::new() };
        let Some(items) = node.as_list() else {
            self.invalid(path, "expected a list");
            return Vec::new();
        };
        let item = |(index, node)| At { node, path: format!("{path}[{index}]") };
        items.iter().enumerate().map(item).collect()
    }

    fn entries<'a>(&mut self, map: Option<At<'a>>) -> Vec<(&'a str, At<'a>)> {
        let Some(At { node, path }) = map else { return Vec::new() };
        let Some(entries) = node.as_map() else {
            self.invalid(path, "expected a map");
            return Vec::new();
        };
        (entries.iter())
            .map(|(key, node)| (&*key.text, At { node, path: child_path(&path, &key.text) }))
            .collect()
    }

    fn invalid(&mut self, path: String, message: &str) {
        self.diagnostics.push(Diagnostic::error(Code::Invalid, path, message));
    }
}

/// A node, and its path from the root.
struct At<'a> {
    node: &'a Node,
    path: String,
}

impl At<'_> {
    fn field(&self, name: &str) -> Option<Self> {
        let (key, node) = self.node.field(name).filter(|(_, node)| !node.is_null())?;
        Some(Self { node, path: child_path(&self.path, &key.text) })
    }
}
