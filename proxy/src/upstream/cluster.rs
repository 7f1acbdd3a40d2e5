//! A cluster at run time: its hosts as they stand now, and the choice of one for a call.

mod children;
mod lookup;
mod monitor;
mod on_demand;
mod reselect;
mod survey;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

pub(crate) use self::on_demand::Aim;
pub(crate) use self::reselect::{RetryPermit, Tried};
pub(crate) use self::survey::{Place, Prospect};
use self::{lookup::Freshness, monitor::Monitor, on_demand::Template};
use super::{
    Host, Parent,
    breakers::Breakers,
    gauges::Gauges,
    health::Sensors,
    link::Link,
    members::{Answers, Members, Roster},
    report::{ClusterReport, HostReport, Traffic},
};
use crate::{
    config::{self, Assignment, Labels, Limits, Monitoring, Name},
    dns::Resolver,
    net::{Cause, Failure},
    observe::{ClusterStats, Stats},
    tls::{ClientContext, ClientSettings},
};

/// How long calls wait for a slow name, or a slow first health check, before they make do with
/// the hosts that are known.
const PATIENCE: Duration = Duration::from_millis(500);

const REPORTED_CHILDREN: usize = 100;

pub(crate) struct Cluster {
    name: Name,
    stat_name: Name,
    limits: Limits,
    members: Members,
    /// One for each transport, and then those that are plaintext or go around the parent.
    links: Vec<Arc<Link>>,
    template: Option<Box<Template>>,
    breakers: Arc<Breakers>,
    /// The child of a template has none, and sets no other gauge either.
    gauges: Option<Gauges>,
    sensors: Arc<Sensors>,
    monitoring: Monitoring,
    monitor: Option<Monitor>,
    stats: Stats<ClusterStats>,
    connect_timeout: Duration,
    resolver: Resolver,
    view: ArcSwap<View>,
    refreshing: AtomicBool,
    /// Told of each view that a lookup brings.
    refreshed: Notify,
    /// Told of every view.
    published: Notify,
}

struct View {
    roster: Arc<Roster>,
    answers: Answers,
    freshness: Freshness,
    /// Until when calls wait for the first health checks.
    checked_by: Option<Instant>,
}

impl Cluster {
    /// `tls` has the settings of each of `config.transports`. What is unchanged since `previous`
    /// keeps its connections, sessions, counts and health.
    pub(crate) fn new(
        config: &config::Cluster,
        assignment: &Assignment,
        tls: Vec<Option<ClientSettings>>,
        parent: Option<Arc<Parent>>,
        resolver: &Resolver,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let stats = Stats::<ClusterStats>::new(format!("cluster.{}", config.stat_name));
        let breakers = previous.map_or_else(Arc::default, |previous| previous.breakers.clone());
        breakers.set_limits(config.limits);
        let sensors = previous.map_or_else(Arc::<Sensors>::default, |old| old.sensors.clone());
        sensors.configure(config);

        let old_links = previous.map_or(&[][..], |previous| &previous.links);
        let guard = Arc::new(config.guard.clone());
        let link = |transport: Option<&config::Transport>, tls: Option<ClientSettings>| Link {
            cluster: config.name.clone(),
            tls: tls.map(ClientContext::new),
            called_name: transport.map(|to| to.called_name).unwrap_or_default(),
            starttls: transport.and_then(|to| to.starttls),
            parent: parent.clone(),
            connect_timeout: config.connect_timeout,
            keepalive: config.keepalive,
            source: config.source.clone(),
            guard: guard.clone().into(),
            http: config.http.clone(),
            stats: stats.clone(),
            breakers: breakers.clone(),
            sensors: sensors.clone(),
        };
        let links = config.transports.iter().zip(tls);
        let mut links =
            Vec::from_iter(links.map(|(to, tls)| link(Some(to), tls).or_existing(old_links)));
        let mut plaintext = None;
        let endpoints = assignment.endpoints.iter().filter_map(|endpoint| {
            let has = |(key, value)| endpoint.transport_labels.get(key) == Some(value);
            let fitting =
                config.transports.iter().position(|transport| transport.when.iter().all(has));
            let mut link = match fitting {
                Some(at) => links.get(at)?,
                None => {
                    plaintext.get_or_insert_with(|| link(None, None).among(&mut links, old_links))
                }
            }
            .clone();
            if link.is_bypassed_by(&endpoint.location) {
                let like = link.with(link.tls_settings().cloned(), guard.clone());
                link = Link { parent: None, ..like }.among(&mut links, old_links);
            }
            Some((endpoint.clone(), link))
        });
        let members = Members {
            endpoints: endpoints.collect(),
            overprovisioning: assignment.overprovisioning,
            balancing: config.balancing.clone(),
            dns: config.dns.clone(),
            guard,
            checked: config.monitoring.check.is_some(),
            elders: Default::default(),
            stats: Stats::new(format!("cluster.{}", config.stat_name)),
        };

        let view = View::first(&members, previous, config.connect_timeout);
        members.count(&view.roster);
        let monitor = previous.and_then(|previous| previous.monitor.clone()).or_else(|| {
            (config.monitoring != Monitoring::default()).then(|| Monitor::start(sensors.clone()))
        });
        let cluster = Arc::new(Self {
            name: config.name.clone(),
            stat_name: config.stat_name.clone(),
            limits: config.limits,
            template: Template::of(&members),
            members,
            links,
            gauges: Some(Gauges::new(&config.stat_name, &breakers, config.limits)),
            breakers,
            sensors,
            monitoring: config.monitoring.clone(),
            monitor,
            stats,
            connect_timeout: config.connect_timeout,
            resolver: resolver.clone(),
            view: ArcSwap::from_pointee(view),
            refreshing: AtomicBool::new(false),
            refreshed: Notify::new(),
            published: Notify::new(),
        });
        cluster.monitor.iter().for_each(|monitor| monitor.follow(&cluster));
        previous.into_iter().for_each(|previous| cluster.adopt_children(previous));
        cluster
    }

