//! Finds a request's route: by host, and then the first whose match holds.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap};

use super::{path, refusal::Refusal};
use crate::{
    config::{self, Forward, Name, PathMatch, RouteAction, RouteMatch, RouteTable, StringMatch},
    net::{Cause, Failure, Head},
    policy::RequestLimit,
    upstream::{Destinations, Slots},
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
    closed: bool,
}

pub(crate) struct Route {
    pub(super) config: config::Route,
    pub(super) destinations: Destinations,
    limits: Vec<(Name, RequestLimit)>,
}

impl Router {
    pub(crate) fn new(table: &RouteTable, slots: &mut Slots) -> Self {
        let mut router =
            Self { ignore_port: table.ignore_port, closed: table.closed, ..Self::default() };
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
        let host = if self.ignore_port { head.authority.host() } else { head.authority.as_str() };
        let Some(routes) = self.virtual_host(host).and_then(|index| self.hosts.get(index)) else {
            return Err(self.miss(format!("no service is declared for the host {host}")));
        };
        let has = |(key, test): &(Name, StringMatch)| {
            state(key).is_some_and(|value| test.matches(&value))
        };
        let route = routes.iter().find(|Route { config, .. }| {
            holds(&config.matches, head) && config.matches.state.iter().all(has)
        });
        // The path is left out of the message: it may hold a token.
        route.ok_or_else(|| self.miss(format!("no route of the host {host} matches the request")))
    }

    pub(super) fn miss(&self, why: String) -> Failure {
        Failure::new(if self.closed { Cause::Undeclared } else { Cause::NoRoute }, why)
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

impl Route {
    fn new(config: &config::Route, slots: &mut Slots) -> Self {
        let destinations = match &config.action {
            RouteAction::Forward(forward) => Destinations::new(&forward.destinations, slots),
            _ => Destinations::new(&Vec::new(), slots),
        };
        let limits =
            config.limits.iter().map(|(filter, limit)| (filter.clone(), RequestLimit::new(limit)));
        Self { config: config.clone(), destinations, limits: limits.collect() }
    }

    pub(super) fn limit(&self, filter: &Name) -> Option<&RequestLimit> {
        self.limits.iter().find(|(name, _)| name == filter).map(|(_, limit)| limit)
    }

    pub(super) fn rewrite_path(&self, head: &mut Head, action: &Forward) -> Result<(), Refusal> {
        let Some(replacement) = &action.prefix_rewrite else { return Ok(()) };
        let matched = match &self.config.matches.path {
            PathMatch::Prefix { text, .. } | PathMatch::Segments { text, .. } => text.len(),
            PathMatch::Whole(_) => head.target.path().len(),
        };
        let rest = head.target.as_str().as_bytes().get(matched..).unwrap_or_default();
        head.target = path::parse([replacement.as_bytes(), rest].concat())?;
        Ok(())
    }
}

fn holds(test: &RouteMatch, head: &Head) -> bool {
    let path = head.target.path();
    let path_holds = match &test.path {
        PathMatch::Prefix { text, ignore_case } => {
            after(head.target.as_str(), text, *ignore_case).is_some()
        }
        PathMatch::Segments { text, ignore_case } => {
            matches!(after(path, text, *ignore_case), Some([] | [b'/', ..]))
        }
        PathMatch::Whole(test) => test.matches(path.as_bytes()),
    };
    path_holds
        && (!test.grpc_only || head.is_grpc())
        && test.headers.iter().all(|test| head.satisfies(test))
        && test.query.iter().all(|(name, test)| {
            parameter(head, name).is_some_and(|value| {
                test.as_ref().is_none_or(|test| test.matches(value.as_bytes()))
            })
        })
}

/// What follows `prefix`, if `text` starts with it.
fn after<'a>(text: &'a str, prefix: &str, ignore_case: bool) -> Option<&'a [u8]> {
    let (start, rest) = text.as_bytes().split_at_checked(prefix.len())?;
    let same = if ignore_case {
        start.eq_ignore_ascii_case(prefix.as_bytes())
    } else {
        start == prefix.as_bytes()
    };
    same.then_some(rest)
}

fn parameter<'a>(head: &'a Head, name: &str) -> Option<&'a str> {
    let mut pairs =
        head.target.query()?.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::VirtualHost;

    fn route(name: &str, matches: RouteMatch) -> config::Route {
        config::Route::new(name.into(), matches, RouteAction::Rejected)
    }

    fn router(hosts: impl IntoIterator<Item = (&'static str, Vec<config::Route>)>) -> Router {
        let hosts = hosts.into_iter().map(|(domain, routes)| VirtualHost {
            name: domain.into(),
            domains: vec![domain.into()],
            routes,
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
