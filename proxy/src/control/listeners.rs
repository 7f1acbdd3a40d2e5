//! Builds listeners from their chains, and binds their sockets.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    Clusters, Needs, Store, Window, chains::ChainSlot, name_servers::NameServers, window::Listening,
};
use crate::{
    config::{self, Address, Intake, Name},
    listener::{ChainIndex, Listener, Snapshot},
    net::Bound,
    observe::{AccessLog, Stats},
};

#[derive(Default)]
pub(super) struct Listeners {
    entries: BTreeMap<Name, Entry>,
    /// A socket outlasts the versions and names of the listener at its address. One that is
    /// only handed connections holds its address with none.
    sockets: HashMap<Address, (Name, Option<Arc<Bound>>)>,
    name_servers: NameServers,
}

struct Entry {
    /// Its chains have been moved to the slots.
    config: config::Listener,
    chains: Vec<ChainSlot>,
    default_chain: Option<ChainSlot>,
    built: Arc<Listener>,
    /// What this version names, even in chains that were rejected.
    named: Needs,
    /// That, and what the versions in service name.
    needs: Needs,
    /// Why its address cannot be had.
    unbound: Option<String>,
}

impl Listeners {
    /// Returns the faults of chains that their translation could not see.
    pub(super) fn set(
        &mut self,
        mut config: config::Listener,
        named: Needs,
        clusters: &Clusters,
        store: &mut Store,
    ) -> Vec<String> {
        if let Intake::Queries(table) = &mut config.intake {
            let table = table.take();
            self.entries.remove(&config.name);
            self.name_servers.set(config, table);
            return Vec::new();
        }
        self.name_servers.remove(&config.name);
        let (old_chains, old_default) = match self.entries.remove(&config.name) {
            Some(previous) => (previous.chains, previous.default_chain),
            None => (Vec::new(), None),
        };
        let mut old_chains: HashMap<_, _> =
            old_chains.into_iter().map(|slot| (slot.matches.clone(), slot)).collect();
        let chains = std::mem::take(&mut config.chains).into_iter().map(|chain| {
            let previous = old_chains.remove(&chain.matches);
            ChainSlot::new(chain, &config.name, previous)
        });
        let chains = chains.collect();
        let default_chain = config
            .default_chain
            .take()
            .map(|chain| ChainSlot::new(chain, &config.name, old_default));

        let logs = store.sinks.logs(&config.logs, &mut store.slots);
        let logs = (!logs.is_empty()).then(|| logs.into());
        let built = assemble(&config, logs, &[], None);
        let mut entry = Entry {
            config,
            chains,
            default_chain,
            built,
            named,
            needs: Needs::default(),
            unbound: None,
        };
        let faults = entry.refresh(clusters, store);
        self.entries.insert(entry.config.name.clone(), entry);
        faults
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.entries.remove(name);
        self.name_servers.remove(name);
    }

    /// Rebuilds the listeners that name something which has arrived, or have a chain that waits.
    pub(super) fn refresh(&mut self, arrived: &Needs, clusters: &Clusters, store: &mut Store) {
        for entry in self.entries.values_mut() {
            if entry.needs.overlaps(arrived) || entry.warming_until().next().is_some() {
                let renewed = !entry.needs.secrets.is_disjoint(&arrived.secrets);
                entry.built.stats.ssl_context_update_by_sds.add(renewed.into());
                // A chain that turns out to be faulty says so with each call that it refuses.
                entry.refresh(clusters, store);
            }
        }
    }

    /// Binds what is not yet bound. Returns all that is, and the failures that are new.
    pub(super) fn bind(&mut self, window: &Window) -> (Snapshot, Vec<String>) {
        let is_open = |entry: &Entry| !window.is_closed(entry.config.inbound);
        let mut vacated: HashMap<_, _> = (self.sockets)
            .extract_if(|address, (owner, _)| {
                self.entries
                    .get(owner)
                    .filter(|entry| is_open(entry))
                    .is_none_or(|entry| entry.config.binding.address != *address)
            })
            .collect();
        let (mut snapshot, mut faults) = (Snapshot::new(), self.name_servers.bind(window));
        for (name, entry) in self.entries.iter_mut().filter(|(_, entry)| is_open(entry)) {
            let address = &entry.config.binding.address;
            let socket = match (self.sockets.get(address), vacated.remove(address)) {
                (Some((owner, socket)), _) if owner == name => entry.socket(socket.clone()),
                (Some((owner, _)), _) => Err(format!("listener {owner} is there")),
                (None, vacated) => entry.socket(vacated.and_then(|(_, socket)| socket)),
            };
            let reported = entry.unbound.take().is_some();
            match socket {
                Ok(socket) => {
                    self.sockets.insert(address.clone(), (name.clone(), socket.clone()));
                    snapshot.insert(address.clone(), (socket, entry.built.clone()));
                }
                Err(why) => {
                    let fault = format!("listener {name}: cannot listen on {address}: {why}");
                    faults.extend((!reported).then(|| fault.clone()));
                    entry.unbound = Some(fault);
                }
            }
        }
        (snapshot, faults)
    }

