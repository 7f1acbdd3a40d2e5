//! Gives a request the form that its connection's HTTP version needs.

use http::{
    HeaderValue, Method, Request, Uri, Version,
    header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING},
    uri::{Authority, Parts, PathAndQuery, Scheme},
};
use hyper::body::Body;

use super::Upload;
use crate::{
    config::UpstreamHttp,
    net::{Head, join_header},
};

/// What HTTP/1.1 and HTTP/2 carry in different places.
pub(super) struct Target {
    scheme: Scheme,
    authority: Authority,
    path: PathAndQuery,
}

pub(super) fn request(head: Head, body: Upload) -> (Request<Upload>, Target) {
    let Head { method, https, authority, target, headers } = head;
    let mut request = Request::new(body);
    (*request.method_mut(), *request.headers_mut()) = (method, headers);
    let scheme = if https { Scheme::HTTPS } else { Scheme::HTTP };
    (request, Target { scheme, authority, path: target })
}

/// A copy of a request that could be sent twice.
pub(super) fn replica(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut replica = Request::new(Upload::empty());
        (*replica.method_mut(), *replica.headers_mut()) =
            (request.method().clone(), request.headers().clone());
        replica
    })
}

impl Target {
    pub(super) fn shape(&self, request: &mut Request<Upload>, http2: bool, options: &UpstreamHttp) {
        request.body_mut().trailers &= http2 || options.http1_trailers;
        if http2 { self.shape_http2(request) } else { self.shape_http1(request) }
    }

    fn shape_http2(&self, request: &mut Request<Upload>) {
        let mut parts = Parts::default();
        parts.scheme = Some(self.scheme.clone());
        parts.authority = Some(self.authority.clone());
        parts.path_and_query = Some(self.path.clone());
        // This fails only when a part is missing.
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(HOST);
    }

    fn shape_http1(&self, request: &mut Request<Upload>) {
        *request.uri_mut() = self.path.clone().into();
        *request.version_mut() = Version::HTTP_11;
        let length = request.body().size_hint().exact();
        let expects_body = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
        let headers = request.headers_mut();
        if let Ok(host) = HeaderValue::from_str(self.authority.as_str()) {
            headers.insert(HOST, host);
        }
        match length {
            // Without this, hyper drops the body of a GET.
            None => drop(headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
            Some(0) if expects_body => {
                drop(headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0")))
            }
            Some(_) => {}
        }
        // HTTP/2 may split this header, and HTTP/1.1 may not (RFC 9113, section 8.2.3).
        join_header(headers, COOKIE, b"; ");
    }
}
