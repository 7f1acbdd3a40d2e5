//! An explanation, for programs.

use serde_json::{Value, json};

use super::{
    Explanation, Rule, Upstream, Way,
    text::{accepted_names, version},
};
use crate::{
    admin::{
        credentials::{Held, verification},
        message::timestamp,
    },
    dns::Record,
    net::Failure,
    tls::{Certificate, ClientSettings},
    upstream::{Place, Prospect, probe::Attempt},
};

impl Explanation {
    pub(crate) fn json(&self) -> Value {
        json!({
            "target": self.target,
            "caller": self.caller,
            "probed": self.probed,
            "passes": self.passes(),
            "failure": self.failure().as_ref().map(failure),
            "ways": Vec::from_iter(self.ways.iter().map(way)),
        })
    }
}

fn way(way: &Way) -> Value {
    let rule = way.rule.as_ref().map(|Rule { kind, name, by, pattern, sources }| {
        let sources = Vec::from_iter(sources.iter().map(|source| &**source));
        json!({"kind": kind, "name": **name, "by": by, "pattern": pattern, "sources": sources})
    });
    let endpoints = way.upstreams.iter().flat_map(|Upstream { cluster, endpoints }| {
        endpoints.iter().flatten().map(|it| endpoint(cluster, it))
    });
    json!({
        "rule": rule,
        "access": way.access,
        "calls": way.calls,
        "near_misses": way.near_misses,
        "notes": way.notes,
        "failure": way.failure().as_ref().map(failure),
        "endpoints": Vec::from_iter(endpoints),
    })
}

fn endpoint(cluster: &str, endpoint: &Prospect) -> Value {
    let records = endpoint.records.iter().map(|Record { name, kind, data, ttl }| {
        json!({"name": name, "type": kind.to_string(), "data": data, "ttl": ttl})
    });
    json!({
        "cluster": cluster,
        "location": endpoint.location,
        "function": endpoint.function,
        "priority": endpoint.priority,
        "weight": endpoint.weight,
        "via": endpoint.via.as_ref().map(ToString::to_string),
        "starttls": endpoint.starttls.map(|protocol| protocol.name()),
        "tls": endpoint.tls.as_ref().map(settings),
        "public_only": endpoint.is_guarded,
        "dns": Vec::from_iter(records),
        "dns_failure": endpoint.places.as_ref().and_then(|it| it.as_ref().err()).map(failure),
        "addresses": Vec::from_iter(endpoint.places.iter().flatten().flatten().map(place)),
    })
}

fn settings(tls: &ClientSettings) -> Value {
    json!({
        "sni": tls.sni,
        "verifies": verification(tls),
        "names": accepted_names(tls),
        "certificates": Vec::from_iter(Held::all(&tls.credentials()).iter().map(Held::json)),
        "min_version": version(tls.parameters.min_version),
        "max_version": version(tls.parameters.max_version),
    })
}

fn place(place: &Place) -> Value {
    json!({
        "address": place.address.to_string(),
        "health": place.health.map(|health| health.name()),
        "refusal": place.refusal.as_ref().map(failure),
        "probe": place.attempt.as_ref().map(attempt),
    })
}

fn attempt(Attempt { outcome, took, tunnelled, consented, handshake }: &Attempt) -> Value {
    let handshake = handshake.as_ref();
    json!({
        "failure": outcome.as_ref().err().map(failure),
        "milliseconds": took.as_millis(),
        "tunnel_opened": tunnelled,
        "starttls_agreed": consented,
        "version": handshake.map(|it| version(it.version)),
        "alpn": handshake.and_then(|it| it.protocol.as_ref()),
        "certificate": handshake.and_then(|it| it.certificate.as_ref()).map(certificate),
    })
}

fn certificate(certificate: &Certificate) -> Value {
    json!({
        "subject": certificate.names.subject.as_str(),
        "issuer": certificate.issuer,
        "names": Vec::from_iter(certificate.names.alternatives()),
        "valid_from": timestamp(certificate.valid_from),
        "expires": timestamp(certificate.expires),
    })
}

fn failure(failure: &Failure) -> Value {
    let cause = failure.cause();
    json!({"stage": cause.stage(), "cause": cause.name(), "detail": failure.detail()})
}
