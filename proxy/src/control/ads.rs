//! Follows a control plane: applies each update, answers it, and keeps the subscriptions right.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
    sync::Arc,
};

use postern_xds::{Client, Event, Interest, Kind, Resource, Update};
use tokio::{task::spawn_local, time::Instant};

use super::{Control, WARMING_TIME, clusters};
use crate::{
    config::{Labels, Name, ServedSecret},
    envoy::{self, Ads, KnownChains, Translated},
    observe::{ControlPlaneStats, Stats, UpdateStats, panics},
    upstream::{Cluster, Connection},
};

/// Runs for as long as the proxy does, unless the control plane's own cluster is unusable.
/// `ready` is called once, when the first configuration is being served.
pub(crate) async fn follow(
    mut control: Control,
    ads: Ads,
    ready: impl FnOnce(),
) -> Result<(), String> {
    let Ads { settings, cluster, clusters, listeners, initial_fetch_timeout } = ads;
    let server = clusters::build(&cluster, None, &mut control.store)
        .map_err(|why| format!("the control plane's cluster {why}"))?;
    let (client, driver) = postern_xds::connect(settings, move || connect(server.clone()));
    spawn_local(panics::vital("the xDS client", driver));
    let mut follower = Follower::new(control, client);

    // Listeners come second, so that none takes calls for clusters that are not there yet.
    for (kind, wanted) in [(Kind::Cluster, clusters), (Kind::Listener, listeners)] {
        if wanted {
            follower.client.subscribe(kind, Interest::Wildcard);
            let deadline = initial_fetch_timeout.map(|limit| Instant::now() + limit);
            while deadline.is_none_or(|deadline| Instant::now() < deadline)
                && follower.step(deadline).await != Some(kind)
            {}
        }
    }
    let deadline = Instant::now() + WARMING_TIME;
    while follower.control.warming_until().is_some() && Instant::now() < deadline {
        follower.step(Some(deadline)).await;
    }
    ready();
    loop {
        follower.step(None).await;
    }
}

pub(super) async fn connect(server: Arc<Cluster>) -> io::Result<Connection> {
    #[cfg(test)]
    panics::trap("xds");
    let host = server.pick(&Labels::new(), None).await.map_err(io::Error::other)?;
    host.connect(&["h2"]).await.map_err(io::Error::other)
}

struct Follower {
    control: Control,
    client: Client,
    /// The bootstrap's own resources, which the control plane cannot replace or remove.
    fixed: HashSet<(Kind, Name)>,
    /// By the name of their listener.
    known_chains: HashMap<Name, KnownChains>,
    stats: Stats<ControlPlaneStats>,
    cluster_updates: Stats<UpdateStats>,
    listener_updates: Stats<UpdateStats>,
}

impl Follower {
    fn new(control: Control, client: Client) -> Self {
        let fixed = (control.clusters.names().map(|name| (Kind::Cluster, name.clone())))
            .chain(control.listeners.names().map(|name| (Kind::Listener, name.clone())))
            .chain(control.store.secrets.names().map(|name| (Kind::Secret, name.clone())))
            .collect();
        let mut follower = Self {
            control,
            client,
            fixed,
            known_chains: HashMap::new(),
            stats: Stats::new("control_plane".into()),
            cluster_updates: Stats::new("cluster_manager.cds".into()),
            listener_updates: Stats::new("listener_manager.lds".into()),
        };
        follower.subscribe();
        follower
    }

    /// Handles one event or the passing of a deadline. Returns the kind of an update.
    async fn step(&mut self, deadline: Option<Instant>) -> Option<Kind> {
        let event = tokio::select! {
            Some(event) = self.client.next() => event,
            prompt = self.control.prompt(deadline) => {
                self.control.attend(prompt).await;
                self.subscribe();
                return None;
            }
        };
        match event {
            Event::Update(update) => return Some(self.apply(update).await),
            Event::Connected => {
                self.stats.connected_state.set(1);
                tracing::info!("connected to the control plane");
            }
            Event::Disconnected(why) => {
                self.stats.connected_state.set(0);
                tracing::warn!(
                    why,
                    "no stream to the control plane; serving the last configuration"
                );
            }
            _ => {}
        }
        None
    }

    async fn apply(&mut self, mut update: Update) -> Kind {
        let kind = update.kind;
        // Endpoints, routes and secrets stay for as long as something names them, as in Envoy.
        for name in
            update.removed.iter().filter(|name| !self.fixed.contains(&(kind, name.as_str().into())))
        {
            match kind {
                Kind::Cluster => self.control.clusters.remove(name),
                Kind::Listener => {
                    self.known_chains.remove(name.as_str());
                    self.control.listeners.remove(name);
                }
                _ => continue,
            }
            self.control
                .window
                .overview
                .borrow_mut()
                .received
                .remove(&(kind, name.as_str().into()));
        }
        let (changed, mut faults) = (update.changed.len(), Vec::new());
        for resource in std::mem::take(&mut update.changed) {
            let found = self.take_in(kind, &resource);
            let fault = (!found.is_empty()).then(|| found.join("; "));
            faults.extend(fault.iter().map(|fault| format!("{kind} {}: {fault}", resource.name)));
            self.note(kind, resource, fault);
            // A large update must not hold up DNS and admin, which share this thread.
            tokio::task::coop::consume_budget().await;
        }
        faults.extend(self.control.publish().await);
        self.subscribe();

        tracing::debug!(%kind, version = update.version, changed, removed = update.removed.len(), "applied an update");
        faults.iter().for_each(|fault| tracing::error!(fault, "rejected part of an update"));
        let stats = match kind {
            Kind::Cluster => Some(&self.cluster_updates),
            Kind::Listener => Some(&self.listener_updates),
            _ => None,
        };
        if faults.is_empty() {
            stats.inspect(|stats| stats.update_success.inc());
            self.control.window.overview.borrow_mut().versions.insert(kind, update.version.clone());
            update.accept();
        } else {
            stats.inspect(|stats| stats.update_rejected.inc());
            update.reject(faults.join("\n"));
        }
        kind
    }

