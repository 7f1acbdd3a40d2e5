//! The only writer of configuration: it resolves references, builds what changed, and publishes it.

mod ads;
mod chains;
mod clusters;
mod global;
mod hds;
mod listeners;
mod name_servers;
mod needs;
mod preview;
mod revisions;
mod sds;
mod secrets;
mod warming;
mod window;

use std::{collections::HashMap, rc::Rc, sync::Arc};

use envoy_types::pb::envoy::config::core::v3::Node;
use postern_xds::Update;
use tokio::time::{Instant, sleep_until};

pub(crate) use self::{
    ads::follow,
    clusters::DefaultParent,
    global::GlobalStatus,
    preview::preview,
    revisions::{Revision, serve_revisions},
    window::{Overview, Received, Window},
};
use self::{
    clusters::Clusters,
    listeners::Listeners,
    needs::Needs,
    sds::SecretStreams,
    secrets::Secrets,
    warming::{WARMING_TIME, Warming},
};
use crate::{
    config::{self, Address, Assignment, Name, Resources, RouteTable, Secret},
    dns::Resolver,
    export::Sinks,
    gateway::{Answers, Directory},
    http::Router,
    listener::Workers,
    observe::{forget_failures, stats},
    tls::SecretError,
    upstream::{OwnPorts, Slots},
};

pub(crate) struct Control {
    store: Store,
    clusters: Clusters,
    listeners: Listeners,
    /// What has arrived since the last [`Control::publish`].
    arrived: Needs,
    secret_streams: SecretStreams,
    workers: Workers,
    window: Rc<Window>,
    /// A standalone sidecar's DNS.
    answers: Option<Rc<Answers>>,
}

/// What clusters and listeners refer to.
struct Store {
    secrets: Secrets,
    assignments: HashMap<Name, Assignment>,
    routers: HashMap<Name, Arc<Router>>,
    directory: Arc<Directory>,
    slots: Slots,
    resolver: Resolver,
    /// Whether each endpoint uses its own name for TLS, where its cluster has one for all.
    own_names: bool,
    default_parent: Option<DefaultParent>,
    own_ports: Arc<OwnPorts>,
    sinks: Sinks,
}

/// What calls for a new snapshot, apart from the control plane.
enum Prompt {
    Secret(Name, Update),
    /// A deadline has passed, or listeners are to close.
    Review,
}