    /// Causes no DNS query. A template's has the hosts of its children, up to a limit.
    pub(crate) fn report(&self) -> ClusterReport {
        let mut report = self.own_report();
        for child in self.children().take(REPORTED_CHILDREN).map(|child| child.own_report()) {
            for host in child.hosts {
                let is_same = |known: &HostReport| {
                    (&known.address, &known.hostname) == (&host.address, &host.hostname)
                };
                if !report.hosts.iter().any(is_same) {
                    report.hosts.push(host);
                }
            }
            report.answers.extend(child.answers);
            report.dns_failure = report.dns_failure.or(child.dns_failure);
        }
        report.answers.sort_by(|(a, _), (b, _)| a.cmp(b));
        report.answers.dedup_by(|(a, _), (b, _)| a == b);
        report
    }

    fn own_report(&self) -> ClusterReport {
        let view = self.view.load();
        let has_hosts =
            |name: &_| view.answers.get(name).is_some_and(|answer| answer.found.is_ok());
        let used = || self.members.endpoints.iter().map(|(_, link)| link);
        let contexts = self.links.iter().filter_map(|link| link.tls.as_ref());
        ClusterReport {
            name: self.name.clone(),
            stat_name: self.stat_name.clone(),
            limits: self.limits,
            tls: contexts.map(|context| context.settings().clone()).collect(),
            hosts: view.roster.reports.clone(),
            unresolved: self.members.names().filter(|name| !has_hosts(name)).collect(),
            answers: view.answers.clone().into_iter().collect(),
            dns_failure: view.roster.dns_failure.clone(),
            refusal: view.roster.refusals.first().map(|(_, failure)| failure.clone()),
            is_template: self.is_template(),
            has_plaintext: used().any(|link| link.tls.is_none()),
            via: used().find_map(|link| link.parent.as_ref()).map(|parent| parent.url().clone()),
            starttls: used().filter_map(|link| link.starttls).collect(),
            traffic: Traffic::of(&self.stats),
        }
    }

    /// Whether a pick makes use of a hash.
    pub(super) fn hashes(&self) -> bool {
        self.members.balancing.algorithm.hashes()
    }

    pub(crate) fn stats(&self) -> &ClusterStats {
        &self.stats
    }

