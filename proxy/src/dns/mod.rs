//! Turns an endpoint's name into places to dial. Lookups run on the control thread, on demand.

mod answer;
mod cache;
mod client;
mod entry;
mod servers;
mod table;
#[cfg(test)]
mod tests;
mod trace;

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::future::{Either, join_all, select};
use hickory_resolver::proto::rr::{
    RData,
    RecordType::{self, A, AAAA, SRV},
};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};

pub(crate) use self::{
    answer::{Answer, Standing},
    servers::Servers,
    trace::Record,
};
use self::{
    cache::Cache,
    client::{Client, Reply},
    entry::{Entry, LONGEST_TTL, RETRY_AFTER},
};
use crate::{
    config::{DnsOptions, Family, srv_domain},
    net::{Cause, Failure},
};

/// How long one family's addresses wait for the other's. Some resolvers never answer for AAAA.
const OTHER_FAMILY_WAIT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Resolver {
    cache: Arc<Cache>,
    runtime: Handle,
}

/// One host that a name stands for. An SRV name may stand for several.
#[derive(Clone)]
pub(crate) struct Target {
    pub name: String,
    pub addresses: Vec<SocketAddr>,
    pub priority: u16,
    pub weight: u16,
}

/// The types of record that a lookup is after.
#[derive(Clone, Copy)]
enum Wanted {
    Only(RecordType),
    /// The second only if there is none of the first.
    Preferring(RecordType, RecordType),
    BothFamilies,
}

impl Resolver {
    /// Lookups will run on the current thread. With no `servers`, the system's are used.
    pub(crate) fn new(servers: &[SocketAddr]) -> Self {
        Self { cache: Arc::new(Cache::new(servers)), runtime: Handle::current() }
    }

    /// Runs a task that calls [`Self::resolve`], from any thread.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub(crate) async fn resolve(
        &self,
        name: &str,
        port: u16,
        options: &DnsOptions,
    ) -> Answer<Target> {
        match srv_domain(name) {
            Some(_) => self.service(name, options).await,
            None => self.host(name, port, options).await,
        }
    }

    async fn service(&self, name: &str, options: &DnsOptions) -> Answer<Target> {
        let records = self.search(name, Wanted::Only(SRV), options).await;
        let found = match &records.found {
            Ok(found) => found,
            Err(failure) => return records.with(Err(failure.clone())),
        };
        let offers = found.iter().filter_map(|record| match record {
            RData::SRV(offer) if !offer.target.is_root() => Some(offer),
            _ => None,
        });
        let hosts = offers.map(|offer| async move {
            let mut host = self.host(&offer.target.to_ascii(), offer.port, options).await;
            for target in host.found.iter_mut().flatten() {
                (target.priority, target.weight) = (offer.priority, offer.weight);
            }
            host
        });
        match join_all(hosts).await.into_iter().reduce(Answer::merge) {
            Some(hosts) => hosts.resting_on(&records),
            None => {
                let why =
                    Failure::new(Cause::DnsError, format!("{name}: the service is not offered"));
                Answer { standing: Standing::Withdrawn, ..records.with(Err(why)) }
            }
        }
    }

    async fn host(&self, name: &str, port: u16, options: &DnsOptions) -> Answer<Target> {
        let wanted = Wanted::of(options.family);
        let records = match self.cache.client().map(|client| listed(&client, name, wanted)) {
            Ok(Some(listed)) => {
                Entry::after(None, Reply::Records(listed, LONGEST_TTL)).answer(options)
            }
            Ok(None) => self.search(name, wanted, options).await,
            Err(failure) => Entry::after(None, Reply::NoVerdict(failure)).answer(options),
        };
        records.with(records.found.clone().map(|records| {
            let ips = records.iter().filter_map(RData::ip_addr);
            let addresses = interleave(ips).map(|ip| SocketAddr::new(ip, port)).collect();
            let name = name.trim_end_matches('.').to_owned();
            vec![Target { name, addresses, priority: 0, weight: 1 }]
        }))
    }

    async fn search(&self, name: &str, wanted: Wanted, options: &DnsOptions) -> Answer<RData> {
        match self.cache.client().map(|client| client.candidates(name, options)) {
            Ok(candidates) => self.search_among(name, &candidates, wanted, options).await,
            Err(failure) => Entry::after(None, Reply::NoVerdict(failure)).answer(options),
        }
    }

    async fn search_among(
        &self,
        name: &str,
        candidates: &[String],
        wanted: Wanted,
        options: &DnsOptions,
    ) -> Answer<RData> {
        let answer = self.first_found(name, candidates, wanted, options).await;
        // The misses lead the next lookup to this answer, so they must last as long.
        for kind in wanted.kinds() {
            candidates.iter().for_each(|it| self.cache.keep_for(&answer, it, kind, options));
        }
        answer
    }

    /// Tries each search domain until one has the name. A resolver's failure ends the search, since
    /// going on could find another host than the one that was meant.
    async fn first_found(
        &self,
        name: &str,
        candidates: &[String],
        wanted: Wanted,
        options: &DnsOptions,
    ) -> Answer<RData> {
        if let Some(known) = self.last_found(candidates, wanted, options) {
            let answer = self.records(known, wanted, options).await;
            if !answer.is_withdrawn() {
                return answer;
            }
        }
        let mut soonest = Instant::now() + LONGEST_TTL;
        for candidate in candidates {
            match self.records(candidate, wanted, options).await {
                miss if miss.is_withdrawn() => soonest = soonest.min(miss.expires),
                answer => return answer,
            }
        }
        // This is in the cache by now, and its failure has the name as it was written.
        let as_written = name.trim_end_matches('.').to_ascii_lowercase();
        Answer { expires: soonest, ..self.records(&as_written, wanted, options).await }
    }

    /// Where the last search ended. While that answers, the misses before it are not asked again.
    fn last_found<'a>(
        &self,
        candidates: &'a [String],
        wanted: Wanted,
        options: &DnsOptions,
    ) -> Option<&'a str> {
        for candidate in candidates {
            let last = wanted.kinds().into_iter().map(|it| self.cache.last(candidate, it, options));
            let last: Vec<_> = last.flatten().collect();
            if last.iter().any(|answer| answer.found.is_ok()) {
                return Some(candidate);
            }
            if !last.iter().any(Answer::is_withdrawn) {
                break;
            }
        }
        None
    }

    /// If neither family has an address, the failure is IPv4's, which resolvers get right more often.
    async fn records(&self, name: &str, wanted: Wanted, options: &DnsOptions) -> Answer<RData> {
        let get = |kind| self.cache.get(name, kind, options);
        let (kind, first, second) = match wanted {
            Wanted::Only(kind) => return get(kind).await,
            Wanted::Preferring(kind, other) => match get(kind).await {
                first if first.found.is_ok() => return first,
                first => (kind, first, get(other).await),
            },
            Wanted::BothFamilies => {
                let (v4, v6) = (pin!(get(A)), pin!(get(AAAA)));
                let (kind, first, other, second) = match select(v4, v6).await {
                    Either::Left((first, second)) => (A, first, AAAA, second),
                    Either::Right((first, second)) => (AAAA, first, A, second),
                };
                if first.found.is_ok() {
                    return joined(first, second, self.cache.last(name, other, options)).await;
                }
                (kind, first, second.await)
            }
        };
        if kind == A { first.merge(second) } else { second.merge(first) }
    }
}

