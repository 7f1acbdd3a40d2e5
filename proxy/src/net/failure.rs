//! Why a call failed. One value feeds the log line, the response flag and `Proxy-Status`.

use std::{borrow::Cow, error::Error, fmt, io};

use super::descriptors;
use crate::config::Name;

/// Boxed, so that a `Result` on the hot path stays small.
#[derive(Clone, Debug)]
pub(crate) struct Failure(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    cause: Cause,
    detail: Cow<'static, str>,
    service: Option<Name>,
    endpoint: Option<Name>,
    requested: Option<String>,
    untrusted: bool,
    unprocessed: bool,
    delivered: bool,
    retried: bool,
}

macro_rules! causes {
    ($($(#[$doc:meta])* $cause:ident = $name:literal, $flag:literal, $proxy_error:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Cause {
            $($(#[$doc])* $cause,)*
        }

        impl Cause {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$cause,)*];

            /// How logs name it.
            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$cause => $name,)* }
            }

            /// Envoy's response flag.
            pub(crate) fn flag(self) -> &'static str {
                match self { $(Self::$cause => $flag,)* }
            }

            /// The error type of RFC 9209.
            pub(crate) fn proxy_error(self) -> &'static str {
                match self { $(Self::$cause => $proxy_error,)* }
            }
        }
    };
}

causes! {
    NoChain = "no_chain", "NR", "destination_not_found";
    NoRoute = "no_route", "NR", "destination_not_found";
    /// Standalone, a destination that no resource declares.
    Undeclared = "undeclared", "NR", "http_request_denied";
    /// The chain or route was rejected, or waits for something that it names.
    Misconfigured = "misconfigured", "NR", "proxy_configuration_error";
    NoCluster = "no_cluster", "NC", "proxy_configuration_error";
    ServiceRemoved = "service_removed", "-", "destination_not_found";
    Denied = "denied", "-", "http_request_denied";
    /// Proxy credentials are wrong, or are missing where they would matter.
    Unauthenticated = "unauthenticated", "-", "http_request_denied";
    /// The address to be dialled is denied, or is private and no service allows it.
    AddressDenied = "address_denied", "-", "destination_ip_prohibited";
    /// The address to be dialled is the proxy's own.
    Loop = "loop", "-", "proxy_loop_detected";
    /// The caller speaks TLS to a service that expects plaintext.
    DoubleTls = "double_tls", "-", "http_request_denied";
    /// A request names another service than the one whose certificate its connection was shown.
    Misdirected = "misdirected", "-", "http_request_denied";
    RateLimited = "rate_limited", "RL", "http_request_denied";
    FaultInjected = "fault_injected", "FI", "proxy_internal_response";
    /// A PROXY header is missing, is malformed, or comes from where none is believed.
    ProxyProtocol = "proxy_protocol", "-", "http_request_error";
    CallerTls = "caller_tls", "-", "http_request_denied";
    CallerTimeout = "caller_timeout", "-", "http_request_error";
    CallerClosed = "caller_closed", "DC", "http_request_error";
    BadRequest = "bad_request", "DPE", "http_request_error";
    Overloaded = "overloaded", "UO", "connection_limit_reached";
    /// The process is short of memory or descriptors, or has all the connections that it may.
    ProxyOverloaded = "proxy_overloaded", "OM", "connection_limit_reached";
    NoEndpoint = "no_endpoint", "UH", "destination_unavailable";
    DnsError = "dns_error", "UH", "dns_error";
    DnsTimeout = "dns_timeout", "UH", "dns_timeout";
    ConnectRefused = "connect_refused", "UF", "connection_refused";
    ConnectTimeout = "connect_timeout", "UF", "connection_timeout";
    ConnectFailed = "connect_failed", "UF", "destination_ip_unroutable";
    ParentUnreachable = "parent_unreachable", "UF", "destination_ip_unroutable";
    ParentTls = "parent_tls", "UF", "tls_protocol_error";
    /// The parent proxy answered 407, or the credentials for it cannot be read.
    ParentAuthentication = "parent_authentication", "UF", "proxy_configuration_error";
    /// It answered with any other 4xx.
    ParentDenied = "parent_denied", "UF", "http_request_denied";
    /// It answered with a 5xx.
    ParentFailed = "parent_failed", "UF", "destination_unavailable";
    ParentTimeout = "parent_timeout", "UF", "connection_timeout";
    ParentProtocol = "parent_protocol", "UF", "http_protocol_error";
    StarttlsRefused = "starttls_refused", "UF", "tls_protocol_error";
    StarttlsProtocol = "starttls_protocol", "UF", "tls_protocol_error";
    TlsCertificate = "tls_certificate", "UF", "tls_certificate_error";
    TlsAlert = "tls_alert", "UF", "tls_alert_received";
    TlsProtocol = "tls_protocol", "UF", "tls_protocol_error";
    OriginClosed = "origin_closed", "UC", "connection_terminated";
    OriginReset = "origin_reset", "UR", "connection_terminated";
    OriginProtocol = "origin_protocol", "UPE", "http_protocol_error";
    /// There are no AWS credentials with which to sign an invocation.
    NoCredentials = "no_credentials", "-", "proxy_configuration_error";
    RequestTooLarge = "request_too_large", "-", "http_request_error";
    /// Lambda did not run the function.
    InvokeRefused = "invoke_refused", "-", "destination_unavailable";
    FunctionThrottled = "function_throttled", "-", "destination_unavailable";
    FunctionError = "function_error", "-", "http_response_incomplete";
    ResponseTimeout = "response_timeout", "UT", "http_response_timeout";
    /// One attempt ran out of time, though the request may have more.
    AttemptTimeout = "attempt_timeout", "UT", "http_response_timeout";
    IdleTimeout = "idle_timeout", "SI", "connection_read_timeout";
    DurationTimeout = "duration_timeout", "DT", "http_response_timeout";
}

