//! A cluster at run time. Its names are looked up when a call needs them, and never while idle.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Host,
    breakers::Breakers,
    host::Link,
    members::{Answers, Members, Roster},
    report::ClusterReport,
};
use crate::{
    config::{self, Assignment, Labels, Limits, Name},
    dns::Resolver,
    net::{Cause, Failure},
    observe::{ClusterStats, Stats},
    tls::{ClientContext, ClientSettings},
};

/// For this long after its answers expire, a cluster's calls go ahead while it looks them up
/// again. A busy cluster therefore never waits for DNS.
const GRACE: Duration = Duration::from_secs(1);

/// How long calls wait for a slow name before they make do with the hosts that are known.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Cluster {
    name: Name,
    stat_name: Name,
    limits: Limits,
    members: Members,
    /// One for each transport, and then one for plaintext.
    links: Vec<Arc<Link>>,
    breakers: Arc<Breakers>,
    stats: Stats<ClusterStats>,
    connect_timeout: Duration,
    resolver: Resolver,
    view: ArcSwap<View>,
    refreshing: AtomicBool,
    refreshed: Notify,
}

struct View {
    roster: Roster,
    answers: Answers,
    freshness: Freshness,
}

#[derive(Clone, Copy)]
enum Freshness {
    Unresolved,
    Until(Instant),
    /// There are no names, or the lookup in progress will replace this view.
    Current,
}

impl Cluster {
    /// `tls` has the settings of each of `config.transports`. What is unchanged since `previous`
    /// keeps its connections, sessions and counts.
    pub(crate) fn new(
        config: &config::Cluster,
        assignment: &Assignment,
        tls: Vec<Option<ClientSettings>>,
        resolver: &Resolver,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let stats = Stats::<ClusterStats>::new(format!("cluster.{}", config.stat_name));
        let breakers = previous.map_or_else(Arc::default, |previous| previous.breakers.clone());
        breakers.set_limits(config.limits);

        let old_links = previous.map_or(&[][..], |previous| &previous.links);
        let links = tls.into_iter().chain([None]).map(|tls| {
            let unchanged = old_links.iter().find(|old| {
                old.tls.as_ref().map(ClientContext::settings) == tls.as_ref()
                    && (old.connect_timeout, old.keepalive)
                        == (config.connect_timeout, config.keepalive)
                    && (&old.http, &old.stats) == (&config.http, &stats)
            });
            unchanged.cloned().unwrap_or_else(|| {
                Arc::new(Link {
                    cluster: config.name.clone(),
                    tls: tls.map(ClientContext::new),
                    connect_timeout: config.connect_timeout,
                    keepalive: config.keepalive,
                    http: config.http.clone(),
                    stats: stats.clone(),
                    breakers: breakers.clone(),
                })
            })
        });
        let links: Vec<_> = links.collect();
        let endpoints = assignment.endpoints.iter().filter_map(|endpoint| {
            let has = |(key, value)| endpoint.transport_labels.get(key) == Some(value);
            let fitting =
                config.transports.iter().position(|transport| transport.when.iter().all(has));
            Some((endpoint.clone(), links.get(fitting.unwrap_or(config.transports.len()))?.clone()))
        });
        let members = Members {
            endpoints: endpoints.collect(),
            overprovisioning: assignment.overprovisioning,
            balancing: config.balancing.clone(),
            dns: config.dns.clone(),
        };

        let old = previous.map(|previous| previous.view.load_full());
        let answers = members.names().filter_map(|name| {
            let answer = old.as_ref()?.answers.get(&name)?.clone();
            Some((name, answer))
        });
        let answers = answers.collect();
        let roster = members.roster(&answers, old.as_ref().map_or(&[], |old| &old.roster.hosts));
        let freshness =
            members.names().next().map_or(Freshness::Current, |_| Freshness::Unresolved);
        count_members(&stats, &roster);
        Arc::new(Self {
            name: config.name.clone(),
            stat_name: config.stat_name.clone(),
            limits: config.limits,
            members,
            links,
            breakers,
            stats,
            connect_timeout: config.connect_timeout,
            resolver: resolver.clone(),
            view: ArcSwap::from_pointee(View { roster, answers, freshness }),
            refreshing: AtomicBool::new(false),
            refreshed: Notify::new(),
        })
    }

    /// Causes no DNS query.
    pub(crate) fn report(&self) -> ClusterReport {
        let view = self.view.load();
        let has_hosts =
            |name: &_| view.answers.get(name).is_some_and(|answer| answer.found.is_ok());
        let contexts = self.links.iter().filter_map(|link| link.tls.as_ref());
        ClusterReport {
            name: self.name.clone(),
            stat_name: self.stat_name.clone(),
            limits: self.limits,
            tls: contexts.map(|context| context.settings().clone()).collect(),
            hosts: view.roster.reports.clone(),
            unresolved: self.members.names().filter(|name| !has_hosts(name)).collect(),
            dns_failure: view.roster.dns_failure.clone(),
        }
    }

