//! A line for each request to the admin port, in Envoy's default format.

use std::time::{Instant, SystemTime};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Body;
use time::OffsetDateTime;

pub(super) fn line(
    request: &Request<()>,
    response: &Response<Full<Bytes>>,
    started: Instant,
) -> Vec<u8> {
    let at = OffsetDateTime::from(SystemTime::now() - started.elapsed());
    let (hour, minute, second, milli) = at.to_hms_milli();
    let quoted = |name| match request.headers().get(name) {
        Some(value) => format!("\"{}\"", value.as_bytes().escape_ascii()),
        None => "\"-\"".to_owned(),
    };
    let headers = ["x-forwarded-for", "user-agent", "x-request-id", "host"].map(quoted).join(" ");
    let target = request.uri().to_string();
    let line = format!(
        "[{}T{hour:02}:{minute:02}:{second:02}.{milli:03}Z] \"{} {} {:?}\" {} - 0 {} {} - {headers} \"-\"\n",
        at.date(),
        request.method(),
        target.as_bytes().escape_ascii(),
        request.version(),
        response.status().as_u16(),
        response.body().size_hint().lower(),
        started.elapsed().as_millis(),
    );
    line.into_bytes()
}
