//! Which connections a filter chain takes, and chains that claim the same ones.

use std::collections::{BTreeMap, HashMap, HashSet, hash_map::Entry};

use envoy_types::pb::envoy::config::listener::v3::{
    FilterChainMatch, filter_chain_match::ConnectionSourceType,
};
use ipnet::IpNet;

use super::{
    address, chain,
    report::{Report, take},
    value::{text, within},
};
use crate::config::{ChainEntry, ChainMatch, Code, RejectedChain, SourceType};

/// The lists of a match multiply, so a small listener could otherwise take any amount of memory.
const MAX_CASES: usize = 1 << 20;

pub(super) fn chain_match(cx: &mut Report, mut pb: FilterChainMatch) -> Option<ChainMatch> {
    let matches = ChainMatch {
        destination_port: take!(cx.optional, pb.destination_port, within(1..=65535))
            .and_then(|port| port.try_into().ok()),
        destination_ranges: set(take!(cx.list, pb.prefix_ranges, address::range)),
        server_names: set(take!(cx.list, pb.server_names, server_name)),
        transport_protocol: text(&mut pb.transport_protocol),
        application_protocols: set(std::mem::take(&mut pb.application_protocols)),
        direct_source_ranges: set(take!(cx.list, pb.direct_source_prefix_ranges, address::range)),
        source_type: match take!(cx.variant, pb.source_type) {
            Some(ConnectionSourceType::SameIpOrLoopback) => SourceType::Local,
            Some(ConnectionSourceType::External) => SourceType::External,
            Some(ConnectionSourceType::Any) | None => SourceType::Any,
        },
        source_ranges: set(take!(cx.list, pb.source_prefix_ranges, address::range)),
        source_ports: set(take!(cx.list, pb.source_ports, address::port)),
    };
    cx.finish(&pb);
    Some(matches)
}

fn server_name(cx: &mut Report, mut name: String) -> Option<String> {
    if name.strip_prefix("*.").unwrap_or(&name).contains('*') {
        return cx.invalid(format!("{name:?} may have a wildcard only as its whole first label"));
    }
    name.make_ascii_lowercase();
    Some(name)
}

/// A chain is known by its match, so the order in which that was written must not count.
fn set<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

/// Rejects the chains that share a case, since neither can be preferred. Each of their cases stays
/// as a match of its own, so that its connections are refused and reach no broader chain.
pub(super) fn reject_overlaps(cx: &mut Report, chains: Vec<ChainEntry>) -> Option<Vec<ChainEntry>> {
    let mut owners = HashMap::with_capacity(chains.len());
    let mut rivals = BTreeMap::new();
    let cases = (chains.iter().enumerate())
        .flat_map(|(index, entry)| Case::all(&entry.matches).map(move |case| (index, entry, case)));
    for (count, (index, entry, case)) in cases.enumerate() {
        if count == MAX_CASES {
            return cx.unsupported(format!("the chains match over {MAX_CASES} combinations"));
        }
        match owners.entry(case) {
            Entry::Vacant(free) => _ = free.insert((index, entry)),
            Entry::Occupied(taken) => {
                rivals.entry(index).or_insert((entry, *taken.get()));
                rivals.entry(taken.get().0).or_insert((taken.get().1, (index, entry)));
            }
        }
    }

    let mut refused = Vec::new();
    let mut seen = HashSet::new();
    for (&index, &(entry, (other_index, other))) in &rivals {
        if other_index < index {
            let [ours, theirs] = [entry, other].map(|e| chain::title(&e.name, &e.matches));
            let message = format!("{ours} matches the same connections as {theirs}");
            cx.contained(|cx| {
                cx.item("filter_chains", index, |cx| {
                    cx.error_at("filter_chain_match", Code::Conflict, message);
                    None::<()>
                })
            });
        }
        refused.extend(Case::all(&entry.matches).filter(|case| seen.insert(*case)).map(|case| {
            let chain = Err(RejectedChain { guard: None });
            ChainEntry { name: entry.name.clone(), matches: ChainMatch::from(case).into(), chain }
        }));
    }
    let rejected: HashSet<usize> = rivals.into_keys().collect();
    let kept = chains.into_iter().enumerate().filter(|(index, _)| !rejected.contains(index));
    Some(kept.map(|(_, entry)| entry).chain(refused).collect())
}

/// A match with at most one item in each list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Case<'a> {
    destination_port: Option<u16>,
    destination_range: Option<&'a IpNet>,
    server_name: Option<&'a String>,
    transport_protocol: Option<&'a String>,
    application_protocol: Option<&'a String>,
    direct_source_range: Option<&'a IpNet>,
    source_type: SourceType,
    source_range: Option<&'a IpNet>,
    source_port: Option<&'a u16>,
}

impl<'a> Case<'a> {
    /// Counts through the lists as through the digits of a number, until it overflows.
    fn all(matches: &'a ChainMatch) -> impl Iterator<Item = Self> {
        fn digit<'a, T>(items: &'a [T], rest: &mut usize) -> Option<&'a T> {
            let item = items.get(rest.checked_rem(items.len())?);
            *rest /= items.len();
            item
        }
        (0..).map_while(|mut rest| {
            let case = Self {
                destination_port: matches.destination_port,
                destination_range: digit(&matches.destination_ranges, &mut rest),
                server_name: digit(&matches.server_names, &mut rest),
                transport_protocol: matches.transport_protocol.as_ref(),
                application_protocol: digit(&matches.application_protocols, &mut rest),
                direct_source_range: digit(&matches.direct_source_ranges, &mut rest),
                source_type: matches.source_type,
                source_range: digit(&matches.source_ranges, &mut rest),
                source_port: digit(&matches.source_ports, &mut rest),
            };
            (rest == 0).then_some(case)
        })
    }
}

impl From<Case<'_>> for ChainMatch {
    fn from(case: Case<'_>) -> Self {
        Self {
            destination_port: case.destination_port,
            destination_ranges: Vec::from_iter(case.destination_range.copied()),
            server_names: Vec::from_iter(case.server_name.cloned()),
            transport_protocol: case.transport_protocol.cloned(),
            application_protocols: Vec::from_iter(case.application_protocol.cloned()),
            direct_source_ranges: Vec::from_iter(case.direct_source_range.copied()),
            source_type: case.source_type,
            source_ranges: Vec::from_iter(case.source_range.copied()),
            source_ports: Vec::from_iter(case.source_port.copied()),
        }
    }
}
