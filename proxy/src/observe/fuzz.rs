//! Properties of any log format, filled in with any text of a peer.

use std::{net::SocketAddr, rc::Rc};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version,
    uri::{Authority, PathAndQuery},
};

use super::{Call, CallKind, Downstream, render};
use crate::{
    config::Template,
    net::{Cause, Failure, Head},
};

/// The first line is a format, and the rest is what a peer says wherever it can.
pub(crate) fn format(input: &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let source = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let template = Template::parse(&source, |complaint| assert!(!complaint.contains('\r')));
    let (hostile, harmless) = (call(parts.next().unwrap_or_default()), call(b"a"));
    let structure = |call| {
        let mut entry = render::text(&template, call, false);
        entry.retain(|letter| letter.is_control() || matches!(letter, '"' | '\u{2028}'));
        entry
    };
    assert_eq!(structure(&hostile), structure(&harmless), "a peer has left its field");
    // JSON has its own escapes, so here it is enough that nothing panics.
    render::scalar(&template, &hostile, true);
}

fn call(said: &[u8]) -> Call {
    let text = String::from_utf8_lossy(said).into_owned();
    let names = ["user-agent", "x-request-id", "grpc-status"].map(HeaderName::from_static);
    let value = HeaderValue::from_bytes(said).ok();
    let headers =
        HeaderMap::from_iter(names.into_iter().filter_map(|it| Some((it, value.clone()?))));
    let caller = Rc::new(Peer([text.clone()]));
    let mut call = Call::begin(CallKind::Http(Version::HTTP_2), caller, "chain".into());
    call.request = Some(Head {
        method: Method::from_bytes(said).unwrap_or_default(),
        https: false,
        authority: said.try_into().unwrap_or(Authority::from_static("a")),
        target: said.try_into().unwrap_or(PathAndQuery::from_static("/")),
        headers: headers.clone(),
    });
    (call.response, call.trailers) = (Some((StatusCode::OK, headers.clone())), Some(headers));
    call.failure = Some(Failure::new(Cause::TlsAlert, text));
    call
}

struct Peer([String; 1]);

impl Downstream for Peer {
    fn source(&self) -> Option<SocketAddr> {
        Some(([127, 0, 0, 1], 1).into())
    }

    fn destination(&self) -> Option<SocketAddr> {
        self.source()
    }

    fn server_name(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    fn user(&self) -> Option<&str> {
        self.server_name()
    }

    fn uris(&self) -> &[String] {
        &self.0
    }

    fn dns_names(&self) -> &[String] {
        &self.0
    }

    fn subject(&self) -> Option<&str> {
        self.server_name()
    }
}