impl Cause {
    /// The part of a call that failed.
    pub(crate) fn stage(self) -> &'static str {
        use Cause::*;
        match self {
            NoChain | NoRoute | Undeclared | ServiceRemoved | Denied | AddressDenied | Loop
            | DoubleTls | Misdirected | Unauthenticated | RateLimited | FaultInjected => "policy",
            Misconfigured | NoCluster | NoCredentials => "configuration",
            ProxyProtocol | CallerTls | CallerTimeout | CallerClosed | BadRequest
            | RequestTooLarge => "caller",
            Overloaded | ProxyOverloaded | FunctionThrottled => "overload",
            DnsError | DnsTimeout => "dns",
            NoEndpoint | ConnectRefused | ConnectTimeout | ConnectFailed => "connect",
            ParentUnreachable | ParentTls | ParentAuthentication | ParentDenied | ParentFailed
            | ParentTimeout | ParentProtocol => "parent",
            StarttlsRefused | StarttlsProtocol => "starttls",
            TlsCertificate | TlsAlert | TlsProtocol => "tls",
            OriginClosed | OriginReset | OriginProtocol | InvokeRefused | FunctionError => "origin",
            ResponseTimeout | AttemptTimeout | IdleTimeout | DurationTimeout => "timeout",
        }
    }
}

impl Failure {
    #[cold]
    pub(crate) fn new(cause: Cause, detail: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            cause,
            detail: detail.into(),
            service: None,
            endpoint: None,
            requested: None,
            untrusted: false,
            unprocessed: false,
            delivered: false,
            retried: false,
        }))
    }

    /// A failure whose detail is an error and all of its sources.
    pub(crate) fn from_error(cause: Cause, error: &dyn Error) -> Self {
        let mut detail = error.to_string();
        for source in std::iter::successors(error.source(), |&error| error.source()) {
            detail = format!("{detail}: {source}");
        }
        Self::new(cause, detail)
    }

    pub(crate) fn connecting(error: &io::Error) -> Self {
        if descriptors::ran_out(error) {
            return Self::out_of_descriptors();
        }
        let cause = match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => Cause::ConnectRefused,
            io::ErrorKind::TimedOut => Cause::ConnectTimeout,
            _ => Cause::ConnectFailed,
        };
        Self::from_error(cause, error)
    }

    pub(crate) fn out_of_descriptors() -> Self {
        Self::new(Cause::ProxyOverloaded, "the proxy is out of file descriptors")
    }

    /// Names the service that was being called.
    pub(crate) fn of(mut self, service: &Name) -> Self {
        self.0.service = Some(service.clone());
        self
    }

    /// Names the endpoint that was being called.
    pub(crate) fn at(mut self, endpoint: &Name) -> Self {
        self.0.endpoint = Some(endpoint.clone());
        self
    }

    /// Names the destination that the caller asked for, unless one is named already.
    pub(crate) fn asking_for(mut self, destination: Option<impl fmt::Display>) -> Self {
        self.0.requested = self.0.requested.take().or_else(|| Some(destination?.to_string()));
        self
    }

    pub(crate) fn requested(&self) -> Option<&str> {
        self.0.requested.as_deref()
    }

    /// Notes whether a caller's handshake failed because its certificate did not verify.
    pub(crate) fn untrusted(mut self, untrusted: bool) -> Self {
        self.0.untrusted = untrusted;
        self
    }

    pub(crate) fn is_untrusted(&self) -> bool {
        self.0.untrusted
    }

    /// Notes whether the origin has said that it did not act on the request.
    pub(crate) fn unprocessed(mut self, unprocessed: bool) -> Self {
        self.0.unprocessed = unprocessed;
        self
    }

    pub(crate) fn is_unprocessed(&self) -> bool {
        self.0.unprocessed
    }

    /// For a cause that usually comes before a request is sent: whether this one came after.
    pub(crate) fn delivered(mut self, delivered: bool) -> Self {
        self.0.delivered = delivered;
        self
    }

    pub(crate) fn was_delivered(&self) -> bool {
        self.0.delivered
    }

    /// Notes whether other attempts came before the one that failed.
    pub(crate) fn retried(mut self, retried: bool) -> Self {
        self.0.retried = retried;
        self
    }

    pub(crate) fn is_retried(&self) -> bool {
        self.0.retried
    }

    pub(crate) fn cause(&self) -> Cause {
        self.0.cause
    }

    pub(crate) fn detail(&self) -> &str {
        &self.0.detail
    }

    pub(crate) fn service(&self) -> Option<&Name> {
        self.0.service.as_ref()
    }

    pub(crate) fn endpoint(&self) -> Option<&str> {
        self.0.endpoint.as_deref()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause().name(), self.detail())
    }
}

impl Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_every_cause() {
        let troubleshooting = include_str!("../../../docs/troubleshooting.md");
        let of_parents = include_str!("../../../docs/parent-proxy.md");
        for name in Cause::ALL.iter().map(|cause| cause.name()) {
            let page = if name.starts_with("parent_") { of_parents } else { troubleshooting };
            assert!(page.contains(&format!("`{name}`")), "{name}");
        }
    }
}
