//! One route: whether a request matches it, and what it does to the path.

use std::sync::Arc;

use http::uri::PathAndQuery;

use crate::{
    config::{self, Name, PathMatch, PathRewrite, RouteAction, RouteMatch},
    net::Head,
    policy::{RequestLimit, happens},
    upstream::{Destinations, Slot, Slots},
};

pub(crate) struct Route {
    pub(super) config: Arc<config::Route>,
    pub(super) destinations: Destinations,
    /// The cluster of each of its mirrors.
    pub(super) mirrors: Vec<Arc<Slot>>,
    limits: Vec<(Name, RequestLimit)>,
}

impl Route {
    pub(crate) fn new(config: &Arc<config::Route>, slots: &mut Slots) -> Self {
        let (destinations, mirrors) = match &config.action {
            RouteAction::Forward(forward) => (
                Destinations::new(&forward.destinations, slots),
                forward.mirrors.iter().map(|mirror| slots.get(&mirror.cluster)).collect(),
            ),
            _ => (Destinations::new(&Vec::new(), slots), Vec::new()),
        };
        let limits =
            config.limits.iter().map(|(filter, limit)| (filter.clone(), RequestLimit::new(limit)));
        Self { config: config.clone(), destinations, mirrors, limits: limits.collect() }
    }

    pub(super) fn limit(&self, filter: &Name) -> Option<&RequestLimit> {
        self.limits.iter().find(|(name, _)| name == filter).map(|(_, limit)| limit)
    }

    /// The new path and query. It starts with a slash, whatever the rewrite gives.
    pub(super) fn rewritten(&self, target: &PathAndQuery, rewrite: &PathRewrite) -> Vec<u8> {
        let (whole, path) = (target.as_str().as_bytes(), target.path().as_bytes());
        let (start, replaced) = match (rewrite, &self.config.matches.path) {
            (PathRewrite::Pattern(pattern), _) => (pattern.apply(path), path.len()),
            (PathRewrite::Whole(new), _) if new.contains('?') => {
                (new.as_bytes().into(), whole.len())
            }
            (
                PathRewrite::Prefix(new),
                PathMatch::Prefix { text, .. } | PathMatch::Segments { text, .. },
            ) => (new.as_bytes().into(), text.len()),
            (PathRewrite::Whole(new) | PathRewrite::Prefix(new), _) => {
                (new.as_bytes().into(), path.len())
            }
        };
        let slash = if start.starts_with(b"/") { "" } else { "/" };
        [slash.as_bytes(), &start, whole.get(replaced..).unwrap_or_default()].concat()
    }
}

pub(super) fn holds(test: &RouteMatch, head: &Head) -> bool {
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
        && test.share.is_none_or(happens)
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