    pub(crate) async fn pick(self: &Arc<Self>, subset: &Labels) -> Result<Arc<Host>, Failure> {
        let picked = {
            let view = self.view.load();
            self.is_usable(&view).then(|| view.pick(subset))
        };
        let picked = match picked {
            Some(picked) => picked,
            None => Box::pin(self.pick_after_lookup(subset)).await,
        };
        picked.map_err(|failure| {
            self.stats.upstream_cx_none_healthy.inc();
            failure.of(&self.name)
        })
    }

    /// Starts a refresh if one is due.
    fn is_usable(self: &Arc<Self>, view: &View) -> bool {
        let usable = match view.freshness {
            Freshness::Current => return true,
            Freshness::Unresolved => false,
            Freshness::Until(expiry) => match Instant::now().checked_duration_since(expiry) {
                None => return true,
                Some(overdue) => overdue < GRACE && !view.roster.hosts.is_empty(),
            },
        };
        if !self.refreshing.swap(true, SeqCst) {
            self.resolver.spawn(self.clone().refresh());
        }
        usable
    }

    async fn pick_after_lookup(self: &Arc<Self>, subset: &Labels) -> Result<Arc<Host>, Failure> {
        let refreshed = self.refreshed.notified();
        if !self.is_usable(&self.view.load_full())
            && timeout(self.connect_timeout, refreshed).await.is_err()
        {
            let names: Vec<_> = self.members.names().map(|(name, _)| name).collect();
            let detail =
                format!("{}: no answer within {:?}", names.join(", "), self.connect_timeout);
            return self
                .view
                .load()
                .pick(subset)
                .map_err(|_| Failure::new(Cause::DnsTimeout, detail));
        }
        self.view.load().pick(subset)
    }

    async fn refresh(self: Arc<Self>) {
        self.stats.update_attempt.inc();
        let mut answers = self.view.load().answers.clone();
        let names: HashSet<_> = self.members.names().collect();
        // A name that failed last time holds nobody up.
        let mut awaited = names.clone();
        awaited.retain(|name| answers.get(name).is_none_or(|answer| answer.found.is_ok()));
        let (resolver, options) = (&self.resolver, &self.members.dns);
        let lookups = names
            .iter()
            .map(|name| async move { (name, resolver.resolve(&name.0, name.1, options).await) });
        let mut lookups: FuturesUnordered<_> = lookups.collect();

        // Publishing at the first answer would send calls to a backup whose name resolved sooner.
        let patience_ends = Instant::now() + PATIENCE.min(self.connect_timeout / 2);
        while !lookups.is_empty() {
            let next = if awaited.is_empty() {
                self.publish_meanwhile(&answers);
                lookups.next().await
            } else {
                timeout_at(patience_ends, lookups.next()).await.unwrap_or_default()
            };
            match next {
                Some((name, answer)) => {
                    awaited.remove(name);
                    answers.insert(name.clone(), answer);
                }
                None => awaited.clear(),
            }
        }

        let expiry = answers.values().map(|answer| answer.expires).min();
        let view = self.view_of(answers, expiry.map_or(Freshness::Current, Freshness::Until));
        match view.roster.dns_failure {
            Some(_) => self.stats.update_failure.inc(),
            None => self.stats.update_success.inc(),
        }
        self.refreshing.store(false, SeqCst);
        self.publish(view);
    }

    fn publish_meanwhile(&self, answers: &Answers) {
        let view = self.view_of(answers.clone(), Freshness::Current);
        if !view.roster.hosts.is_empty() {
            self.publish(view);
        }
    }

    fn view_of(&self, answers: Answers, freshness: Freshness) -> View {
        View {
            roster: self.members.roster(&answers, &self.view.load().roster.hosts),
            answers,
            freshness,
        }
    }

    fn publish(&self, view: View) {
        count_members(&self.stats, &view.roster);
        self.view.store(Arc::new(view));
        self.refreshed.notify_waiters();
    }
}

impl View {
    fn pick(&self, subset: &Labels) -> Result<Arc<Host>, Failure> {
        let Roster { balancer, hosts, dns_failure, .. } = &self.roster;
        balancer.pick(subset).cloned().ok_or_else(|| match dns_failure {
            Some(failure) => failure.clone(),
            None if hosts.is_empty() => {
                Failure::new(Cause::NoEndpoint, "the cluster has no endpoints")
            }
            None if subset.is_empty() => Failure::new(Cause::NoEndpoint, "no endpoint is healthy"),
            None => Failure::new(
                Cause::NoEndpoint,
                format!("no healthy endpoint has the labels {subset:?}"),
            ),
        })
    }
}

fn count_members(stats: &ClusterStats, roster: &Roster) {
    stats.membership_total.set(roster.hosts.len());
    stats.membership_healthy.set(roster.healthy);
}
