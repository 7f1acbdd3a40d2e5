//! An explanation, for people.

use super::{Explanation, Rule, Way};
use crate::{
    admin::{
        credentials::{Held, expiry, verification},
        message::Lines,
    },
    config::{Address, SanKind, TlsVersion},
    dns::Record,
    net::Failure,
    tls::{ClientSettings, Handshake},
    upstream::{Place, Prospect, probe::Allowance},
};

/// Public certificates can list hundreds.
const MOST_NAMES: usize = 10;

impl Explanation {
    pub(crate) fn text(&self) -> String {
        let (Self { target, caller, .. }, mut lines) = (self, Lines::default());
        match self.failure() {
            None => lines.push(format!("PASS {target}, for {caller}")),
            Some(failure) => {
                lines.push(format!("FAIL {target}, for {caller}"));
                lines.row("why", staged(&failure));
            }
        }
        self.ways.iter().for_each(|way| self.way(way, &mut lines));
        lines.into()
    }

    fn way(&self, way: &Way, lines: &mut Lines) {
        match &way.rule {
            Some(Rule { kind, name, by, pattern, sources }) => {
                lines.heading(format!("{kind} {name}"));
                lines.row("matches", format!("{by} {pattern}"));
                lines.rows("source", sources);
            }
            None => lines.heading("no rule matches"),
        }
        lines.rows("access", &way.access);
        lines.rows("refuses", way.refusal.iter().filter(|_| self.ways.len() > 1));
        lines.rows("call", &way.calls);
        lines.rows("near miss", &way.near_misses);
        lines.rows("note", &way.notes);
        for upstream in &way.upstreams {
            if way.rule.as_ref().is_some_and(|rule| rule.kind == "chain") {
                lines.heading(format!("cluster {}", upstream.cluster));
                lines.rows("problem", upstream.endpoints.as_ref().err());
            }
            upstream.endpoints.iter().flatten().for_each(|endpoint| self.endpoint(endpoint, lines));
        }
    }

    fn endpoint(&self, endpoint: &Prospect, lines: &mut Lines) {
        let Prospect { location, priority, weight, tls, records, places, .. } = endpoint;
        lines.heading(format!("endpoint {location}, priority {priority}, weight {weight}"));
        lines.rows("invokes", &endpoint.function);
        lines.rows("via", endpoint.via.as_ref().map(|url| format!("{url}, by CONNECT")));
        lines.rows("starttls", endpoint.starttls.map(|protocol| protocol.name()));
        match tls {
            Some(tls) => settings(tls, lines),
            None => lines.row("tls", "none is added"),
        }
        if endpoint.is_guarded {
            lines.row("guard", "its addresses must be public, or among allowAddresses");
        }
        let mut addresses = places.iter().flatten().flatten().map(|place| &place.address);
        if addresses.any(|address| matches!(address, Address::Unresolved(..))) {
            lines.row("guard", "cannot apply, since the parent resolves the name");
        }
        lines.rows("dns", records.iter().map(record));
        match places {
            Some(Ok(places)) => places.iter().for_each(|place| self.place(place, endpoint, lines)),
            Some(Err(failure)) => lines.row("dns", format!("FAILED: {}", staged(failure))),
            None if self.probed => lines.row("dns", over_the_limit()),
            None => {}
        }
    }

    fn place(&self, place: &Place, endpoint: &Prospect, lines: &mut Lines) {
        let Place { address, health, refusal, attempt } = place;
        let outcome = match (refusal, attempt) {
            (Some(refusal), _) => Some(format!("REFUSED: {}", staged(refusal))),
            (None, Some(attempt)) => Some(match &attempt.outcome {
                Ok(()) => format!("connected in {} ms", attempt.took.as_millis()),
                Err(failure) => format!("FAILED: {}", staged(failure)),
            }),
            (None, None) => self.probed.then(over_the_limit),
        };
        let ailment = health.filter(|it| !it.is_healthy()).map(|it| it.name().to_owned());
        match Vec::from_iter(outcome.into_iter().chain(ailment)).join("; ") {
            said if !said.is_empty() => lines.row("address", format!("{address}: {said}")),
            _ if address.to_string() != endpoint.location => lines.row("address", address),
            _ => {}
        }
        let Some(attempt) = attempt else { return };
        lines.rows("  tunnel", attempt.tunnelled.then_some("opened by the parent"));
        lines.rows("  starttls", attempt.consented.then_some("agreed by the origin"));
        if let Some(seen) = &attempt.handshake {
            handshake(seen, endpoint.tls.is_none(), lines);
        }
    }
}

fn settings(tls: &ClientSettings, lines: &mut Lines) {
    let mut versions =
        vec![version(tls.parameters.min_version), version(tls.parameters.max_version)];
    versions.dedup();
    let sni = tls.sni.as_ref().map_or("no SNI".to_owned(), |name| format!("SNI {name}"));
    lines.row("tls", format!("{}, {sni}", versions.join(" or ")));
    match accepted_names(tls).join(", ") {
        names if names.is_empty() => lines.row("verifies", verification(tls)),
        names => lines.row("verifies", format!("{}: {names}", verification(tls))),
    }
    for held in Held::all(&tls.credentials()) {
        lines.row(if held.role == "ca" { "trusts" } else { "presents" }, held);
    }
}

fn handshake(seen: &Handshake, is_the_callers: bool, lines: &mut Lines) {
    let alpn = seen.protocol.as_ref().map_or("no ALPN".to_owned(), |id| format!("ALPN {id}"));
    let whose = if is_the_callers { "; verifying it is left to the caller" } else { "" };
    lines.row("  session", format!("TLS {}, {alpn}{whose}", version(seen.version)));
    let Some(certificate) = &seen.certificate else { return };
    let mut names = Vec::from_iter(certificate.names.alternatives().map(str::to_owned));
    if names.len() > MOST_NAMES {
        let more = names.split_off(MOST_NAMES).len();
        names.push(format!("and {more} more"));
    }
    lines.row("  subject", certificate.names.subject.as_str());
    lines.row("  issuer", &certificate.issuer);
    lines.row("  names", names.join(", "));
    lines.row("  validity", expiry(certificate.expires));
}

/// Kuma lists each name twice, for DNS and for IP.
pub(super) fn accepted_names(tls: &ClientSettings) -> Vec<String> {
    let names = tls.verifier.iter().flat_map(|verifier| &verifier.names);
    let names = names.filter(|name| name.kind != SanKind::Awaited);
    let mut names = Vec::from_iter(names.map(|name| name.test.to_string()));
    names.dedup();
    names
}

pub(super) fn version(version: TlsVersion) -> &'static str {
    match version {
        TlsVersion::V1_2 => "1.2",
        TlsVersion::V1_3 => "1.3",
    }
}

fn record(Record { name, kind, data, ttl }: &Record) -> String {
    let origin = ttl.map_or("from /etc/hosts".to_owned(), |ttl| format!("TTL {ttl}"));
    format!("{name} {kind} {data} ({origin})")
}

fn staged(failure: &Failure) -> String {
    let cause = failure.cause();
    format!("{} ({}, at the {} stage)", failure.detail(), cause.name(), cause.stage())
}

fn over_the_limit() -> String {
    format!("not tried, since a probe stops at {}", Allowance::EACH)
}
