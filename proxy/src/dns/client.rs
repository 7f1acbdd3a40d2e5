//! Asks the resolver, and knows what `/etc/hosts` and the search domains make of a name.

use std::{fmt::Display, io, net::SocketAddr, time::Duration};

use hickory_resolver::{
    Hosts,
    config::{ResolveHosts, ResolverConfig},
    net::{DnsError, NetError},
    proto::{
        op::Query,
        rr::{Name, RData, Record, RecordType},
    },
};

use super::servers::{Servers, settings};
use crate::{
    config::DnsOptions,
    net::{Cause, Failure},
};

/// With one dot, a name is often Kubernetes' `service.namespace`, and a namespace such as `dev` is
/// also a top-level domain, which must not get to answer first.
const DOTS_OF_A_FULL_NAME: usize = 2;

pub(super) struct Client {
    resolver: Result<Servers, NetError>,
    hosts: Hosts,
    search: Search,
}

/// How a query ended.
pub(super) enum Reply {
    Records(Vec<RData>, Duration),
    /// There is no such name or record.
    Absent(Failure, Duration),
    NoVerdict(Failure),
}

impl Client {
    /// With no `servers`, those of `resolv.conf` are used, and its search domains.
    pub(super) fn new(servers: &[SocketAddr]) -> Result<Self, Failure> {
        // Going on without it would send the names that it pins to DNS. These errors will not pass.
        let hosts = Hosts::from_system().or_else(|error| match error.kind() {
            io::ErrorKind::NotFound
            | io::ErrorKind::PermissionDenied
            | io::ErrorKind::IsADirectory
            | io::ErrorKind::InvalidData => Ok(Hosts::default()),
            _ => Err(Failure::new(Cause::DnsError, format!("cannot read /etc/hosts: {error}"))),
        })?;
        let settings = settings(servers);
        let search = settings.as_ref().map(|(config, options)| Search::new(config, options.ndots));
        let search = search.unwrap_or_default();
        let resolver = settings.and_then(|(config, mut options)| {
            // hickory would look there only for the first search domain's form of a name.
            options.use_hosts_file = ResolveHosts::Never;
            Servers::new((config, options))
        });
        Ok(Self { resolver, hosts, search })
    }

    /// If not, it still knows what `/etc/hosts` has.
    pub(super) fn has_servers(&self) -> bool {
        self.resolver.is_ok()
    }

    /// What `/etc/hosts` has.
    pub(super) fn listed(&self, name: &str, kind: RecordType) -> Vec<RData> {
        let query = Name::from_ascii(name).ok().map(|name| Query::query(name, kind));
        let lookup = query.and_then(|query| self.hosts.lookup_static_host(&query));
        lookup.iter().flat_map(|it| it.answers()).map(|record| record.data.clone()).collect()
    }

    /// The full names that `name` may stand for, in the order to try them. None has a final dot.
    pub(super) fn candidates(&self, name: &str, options: &DnsOptions) -> Vec<String> {
        self.search.candidates(name, options)
    }

    /// The records of a [`Self::query`], aliases included. `None` if there is no verdict.
    pub(super) async fn records(&self, name: &str, kind: RecordType) -> Option<Vec<Record>> {
        match self.resolver.as_ref().ok()?.lookup(absolute(name).ok()?, kind).await {
            Ok(lookup) => Some(lookup.answers().to_vec()),
            Err(error) => error.is_no_records_found().then(Vec::new),
        }
    }

    /// Follows CNAMEs, for at most eight queries. It tries no search domain.
    pub(super) async fn query(&self, name: &str, kind: RecordType) -> Reply {
        let failure = |cause, why: &dyn Display| Failure::new(cause, format!("{name}: {why}"));
        let no_record = || failure(Cause::DnsError, &format_args!("no {kind} record"));
        let seconds = |ttl: Option<u32>| Duration::from_secs(ttl.unwrap_or(0).into());
        let resolver = match &self.resolver {
            Ok(resolver) => resolver,
            Err(error) => return Reply::NoVerdict(failure(Cause::DnsError, error)),
        };
        match async { resolver.lookup(absolute(name)?, kind).await }.await {
            Ok(lookup) => {
                // The shortest TTL along a CNAME chain bounds the whole answer.
                let ttl = seconds(lookup.answers().iter().map(|record| record.ttl).min());
                let records = lookup.answers().iter().filter(|record| record.record_type() == kind);
                match Vec::from_iter(records.map(|record| record.data.clone())) {
                    records if records.is_empty() => Reply::Absent(no_record(), ttl),
                    records => Reply::Records(records, ttl),
                }
            }
            Err(ref error @ NetError::Dns(DnsError::NoRecordsFound(ref absence))) => {
                let why = match error.is_nx_domain() {
                    true => failure(Cause::DnsError, &"no such name"),
                    false => no_record(),
                };
                Reply::Absent(why, seconds(absence.negative_ttl))
            }
            Err(NetError::Timeout) => {
                Reply::NoVerdict(failure(Cause::DnsTimeout, &"the resolver did not answer"))
            }
            Err(error) => Reply::NoVerdict(failure(Cause::DnsError, &error)),
        }
    }
}

/// Given as text, hickory would take it for IDNA, and refuse an underscore inside a label.
fn absolute(name: &str) -> Result<Name, NetError> {
    Ok(Name::from_ascii(format!("{name}."))?)
}

#[derive(Default)]
struct Search {
    domains: Vec<String>,
    ndots: usize,
}

impl Search {
    const LONGEST_NAME: usize = 253;

    fn new(config: &ResolverConfig, ndots: usize) -> Self {
        let own_domain = config.domain().filter(|_| config.search().is_empty());
        let domains = config.search().iter().chain(own_domain).map(|it| it.to_ascii());
        let domains = domains.map(|domain| domain.trim_end_matches('.').to_ascii_lowercase());
        Self { domains: domains.filter(|domain| !domain.is_empty()).collect(), ndots }
    }

    fn candidates(&self, name: &str, options: &DnsOptions) -> Vec<String> {
        let as_written = name.trim_end_matches('.').to_ascii_lowercase();
        if name.ends_with('.') {
            return vec![as_written];
        }
        let searched = self.domains.iter().map(|domain| format!("{as_written}.{domain}"));
        let mut names = Vec::from_iter(searched.filter(|name| name.len() <= Self::LONGEST_NAME));
        let ndots = match options.full_names_first {
            true => self.ndots.min(DOTS_OF_A_FULL_NAME),
            false => self.ndots,
        };
        let place = if name.matches('.').count() >= ndots { 0 } else { names.len() };
        names.insert(place, as_written);
        names
    }
}

#[cfg(test)]
mod tests {
    use hickory_resolver::system_conf::parse_resolv_conf;

    use super::*;

    #[test]
    fn search_domains_come_first_only_for_names_that_may_be_short() {
        let text = "nameserver 127.0.0.1\nsearch Shop.test. . test\noptions ndots:5\n";
        let (config, options) = parse_resolv_conf(text).unwrap();
        let search = Search::new(&config, options.ndots);
        let system = DnsOptions::DEFAULT;
        let sparing = DnsOptions { full_names_first: true, ..system };
        for (name, options, expected) in [
            ("A.b.c", &system, "a.b.c.shop.test a.b.c.test a.b.c"),
            ("a.b.c", &sparing, "a.b.c a.b.c.shop.test a.b.c.test"),
            ("db.dev", &sparing, "db.dev.shop.test db.dev.test db.dev"),
            ("db.dev.", &system, "db.dev"),
        ] {
            assert_eq!(search.candidates(name, options).join(" "), expected);
        }
    }
}