    /// Without a `hash`, the balancers that go by one pick at random.
    pub(crate) async fn pick(
        self: &Arc<Self>,
        subset: &Labels,
        hash: Option<u64>,
    ) -> Result<Arc<Host>, Failure> {
        let hash = hash.filter(|_| self.hashes());
        let picked = {
            let view = self.view.load();
            (self.is_usable(&view) && view.awaits_checks().is_none())
                .then(|| view.pick(subset, hash))
        };
        let picked = match picked {
            Some(picked) => picked,
            None => Box::pin(self.pick_when_settled(subset, hash)).await,
        };
        picked.map_err(|failure| {
            self.stats.upstream_cx_none_healthy.inc();
            failure.of(&self.name)
        })
    }

    async fn pick_when_settled(
        self: &Arc<Self>,
        subset: &Labels,
        hash: Option<u64>,
    ) -> Result<Arc<Host>, Failure> {
        let latest = Instant::now() + self.connect_timeout;
        let lookup = self.await_lookup().await;
        loop {
            let published = self.published.notified();
            let Some(due) = self.view.load().awaits_checks() else { break };
            if timeout_at(due.min(latest), published).await.is_err() {
                break;
            }
        }
        self.view.load().pick(subset, hash).map_err(|failure| lookup.err().unwrap_or(failure))
    }

    fn view_of(&self, answers: Answers, freshness: Freshness) -> View {
        let roster = self.members.roster(&answers, Some(&self.view.load().roster));
        View::new(Arc::new(roster), answers, freshness, self.connect_timeout)
    }

    fn publish(&self, view: View) {
        if self.gauges.is_some() {
            self.members.count(&view.roster);
        }
        self.view.store(Arc::new(view));
        self.inform_children();
        self.published.notify_waiters();
        self.sensors.stirred.notify_one();
    }
}

impl View {
    /// Takes over the answers and the hosts of the cluster's `previous` version.
    fn first(members: &Members, previous: Option<&Cluster>, connect_timeout: Duration) -> Self {
        let old = previous.map(|previous| previous.view.load_full());
        let answers = members.names().filter_map(|name| {
            let answer = old.as_ref()?.answers.get(&name)?.clone();
            Some((name, answer))
        });
        let answers = answers.collect();
        let roster = members.roster(&answers, old.as_ref().map(|old| &*old.roster));
        let freshness =
            members.names().next().map_or(Freshness::Current, |_| Freshness::Unresolved);
        Self::new(Arc::new(roster), answers, freshness, connect_timeout)
    }

    /// Envoy keeps a new cluster out of service until its hosts are checked. Here its calls wait:
    /// briefly if some host is already known to be healthy, and otherwise as long as for a connection.
    fn new(
        roster: Arc<Roster>,
        answers: Answers,
        freshness: Freshness,
        connect_timeout: Duration,
    ) -> Self {
        let births = || roster.hosts.iter().map(|host| host.vitals.born);
        let pending =
            births().zip(&roster.reports).filter(|(_, report)| report.health.pending_active_check);
        let checked_by =
            pending.map(|(born, _)| born).max().and_then(|newest| match roster.healthy() {
                0 => Some(newest + connect_timeout),
                _ => births().min().map(|oldest| oldest + PATIENCE),
            });
        Self { roster, answers, freshness, checked_by }
    }

    fn awaits_checks(&self) -> Option<Instant> {
        self.checked_by.filter(|due| Instant::now() < *due)
    }

    fn pick(&self, subset: &Labels, hash: Option<u64>) -> Result<Arc<Host>, Failure> {
        let Roster { balancer, hosts, dns_failure, .. } = &*self.roster;
        let load = |at: usize| hosts.get(at).map_or(0, |host| host.vitals.load());
        let picked = balancer.pick(subset, hash, load).and_then(|at| hosts.get(at));
        picked.cloned().ok_or_else(|| match self.roster.refusal(subset).or(dns_failure.as_ref()) {
            Some(failure) => failure.clone(),
            None if hosts.is_empty() => {
                Failure::new(Cause::NoEndpoint, "the cluster has no endpoints")
            }
            // Labels of the proxy's own making would tell an operator nothing.
            None if subset.keys().all(|key| key.starts_with("postern/")) => {
                Failure::new(Cause::NoEndpoint, "too few endpoints are healthy")
            }
            None => Failure::new(
                Cause::NoEndpoint,
                format!("no healthy endpoint has the labels {subset:?}"),
            ),
        })
    }
}
