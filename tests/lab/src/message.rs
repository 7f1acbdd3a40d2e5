//! The requests that callers send, and the replies that they get.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Uri, Version, header::HOST};

use crate::body::Body;

/// The host of a request whose target is only a path.
const DEFAULT_HOST: &str = "service.test";

#[derive(Clone, Debug)]
pub struct Request {
    method: Method,
    target: Uri,
    headers: HeaderMap,
    pub(crate) body: Bytes,
    absolute_form: bool,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Request {
    /// `target` is a URL, or a path on `service.test`.
    pub fn new(method: &str, target: &str) -> Self {
        Self {
            method: method.parse().unwrap(),
            target: target.parse().unwrap(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            absolute_form: false,
        }
    }

    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    pub fn post(target: &str) -> Self {
        Self::new("POST", target)
    }

    pub fn grpc(target: &str) -> Self {
        Self::post(target).header("content-type", "application/grpc").header("te", "trailers")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Puts the whole URL in the HTTP/1.1 request line, as a client of `HTTP_PROXY` does.
    pub fn absolute_form(self) -> Self {
        Self { absolute_form: true, ..self }
    }

    pub(crate) fn build(mut self, version: Version, body: Body) -> http::Request<Body> {
        let host = self.target.authority().map_or(DEFAULT_HOST, |host| host.as_str());
        let path = self.target.path_and_query().unwrap();
        if version == Version::HTTP_11 {
            self.headers.entry(HOST).or_insert(host.parse().unwrap());
        }
        let target = match version == Version::HTTP_2 || self.absolute_form {
            true => format!("{}://{host}{path}", self.target.scheme_str().unwrap_or("http")),
            false => path.to_string(),
        };
        let mut request = http::Request::builder().method(self.method).uri(target).version(version);
        *request.headers_mut().unwrap() = self.headers;
        request.body(body).unwrap()
    }
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body of text")
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        field(&self.headers, name)
    }

    pub fn trailer(&self, name: &str) -> Option<&str> {
        field(&self.trailers, name)
    }

    /// The `error` parameter of `Proxy-Status` (RFC 9209).
    pub fn proxy_error(&self) -> Option<&str> {
        self.header("proxy-status")?.split(';').find_map(|part| part.trim().strip_prefix("error="))
    }
}

pub(crate) fn field<'a>(fields: &'a HeaderMap, name: &str) -> Option<&'a str> {
    fields.get(name).map(|value| value.to_str().expect("a header of ASCII text"))
}
