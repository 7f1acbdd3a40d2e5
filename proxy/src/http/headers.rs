//! The headers that the proxy removes and adds.

use std::time::Duration;

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, COOKIE, SERVER, TE},
};

use super::client_certificate;
use crate::{
    config::{HeaderEdit, ProxyHeaders, ServerHeader},
    net::join_header,
    policy::Caller,
};

static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
static SERVICE_TIME: HeaderName = HeaderName::from_static("x-envoy-upstream-service-time");

/// Envoy refuses a request whose `Connection` has more.
const MOST_CONNECTION_OPTIONS: usize = 9;

/// A peer may not have these removed by naming them in `Connection`.
const PROTECTED: [&str; 4] = ["host", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];

/// Envoy joins the repeats of these as it reads them, so its rules and its origins see one value.
const JOINED: [&str; 31] = [
    "accept",
    "accept-encoding",
    "access-control-request-headers",
    "access-control-request-method",
    "access-control-request-private-network",
    "authentication",
    "authorization",
    "cache-control",
    "cdn-loop",
    "content-encoding",
    "content-type",
    "grpc-accept-encoding",
    "grpc-timeout",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "origin",
    "pragma",
    "proxy-status",
    "referer",
    "user-agent",
    "via",
    "x-client-trace-id",
    "x-forwarded-client-cert",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-request-id",
];

/// What a request already has of the headers that the proxy would add.
#[derive(Default)]
pub(super) struct Carried {
    request_id: bool,
    pub forwarded_https: Option<bool>,
}

/// So that a rule cannot pass one of two values, and the origin act on the other.
pub(super) fn join_repeats(headers: &mut HeaderMap, http2: bool) {
    if headers.len() == headers.keys_len() {
        return;
    }
    let is_joined = |name: &&HeaderName| {
        headers.get_all(*name).iter().nth(1).is_some() && JOINED.contains(&name.as_str())
    };
    for name in Vec::from_iter(headers.keys().filter(is_joined).cloned()) {
        join_header(headers, name, b",");
    }
    if http2 {
        join_header(headers, COOKIE, b"; ");
    }
}

/// Removes what concerns only the caller's connection, and what a caller may not claim.
pub(super) fn prepare_request(
    headers: &mut HeaderMap,
    own: &ProxyHeaders,
    caller: &Caller,
) -> Result<Carried, &'static str> {
    let (rules, peer) = (&own.client_certificate, caller.peer.as_ref());
    let mut wants_trailers = false;
    let mut carried = Carried::default();
    let (mut options, mut names_protected) = (0, false);
    let has_removed = remove_hop_by_hop(headers, |name, value| {
        trim(value);
        match name {
            "connection" => {
                for option in tokens(value).filter(|option| !option.is_empty()) {
                    options += 1;
                    names_protected |= option.starts_with(b":") || is_among(option, &PROTECTED);
                }
            }
            "te" => {
                wants_trailers |=
                    tokens(value).any(|coding| coding.eq_ignore_ascii_case(b"trailers"))
            }
            "x-request-id" => carried.request_id = true,
            "x-forwarded-proto" => {
                carried.forwarded_https = Some(value.as_bytes().eq_ignore_ascii_case(b"https"))
            }
            "x-forwarded-client-cert" => return !client_certificate::believes(rules, peer),
            _ => {}
        }
        // hyper answers `Expect` itself. `x-envoy-` headers would steer an Envoy further on.
        matches!(name, "te" | "expect") || name.starts_with("x-envoy-")
    });
    if names_protected || options > MOST_CONNECTION_OPTIONS {
        return Err("Connection names too many headers, or one that must stay");
    }
    carried.request_id &= !has_removed || headers.contains_key(&REQUEST_ID);
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    client_certificate::add(headers, rules, peer);
    Ok(carried)
}

/// HTTP/2 can carry white space around a value, which a rule would see and an origin drop.
fn trim(value: &mut HeaderValue) {
    let trimmed = value.as_bytes().trim_ascii();
    if trimmed.len() < value.len()
        && let Ok(mut trimmed) = HeaderValue::from_bytes(trimmed)
    {
        trimmed.set_sensitive(value.is_sensitive());
        *value = trimmed;
    }
}

