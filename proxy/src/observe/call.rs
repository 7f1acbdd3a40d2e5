//! What is known of one request or TCP connection, for its log entries and spans.

use std::{
    borrow::Cow,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, StatusCode, Version};
use tokio::time::Instant;

use crate::{
    config::{Address, Name},
    net::{Cause, Failure, Head},
};

/// The caller's end of a connection.
pub(crate) trait Downstream {
    fn source(&self) -> Option<SocketAddr>;
    fn destination(&self) -> Option<SocketAddr>;
    fn server_name(&self) -> Option<&str>;
    fn user(&self) -> Option<&str>;
    fn uris(&self) -> &[String];
    fn dns_names(&self) -> &[String];
    fn subject(&self) -> Option<&str>;
}

pub(crate) struct Call {
    pub kind: CallKind,
    pub caller: Rc<dyn Downstream>,
    pub chain: Name,
    /// Since the Unix epoch.
    pub started: Duration,
    clock: Instant,
    /// This and the two after it count from `started`.
    pub duration: Duration,
    pub forwarded_after: Option<Duration>,
    pub answered_after: Option<Duration>,
    /// The host and port that the caller of a gateway asked for.
    pub requested: Option<String>,
    /// As it was last sent, or as far as it got.
    pub request: Option<Head>,
    pub response: Option<(StatusCode, HeaderMap)>,
    pub trailers: Option<HeaderMap>,
    pub route: Option<Name>,
    pub route_id: Option<Name>,
    pub cluster: Option<Name>,
    pub origin: Option<Address>,
    pub attempts: u64,
    /// Of bodies, or of the relayed stream.
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Whether an injected fault held it up.
    pub delayed: bool,
    /// The response flag that says why a retry was called for and not made.
    pub retry_flag: Option<&'static str>,
    pub failure: Option<Failure>,
    pub trace_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CallKind {
    Http(Version),
    /// A TCP connection whose origin has just been connected.
    TcpConnected,
    TcpEnded,
    /// A connection of any kind that has ended, as its listener logs it.
    Connection,
}

impl Call {
    pub(crate) fn begin(kind: CallKind, caller: Rc<dyn Downstream>, chain: Name) -> Self {
        Self {
            kind,
            caller,
            chain,
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            clock: Instant::now(),
            duration: Duration::ZERO,
            forwarded_after: None,
            answered_after: None,
            requested: None,
            request: None,
            response: None,
            trailers: None,
            route: None,
            route_id: None,
            cluster: None,
            origin: None,
            attempts: 0,
            bytes_received: 0,
            bytes_sent: 0,
            delayed: false,
            retry_flag: None,
            failure: None,
            trace_id: None,
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.clock.elapsed()
    }

    pub(crate) fn forward_to(&mut self, origin: Option<Address>) {
        self.forwarded_after = Some(self.elapsed());
        self.origin = origin;
    }

    pub(super) fn protocol(&self) -> Option<&'static str> {
        match self.kind {
            CallKind::Http(Version::HTTP_10) => Some("HTTP/1.0"),
            CallKind::Http(Version::HTTP_2) => Some("HTTP/2"),
            CallKind::Http(_) => Some("HTTP/1.1"),
            CallKind::TcpConnected | CallKind::TcpEnded | CallKind::Connection => None,
        }
    }

    /// 0 if there was no response.
    pub(super) fn status(&self) -> u16 {
        self.response.as_ref().map_or(0, |(status, _)| status.as_u16())
    }

    pub(super) fn request_header(&self, name: &str) -> Option<&[u8]> {
        Some(self.request.as_ref()?.headers.get(name)?.as_bytes())
    }

    pub(super) fn grpc_status(&self) -> Option<u64> {
        let headers = self.response.iter().map(|(_, headers)| headers);
        let status = self.trailers.iter().chain(headers).find_map(|all| all.get("grpc-status"))?;
        status.to_str().ok()?.parse().ok()
    }

    /// Envoy's response flags, joined by commas, or `-`.
    pub(super) fn flags(&self) -> Cow<'static, str> {
        match (self.retry_flag, self.other_flags()) {
            (None, others) => others,
            (Some(flag), others) if others == "-" => flag.into(),
            (Some(flag), others) => format!("{flag},{others}").into(),
        }
    }

    fn other_flags(&self) -> Cow<'static, str> {
        match self.failure_flags() {
            flags if !self.delayed => flags.into(),
            "-" => "DI".into(),
            flag @ ("UH" | "UT" | "UR" | "UF" | "UC" | "UO" | "NR") => format!("{flag},DI").into(),
            flag => format!("DI,{flag}").into(),
        }
    }

    fn failure_flags(&self) -> &'static str {
        let flag = self.failure.as_ref().map_or("-", |failure| failure.cause().flag());
        match (self.kind, flag) {
            (CallKind::Http(_), flag) => flag,
            // A connection fails only when its attempts are used up.
            (_, "UF") => "UF,URX",
            // To Envoy these are ordinary ways for a stream of bytes to end.
            (_, "DC" | "UC" | "UR" | "SI") => "-",
            (_, flag) => flag,
        }
    }

    /// Envoy's response code details, without the text that it adds from the system or a policy.
    pub(super) fn details(&self) -> Option<&'static str> {
        use Cause::*;
        if self.failure.as_ref().is_some_and(|failure| failure.cause() == NoChain) {
            return Some("filter_chain_not_found");
        }
        self.protocol()?;
        let Some(failure) = &self.failure else {
            return Some(if self.origin.is_some() { "via_upstream" } else { "direct_response" });
        };
        Some(match failure.cause() {
            NoRoute => "route_not_found",
            NoCluster => "cluster_not_found",
            NoEndpoint | DnsError | DnsTimeout => "no_healthy_upstream",
            Denied => "rbac_access_denied",
            RateLimited => "local_rate_limited",
            FaultInjected => "fault_filter_abort",
            CallerClosed => "downstream_remote_disconnect",
            ResponseTimeout => "response_timeout",
            AttemptTimeout => "upstream_per_try_timeout",
            IdleTimeout => "stream_idle_timeout",
            DurationTimeout => "max_duration_timeout",
            OriginClosed | OriginReset if self.answered_after.is_some() => {
                "upstream_reset_after_response_started"
            }
            ProxyOverloaded => "overload",
            Overloaded => "upstream_reset_before_response_started{overflow}",
            OriginClosed => "upstream_reset_before_response_started{connection_termination}",
            OriginReset => "upstream_reset_before_response_started{remote_reset}",
            OriginProtocol => "upstream_reset_before_response_started{protocol_error}",
            ConnectTimeout => "upstream_reset_before_response_started{connection_timeout}",
            ConnectRefused | ConnectFailed | TlsCertificate | TlsAlert | TlsProtocol => {
                "upstream_reset_before_response_started{remote_connection_failure}"
            }
            other => other.name(),
        })
    }
}
