//! Splits a stat's name into a metric and its tags, as Envoy does.

use std::{collections::HashSet, ops::Range, sync::LazyLock};

use regex::Regex;

use super::{ClusterStats, HttpStats, ListenerStats, TcpStats, stats};

pub(crate) enum StatTag {
    /// The first group is cut from the name. The second is the value, or else the first is.
    Extracted {
        name: String,
        regex: Regex,
    },
    Fixed {
        name: String,
        value: String,
    },
}

/// The tags whose value is the name of a cluster, listener or filter, by what precedes it.
const OWNERS: [(&str, &str); 4] = [
    ("cluster.", "envoy.cluster_name"),
    ("listener.", "envoy.listener_address"),
    ("http.", "envoy.http_conn_manager_prefix"),
    ("tcp.", "envoy.tcp_prefix"),
];

static DEFAULTS: LazyLock<Vec<StatTag>> = LazyLock::new(|| {
    let patterns = [
        ("envoy.response_code", r"_rq(_([0-9]{3}))$"),
        ("envoy.response_code_class", r"_rq_([0-9])xx$"),
        ("envoy.worker_id", r"^server\.(worker_([0-9]+)\.)"),
        ("envoy.tls_certificate", r"\.ssl\.certificate\.((.+)\.)expiration_unix_time_seconds$"),
        ("envoy.rbac_prefix", r"^(([^.]+)\.)rbac\."),
        ("envoy.rbac_http_prefix", r"^http\.[^.]+\.rbac\.(([^.]+)\.)"),
        ("envoy.local_http_ratelimit_prefix", r"^((.+)\.)http_local_rate_limit\.[^.]+$"),
        ("envoy.local_network_ratelimit_prefix", r"^local_rate_limit\.((.+)\.)[^.]+$"),
        ("envoy.fault_downstream_cluster", r"^http\.[^.]+\.fault\.(([^.]+)\.)[^.]+$"),
        ("postern.service", r"(?s)^postern\.service\.((.*)\.)failures\.[^.]+$"),
        ("postern.cause", r"(?s)^postern\.service\..*\.failures(\.([^.]+))$"),
    ];
    let compiled = patterns.into_iter().filter_map(|(name, pattern)| {
        Some(StatTag::Extracted { name: name.to_owned(), regex: Regex::new(pattern).ok()? })
    });
    compiled.collect()
});

pub(crate) struct Tagger<'a> {
    configured: &'a [StatTag],
    /// Such as `cluster.api.example`. Knowing them lets a name that has dots stay whole.
    owners: HashSet<String>,
}

impl<'a> Tagger<'a> {
    pub(crate) fn new(configured: &'a [StatTag]) -> Self {
        let owners = [
            stats::prefixes::<ClusterStats>(),
            stats::prefixes::<ListenerStats>(),
            stats::prefixes::<HttpStats>(),
            stats::prefixes::<TcpStats>(),
        ];
        Self { configured, owners: owners.into_iter().flatten().collect() }
    }

    /// What is left of the name, and the name and value of each tag.
    pub(crate) fn split<'n>(&'n self, name: &'n str) -> (String, Vec<(&'n str, &'n str)>) {
        let tags = DEFAULTS.iter().chain(self.configured).filter_map(|tag| tag.find(name));
        let found: Vec<_> = tags.chain(self.owner(name)).collect();
        let is_kept = |at: &usize| !found.iter().any(|found| found.cut.contains(at));
        let rest = name.char_indices().filter(|(at, _)| is_kept(at)).map(|(_, letter)| letter);
        (rest.collect(), found.iter().map(|found| (found.tag, found.value)).collect())
    }

    fn owner<'n>(&self, name: &'n str) -> Option<Found<'n>> {
        let (kind, tag) = OWNERS.into_iter().find(|(kind, _)| name.starts_with(kind))?;
        let dots = name.match_indices('.').map(|(at, _)| at).filter(|at| *at >= kind.len());
        let is_owner = |end: &usize| name.get(..*end).is_some_and(|it| self.owners.contains(it));
        let end = dots.clone().rfind(is_owner).or_else(|| dots.min())?;
        Some(Found { tag, value: name.get(kind.len()..end)?, cut: kind.len()..end + 1 })
    }
}

struct Found<'a> {
    tag: &'a str,
    value: &'a str,
    cut: Range<usize>,
}

impl StatTag {
    fn find<'a>(&'a self, stat: &'a str) -> Option<Found<'a>> {
        match self {
            Self::Fixed { name, value } => Some(Found { tag: name, value, cut: 0..0 }),
            // Most names do not match, and asking only that is far cheaper.
            Self::Extracted { regex, .. } if !regex.is_match(stat) => None,
            Self::Extracted { name, regex } => {
                let groups = regex.captures(stat)?;
                let cut = groups.get(1)?;
                let value = groups.get(2).unwrap_or(cut).as_str();
                Some(Found { tag: name, value, cut: cut.range() })
            }
        }
    }
}
