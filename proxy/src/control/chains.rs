//! Decides which version of a chain serves. A fault or a wait never widens access.

use std::sync::Arc;

use super::{Clusters, Needs, Store, Unbuilt, Warming};
use crate::{
    config::{self, ChainEntry, ChainMatch, Guard, Name, RejectedChain, RouteSource},
    gateway,
    http::{self, Router, Telemetry},
    listener::{Chain, Service},
    net::{Cause, Failure},
    policy::{Access, ConnectionLimit},
    tcp,
};

/// One match of a listener. Kuma's chain names repeat, so versions are related by their match.
pub(super) struct ChainSlot {
    pub name: Name,
    pub matches: Arc<ChainMatch>,
    declared: Result<Arc<config::Chain>, RejectedChain>,
    /// What serves, and the version that it was built from.
    serving: Result<(Arc<config::Chain>, Arc<Chain>), Failure>,
    pub warming: Warming,
}

impl ChainSlot {
    /// `listener` names a chain that has no name. Call [`Self::refresh`] before use.
    pub(super) fn new(entry: ChainEntry, listener: &Name, previous: Option<Self>) -> Self {
        let name = if entry.name.is_empty() { listener.clone() } else { entry.name };
        let declared = entry.chain;
        match previous {
            Some(previous) if previous.declared == declared => Self { name, ..previous },
            Some(previous) => Self { name, declared, ..previous },
            None => {
                let serving = Err(refusal(&name, "is not built yet"));
                Self {
                    name,
                    matches: entry.matches,
                    declared,
                    serving,
                    warming: Warming::NotWaiting,
                }
            }
        }
    }

    pub(super) fn serving(&self) -> Result<Arc<Chain>, Failure> {
        self.serving.as_ref().map(|(_, chain)| chain.clone()).map_err(Failure::clone)
    }

    pub(super) fn add_needs(&self, needs: &mut Needs) {
        let serving = self.serving.iter().map(|(config, _)| config);
        self.declared.iter().chain(serving).for_each(|config| needs.add_chain(config));
    }

    /// Returns a fault of the declared version that its translation could not see.
    pub(super) fn refresh(&mut self, clusters: &Clusters, store: &mut Store) -> Option<Unbuilt> {
        let mut warming = std::mem::take(&mut self.warming);
        let declared = match &self.declared {
            Ok(declared) => declared.clone(),
            Err(rejected) => {
                self.keep_last_good(rejected.guard.as_deref().cloned(), "was rejected", store);
                return None;
            }
        };
        let built = self.build(&declared, store);
        let missing = match &built {
            Ok(chain) => self.warming_cluster(chain, clusters),
            Err(fault @ Unbuilt::Invalid(_)) => {
                self.keep_last_good(Some(declared.guard()), &fault.to_string(), store);
                return built.err();
            }
            Err(_) => true,
        };
        if missing {
            let has_time = warming.wait();
            self.warming = warming;
            if has_time && self.serve(self.stand_in(&declared, store), store) {
                return None;
            }
        }
        self.serving = built
            .map(|chain| (declared, chain))
            .map_err(|why| refusal(&self.name, &why.to_string()));
        None
    }

    /// Whether switching to `chain` now would fail calls that the version in service completes.
    fn warming_cluster(&self, chain: &Arc<Chain>, clusters: &Clusters) -> bool {
        let switches = self.serving.as_ref().is_ok_and(|(_, current)| !Arc::ptr_eq(current, chain));
        switches && chain.service.clusters().into_iter().any(|name| clusters.is_warming(name))
    }

    /// Only if the rejected version would have let in the same callers.
    fn keep_last_good(&mut self, guard: Option<Guard>, why: &str, store: &mut Store) {
        let last_good = self.serving.as_ref().ok().map(|(config, _)| config.clone());
        if !self.serve(last_good.filter(|config| Some(config.guard()) == guard), store) {
            self.serving = Err(refusal(&self.name, why));
        }
    }

    /// The version in service, under the access rules of the one that waits.
    fn stand_in(&self, waiting: &config::Chain, store: &Store) -> Option<Arc<config::Chain>> {
        let (current, _) = self.serving.as_ref().ok()?;
        let mut stand_in = config::Chain { access: waiting.access.clone(), ..(**current).clone() };
        match (&mut stand_in.service, &waiting.service) {
            (config::Service::Http(old), config::Service::Http(new)) => {
                let old = Arc::make_mut(old);
                (old.access, old.path) = (new.access.clone(), new.path)
            }
            (config::Service::Tcp(_), config::Service::Tcp(_)) => {}
            _ => return None,
        }
        match (&mut stand_in.tls, &waiting.tls) {
            (Some(old), Some(new)) => {
                let old_secret = old.validation.take().and_then(|validation| validation.secret);
                (old.validation, old.require_client_certificate) =
                    (new.validation.clone(), new.require_client_certificate);
                // A CA that is only being renamed is trusted under its old name until it arrives.
                let secret =
                    old.validation.as_mut().and_then(|validation| validation.secret.as_mut());
                if let Some(secret) = secret.filter(|secret| !store.secrets.contains(secret)) {
                    *secret = old_secret?;
                }
            }
            (None, None) => {}
            _ => return None,
        }
        Some(if stand_in == **current { current.clone() } else { Arc::new(stand_in) })
    }