    /// A fault for each listener that has no socket.
    pub(super) fn unbound(&self) -> impl Iterator<Item = &str> {
        self.entries.values().filter_map(|entry| entry.unbound.as_deref())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys().chain(self.name_servers.names())
    }

    pub(super) fn names_and_chains(&self) -> impl Iterator<Item = &Name> {
        self.names().chain(self.entries.values().flat_map(Entry::slots).map(|slot| &slot.name))
    }

    pub(super) fn built(&self) -> Vec<(Address, Arc<Listener>)> {
        let entries = self.entries.values();
        entries.map(|entry| (entry.config.binding.address.clone(), entry.built.clone())).collect()
    }

    pub(super) fn listening(&self) -> Vec<Listening> {
        let has_socket = |entry: &&Entry| {
            let socket = self.sockets.get(&entry.config.binding.address);
            socket.is_some_and(|(owner, _)| *owner == entry.config.name)
        };
        let listening = self.entries.values().filter(has_socket).map(Entry::listening);
        listening.chain(self.name_servers.listening()).collect()
    }

    pub(super) fn bound(&self) -> impl Iterator<Item = &Address> {
        self.sockets.keys()
    }

    pub(super) fn warming_until(&self) -> impl Iterator<Item = Instant> {
        self.entries.values().flat_map(Entry::warming_until)
    }

    pub(super) fn needs(&self) -> impl Iterator<Item = &Needs> {
        self.entries.values().map(|entry| &entry.needs)
    }
}

impl Entry {
    fn refresh(&mut self, clusters: &Clusters, store: &mut Store) -> Vec<String> {
        let mut faults = Vec::new();
        self.needs = self.named.clone();
        for slot in self.chains.iter_mut().chain(&mut self.default_chain) {
            faults.extend(
                slot.refresh(clusters, store).map(|fault| format!("chain {} {fault}", slot.name)),
            );
            slot.add_needs(&mut self.needs);
        }
        let logs = self.built.logs.clone();
        self.built = assemble(&self.config, logs, &self.chains, self.default_chain.as_ref());
        faults
    }

    /// The socket that it needs, if any. `existing` is the one that is at its address already.
    fn socket(&self, existing: Option<Arc<Bound>>) -> Result<Option<Arc<Bound>>, String> {
        let binding = &self.config.binding;
        let socket = match existing {
            _ if self.config.intake == Intake::HandOff => return Ok(None),
            Some(socket) => Bound::set_mode(binding).map(|()| socket),
            None => Bound::new(binding).map(Arc::new),
        };
        socket.map(Some).map_err(|error| error.to_string())
    }

    fn warming_until(&self) -> impl Iterator<Item = Instant> {
        self.slots().filter_map(|slot| slot.warming.deadline())
    }

    fn slots(&self) -> impl Iterator<Item = &ChainSlot> {
        self.chains.iter().chain(&self.default_chain)
    }

    fn listening(&self) -> Listening {
        let mut seen = HashSet::new();
        let contexts = self.slots().filter_map(|slot| slot.serving().ok()?.tls.clone());
        let credentials = contexts.map(|tls| tls.settings().credentials());
        Listening {
            name: self.config.name.clone(),
            stat_name: self.config.stat_name.clone(),
            address: self.config.binding.address.clone(),
            credentials: credentials.filter(|it| seen.insert(it.clone())).collect(),
        }
    }
}

fn assemble(
    config: &config::Listener,
    logs: Option<Arc<[AccessLog]>>,
    chains: &[ChainSlot],
    default: Option<&ChainSlot>,
) -> Arc<Listener> {
    let chains = chains.iter().map(|slot| (slot.matches.clone(), slot.serving())).collect();
    Arc::new(Listener {
        name: config.name.clone(),
        inbound: config.inbound,
        exemption: config.exemption,
        dual_stack: config.binding.dual_stack,
        keepalive: config.keepalive,
        inspection: config.inspection.clone(),
        chains: ChainIndex::new(chains, default.map(ChainSlot::serving)),
        logs,
        stats: Stats::new(format!("listener.{}", config.stat_name)),
        http_inspector: config.inspection.http.then(|| Stats::new("http_inspector".into())),
    })
}