    /// Applies what is sound in a resource, and returns its faults.
    fn take_in(&mut self, kind: Kind, resource: &Resource) -> Vec<String> {
        let (name, body) = (Name::from(resource.name.as_str()), &resource.body);
        if self.fixed.contains(&(kind, name.clone())) {
            return vec!["the bootstrap has one of this name".to_owned()];
        }
        let control = &mut self.control;
        let mut faults = Vec::new();
        match kind {
            Kind::Cluster => {
                let Translated { value, references, .. } =
                    report(kind, envoy::cluster(body), &mut faults);
                let outcome =
                    control.clusters.set(&name, value, references.into(), &mut control.store);
                faults.extend(outcome.err().map(|fault| format!("it {fault}")));
            }
            Kind::Listener => {
                let known = self.known_chains.entry(name.clone()).or_default();
                match report(kind, envoy::listener_again(body, known), &mut faults) {
                    Translated { value: Some(mut listener), references, .. } => {
                        listener.name = name;
                        faults.extend(control.listeners.set(
                            listener,
                            references.into(),
                            &control.clusters,
                            &mut control.store,
                        ));
                    }
                    _ => control.listeners.remove(&name),
                }
            }
            Kind::Endpoints => {
                if let Some(assignment) = report(kind, envoy::assignment(body), &mut faults).value {
                    control.set_assignment(&name, assignment);
                }
            }
            Kind::Routes => {
                if let Some(table) = report(kind, envoy::route_table(body), &mut faults).value {
                    control.set_routes(&name, &table);
                }
            }
            Kind::Secret => {
                let secret = report(kind, envoy::secret(body), &mut faults).value;
                faults
                    .extend(control.set_secret(&name, secret).err().map(|fault| fault.to_string()));
            }
            _ => {}
        }
        faults
    }

    /// Keeps a resource for the configuration dump.
    fn note(&self, kind: Kind, resource: Resource, fault: Option<String>) {
        let name = Name::from(resource.name.as_str());
        let applied = match kind {
            _ if self.fixed.contains(&(kind, name.clone())) => return,
            // These apply in part when they have a fault.
            Kind::Listener => true,
            Kind::Routes => self.control.arrived.route_tables.contains(&name),
            _ => fault.is_none(),
        };
        self.control.window.note(kind, resource, applied, fault);
    }

    /// Asks for all that is named, and forgets the rest.
    fn subscribe(&mut self) {
        let mut needs = self.control.needs();
        let is_fixed = |name: &Name| self.fixed.contains(&(Kind::Secret, name.clone()));
        needs.secrets.retain(|name| !is_fixed(name));
        let store = &mut self.control.store;
        store.assignments.retain(|name, _| needs.assignments.contains(name));
        store.routers.retain(|name, _| needs.route_tables.contains(name));
        store.secrets.retain(|name| needs.secrets.contains(name) || is_fixed(name));
        self.control.window.overview.borrow_mut().received.retain(|(kind, name), _| match kind {
            Kind::Endpoints => needs.assignments.contains(name),
            Kind::Routes => needs.route_tables.contains(name),
            Kind::Secret => needs.secrets.contains(name),
            _ => true,
        });
        needs.secrets.retain(|key| ServedSecret::from_key(key).is_none());

        let interest = |names: &BTreeSet<Name>| {
            Interest::Names(names.iter().map(|name| name.to_string()).collect())
        };
        self.client.subscribe(Kind::Endpoints, interest(&needs.assignments));
        self.client.subscribe(Kind::Secret, interest(&needs.secrets));
        self.client.subscribe(Kind::Routes, interest(&needs.route_tables));
    }
}

/// Logs a translation's warnings, and adds its errors to `faults`.
pub(super) fn report<T>(
    kind: Kind,
    translated: Translated<T>,
    faults: &mut Vec<String>,
) -> Translated<T> {
    /// A listener has a chain for each service, and all may draw the same warning.
    const MOST_WARNINGS: usize = 10;
    let (errors, warnings): (Vec<_>, Vec<_>) =
        translated.diagnostics.iter().partition(|found| found.is_error());
    for warning in warnings.iter().take(MOST_WARNINGS) {
        tracing::warn!(%kind, name = &*translated.name, field = warning.path, warning = warning.message);
    }
    if let more @ 1.. = warnings.len().saturating_sub(MOST_WARNINGS) {
        tracing::warn!(%kind, name = &*translated.name, "{more} more warnings; `postern check` lists all");
    }
    faults.extend(errors.iter().map(ToString::to_string));
    translated
}
