//! `/config_dump`: the bootstrap and the control plane's resources, as an `envoy.admin.v3.ConfigDump`.

use http::StatusCode;
use postern_xds::Kind;
use serde_json::{Value, json};

use super::{
    View,
    message::{Answer, Query, Reply, sparse, timestamp},
};
use crate::{control::Received, envoy};

pub(super) fn config_dump(view: &View, query: &Query) -> Answer {
    if let Some(option) = ["mask", "name_regex"].into_iter().find(|it| query.get(it).is_some()) {
        return Err(Reply::bad_request(format!("{option} is not supported\n")));
    }
    let sections = Dump { view, bootstrap: view.process.printed_bootstrap() }.sections(query);
    let configs = match query.get("resource") {
        None => sections.into_iter().map(Section::into_json).collect(),
        Some(wanted) => {
            let mut lists = sections.into_iter().flat_map(|section| {
                section.lists.into_iter().map(move |list| (section.message, list))
            });
            let (message, (_, item, items)) =
                lists.find(|(_, (field, ..))| *field == wanted).ok_or_else(|| {
                    Reply::error(
                        StatusCode::NOT_FOUND,
                        format!("{wanted} not found in config dump"),
                    )
                })?;
            let url = admin_type(&format!("{message}.{item}"));
            items.into_iter().map(|item| typed(&url, item)).collect::<Vec<_>>()
        }
    };
    Ok(Reply::json(&sparse(json!({"configs": configs}))))
}

struct Dump<'a> {
    view: &'a View,
    bootstrap: Option<Value>,
}

struct Section {
    message: &'static str,
    fields: Value,
    /// The name of each repeated field, the type of its items, and the items.
    lists: Vec<(&'static str, &'static str, Vec<Value>)>,
}

