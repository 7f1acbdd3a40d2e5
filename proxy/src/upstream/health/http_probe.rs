//! HTTP and gRPC probes.

use std::{ops::Range, sync::Arc};

use bytes::{BufMut, Bytes};
use http::{
    HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, Version,
    header::{CONTENT_TYPE, HOST, TE, USER_AGENT},
    uri::{Authority, PathAndQuery},
};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use prost::Message;

use super::probe::{Fault, FaultKind};
use crate::{
    config::{HttpProbe, ProbeAuthority},
    net::{Cause, Failure, Head, LocalExecutor},
    upstream::{
        Host,
        http::{Upload, send},
    },
};

/// How much of a body is kept. gRPC's answer has seven bytes.
const KEPT_BYTES: usize = 1024;

/// A message's flag for compression, and its length.
const GRPC_PREFIX: usize = 5;

const SERVING: i32 = 1;

#[derive(Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) enum Client {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

struct Answer {
    status: StatusCode,
    /// The headers, and the trailers over them.
    fields: HeaderMap,
    body: Vec<u8>,
}

pub(super) async fn http(
    host: &Arc<Host>,
    kept: &mut Option<Client>,
    probe: &HttpProbe,
) -> Result<(), Fault> {
    let status = if host.invoker.is_some() {
        invoke(host, probe).await?
    } else {
        let mut request = Request::new(Full::default());
        *request.headers_mut() = probe.headers.clone();
        address(&mut request, host, &probe.authority, probe.path.clone(), probe.http2)?;
        call(host, kept, request, probe.http2).await?.status
    };
    let status = status.as_u16();
    let among = |ranges: &[Range<u16>]| ranges.iter().any(|range| range.contains(&status));
    let kind = match (among(&probe.expected), among(&probe.retriable)) {
        (true, _) => return Ok(()),
        (false, true) => FaultKind::RetriableAnswer,
        (false, false) => FaultKind::WrongAnswer,
    };
    Err(Fault { status: Some(status), ..kind.with(format!("HTTP status {status}")) })
}

/// A function can be reached only as a call reaches it, by a signed invocation.
async fn invoke(host: &Arc<Host>, probe: &HttpProbe) -> Result<StatusCode, Fault> {
    let mut head = Head {
        method: Method::GET,
        https: host.uses_tls(),
        authority: Authority::from_static("localhost"),
        target: probe.path.clone(),
        headers: probe.headers.clone(),
    };
    let response = send(host, &mut head, Upload::empty(), Version::HTTP_11, |_| Ok(())).await;
    response.map(|response| response.status()).map_err(Fault::network)
}

pub(super) async fn grpc(
    host: &Host,
    kept: &mut Option<Client>,
    service: &str,
    authority: &ProbeAuthority,
) -> Result<(), Fault> {
    if host.invoker.is_some() {
        return Err(FaultKind::WrongAnswer.with("a function cannot answer gRPC"));
    }
    let message = HealthCheckRequest { service: service.to_owned() }.encode_to_vec();
    let mut body = vec![0];
    body.put_u32(message.len() as u32);
    body.extend(message);
    let mut request = Request::new(Full::from(body));
    *request.method_mut() = Method::POST;
    let headers = [(CONTENT_TYPE, "application/grpc"), (TE, "trailers"), (USER_AGENT, "Envoy/HC")];
    request
        .headers_mut()
        .extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    let method = PathAndQuery::from_static("/grpc.health.v1.Health/Check");
    address(&mut request, host, authority, method, true)?;

    let Answer { status, fields, body } = call(host, kept, request, true).await?;
    let response = body.get(GRPC_PREFIX..).and_then(|body| HealthCheckResponse::decode(body).ok());
    let complaint = match (fields.get("grpc-status"), response) {
        _ if status != StatusCode::OK => format!("HTTP status {}", status.as_u16()),
        (Some(code), _) if code != "0" => format!("gRPC status {code:?}"),
        (Some(_), Some(HealthCheckResponse { status: SERVING })) => return Ok(()),
        (Some(_), Some(_)) => "the service is not serving".to_owned(),
        _ => "the answer is not gRPC's".to_owned(),
    };
    Err(FaultKind::WrongAnswer.with(complaint))
}

/// Where HTTP/2 cannot carry the cluster's name as the authority, the host's own stands in.
fn address(
    request: &mut Request<Full<Bytes>>,
    host: &Host,
    authority: &ProbeAuthority,
    path: PathAndQuery,
    http2: bool,
) -> Result<(), Fault> {
    let authority = match (authority, &host.hostname) {
        (ProbeAuthority::Literal(value), _) => value.as_bytes(),
        (ProbeAuthority::Endpoint, Some(own)) => own.as_str().as_bytes(),
        (ProbeAuthority::Endpoint, None) => host.label.as_bytes(),
        (ProbeAuthority::Cluster, _) => host.link.cluster.as_bytes(),
    };
    *request.uri_mut() = if http2 {
        let authority = Authority::try_from(authority).ok().or_else(|| host.hostname.clone());
        Uri::builder()
            .scheme(if host.uses_tls() { "https" } else { "http" })
            .authority(authority.unwrap_or(Authority::from_static("localhost")))
            .path_and_query(path)
            .build()
            .map_err(Fault::network)?
    } else {
        let authority = HeaderValue::from_bytes(authority).map_err(Fault::network)?;
        request.headers_mut().insert(HOST, authority);
        path.into()
    };
    Ok(())
}

/// A kept connection that the origin has closed meanwhile says nothing of its health.
async fn call(
    host: &Host,
    kept: &mut Option<Client>,
    request: Request<Full<Bytes>>,
    http2: bool,
) -> Result<Answer, Fault> {
    if let Some(mut client) = kept.take()
        && let Ok(answer) = client.send(request.clone()).await
    {
        *kept = Some(client);
        return Ok(answer);
    }
    let broken = |error| Fault::network(Failure::from_error(Cause::OriginClosed, &error));
    let protocol = if http2 { "h2" } else { "http/1.1" };
    let io = TokioIo::new(host.open(&[protocol]).await.map_err(Fault::network)?);
    let mut client = if http2 {
        let (sender, driver) = http2::handshake(LocalExecutor, io).await.map_err(broken)?;
        tokio::task::spawn_local(driver);
        Client::Http2(sender)
    } else {
        let (sender, driver) = http1::handshake(io).await.map_err(broken)?;
        tokio::task::spawn_local(driver);
        Client::Http1(sender)
    };
    let answer = client.send(request).await.map_err(broken)?;
    *kept = Some(client);
    Ok(answer)
}

impl Client {
    async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Answer> {
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Self::Http2(sender) => sender.send_request(request).await?,
        };
        let (head, mut body) = response.into_parts();
        let mut answer = Answer { status: head.status, fields: head.headers, body: Vec::new() };
        while let Some(frame) = body.frame().await {
            match frame?.into_data() {
                Ok(data) => answer.body.extend(data.iter().take(KEPT_BYTES - answer.body.len())),
                Err(frame) => answer.fields.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        Ok(answer)
    }
}
