//! The declared services at run time, and the verdict on a caller's destination.

mod brokers;
mod entry;
mod pass;
mod search;
mod view;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use ipnet::IpNet;
use rustc_hash::FxHashMap;

use self::{entry::Entry, pass::judge_address};
pub(super) use self::{
    entry::{Listed, Served},
    pass::Pass,
};
use super::{
    Capture, callers, miss,
    wanted::{Host, Wanted},
};
use crate::{
    config::{
        self, AddressGuard, Declared, Denial, Name, NameIndex, ServerTls, Serves, denied_ranges,
    },
    export::Sinks,
    http::Route,
    net::{Cause, Failure},
    policy::{Caller, Users},
    tcp,
    tls::ServerContext,
    upstream::{Reached, Slots},
};

#[derive(Default)]
pub(crate) struct Directory {
    services: HashMap<Name, Arc<Entry>>,
    names: NameIndex<Listed>,
    addresses: FxHashMap<IpNet, Vec<Listed>>,
    /// Of the keys of `addresses`.
    prefix_lengths: BTreeSet<u8>,
    /// Those on which a caller speaks first, and says which name it wants.
    named_ports: BTreeSet<u16>,
    denials: Vec<Arc<Denial>>,
    denied_names: NameIndex<Arc<Denial>>,
    denied_instances: BTreeSet<String>,
    denied_addresses: AddressGuard,
    namespace: Option<Name>,
    audit: Option<Audit>,
    /// Whether any service has `callerTls`.
    ends_tls: bool,
    balancers: Vec<IpNet>,
    users: Option<Arc<Users>>,
    /// It passes from each version to the next.
    pub(super) capture: Option<Arc<Capture>>,
}

struct Audit {
    name: Name,
    http: Served,
    tcp: Served,
    guard: AddressGuard,
}

/// How a caller is speaking, which decides what an undeclared destination is audited as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Speaks {
    Http,
    Bytes,
}

impl Directory {
    /// What is unchanged since `previous` keeps its counts, and its place in a rate limit.
    pub(crate) fn new(
        config: config::Directory,
        previous: &Self,
        slots: &mut Slots,
        sinks: &mut Sinks,
        mut server: impl FnMut(&ServerTls) -> Result<Arc<ServerContext>, String>,
    ) -> Self {
        let mut serve = |serves: &Serves| {
            let mut relay = |tcp: &config::Tcp| {
                Arc::new(tcp::Service::new(tcp, sinks.logs(&tcp.logs, slots), slots))
            };
            match serves {
                Serves::Tls(tcp) => Served::Tls(relay(tcp)),
                Serves::Tcp(tcp) => Served::Tcp(relay(tcp)),
                Serves::Http(route) => Served::Http(Arc::new(Route::new(route, slots))),
            }
        };
        let mut directory = Self {
            namespace: config.namespace,
            balancers: config.balancers,
            users: config.users.map(|accounts| Users::new(&accounts, previous.users.as_ref())),
            capture: previous.capture.clone(),
            denied_instances: config.denied_instances,
            denied_addresses: AddressGuard {
                denied: denied_ranges(&config.denials),
                ..AddressGuard::default()
            },
            ..Self::default()
        };
        for mut declared in config.services {
            let tls = declared.caller_tls.as_ref().and_then(|tls| {
                server(tls).map_err(|why| declared.barred = Some(format!("callerTls {why}"))).ok()
            });
            let previous = previous.services.get(&declared.name).map(Arc::as_ref);
            directory.add(Arc::new(Entry::new(declared, tls, previous, &mut serve)));
        }
        for denial in config.denials.into_iter().map(Arc::new) {
            denial
                .names
                .iter()
                .for_each(|name| directory.denied_names.insert(name, denial.clone()));
            directory.denials.push(denial);
        }
        directory.audit = config.audit.map(|audit| Audit {
            name: audit.http.name.clone(),
            http: serve(&Serves::Http(Arc::new(audit.http))),
            tcp: serve(&Serves::Tcp(audit.tcp)),
            guard: audit.guard,
        });
        directory
    }

    /// An empty one, for a proxy that answers DNS.
    pub(super) fn capturing(capture: Arc<Capture>) -> Self {
        Self { capture: Some(capture), ..Self::default() }
    }

    fn add(&mut self, entry: Arc<Entry>) {
        for (index, listing) in entry.declared.listings.iter().enumerate() {
            let listed = || Listed { entry: entry.clone(), index };
            listing.names.iter().for_each(|name| self.names.insert(name, listed()));
            for range in &listing.addresses {
                self.addresses.entry(range.trunc()).or_default().push(listed());
                self.prefix_lengths.insert(range.prefix_len());
            }
            if !matches!(listing.serves, Serves::Tcp(_)) || entry.caller_tls.is_some() {
                self.named_ports.insert(listing.port);
            }
        }
        self.ends_tls |= entry.caller_tls.is_some();
        self.services.insert(entry.declared.name.clone(), entry);
    }

