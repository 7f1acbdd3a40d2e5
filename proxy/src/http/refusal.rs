//! The reply to a request that was not forwarded, which says why.

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, LOCATION, PROXY_AUTHENTICATE},
    uri::PathAndQuery,
};

use super::{exchange::Exchange, headers, reply::Content};
use crate::{
    config::HeaderEdit,
    net::{Cause, Failure},
};

/// Details can quote a peer, and a header must stay small.
const LONGEST_DETAILS: usize = 400;

const CHALLENGE: &str = "Basic realm=\"postern\", charset=\"UTF-8\"";

pub(super) struct Refusal {
    pub failure: Failure,
    /// With none, the cause decides.
    status: Option<StatusCode>,
    edits: Vec<HeaderEdit>,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failure, status: None, edits: Vec::new() }
    }
}

impl Refusal {
    pub(super) fn with_status(status: StatusCode, failure: Failure) -> Self {
        Self { status: Some(status), ..failure.into() }
    }

    pub(super) fn invalid(status: StatusCode, why: &'static str) -> Self {
        Self::with_status(status, Failure::new(Cause::BadRequest, why))
    }

    pub(super) fn malformed(why: &'static str) -> Self {
        Self::invalid(StatusCode::BAD_REQUEST, why)
    }

    pub(super) fn redirect(to: &PathAndQuery) -> Self {
        let refusal =
            Self::invalid(StatusCode::TEMPORARY_REDIRECT, "the path has an escaped slash");
        refusal.edited(
            to.as_str().parse().into_iter().map(|to| HeaderEdit::Set(LOCATION, to)).collect(),
        )
    }

    pub(super) fn edited(self, edits: Vec<HeaderEdit>) -> Self {
        Self { edits, ..self }
    }

    pub(super) fn into_response(self, grpc: bool, exchange: &Exchange) -> Response<Content> {
        let Self { failure, status, edits } = self;
        let (usual_status, text) = as_envoy_replies(&failure, exchange.is_uploaded());
        let (status, text) = match (status, failure.cause()) {
            (Some(status), Cause::BadRequest) => {
                (status, status.canonical_reason().unwrap_or("").into())
            }
            (Some(status), Cause::Denied) => (status, String::new()),
            // A gateway has no caller that expects Envoy's words.
            (None, Cause::Denied) if exchange.session.guide.is_some() => {
                (usual_status, format!("{}\n", failure.detail()))
            }
            (status, _) => (status.unwrap_or(usual_status), text),
        };
        // After a malformed or unfinished request, what follows on the connection cannot be trusted.
        if matches!(failure.cause(), Cause::BadRequest | Cause::CallerTimeout)
            && exchange.session.is_http1()
        {
            exchange.session.finish();
        }
        let mut response =
            if grpc { grpc_error(status, &text) } else { Content::text(status, text.into()) };
        if let Ok(value) = proxy_status(&failure).try_into() {
            response.headers_mut().insert("proxy-status", value);
        }
        if failure.cause() == Cause::Overloaded && exchange.service.options.headers.envoy {
            response.headers_mut().insert("x-envoy-overloaded", HeaderValue::from_static("true"));
        }
        if failure.cause() == Cause::Unauthenticated {
            response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        headers::edit(response.headers_mut(), &edits);
        response
    }
}

/// Callers and their retry policies depend on these statuses, and some on the text.
fn as_envoy_replies(failure: &Failure, request_complete: bool) -> (StatusCode, String) {
    use Cause::*;
    let timed_out =
        if request_complete { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::REQUEST_TIMEOUT };
    let reset = |reason| {
        let latest = if failure.is_retried() { "retried and the latest " } else { "" };
        format!(
            "upstream connect error or disconnect/reset before headers. {latest}reset reason: {reason}"
        )
    };
    let unavailable = StatusCode::SERVICE_UNAVAILABLE;
    match failure.cause() {
        NoChain | NoRoute => (StatusCode::NOT_FOUND, String::new()),
        Undeclared | AddressDenied | Loop | DoubleTls => {
            (StatusCode::FORBIDDEN, format!("{}\n", failure.detail()))
        }
        Misconfigured | NoCluster | ServiceRemoved => (unavailable, String::new()),
        Denied | CallerTls => (StatusCode::FORBIDDEN, "RBAC: access denied".into()),
        Unauthenticated => {
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, format!("{}\n", failure.detail()))
        }
        Misdirected => (StatusCode::MISDIRECTED_REQUEST, format!("{}\n", failure.detail())),
        RateLimited => (StatusCode::TOO_MANY_REQUESTS, "local_rate_limited".into()),
        FaultInjected => (unavailable, "fault filter abort".into()),
        CallerTimeout => (StatusCode::REQUEST_TIMEOUT, "request timeout".into()),
        CallerClosed | BadRequest | ProxyProtocol => {
            (StatusCode::BAD_REQUEST, "Bad Request".into())
        }
        NoEndpoint | DnsError | DnsTimeout => (unavailable, "no healthy upstream".into()),
        Overloaded => (unavailable, reset("overflow")),
        ProxyOverloaded => (unavailable, "envoy overloaded".into()),
        ConnectTimeout => (unavailable, reset("connection timeout")),
        ConnectRefused | ConnectFailed | TlsCertificate | TlsAlert | TlsProtocol
        | StarttlsRefused | StarttlsProtocol => (unavailable, reset("remote connection failure")),
        // The parent's own status would tell the caller that it is the one who is refused.
        ParentUnreachable | ParentTls | ParentAuthentication | ParentDenied | ParentFailed
        | ParentTimeout | ParentProtocol => (unavailable, format!("{}\n", failure.detail())),
        OriginClosed => (unavailable, reset("connection termination")),
        OriginReset => (unavailable, reset("remote reset")),
        NoCredentials => (unavailable, "no AWS credentials\n".into()),
        RequestTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, format!("{}\n", failure.detail())),
        InvokeRefused | FunctionError => {
            (StatusCode::BAD_GATEWAY, format!("{}\n", failure.detail()))
        }
        FunctionThrottled => (StatusCode::TOO_MANY_REQUESTS, format!("{}\n", failure.detail())),
        OriginProtocol => (StatusCode::BAD_GATEWAY, reset("protocol error")),
        ResponseTimeout | AttemptTimeout => {
            (StatusCode::GATEWAY_TIMEOUT, "upstream request timeout".into())
        }
        IdleTimeout => (timed_out, "stream timeout".into()),
        DurationTimeout => (timed_out, "downstream duration timeout".into()),
    }
}

