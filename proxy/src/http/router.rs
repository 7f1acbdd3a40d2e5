//! Finds a request's route: by host, and then the first whose match holds.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap};

use super::route::{Route, holds};
use crate::{
    config::{Name, RouteTable, StringMatch},
    net::{Cause, Failure, Head},
    upstream::Slots,
};

#[derive(Default)]
pub(crate) struct Router {
    /// The routes of each virtual host. The other fields hold indexes into this.
    hosts: Vec<Vec<Route>>,
    exact: HashMap<String, usize>,
    /// Longest first, without the `*`.
    suffixes: Vec<(String, usize)>,
    prefixes: Vec<(String, usize)>,
    any: Option<usize>,
    ignore_port: bool,
}

impl Router {
    pub(crate) fn new(table: &RouteTable, slots: &mut Slots) -> Self {
        let hosts = Vec::with_capacity(table.hosts.len());
        let mut router = Self { hosts, ignore_port: table.ignore_port, ..Self::default() };
        for (index, host) in table.hosts.iter().enumerate() {
            router.hosts.push(host.routes.iter().map(|route| Route::new(route, slots)).collect());
            for domain in &host.domains {
                match (domain.strip_prefix('*'), domain.strip_suffix('*')) {
                    (Some(""), _) => router.any = Some(index),
                    (Some(suffix), _) => router.suffixes.push((suffix.to_owned(), index)),
                    (None, Some(prefix)) => router.prefixes.push((prefix.to_owned(), index)),
                    (None, None) => drop(router.exact.insert(domain.clone(), index)),
                }
            }
        }
        for wildcards in [&mut router.suffixes, &mut router.prefixes] {
            wildcards.sort_by_key(|(fixed, _)| Reverse(fixed.len()));
        }
        router
    }

    /// `state` gives what the request's chain keeps under a key.
    pub(crate) fn route<'a>(
        &self,
        head: &Head,
        state: impl Fn(&Name) -> Option<Cow<'a, [u8]>>,
    ) -> Result<&Route, Failure> {
        let host = self.host_of(head);
        let Some(routes) = self.virtual_host(host).and_then(|index| self.hosts.get(index)) else {
            return Err(Failure::new(
                Cause::NoRoute,
                format!("no service is declared for the host {host}"),
            ));
        };
        let has = |(key, test): &(Name, StringMatch)| {
            state(key).is_some_and(|value| test.matches(&value))
        };
        let route = routes.iter().find(|Route { config, .. }| {
            holds(&config.matches, head) && config.matches.state.iter().all(has)
        });
        // The path is left out of the message: it may hold a token.
        route.ok_or_else(|| {
            Failure::new(Cause::NoRoute, format!("no route of the host {host} matches the request"))
        })
    }

    /// Whether a virtual host has the request's host by name, and not only as `*`.
    pub(crate) fn names_host(&self, head: &Head) -> bool {
        let host = self.host_of(head);
        self.exact.contains_key(host)
            || self.virtual_host(host).is_some_and(|it| Some(it) != self.any)
    }

    fn host_of<'h>(&self, head: &'h Head) -> &'h str {
        if self.ignore_port { head.authority.host() } else { head.authority.as_str() }
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = &Name> {
        self.hosts.iter().flatten().flat_map(|route| route.destinations.clusters())
    }

    fn virtual_host(&self, host: &str) -> Option<usize> {
        let host = match host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => Cow::Owned(host.to_ascii_lowercase()),
            false => Cow::Borrowed(host),
        };
        // A `*` stands for at least one character.
        let wildcard = |wildcards: &[(String, usize)], fits: fn(&str, &str) -> bool| {
            let mut shorter = wildcards.iter().filter(|(fixed, _)| fixed.len() < host.len());
            shorter.find(|(fixed, _)| fits(&host, fixed)).map(|(_, index)| *index)
        };
        (self.exact.get(&*host).copied())
            .or_else(|| wildcard(&self.suffixes, |host, suffix| host.ends_with(suffix)))
            .or_else(|| wildcard(&self.prefixes, |host, prefix| host.starts_with(prefix)))
            .or(self.any)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{self, PathMatch, RouteAction, RouteMatch, VirtualHost};

    fn route(name: &str, matches: RouteMatch) -> config::Route {
        config::Route::new(name.into(), matches, RouteAction::Rejected)
    }

    fn router(hosts: impl IntoIterator<Item = (&'static str, Vec<config::Route>)>) -> Router {
        let hosts = hosts.into_iter().map(|(domain, routes)| VirtualHost {
            name: domain.into(),
            domains: vec![domain.into()],
            routes: routes.into_iter().map(Into::into).collect(),
        });
        Router::new(
            &RouteTable { hosts: hosts.collect(), ..RouteTable::default() },
            &mut Slots::default(),
        )
    }

    fn chosen<'a>(router: &'a Router, host: &'static str, target: &'static str) -> Option<&'a str> {
        router.route(&Head::get(host, target), |_| None).ok().map(|route| &*route.config.name)
    }

    #[test]
    fn an_exact_host_beats_the_longest_suffix_which_beats_a_prefix() {
        let domains = ["*", "api.*", "*.test", "*.pay.test", "api.pay.test"];
        let router =
            router(domains.map(|domain| (domain, vec![route(domain, RouteMatch::everything())])));
        for (host, expected) in [
            ("API.pay.test", "api.pay.test"),
            ("api.x.pay.test", "*.pay.test"),
            ("api.test", "*.test"),
            ("api.pay.test:8080", "api.*"),
            (".test", "*"),
        ] {
            assert_eq!(chosen(&router, host, "/"), Some(expected));
        }
    }

    #[test]
    fn the_first_route_that_holds_is_taken() {
        let below = PathMatch::Segments { text: "/api".into(), ignore_case: false };
        let query = vec![("v".into(), Some(StringMatch::exact("2")))];
        let routes = vec![
            route("query", RouteMatch { query, ..RouteMatch::everything() }),
            route("below", RouteMatch { path: below, ..RouteMatch::everything() }),
        ];
        let router = router([("*", routes)]);
        assert_eq!(chosen(&router, "a", "/api?x&v=2"), Some("query"));
        assert_eq!(chosen(&router, "a", "/api?v=1&v=2"), Some("below"));
        assert_eq!(chosen(&router, "a", "/api/users"), Some("below"));
        assert_eq!(chosen(&router, "a", "/apiary"), None);
    }
}