/// If `/etc/hosts` has a name, DNS adds nothing to it, not even the other family.
fn listed(client: &Client, name: &str, wanted: Wanted) -> Option<Vec<RData>> {
    let lists = wanted.kinds().into_iter().map(|kind| client.listed(name, kind));
    let mut lists = lists.filter(|list| !list.is_empty());
    match wanted {
        Wanted::BothFamilies => lists.reduce(|first, second| [first, second].concat()),
        _ => lists.next(),
    }
}

/// Adds the other family's addresses if they come soon, and otherwise those that it `last` had.
async fn joined(
    first: Answer<RData>,
    second: impl Future<Output = Answer<RData>>,
    last: Option<Answer<RData>>,
) -> Answer<RData> {
    let wait = match last.as_ref().map(|last| &last.standing) {
        Some(Standing::Stale(_) | Standing::Unanswered) => Duration::ZERO,
        _ => OTHER_FAMILY_WAIT,
    };
    if let Ok(second) = timeout(wait, second).await {
        return first.merge(second);
    }
    // The late reply may have the only addresses that can be reached.
    let expires = first.expires.min(Instant::now() + RETRY_AFTER);
    Answer {
        expires,
        ..last.into_iter().filter(|last| !last.has_lapsed()).fold(first, Answer::merge)
    }
}

impl Wanted {
    fn of(family: Family) -> Self {
        match family {
            Family::V4Only => Self::Only(A),
            Family::V6Only => Self::Only(AAAA),
            Family::V4Preferred => Self::Preferring(A, AAAA),
            Family::V6Preferred => Self::Preferring(AAAA, A),
            Family::Both => Self::BothFamilies,
        }
    }

    fn kinds(self) -> Vec<RecordType> {
        match self {
            Self::Only(kind) => vec![kind],
            Self::Preferring(first, second) => vec![first, second],
            Self::BothFamilies => vec![A, AAAA],
        }
    }
}

/// Alternates families, so that a dead one delays a connection only once. IPv4 leads, since many
/// clusters have no IPv6 route to the internet.
fn interleave(ips: impl Iterator<Item = IpAddr>) -> impl Iterator<Item = IpAddr> {
    let (v4, v6): (Vec<_>, Vec<_>) = ips.partition(IpAddr::is_ipv4);
    let pairs =
        (0..v4.len().max(v6.len())).map(move |at| [v4.get(at).copied(), v6.get(at).copied()]);
    pairs.flatten().flatten()
}
