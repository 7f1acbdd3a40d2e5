//! One pass over an encoded resource, for what its translation cannot see: fields that the
//! generated types drop, and references inside parts that are rejected or not implemented.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    schema::{Field, Message, Shape, type_name},
    wire,
};
use crate::{
    config::{Name, ServedSecret},
    envoy::{References, path::Path},
};

/// Deeper than prost decodes, and safe for the stack.
const MAX_DEPTH: usize = 200;

#[derive(Default)]
pub(crate) struct Survey {
    pub references: References,
    /// The numbers of the fields that the schema lacks, by the path of their message.
    pub unknown: BTreeMap<String, BTreeSet<u32>>,
    path: Path,
}

impl Survey {
    pub(crate) fn of(message_name: &str, body: &[u8]) -> Self {
        let mut survey = Self::default();
        if let Some(message) = Message::named(message_name) {
            survey.message(message, body, 0);
        }
        survey
    }

    fn message(&mut self, message: &Message, body: &[u8], depth: usize) {
        match message.name() {
            _ if depth > MAX_DEPTH => {}
            "google.protobuf.Struct" => {}
            "google.protobuf.Any" => {
                let url = str::from_utf8(wire::field(body, 1)).unwrap_or_default();
                if let Some(inner) = Message::named(type_name(url)) {
                    self.message(inner, wire::field(body, 2), depth + 1);
                }
            }
            "envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig" => {
                self.secret(body);
                self.fields(message, body, depth);
            }
            _ => self.fields(message, body, depth),
        }
    }

    fn fields(&mut self, message: &Message, body: &[u8], depth: usize) {
        let mut lengths = BTreeMap::<u32, usize>::new();
        for (number, content) in wire::fields(body) {
            let Some(field) = message.field(number) else {
                self.unknown.entry(self.path.to_string()).or_default().insert(number);
                continue;
            };
            let Some(inner) = field.message() else {
                self.reference(message, field, content);
                continue;
            };
            let outer = self.path.len();
            self.path.push_field(field.name());
            match field.shape {
                Shape::Single | Shape::OneOf(_) => self.message(inner, content, depth + 1),
                Shape::List => {
                    let length = lengths.entry(number).or_default();
                    self.path.push_index(*length);
                    *length += 1;
                    self.message(inner, content, depth + 1);
                }
                Shape::Map => {
                    if let Some(value) = inner.field(2).and_then(Field::message) {
                        self.path.push_key(&String::from_utf8_lossy(wire::field(content, 1)));
                        self.message(value, wire::field(content, 2), depth + 1);
                    }
                }
            }
            self.path.truncate(outer);
        }
    }

    fn secret(&mut self, config: &[u8]) {
        // sds_config.api_config_source.grpc_services.envoy_grpc.cluster_name
        let cluster = [2, 2, 4, 1, 1].into_iter().fold(config, wire::field);
        match (str::from_utf8(wire::field(config, 1)), str::from_utf8(cluster)) {
            (Ok("") | Err(_), _) => {}
            (Ok(name), Ok("") | Err(_)) => _ = self.references.secrets.insert(name.into()),
            (Ok(name), Ok(cluster)) => {
                self.references.secrets.insert(ServedSecret { name, cluster }.key());
                self.references.clusters.insert(cluster.into());
            }
        }
    }

    fn reference(&mut self, message: &Message, field: &Field, content: &[u8]) {
        let short_name = message.name().rsplit_once('.').map(|(_, short_name)| short_name);
        let names = match (short_name, field.name()) {
            (Some("Rds"), "route_config_name") => &mut self.references.route_tables,
            (Some("TcpProxy" | "RouteAction"), "cluster") | (Some("ClusterWeight"), "name") => {
                &mut self.references.clusters
            }
            _ => return,
        };
        if let Ok(name) = str::from_utf8(content)
            && !name.is_empty()
            && !names.contains(name)
        {
            names.insert(Name::from(name));
        }
    }
}
