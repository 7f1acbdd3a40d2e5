//! Secrets that come from a server of their own, such as SPIRE's agent, and not over ADS.
//!
//! Each has a stream to itself, as in Envoy: SPIRE ends a whole stream for one name that it will
//! not serve.

use std::{collections::HashMap, io, sync::Arc};

use envoy_types::pb::envoy::config::core::v3::Node;
use http::uri::Authority;
use postern_xds::{Event, Interest, Kind, Resource, Service, Settings, Update, Variant};
use tokio::{
    sync::mpsc,
    task::{JoinHandle, spawn_local},
};

use super::{Control, ads};
use crate::{
    config::{Name, ServedSecret},
    envoy,
    observe::panics::vital,
    upstream::{Slot, Slots},
};

pub(super) struct SecretStreams {
    node: Node,
    open: HashMap<Name, Stream>,
    sender: mpsc::UnboundedSender<(Name, Update)>,
    /// A server sends no more until an update is answered.
    updates: mpsc::UnboundedReceiver<(Name, Update)>,
}

struct Stream(JoinHandle<()>);

impl SecretStreams {
    pub(super) fn new(node: Node) -> Self {
        let (sender, updates) = mpsc::unbounded_channel();
        Self { node, open: HashMap::new(), sender, updates }
    }

    /// Keeps a stream for each of these secrets that has a server, and for no other.
    pub(super) fn follow<'a>(&mut self, needed: impl Iterator<Item = &'a Name>, slots: &mut Slots) {
        let mut previous = std::mem::take(&mut self.open);
        for key in needed {
            let Some(ServedSecret { name, cluster }) = ServedSecret::from_key(key) else {
                continue;
            };
            let start = || {
                let authority = cluster.parse().unwrap_or(Authority::from_static("localhost"));
                let mut settings =
                    Settings::new(self.node.clone(), Variant::StateOfTheWorld, authority);
                settings.service = Service::Secrets;
                let (server, sender) = (slots.get(&cluster.into()), self.sender.clone());
                let stream = stream(key.clone(), name.to_owned(), settings, server, sender);
                Stream(spawn_local(vital("an SDS client", stream)))
            };
            self.open
                .entry(key.clone())
                .or_insert_with(|| previous.remove(key).unwrap_or_else(start));
        }
    }

    /// Cancelling the wait loses nothing.
    pub(super) async fn next(&mut self) -> Option<(Name, Update)> {
        self.updates.recv().await
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn stream(
    key: Name,
    name: String,
    settings: Settings,
    server: Arc<Slot>,
    updates: mpsc::UnboundedSender<(Name, Update)>,
) {
    let (mut client, driver) = postern_xds::connect(settings, move || {
        let cluster = server.get().map_err(io::Error::other);
        async move { ads::connect(cluster?).await }
    });
    client.subscribe(Kind::Secret, Interest::Names([name].into()));
    let pass_on = async {
        while let Some(event) = client.next().await {
            match event {
                Event::Update(update) => drop(updates.send((key.clone(), update))),
                Event::Disconnected(why) => {
                    tracing::warn!(secret = &*key, why, "no stream to the secret's server");
                }
                _ => {}
            }
        }
    };
    tokio::join!(driver, pass_on);
}

impl Control {
    pub(super) async fn apply_served(&mut self, key: &Name, mut update: Update) {
        let Some(Resource { version, body, .. }) = update.changed.pop() else {
            return update.accept();
        };
        let mut faults = Vec::new();
        let secret = ads::report(Kind::Secret, envoy::secret(&body), &mut faults).value;
        faults.extend(self.set_secret(key, secret).err().map(|fault| fault.to_string()));
        let fault = (!faults.is_empty()).then(|| faults.join("; "));
        let resource = Resource::new(key.to_string(), version, body);
        self.window.note(Kind::Secret, resource, fault.is_none(), fault.clone());
        self.publish().await;
        match fault {
            None => update.accept(),
            Some(fault) => {
                tracing::error!(secret = &**key, fault, "rejected a secret");
                update.reject(fault);
            }
        }
    }
}
