//! Checks a caller's request, and puts it in the one form that rules, routes and the origin see.

use http::{
    HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, Version,
    header::{HOST, PROXY_AUTHORIZATION, UPGRADE},
    request::Parts,
    uri::{Authority, PathAndQuery, Scheme},
};
use hyper::body::{Body, Incoming};

use super::{exchange::Exchange, headers, path, refusal::Refusal};
use crate::net::{
    Cause, Failure, Head,
    http_limits::{HeadLimits, Survey},
};

pub(super) fn accept(
    request: Request<Incoming>,
    exchange: &Exchange,
    websocket: bool,
) -> Result<(Head, Incoming), Refusal> {
    let options = &exchange.service.options;
    let (mut parts, body) = request.into_parts();
    let secured = exchange.session.caller.secured;
    let http2 = parts.version == Version::HTTP_2;
    check_headers(&parts, exchange)?;
    match http2 {
        true => check_http2(&parts, exchange)?,
        false => check_http1(&mut parts, exchange, websocket)?,
    }
    if parts.method == Method::CONNECT {
        return connect(parts, body, exchange);
    }

    // A gateway has no rules on headers, and passes them on as they are.
    if exchange.session.guide.is_none() {
        headers::join_repeats(&mut parts.headers, http2);
    }
    let carried =
        headers::prepare_request(&mut parts.headers, &options.headers, &exchange.session.caller)
            .map_err(Refusal::malformed)?;
    let authority =
        match (parts.uri.authority(), only_host(&parts.headers)?, &options.http1.http10_host) {
            (Some(authority), ..) => unambiguous(authority.clone())?,
            (None, Some(host), _) => authority(host)?,
            (None, None, Some(default)) if parts.version == Version::HTTP_10 => {
                authority(default.as_bytes())?
            }
            (None, None, _) => return Err(Refusal::malformed("the request names no host")),
        };
    let https = match parts.uri.scheme() {
        Some(scheme) => *scheme == Scheme::HTTPS,
        None => carried.forwarded_https.unwrap_or(secured),
    };
    let target = path::clean(target(&parts.uri)?, options.path)?;
    headers::add_own(&mut parts.headers, &options.headers, &carried, secured);
    Ok((Head { method: parts.method, https, authority, target, headers: parts.headers }, body))
}

/// On a gateway port they are for this proxy, so no origin, rule or log gets to see them.
pub(super) fn take_credentials(
    request: &mut Request<Incoming>,
    exchange: &Exchange,
) -> Option<HeaderValue> {
    exchange.session.guide.as_ref().and_then(|_| request.headers_mut().remove(PROXY_AUTHORIZATION))
}

/// Whether the request asks to become a WebSocket, on a port where it may.
pub(super) fn is_websocket(request: &Request<Incoming>, exchange: &Exchange) -> bool {
    exchange.session.guide.is_some()
        && upgrade(request.headers()).is_some_and(|to| to.eq_ignore_ascii_case(b"websocket"))
        && (request.method(), request.version()) == (&Method::GET, Version::HTTP_11)
        && request.body().is_end_stream()
}

fn upgrade(headers: &HeaderMap) -> Option<&[u8]> {
    let protocol = headers.get(UPGRADE)?.as_bytes();
    let mut options = headers::connection_options(headers);
    options.any(|option| option.eq_ignore_ascii_case(b"upgrade")).then_some(protocol)
}

fn connect(parts: Parts, body: Incoming, exchange: &Exchange) -> Result<(Head, Incoming), Refusal> {
    if exchange.session.guide.is_none() {
        return Err(Failure::new(Cause::NoRoute, "CONNECT is not supported").into());
    }
    if parts.version == Version::HTTP_2 {
        return Err(Refusal::invalid(StatusCode::METHOD_NOT_ALLOWED, "send CONNECT over HTTP/1.1"));
    }
    let authority = parts.uri.authority().filter(|_| parts.uri.scheme().is_none());
    let Some(authority) = authority.filter(|_| body.is_end_stream()) else {
        return Err(Refusal::malformed("CONNECT takes a host and a port, and no body"));
    };
    let head = Head {
        method: parts.method,
        https: false,
        authority: unambiguous(authority.clone())?,
        target: PathAndQuery::from_static("/"),
        headers: HeaderMap::new(),
    };
    Ok((head, body))
}

fn check_headers(parts: &Parts, exchange: &Exchange) -> Result<(), Refusal> {
    let mut survey = Survey::of(&parts.headers);
    survey.bytes += parts.uri.path_and_query().map_or(0, |target| target.as_str().len());
    if !HeadLimits::of_requests(&exchange.service.options).admit(&survey) {
        return Err(Refusal::invalid(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            "the request's headers are too many or too large",
        ));
    }
    if survey.has_other_coding {
        return Err(Refusal::invalid(
            StatusCode::NOT_IMPLEMENTED,
            "the only transfer coding supported is chunked",
        ));
    }
    let bad_length = survey.has_bad_length.then_some("Content-Length is not one number");
    exchange.fault.or(bad_length).map_or(Ok(()), |fault| Err(Refusal::malformed(fault)))
}

