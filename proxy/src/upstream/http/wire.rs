//! Gives a request the form that its connection's HTTP version needs.

use std::mem;

use http::{
    HeaderValue, Method, Request, Uri, Version,
    header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING},
    uri::{Parts, Scheme},
};
use hyper::body::Body;

use super::Upload;
use crate::{
    config::UpstreamHttp,
    net::{Head, join_header},
};

/// Takes the headers out of `head`.
pub(super) fn request(
    head: &mut Head,
    mut body: Upload,
    http2: bool,
    options: &UpstreamHttp,
) -> Request<Upload> {
    body.trailers &= http2 || options.http1_trailers;
    let mut request = Request::new(body);
    *request.method_mut() = head.method.clone();
    *request.headers_mut() = mem::take(&mut head.headers);
    match http2 {
        true => shape_http2(&mut request, head),
        false => shape_http1(&mut request, head),
    }
    request
}

fn shape_http2(request: &mut Request<Upload>, head: &Head) {
    let mut parts = Parts::default();
    parts.scheme = Some(if head.https { Scheme::HTTPS } else { Scheme::HTTP });
    parts.authority = Some(head.authority.clone());
    parts.path_and_query = Some(head.target.clone());
    // This fails only when a part is missing.
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(HOST);
}

fn shape_http1(request: &mut Request<Upload>, head: &Head) {
    *request.uri_mut() = head.target.clone().into();
    let length = request.body().size_hint().exact();
    let expects_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    let (headers, authority) = (request.headers_mut(), head.authority.as_str());
    if headers.get(HOST).is_none_or(|host| host != authority)
        && let Ok(host) = HeaderValue::from_str(authority)
    {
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
