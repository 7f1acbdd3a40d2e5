//! Resource files to `config`. Nothing here reads a file or opens a socket.
//!
//! Each kind of resource is read into a [`Service`]. Services that have no [`conflicts`] make a
//! [`Catalogue`].

mod banner;
mod cluster;
mod conflicts;
mod field;
mod host;
mod listeners;
mod native;
mod native_tls;
mod service;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use self::field::{Field, Report};
pub(crate) use self::{conflicts::conflicts, service::Service};
use crate::{
    config::{self, Code, Diagnostic},
    document::{Document, Node},
};

pub(crate) const DEFAULT_GATEWAY: SocketAddr = SocketAddr::new(LOOPBACK, 15001);
pub(crate) const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(LOOPBACK, 15000);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Everything that a standalone proxy serves.
pub(crate) struct Catalogue {
    pub resources: config::Resources,
    services: Vec<Service>,
    gateway: SocketAddr,
}

impl Catalogue {
    pub(crate) fn new(services: Vec<Service>, gateway: SocketAddr) -> Self {
        let (clusters, routing): (_, Vec<_>) = services.iter().map(cluster::build).unzip();
        let mut listeners = vec![listeners::gateway(gateway, &routing)];
        listeners.extend(routing.iter().filter_map(listeners::dedicated));
        let resources = config::Resources { listeners, clusters, secrets: Vec::new() };
        Self { resources, services, gateway }
    }

    /// A table of the services, and a command that calls one.
    pub(crate) fn banner(&self) -> String {
        banner::render(&self.services, self.gateway)
    }
}

/// Reads one resource. There is a service only if no diagnostic is an error.
pub(crate) fn read(document: Document<'_>) -> (Option<Service>, Vec<Diagnostic>) {
    let report = Report::default();
    let root = Field::root(document.root, &report);
    let service = match foreign_kind(document.root) {
        None => native::read(&root, document.file()),
        Some((path, kind)) => {
            let message = format!(
                "resources of the kind `{kind:.64}` are not supported; \
                 declare the service as `type: externalService`, with `metadata` and `spec`"
            );
            report.add(Diagnostic::error(Code::Unsupported, path, message));
            None
        }
    };
    (service.filter(|_| !report.has_errors()), report.into_diagnostics())
}

/// The field that names a kind other than the native one, and that kind.
fn foreign_kind(root: &Node) -> Option<(&'static str, &str)> {
    let named = |field| Some((field, root.get(field)?.as_str()?.trim()));
    let (field, kind) = named("kind").or_else(|| named("type"))?;
    // Kuma has an ExternalService too, known by its `networking`.
    let native = field == "type"
        && kind.eq_ignore_ascii_case(native::TYPE)
        && root.get("networking").is_none();
    (!native).then_some((field, kind))
}