fn check_http2(parts: &Parts, exchange: &Exchange) -> Result<(), Refusal> {
    let session = &exchange.session;
    let is_plaintext_gateway = || {
        !session.caller.secured && session.guide.as_ref().is_some_and(|it| !it.has_terminated_tls())
    };
    match parts.uri.scheme_str() {
        // The route may lead to a plaintext origin, and the caller has seen no certificate.
        Some("https") if is_plaintext_gateway() => {
            Err(Refusal::invalid(StatusCode::FORBIDDEN, "an https:// URL needs TLS; use CONNECT"))
        }
        None | Some("http" | "https") => Ok(()),
        Some(_) => Err(Refusal::malformed("the scheme is neither http nor https")),
    }
}

fn check_http1(parts: &mut Parts, exchange: &Exchange, websocket: bool) -> Result<(), Refusal> {
    let options = &exchange.service.options.http1;
    if parts.version == Version::HTTP_10 && !options.accept_http10 {
        return Err(Refusal::invalid(StatusCode::UPGRADE_REQUIRED, "HTTP/1.0 is not accepted"));
    }
    // Envoy refuses these. A gateway does not, since curl leaves a query as it was typed.
    let is_ascii = parts.uri.path_and_query().is_none_or(|target| target.as_str().is_ascii());
    if !is_ascii && exchange.session.guide.is_none() {
        return Err(Refusal::malformed("the target is not ASCII"));
    }
    // An offer of HTTP/2 or TLS may be passed over, and some clients make one on every request.
    if let Some(protocol) = upgrade(&parts.headers).filter(|_| !websocket)
        && !protocol.eq_ignore_ascii_case(b"h2c")
        && !protocol.starts_with(b"TLS/")
    {
        let failure = Failure::new(Cause::Denied, "protocol upgrades are not enabled");
        return Err(Refusal::with_status(StatusCode::FORBIDDEN, failure));
    }
    if let Some(scheme) = parts.uri.scheme() {
        if !options.absolute_urls {
            return Err(Refusal::malformed("absolute URLs are not accepted"));
        }
        // A gateway's route may lead to a plaintext origin, whatever the caller's own connection is.
        let keeps_tls = exchange.session.caller.secured && exchange.session.guide.is_none();
        if *scheme != Scheme::HTTP && !(*scheme == Scheme::HTTPS && keeps_tls) {
            return Err(Refusal::invalid(
                StatusCode::FORBIDDEN,
                "only an http:// URL can be sent whole; use CONNECT for others",
            ));
        }
        // The caller is talking to this proxy, so these credentials are not the origin's to see.
        parts.headers.remove(PROXY_AUTHORIZATION);
    }
    Ok(())
}

fn only_host(headers: &HeaderMap) -> Result<Option<&[u8]>, Refusal> {
    let mut hosts = headers.get_all(HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (host, None) => Ok(host.map(|host| host.as_bytes())),
        _ => Err(Refusal::malformed("the request has more than one Host")),
    }
}

pub(super) fn authority(host: &[u8]) -> Result<Authority, Refusal> {
    unambiguous(Authority::try_from(host).map_err(|_| Refusal::malformed("the host is not valid"))?)
}

/// Rules would read `a.test@b.test` or `a.test:[b.test]:80` one way, and an origin another.
fn unambiguous(authority: Authority) -> Result<Authority, Refusal> {
    let is_delimiter = |byte: &u8| b":[]@".contains(byte);
    let port = match authority.as_str().as_bytes() {
        [b'[', rest @ ..] => {
            let end = rest.iter().position(|byte| *byte != b':' && is_delimiter(byte));
            end.and_then(|end| rest.get(end..)?.strip_prefix(b"]"))
        }
        name => name.get(name.iter().position(is_delimiter).unwrap_or(name.len())..),
    };
    match port {
        Some([]) => Ok(authority),
        Some([b':', digits @ ..]) if digits.iter().all(u8::is_ascii_digit) => Ok(authority),
        _ => Err(Refusal::malformed("the host has user information, or more than a name and port")),
    }
}

fn target(uri: &Uri) -> Result<PathAndQuery, Refusal> {
    match uri.path_and_query() {
        // `http://host?query` has an empty path, which stands for `/`.
        Some(target) if target.as_str().starts_with('?') => {
            path::parse(format!("/{}", target.as_str()).into_bytes())
        }
        Some(target) if target.as_str().starts_with('/') => Ok(target.clone()),
        _ => Err(Failure::new(Cause::NoRoute, "the request's target is not a path").into()),
    }
}
