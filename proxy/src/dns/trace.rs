//! The records behind an answer, asked for afresh, for someone who wants to see them.

use futures_util::future::join_all;
use hickory_resolver::proto::rr::{
    self, RData,
    RecordType::{self, CNAME, SRV},
};

use super::{Resolver, Wanted, listed};
use crate::config::{DnsOptions, srv_domain};

/// The targets of an SRV record whose own records are shown.
const MOST_TARGETS: usize = 16;

#[derive(PartialEq)]
pub(crate) struct Record {
    pub name: String,
    pub kind: RecordType,
    /// As in a zone file.
    pub data: String,
    /// With none, it is from `/etc/hosts`.
    pub ttl: Option<u32>,
}

impl Resolver {
    /// It goes past the cache, and leaves that as it was.
    pub(crate) async fn trace(&self, name: &str, options: &DnsOptions) -> Vec<Record> {
        if srv_domain(name).is_none() {
            return self.trace_host(name, options).await;
        }
        let offers = self.trace_search(name, &[SRV], options).await;
        let targets = offers.iter().filter_map(|record| match &record.data {
            RData::SRV(offer) if !offer.target.is_root() => Some(offer.target.to_ascii()),
            _ => None,
        });
        let hosts = (targets.take(MOST_TARGETS))
            .map(|target| async move { self.trace_host(&target, options).await });
        let hosts = join_all(hosts).await.into_iter().flatten();
        distinct(offers.iter().map(Record::from).chain(hosts))
    }

    async fn trace_host(&self, name: &str, options: &DnsOptions) -> Vec<Record> {
        let wanted = Wanted::of(options.family);
        let Ok(client) = self.cache.client() else { return Vec::new() };
        let Some(listed) = listed(&client, name, wanted) else {
            let records = self.trace_search(name, &wanted.kinds(), options).await;
            return distinct(records.iter().map(Record::from));
        };
        listed.iter().map(|data| Record::new(name, data, None)).collect()
    }

    async fn trace_search(
        &self,
        name: &str,
        kinds: &[RecordType],
        options: &DnsOptions,
    ) -> Vec<rr::Record> {
        let Ok(client) = self.cache.client() else { return Vec::new() };
        for candidate in client.candidates(name, options) {
            let replies =
                join_all(kinds.iter().map(|kind| client.records(&candidate, *kind))).await;
            let has_failed = replies.iter().any(Option::is_none);
            let records: Vec<_> = replies.into_iter().flatten().flatten().collect();
            if has_failed || !records.is_empty() {
                return records;
            }
        }
        // An alias of a name that does not exist looks like no name at all.
        client.records(name.trim_end_matches('.'), CNAME).await.unwrap_or_default()
    }
}

impl Record {
    fn new(name: &str, data: &RData, ttl: Option<u32>) -> Self {
        let plain = |text: &str| text.trim_end_matches('.').to_owned();
        Self { name: plain(name), kind: data.record_type(), data: plain(&data.to_string()), ttl }
    }
}

impl From<&rr::Record> for Record {
    fn from(record: &rr::Record) -> Self {
        Self::new(&record.name.to_ascii(), &record.data, Some(record.ttl))
    }
}

/// Each family's reply repeats the aliases, perhaps a second older.
fn distinct(records: impl Iterator<Item = Record>) -> Vec<Record> {
    let mut all = Vec::<Record>::new();
    for record in records {
        if !all.iter().any(|it| (&it.name, &it.data) == (&record.name, &record.data)) {
            all.push(record);
        }
    }
    all
}
