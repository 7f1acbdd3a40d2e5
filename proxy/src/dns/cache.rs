//! One query for a name however many ask, with bounds on the names kept and the queries in flight.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use hickory_resolver::proto::rr::{RData, RecordType};
use rustix::process::{Resource, getrlimit};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Answer,
    client::{Client, Reply},
    entry::Entry,
    table::Table,
};
use crate::{
    config::DnsOptions,
    net::{Cause, Failure},
};

/// This many carry tens of thousands of names a second.
const QUERIES_AT_ONCE: usize = 256;

/// While no answer comes, hickory asks two servers three times each, from a new socket each time.
const SOCKETS_OF_A_QUERY: u64 = 6;

const DECLARED_ANSWERS: usize = 65_536;
const CALLED_ANSWERS: usize = 8192;

/// In flight or waiting to be.
const CALLED_QUERIES: usize = 1024;

pub(super) struct Cache {
    servers: Vec<SocketAddr>,
    client: OnceLock<Arc<Client>>,
    declared: Share,
    /// Apart, so that no flood of names from callers can evict or delay a declared one.
    called: Share,
}

struct Share {
    slots: Table,
    /// For queries that are in flight or waiting to be.
    admitted: Semaphore,
    in_flight: Semaphore,
}

impl Cache {
    pub(super) fn new(servers: &[SocketAddr]) -> Self {
        let at_once = called_at_once(getrlimit(Resource::Nofile).current);
        Self {
            servers: servers.to_vec(),
            client: OnceLock::new(),
            declared: Share::new(DECLARED_ANSWERS, Semaphore::MAX_PERMITS, QUERIES_AT_ONCE),
            called: Share::new(CALLED_ANSWERS, CALLED_QUERIES, at_once),
        }
    }

    /// Made on first use, so a proxy that dials only addresses needs no `resolv.conf`. It is made
    /// again until its files have been read, which fails while descriptors are short.
    pub(super) fn client(&self) -> Result<Arc<Client>, Failure> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = Arc::new(Client::new(&self.servers)?);
        Ok(if client.has_servers() { self.client.get_or_init(|| client).clone() } else { client })
    }

    /// `name` is in full, in lower case, and has no final dot.
    pub(super) async fn get(
        self: &Arc<Self>,
        name: &str,
        kind: RecordType,
        options: &DnsOptions,
    ) -> Answer<RData> {
        let slot = self.share(options).slots.slot(name, kind);
        let turn = slot.turn.clone().lock_owned().await;
        if let Some(answer) = slot.answer(options).filter(|it| it.expires > Instant::now()) {
            return answer;
        }
        // In a task of its own, so that a reply that comes too late for this caller serves the next.
        let (cache, name, own_options) = (self.clone(), name.to_owned(), options.clone());
        let asking = tokio::spawn(async move {
            let reply = match cache.client() {
                Ok(client) => cache.share(&own_options).query(&client, &name, kind).await,
                Err(failure) => Reply::NoVerdict(failure),
            };
            let answer = slot.record(reply, &own_options);
            drop(turn);
            answer
        });
        asking.await.unwrap_or_else(|error| {
            let failure = Failure::from_error(Cause::DnsError, &error);
            Entry::after(None, Reply::NoVerdict(failure)).answer(options)
        })
    }

    /// The last answer, however old. It causes no query.
    pub(super) fn last(
        &self,
        name: &str,
        kind: RecordType,
        options: &DnsOptions,
    ) -> Option<Answer<RData>> {
        self.share(options).slots.find(name, kind)?.answer(options)
    }

    /// Keeps what is known of `name` for as long as `answer` may be used.
    pub(super) fn keep_for(
        &self,
        answer: &Answer<RData>,
        name: &str,
        kind: RecordType,
        options: &DnsOptions,
    ) {
        if let Some(slot) = self.share(options).slots.find(name, kind) {
            slot.keep_for(answer, options);
        }
    }

    fn share(&self, options: &DnsOptions) -> &Share {
        if options.chosen_by_caller { &self.called } else { &self.declared }
    }
}

/// So that callers' names that get no answer cost at most a sixteenth of the descriptors. Declared
/// names are not held to this, or a few dead ones would stall the rest.
fn called_at_once(descriptors: Option<u64>) -> usize {
    let affordable = descriptors.unwrap_or(u64::MAX) / 16 / SOCKETS_OF_A_QUERY;
    // Both families of a name are asked for together.
    usize::try_from(affordable).unwrap_or(usize::MAX).clamp(2, QUERIES_AT_ONCE)
}

impl Share {
    fn new(entries: usize, queries: usize, at_once: usize) -> Self {
        Self {
            slots: Table::new(entries),
            admitted: Semaphore::new(queries),
            in_flight: Semaphore::new(at_once),
        }
    }

    async fn query(&self, client: &Client, name: &str, kind: RecordType) -> Reply {
        let Ok(_admitted) = self.admitted.try_acquire() else {
            let detail = format!("{name}: too many names are waiting for the resolver");
            return Reply::NoVerdict(Failure::new(Cause::Overloaded, detail));
        };
        let _in_flight = self.in_flight.acquire().await;
        client.query(name, kind).await
    }
}

#[cfg(test)]
mod tests {
    use postern_lab::{Lab, Program, eventually};

    use super::*;

    #[test]
    fn fewer_descriptors_allow_fewer_queries() {
        let limits = [None, Some(24_576), Some(24_575), Some(1024), Some(64)];
        assert_eq!(limits.map(called_at_once), [256, 256, 255, 10, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn each_share_keeps_answers_up_to_its_limit_and_no_more() {
        let cache = Cache::new(&[]);
        for (share, limit) in [(&cache.declared, 65_536), (&cache.called, 8192)] {
            let slot = |index: usize| share.slots.slot(&index.to_string(), RecordType::A);
            let first = Arc::downgrade(&slot(0));
            (1..limit).for_each(|index| _ = slot(index));
            assert_eq!(first.strong_count(), 1);
            slot(limit);
            assert_eq!(first.strong_count(), 0);
        }
    }

    #[tokio::test]
    async fn queries_past_those_in_flight_wait_and_those_past_the_waiting_are_refused() {
        let lab = Lab::new(Program::postern("unused")).await;
        let (share, client) = (Share::new(8, 3, 2), Client::new(&[lab.dns.address]).unwrap());
        let names = ["a.test", "b.test", "c.test", "d.test"];
        for name in names {
            lab.dns.host(name, [lab.ip(1)]);
            lab.dns.hold_ipv4(name);
        }
        let queries = names.map(|name| share.query(&client, name, RecordType::A));

        let (replies, ()) = tokio::join!(futures_util::future::join_all(queries), async {
            let asked = || names.map(|name| lab.dns.queries(name) > 0);
            eventually("two queries", async || asked()[..2] == [true; 2]).await;
            assert_eq!(asked()[2..], [false; 2]);
            lab.dns.release();
        });

        assert!(replies[..3].iter().all(|reply| matches!(reply, Reply::Records(..))));
        assert!(matches!(&replies[3], Reply::NoVerdict(why) if why.cause() == Cause::Overloaded));
    }
}