/// What a caller may not claim in a head, it may not claim after the body.
pub(super) fn prepare_request_trailers(trailers: &mut HeaderMap) {
    remove_by_prefix(trailers, &["x-envoy-", "x-kuma-", "x-forwarded-client-cert"]);
}

pub(super) fn add_own(
    headers: &mut HeaderMap,
    own: &ProxyHeaders,
    carried: &Carried,
    secured: bool,
) {
    if own.forwarded_proto && carried.forwarded_https.is_none() {
        headers.insert(
            &FORWARDED_PROTO,
            HeaderValue::from_static(if secured { "https" } else { "http" }),
        );
    }
    if own.request_id
        && !carried.request_id
        && let Some(id) = request_id()
    {
        headers.insert(&REQUEST_ID, id);
    }
}

/// Kuma's headers describe the caller's place in the mesh. Routes and faults may test them, but
/// they go no further unless a route adds them again.
pub(super) fn remove_mesh_internal(headers: &mut HeaderMap) {
    remove_by_prefix(headers, &["x-kuma-"]);
}

#[inline]
fn remove_by_prefix(headers: &mut HeaderMap, prefixes: &[&str]) {
    let is_doomed = |name: &&HeaderName| prefixes.iter().any(|it| name.as_str().starts_with(it));
    while let Some(name) = headers.keys().find(is_doomed).cloned() {
        headers.remove(name);
    }
}

pub(super) fn prepare_response(headers: &mut HeaderMap, service_time: Option<Duration>) {
    remove_hop_by_hop(headers, |_, _| false);
    if let Some(time) = service_time {
        headers.insert(&SERVICE_TIME, u64::try_from(time.as_millis()).unwrap_or(u64::MAX).into());
    }
}

pub(super) fn set_server(headers: &mut HeaderMap, server: &ServerHeader) {
    match server {
        ServerHeader::PassThrough => {}
        ServerHeader::IfAbsent(_) if headers.contains_key(SERVER) => {}
        ServerHeader::IfAbsent(name) | ServerHeader::Overwrite(name) => {
            drop(headers.insert(SERVER, name.clone()))
        }
    }
}

pub(super) fn edit(headers: &mut HeaderMap, edits: &[HeaderEdit]) {
    edits.iter().for_each(|edit| edit.apply(headers));
}

/// RFC 9110, section 7.6.1, in one pass. `also` sees each header first, and picks more to remove.
/// Returns whether any went besides `Connection`.
fn remove_hop_by_hop(
    headers: &mut HeaderMap,
    mut also: impl FnMut(&str, &mut HeaderValue) -> bool,
) -> bool {
    let mut doomed = Vec::new();
    let mut has_connection = false;
    for (name, value) in headers.iter_mut() {
        let is_picked = also(name.as_str(), value);
        match name.as_str() {
            "connection" => {
                has_connection = true;
                let named = tokens(value).filter(|option| !is_never_nominated(option));
                doomed.extend(named.filter_map(|option| HeaderName::from_bytes(option).ok()));
            }
            "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" => {
                doomed.push(name.clone())
            }
            _ if is_picked => doomed.push(name.clone()),
            _ => {}
        }
    }
    if has_connection {
        headers.remove(CONNECTION);
    }
    for name in &doomed {
        headers.remove(name);
    }
    !doomed.is_empty()
}

/// Options that name no header or one that goes anyway, and headers that a peer may not strip.
fn is_never_nominated(option: &[u8]) -> bool {
    is_among(option, &["keep-alive", "close", "content-length"]) || is_among(option, &PROTECTED)
}

fn is_among(option: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| option.eq_ignore_ascii_case(name.as_bytes()))
}

pub(super) fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers.get_all(CONNECTION).into_iter().flat_map(tokens)
}

fn tokens(list: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

/// A version 4 UUID. It has to be unique, not secret.
fn request_id() -> Option<HeaderValue> {
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid();
    HeaderValue::from_str(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())).ok()
}