    /// Returns whether there was a version, and it could be built.
    fn serve(&mut self, config: Option<Arc<config::Chain>>, store: &mut Store) -> bool {
        let built = config.and_then(|config| Some((self.build(&config, store).ok()?, config)));
        built.map(|(chain, config)| self.serving = Ok((config, chain))).is_some()
    }

    /// Whatever is unchanged stays the same object, so its connections need no second look.
    fn build(&self, config: &Arc<config::Chain>, store: &mut Store) -> Result<Arc<Chain>, Unbuilt> {
        let tls = config.tls.as_ref().map(|tls| store.secrets.server(tls)).transpose()?;
        let current = self.serving.as_ref().ok();
        let current = current
            .filter(|(version, chain)| Arc::ptr_eq(version, config) && chain.name == self.name);
        let current = current.map(|(_, chain)| chain);
        let service = self.service(config, current.map(|chain| &chain.service), store)?;
        if let Some(current) = current
            && current.tls.as_ref().map(Arc::as_ptr) == tls.as_ref().map(Arc::as_ptr)
            && current.service.is(&service)
        {
            return Ok(current.clone());
        }
        let new_limits = || config.limits.iter().map(ConnectionLimit::new).collect();
        Ok(Arc::new(Chain {
            name: self.name.clone(),
            matches: self.matches.clone(),
            tls,
            handshake_timeout: config.handshake_timeout,
            limits: current.map_or_else(new_limits, |chain| chain.limits.clone()),
            access: Access::new(&config.access, ""),
            service,
        }))
    }

    /// `current` was built from the same `config`.
    fn service(
        &self,
        config: &config::Chain,
        current: Option<&Service>,
        store: &mut Store,
    ) -> Result<Service, Unbuilt> {
        let http = match (&config.service, current) {
            (config::Service::Tcp(_), Some(current)) => return Ok(current.clone()),
            (config::Service::Tcp(tcp), None) => {
                let logs = store.sinks.logs(&tcp.logs, &mut store.slots);
                return Ok(Service::Tcp(Arc::new(tcp::Service::new(tcp, logs, &mut store.slots))));
            }
            (config::Service::Gateway(gateway), _) => {
                return Ok(Service::Gateway(self.gateway(gateway, current, store)));
            }
            (config::Service::Http(http), _) => http,
        };
        let router = match (&http.routes, current) {
            (RouteSource::Inline(_), Some(current)) => return Ok(current.clone()),
            (RouteSource::Inline(table), None) => Arc::new(Router::new(table, &mut store.slots)),
            (RouteSource::Named(name), _) => store
                .routers
                .get(name)
                .cloned()
                .ok_or_else(|| Unbuilt::Waiting { kind: "the routes", name: name.clone() })?,
        };
        Ok(Service::Http(match current {
            Some(Service::Http(current)) if Arc::ptr_eq(&current.router, &router) => {
                current.clone()
            }
            _ => Arc::new(http::Service::new(
                self.name.clone(),
                http.clone(),
                router,
                telemetry(http, store),
            )),
        }))
    }

    fn gateway(
        &self,
        config: &config::Gateway,
        current: Option<&Service>,
        store: &mut Store,
    ) -> Arc<gateway::Service> {
        let (name, directory) = (self.name.clone(), store.directory.clone());
        let (http, tcp) = match current {
            Some(Service::Gateway(current)) if Arc::ptr_eq(&current.directory, &directory) => {
                return current.clone();
            }
            Some(Service::Gateway(current)) => (current.http.clone(), current.tcp.clone()),
            _ => {
                let telemetry = telemetry(&config.http, store);
                let options = Arc::new(config.http.clone());
                let http = http::Service::new(name.clone(), options, Arc::default(), telemetry);
                let logs = store.sinks.logs(&config.tcp.logs, &mut store.slots);
                (Arc::new(http), Arc::new(tcp::Service::new(&config.tcp, logs, &mut store.slots)))
            }
        };
        let (only, broker, port) = (config.only.clone(), config.broker, config.port);
        Arc::new(gateway::Service {
            name,
            directory,
            only,
            broker,
            port,
            is_on_loopback: config.is_on_loopback,
            http,
            tcp,
        })
    }
}

fn telemetry(config: &config::Http, store: &mut Store) -> Telemetry {
    let Store { sinks, slots, .. } = store;
    let logs = sinks.logs(&config.logs, slots);
    let tracer = config.tracing.as_ref().map(|it| sinks.tracer(it, &config.stat_name, slots));
    Telemetry { logs, tracer }
}

fn refusal(chain: &Name, why: &str) -> Failure {
    Failure::new(Cause::Misconfigured, format!("the chain {why}")).of(chain)
}