    /// With `only`, no other service is considered, and nothing is audited.
    pub(super) fn judge(
        &self,
        wanted: &Wanted<'_>,
        speaks: Speaks,
        caller: &Caller,
        only: Option<&Name>,
    ) -> Result<Pass<'_>, Failure> {
        self.check_denials(&wanted.host)?;
        match (self.find(wanted, caller, only), self.audit.as_ref().filter(|_| only.is_none())) {
            (Some(listed), _) => {
                // A service's address leads where its name does.
                let names = listed.listing().filter(|_| wanted.address().is_some());
                let names = names.iter().flat_map(|it| &it.names).filter(|it| !it.is_wildcard());
                for name in names {
                    let judged = self.check_denials(&Host::Name(name.as_str().into()));
                    judged.map_err(|failure| failure.of(&listed.entry.declared.name))?;
                }
                let pass = self.admit(&listed.entry, listed.index, caller)?;
                if pass.is_by_broker_pattern && only.is_none() {
                    self.check_broker_is_undisputed(listed, wanted)?;
                }
                Ok(pass)
            }
            (None, Some(Audit { name, http, tcp, guard })) => {
                let served = if speaks == Speaks::Http { http } else { tcp };
                let pass =
                    Pass { service: name, served, guard, is_by_broker_pattern: false, entry: None };
                pass.covers(wanted.address()).map(|()| pass)
            }
            (None, None) => Err(match self.likely_meant(wanted) {
                Some(meant) => miss::undeclared_address(wanted, &meant),
                None => miss::undeclared(wanted, self.namesake(&wanted.host, caller)),
            }),
        }
    }

    /// Where a service's own port leads when its caller names none of the service's hosts.
    pub(super) fn judge_own_port(
        &self,
        service: &Name,
        caller: &Caller,
    ) -> Result<(Wanted<'static>, Pass<'_>), Failure> {
        let entry = self.services.get(service).ok_or_else(gone)?;
        let listing = entry.declared.listings.first().ok_or_else(gone)?;
        let name = listing.names.first().map(|name| Host::Name(name.to_string().into()));
        let host = name.or_else(|| Some(Host::Ip(listing.addresses.first()?.addr())));
        let wanted = Wanted { host: host.ok_or_else(gone)?, port: listing.port };
        self.check_denials(&wanted.host)?;
        Ok((wanted, self.admit(entry, 0, caller)?))
    }

    pub(super) fn first_port(&self, service: &Name) -> Result<u16, Failure> {
        let listing = self.services.get(service).and_then(|entry| entry.declared.listings.first());
        Ok(listing.ok_or_else(gone)?.port)
    }

    /// Fails if an open call's instance, or its address, is now on a deny list.
    pub(super) fn check_origin(&self, origin: &Reached) -> Result<(), Failure> {
        if let Some(name) = self.denied_instances.iter().find(|name| origin.host.goes_by(name)) {
            self.check_denials(&Host::Name(name.into()))?;
        }
        judge_address(&self.denied_addresses, origin.address)
    }

    /// Fails if the caller's user has been removed, or has a new hash, since its password was checked.
    pub(super) fn check_user(&self, caller: &Caller) -> Result<(), Failure> {
        let Some(user) = caller.user.get() else { return Ok(()) };
        match self.users.as_ref().and_then(|users| users.named(user.account.name.as_bytes())) {
            Some(now) if now.account == user.account => Ok(()),
            Some(_) => Err(Failure::new(Cause::Unauthenticated, "the user's password has changed")),
            None => Err(Failure::new(Cause::Unauthenticated, "the user has been removed")),
        }
    }

    fn likely_meant(&self, wanted: &Wanted<'_>) -> Option<Wanted<'static>> {
        let name = self.capture.as_ref()?.likely_name(wanted.address()?.ip())?;
        Some(Wanted { host: Host::Name(name.to_string().into()), port: wanted.port })
    }

    pub(super) fn ends_tls_for(&self, wanted: &Wanted<'_>, caller: &Caller) -> bool {
        self.ends_tls
            && self.find(wanted, caller, None).is_some_and(|it| it.entry.caller_tls.is_some())
    }

    pub(super) fn is_tcp(&self, service: Option<&Name>) -> bool {
        let entry = service.and_then(|name| self.services.get(name));
        matches!(entry.and_then(|entry| entry.served.first()), Some(Served::Tcp(_)))
    }

    pub(super) fn denial(&self, host: &Host<'_>) -> Option<&Denial> {
        let Host::Name(name) = host else { return None };
        self.denied_names.find(name, <[_]>::first).map(AsRef::as_ref)
    }

    pub(super) fn check_denials(&self, host: &Host<'_>) -> Result<(), Failure> {
        self.denial(host).map_or(Ok(()), |denial| Err(miss::denied(&host.to_string(), denial)))
    }

    fn admit<'a>(
        &self,
        entry: &'a Entry,
        index: usize,
        caller: &Caller,
    ) -> Result<Pass<'a>, Failure> {
        let Declared { name, audience, callers, barred, listings, .. } = &entry.declared;
        let namespace = self.namespace_of(caller);
        let refusal = if callers::closeness(audience, namespace).is_none() {
            miss::not_exported(name, namespace)
        } else if let Some(all) = callers.as_ref().filter(|all| !callers::is_among(caller, all)) {
            match self.users.is_some() && !all.users.is_empty() && caller.user.get().is_none() {
                true => miss::no_credentials(name),
                false => miss::not_among_callers(name, caller),
            }
        } else if let Some(why) = barred {
            Failure::new(Cause::Denied, why.clone())
        } else {
            let (served, listing) =
                entry.served.get(index).zip(listings.get(index)).ok_or_else(gone)?;
            let (guard, is_by_broker_pattern) = (&listing.guard, listing.brokers);
            return Ok(Pass {
                service: name,
                served,
                guard,
                is_by_broker_pattern,
                entry: Some(entry),
            });
        };
        Err(refusal.of(name))
    }

    fn namespace_of<'a>(&'a self, caller: &'a Caller) -> Option<&'a str> {
        callers::namespace(caller, self.namespace.as_deref())
    }
}

fn gone() -> Failure {
    Failure::new(Cause::Undeclared, "the port's service is no longer declared")
}