/// A gRPC client reads the outcome from `grpc-status`, in a response of headers alone.
fn grpc_error(status: StatusCode, text: &str) -> Response<Content> {
    let code: u16 = match status {
        StatusCode::BAD_REQUEST => 13,
        StatusCode::UNAUTHORIZED | StatusCode::PROXY_AUTHENTICATION_REQUIRED => 16,
        StatusCode::FORBIDDEN => 7,
        StatusCode::NOT_FOUND => 12,
        StatusCode::TOO_MANY_REQUESTS
        | StatusCode::BAD_GATEWAY
        | StatusCode::SERVICE_UNAVAILABLE
        | StatusCode::GATEWAY_TIMEOUT => 14,
        _ => 2,
    };
    let mut response = Response::new(Content::Local(Bytes::new()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", code.into());
    if !text.is_empty()
        && let Ok(message) = text.trim_end().replace('%', "%25").parse()
    {
        headers.insert("grpc-message", message);
    }
    response
}

/// RFC 9209. Its strings hold printable ASCII only.
fn proxy_status(failure: &Failure) -> String {
    let mut value = format!("postern; error={}; details=\"", failure.cause().proxy_error());
    for character in failure.detail().chars().take(LONGEST_DETAILS) {
        match character {
            '"' | '\\' => value.extend(['\\', character]),
            ' '..='~' => value.push(character),
            _ => value.push('?'),
        }
    }
    value + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_text_cannot_break_out_of_the_details() {
        let failure = Failure::new(Cause::TlsCertificate, "for [a\"; error=none\r\nx: \\é]");
        let expected =
            r#"postern; error=tls_certificate_error; details="for [a\"; error=none??x: \\?]""#;
        assert_eq!(proxy_status(&failure), expected);
    }
}