impl Dump<'_> {
    fn sections(&self, query: &Query) -> Vec<Section> {
        let bootstrap = self.bootstrap.as_ref().map(|bootstrap| Section {
            message: "BootstrapConfigDump",
            fields: json!({"bootstrap": bootstrap, "last_updated": self.started()}),
            lists: Vec::new(),
        });
        let (clusters, listeners) = (self.clusters(), self.listeners());
        let endpoints = query.has("include_eds").then(|| self.endpoints(&clusters));
        let routes = self.routes(&listeners);
        [bootstrap, Some(clusters), endpoints, Some(listeners), Some(routes), Some(self.secrets())]
            .into_iter()
            .flatten()
            .collect()
    }

    fn clusters(&self) -> Section {
        let fixed = self.fixed(Kind::Cluster, "clusters", "cluster");
        let dynamic = self.dynamic(Kind::Cluster, "cluster");
        Section {
            message: "ClustersConfigDump",
            fields: json!({"version_info": self.view.overview.versions.get(&Kind::Cluster)}),
            lists: vec![
                ("static_clusters", "StaticCluster", fixed),
                ("dynamic_active_clusters", "DynamicCluster", dynamic),
            ],
        }
    }

    /// Those that arrive by EDS, and those that stand inside clusters.
    fn endpoints(&self, clusters: &Section) -> Section {
        let mut lists = clusters.lists.iter().map(|(.., clusters)| {
            let inline = clusters.iter().filter_map(|it| it.pointer("/cluster/load_assignment"));
            let url = Kind::Endpoints.type_url();
            Vec::from_iter(inline.map(|it| json!({"endpoint_config": typed(url, it.clone())})))
        });
        let fixed = lists.next().unwrap_or_default();
        let dynamic = lists.flatten().chain(self.dynamic(Kind::Endpoints, "endpoint_config"));
        Section {
            message: "EndpointsConfigDump",
            fields: json!({}),
            lists: vec![
                ("static_endpoint_configs", "StaticEndpointConfig", fixed),
                ("dynamic_endpoint_configs", "DynamicEndpointConfig", dynamic.collect()),
            ],
        }
    }

    fn listeners(&self) -> Section {
        let fixed = self.fixed(Kind::Listener, "listeners", "listener");
        let dynamic = self.received(Kind::Listener).map(|(name, received)| {
            let active = active_state(Kind::Listener, "listener", received);
            sparse(
                json!({"name": name, "active_state": active, "error_state": error_state(received)}),
            )
        });
        Section {
            message: "ListenersConfigDump",
            fields: json!({"version_info": self.view.overview.versions.get(&Kind::Listener)}),
            lists: vec![
                ("static_listeners", "StaticListener", fixed),
                ("dynamic_listeners", "DynamicListener", dynamic.collect()),
            ],
        }
    }

    /// Those that arrive by RDS, and those that stand inside listeners.
    fn routes(&self, listeners: &Section) -> Section {
        let inline = (listeners.lists.iter().flat_map(|(.., listeners)| listeners))
            .filter_map(|it| it.get("listener").or_else(|| it.pointer("/active_state/listener")))
            .flat_map(|it| items(it, "/filter_chains").iter().chain(it.get("default_filter_chain")))
            .flat_map(|chain| items(chain, "/filters"))
            .filter_map(|filter| filter.pointer("/typed_config/route_config"))
            .map(|table| json!({"route_config": typed(Kind::Routes.type_url(), table.clone())}));
        let dynamic = self.dynamic(Kind::Routes, "route_config");
        Section {
            message: "RoutesConfigDump",
            fields: json!({}),
            lists: vec![
                ("static_route_configs", "StaticRouteConfig", inline.collect()),
                ("dynamic_route_configs", "DynamicRouteConfig", dynamic),
            ],
        }
    }

    fn secrets(&self) -> Section {
        let named = |entry: Value| merged(json!({"name": entry.pointer("/secret/name")}), entry);
        let fixed = self.fixed(Kind::Secret, "secrets", "secret").into_iter().map(named);
        let dynamic = self.dynamic(Kind::Secret, "secret").into_iter().map(named).map(sparse);
        Section {
            message: "SecretsConfigDump",
            fields: json!({}),
            lists: vec![
                ("static_secrets", "StaticSecret", fixed.collect()),
                ("dynamic_active_secrets", "DynamicSecret", dynamic.collect()),
            ],
        }
    }

    /// The resources in a `list` of the bootstrap, each under `field`.
    fn fixed(&self, kind: Kind, list: &str, field: &str) -> Vec<Value> {
        let pointer = format!("/static_resources/{list}");
        (self.bootstrap.iter().flat_map(|bootstrap| items(bootstrap, &pointer)))
            .map(|it| json!({field: typed(kind.type_url(), it.clone()), "last_updated": self.started()}))
            .collect()
    }

    fn dynamic(&self, kind: Kind, field: &str) -> Vec<Value> {
        let entries = self.received(kind).map(|(_, received)| {
            let active = active_state(kind, field, received).unwrap_or_else(|| json!({}));
            sparse(merged(active, json!({"error_state": error_state(received)})))
        });
        entries.collect()
    }

    fn received(&self, wanted: Kind) -> impl Iterator<Item = (&str, &Received)> {
        let all = self.view.overview.received.iter();
        all.filter(move |((kind, _), _)| *kind == wanted).map(|((_, name), it)| (&**name, it))
    }

    fn started(&self) -> String {
        timestamp(self.view.process.started_at)
    }
}

impl Section {
    fn into_json(self) -> Value {
        let lists = self.lists.into_iter().map(|(field, _, items)| (field, items)).collect();
        sparse(typed(&admin_type(self.message), merged(self.fields, lists)))
    }
}

fn active_state(kind: Kind, field: &str, received: &Received) -> Option<Value> {
    let (resource, at) = received.applied.as_ref()?;
    Some(sparse(json!({
        "version_info": resource.version,
        field: typed(kind.type_url(), envoy::print(kind.type_url(), &resource.body)),
        "last_updated": timestamp(*at),
    })))
}

fn error_state(received: &Received) -> Option<Value> {
    let fault = received.fault.as_ref()?;
    Some(sparse(json!({
        "last_update_attempt": timestamp(fault.at),
        "details": fault.details,
        "version_info": fault.version,
    })))
}

fn admin_type(message: &str) -> String {
    format!("type.googleapis.com/envoy.admin.v3.{message}")
}

fn typed(url: &str, message: Value) -> Value {
    merged(json!({"@type": url}), message)
}

fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (first.as_object_mut(), second) {
        fields.extend(more);
    }
    first
}

fn items<'a>(message: &'a Value, pointer: &str) -> &'a [Value] {
    message.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
