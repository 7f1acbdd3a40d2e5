//! Serving HTTP to callers: protocol options, limits and timeouts.

use std::time::Duration;

use http::HeaderValue;

use super::{AccessLog, Name, Rbac, RouteTable, Step, Tracing};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Http {
    /// What follows `http.` in the names of its stats.
    pub stat_name: Name,
    pub codec: Codec,
    /// Judged for each request, after its path is normalised. All must allow it.
    pub access: Vec<Rbac>,
    pub routes: RouteSource,
    /// The keys under which routes may test the caller's URI SANs, joined by commas.
    pub caller_keys: Vec<Name>,
    pub steps: Vec<Step>,
    pub timeouts: HttpTimeouts,
    pub path: PathRules,
    pub headers: ProxyHeaders,
    pub max_request_headers: u32,
    pub max_request_head_bytes: u32,
    pub max_requests_per_connection: Option<u32>,
    pub http1: Http1Options,
    pub http2: Http2Options,
    pub logs: Vec<AccessLog>,
    pub tracing: Option<Tracing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    /// HTTP/2 if ALPN chose it or the connection starts with its preface.
    Auto,
    Http1,
    Http2,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RouteSource {
    Inline(RouteTable),
    /// The table arrives separately, under this name.
    Named(Name),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HttpTimeouts {
    /// A connection with no request in flight.
    pub idle: Option<Duration>,
    pub max_connection_duration: Option<Duration>,
    /// From a request's first byte to the end of its head.
    pub request_head: Option<Duration>,
    /// From a request's head to its end, unless the response has begun.
    pub request: Option<Duration>,
    /// An exchange in which nothing moves.
    pub stream_idle: Option<Duration>,
    pub max_stream_duration: Option<Duration>,
}

impl Default for HttpTimeouts {
    fn default() -> Self {
        Self {
            idle: Some(Duration::from_secs(3600)),
            max_connection_duration: None,
            request_head: None,
            request: None,
            stream_idle: Some(Duration::from_secs(300)),
            max_stream_duration: None,
        }
    }
}

/// Changes to a request's path, made before access rules and routes see it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PathRules {
    /// RFC 3986, section 6, without case normalisation.
    pub normalize: bool,
    pub merge_slashes: bool,
    pub escaped_slashes: EscapedSlashes,
}

/// What happens to `%2F` and `%5C`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum EscapedSlashes {
    #[default]
    Keep,
    Reject,
    Redirect,
    Unescape,
}

/// The headers that the proxy adds of its own. The default adds none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProxyHeaders {
    /// Set `x-request-id` on a request that has none.
    pub request_id: bool,
    /// Set `x-forwarded-proto` on a request that has none.
    pub forwarded_proto: bool,
    /// Set `x-envoy-upstream-service-time` on responses, and `x-envoy-overloaded` on a circuit
    /// breaker's refusal.
    pub envoy: bool,
    pub server: ServerHeader,
    pub client_certificate: ClientCertificateHeader,
}

/// What the origin gets in `x-forwarded-client-cert`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ClientCertificateHeader {
    pub claims: Claims,
    /// With these, a caller's certificate is described after any claims that are kept.
    pub details: Option<CertificateDetails>,
}

/// What becomes of the header that a caller sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Claims {
    #[default]
    Removed,
    KeptWithCertificate,
    Kept,
}

/// What is told besides the proxy's own URIs and the certificate's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CertificateDetails {
    pub certificate: bool,
    pub chain: bool,
    pub subject: bool,
    pub uris: bool,
    pub dns_names: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ServerHeader {
    #[default]
    PassThrough,
    IfAbsent(HeaderValue),
    Overwrite(HeaderValue),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Http1Options {
    pub accept_http10: bool,
    /// The host of an HTTP/1.0 request that names none.
    pub http10_host: Option<HeaderValue>,
    /// Whether a request may name an absolute URL, as calls through `HTTP_PROXY` do.
    pub absolute_urls: bool,
    pub trailers: bool,
    /// Whether a caller that shuts down its sending side still gets its response. Otherwise that
    /// cancels the request.
    pub half_close: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Http2Options {
    pub max_streams: u32,
    pub stream_window: u32,
    pub connection_window: u32,
    pub keepalive: Option<Http2Keepalive>,
}

impl Http2Options {
    /// A window is what one slow peer makes the proxy hold. These still let a stream move 20 MiB a
    /// second over a round trip of 100 ms.
    pub(crate) fn frugal() -> Self {
        Self { stream_window: 2 << 20, connection_window: 8 << 20, ..Self::default() }
    }
}

impl Default for Http2Options {
    fn default() -> Self {
        Self {
            max_streams: 1024,
            stream_window: 16 << 20,
            connection_window: 24 << 20,
            keepalive: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Http2Keepalive {
    pub interval: Duration,
    pub timeout: Duration,
}