/// Why a cluster or chain cannot be built.
#[derive(Debug, thiserror::Error)]
enum Unbuilt {
    #[error("is waiting for {kind} {name}")]
    Waiting { kind: &'static str, name: Name },
    #[error("has unusable TLS settings: {0}")]
    Invalid(#[from] SecretError),
}

impl Control {
    pub(crate) fn new(
        workers: Workers,
        resolver: Resolver,
        sinks: Sinks,
        window: Rc<Window>,
        node: Node,
    ) -> Self {
        let (secrets, assignments, routers, directory, slots) = Default::default();
        let store = Store {
            secrets,
            assignments,
            routers,
            directory,
            slots,
            resolver,
            own_names: false,
            default_parent: None,
            own_ports: Arc::default(),
            sinks,
        };
        let (clusters, listeners, arrived) = Default::default();
        Self {
            store,
            clusters,
            listeners,
            arrived,
            secret_streams: SecretStreams::new(node),
            workers,
            window,
            answers: None,
        }
    }

    /// Applies to the clusters that arrive from now on.
    pub(crate) fn use_own_names(&mut self, wanted: bool) {
        self.store.own_names = wanted;
    }

    /// Applies to the clusters that arrive from now on.
    pub(crate) fn use_parent(&mut self, parent: Option<DefaultParent>) {
        self.store.default_parent = parent;
    }

    /// Has them follow each directory that is loaded from now on.
    pub(crate) fn answer_dns(&mut self, answers: Rc<Answers>) {
        self.store.directory = answers.directory();
        self.answers = Some(answers);
    }

    /// Serves resources that no control plane may change. Returns what is wrong with them.
    pub(crate) async fn load(&mut self, resources: Resources) -> Vec<String> {
        let mut faults = self.take_in(resources);
        faults.extend(self.publish().await);
        faults
    }

    fn take_in(&mut self, resources: Resources) -> Vec<String> {
        let mut faults = Vec::new();
        for (name, secret) in resources.secrets {
            faults.extend(
                self.set_secret(&name, Some(secret))
                    .err()
                    .map(|why| format!("secret {name}: {why}")),
            );
        }
        // What is added below is built with these secrets, and need not be built twice.
        self.refresh();
        for cluster in resources.clusters {
            let name = cluster.name.clone();
            let fault =
                self.clusters.set(&name, Some(cluster), Needs::default(), &mut self.store).err();
            faults.extend(fault.map(|why| format!("cluster {name}: {why}")));
        }
        self.set_directory(resources.directory);
        for listener in resources.listeners {
            let name = listener.name.clone();
            let found =
                self.listeners.set(listener, Needs::default(), &self.clusters, &mut self.store);
            faults.extend(found.into_iter().map(|why| format!("listener {name}: {why}")));
        }
        faults
    }

    /// Goes on serving what was loaded, for ever. `ready` is called once its secrets have come.
    pub(crate) async fn stand<T>(mut self, ready: impl FnOnce()) -> T {
        let mut ready = Some(ready);
        loop {
            if let Some(ready) = ready.take_if(|_| self.warming_until().is_none()) {
                ready();
            }
            let prompt = self.prompt(None).await;
            self.attend(prompt).await;
        }
    }

    /// Cancelling the wait loses nothing.
    async fn prompt(&mut self, deadline: Option<Instant>) -> Prompt {
        let deadline = deadline.into_iter().chain(self.warming_until()).min();
        tokio::select! {
            Some((key, update)) = self.secret_streams.next() => Prompt::Secret(key, update),
            () = self.window.closing.notified() => Prompt::Review,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                Prompt::Review
            }
        }
    }

    async fn attend(&mut self, prompt: Prompt) {
        match prompt {
            Prompt::Secret(key, update) => self.apply_served(&key, update).await,
            Prompt::Review => _ = self.publish().await,
        }
    }

    /// `secret` is `None` for a version that was rejected.
    fn set_secret(&mut self, name: &Name, secret: Option<Secret>) -> Result<(), SecretError> {
        self.arrived.secrets.insert(name.clone());
        match secret {
            Some(secret) => self.store.secrets.set(name, secret)?,
            None => self.store.secrets.reject(name),
        }
        Ok(())
    }

    fn set_assignment(&mut self, name: &Name, assignment: Assignment) {
        self.store.assignments.insert(name.clone(), assignment);
        self.arrived.assignments.insert(name.clone());
    }

    fn set_directory(&mut self, config: config::Directory) {
        let Store { directory, slots, sinks, secrets, .. } = &mut self.store;
        let server = |tls: &_| secrets.server(tls).map_err(|why| why.to_string());
        *directory = Arc::new(Directory::new(config, directory, slots, sinks, server));
        self.answers.iter().for_each(|answers| answers.follow(directory.clone()));
        self.arrived.directory = true;
    }

    fn set_routes(&mut self, name: &Name, table: &RouteTable) {
        self.store
            .routers
            .insert(name.clone(), Arc::new(Router::new(table, &mut self.store.slots)));
        self.arrived.route_tables.insert(name.clone());
    }

    /// Rebuilds what depends on the latest arrivals, and returns once every worker serves by the
    /// result. Returns the listeners that could not get their address.
    async fn publish(&mut self) -> Vec<String> {
        self.refresh();
        let (snapshot, faults) = self.listeners.bind(&self.window);
        let ports = self.listeners.bound().filter_map(|address| match address {
            Address::Ip(address) => Some(*address),
            _ => None,
        });
        self.store.own_ports.store(Arc::new(ports.collect()));
        self.workers.publish(snapshot).await;
        self.show();
        let needs = self.clusters.needs().chain(self.listeners.needs());
        self.secret_streams.follow(needs.flat_map(|needs| &needs.secrets), &mut self.store.slots);

        self.store.secrets.settle();
        self.store.sinks.prune();
        self.store.slots.prune();
        stats::prune();
        faults
    }

    fn refresh(&mut self) {
        let arrived = std::mem::take(&mut self.arrived);
        self.clusters.refresh(&arrived, &mut self.store);
        self.listeners.refresh(&arrived, &self.clusters, &mut self.store);
    }

    /// Brings the admin port's view up to date.
    fn show(&self) {
        let mut overview = self.window.overview.borrow_mut();
        overview.clusters = self.clusters.slots();
        overview.listeners = self.listeners.listening();
        overview.serving = self.listeners.built();
        overview.directory = self.store.directory.clone();
        overview.identities = self.store.secrets.identities();
        forget_failures(|| {
            self.clusters.names().chain(self.listeners.names_and_chains()).cloned().collect()
        });
    }

    /// When the next resource gives up waiting for what it names, if any waits.
    fn warming_until(&self) -> Option<Instant> {
        self.clusters.warming_until().chain(self.listeners.warming_until()).min()
    }

    fn needs(&self) -> Needs {
        let mut all = Needs::default();
        self.clusters.needs().chain(self.listeners.needs()).for_each(|needs| all.add(needs));
        all
    }
}
