//! Turns a request into a signed invocation of an AWS Lambda function, and its result into a response.

mod credentials;
mod event;
mod result;
mod sources;

use std::{sync::Arc, time::SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Body;

use self::credentials::Keyring;
use super::{
    Host,
    health::Outcome,
    http::{Download, Upload, exchange},
    link::Link,
};
use crate::{
    config::Function,
    net::{Cause, Failure, Head},
};

/// Lambda's own limits on an event, and on one that is only queued.
const LARGEST_EVENT: usize = 6 << 20;
const LARGEST_QUEUED_EVENT: usize = 1 << 20;

/// Lambda's limit is 6 MiB and a few bytes.
const LARGEST_RESULT: usize = 7 << 20;

pub(super) struct Invoker {
    pub function: Arc<Function>,
    keyring: Arc<Keyring>,
}

impl Invoker {
    pub(super) fn new(function: Arc<Function>, link: &Link) -> Self {
        let parent = link.parent.as_ref().map(|parent| parent.config.clone());
        Self { keyring: Keyring::of(&function.region, parent), function }
    }

    /// The caller's headers travel inside the event, so none of them is signed or read by AWS.
    pub(super) async fn invoke(
        &self,
        host: &Arc<Host>,
        head: &Head,
        body: Upload,
        on_connection: impl Fn(Option<std::net::SocketAddr>) -> Result<(), Failure>,
    ) -> Result<Response<Download>, Failure> {
        let event = self.event(head, body).await?;
        let credentials = self.keyring.get(host.link.connect_timeout).await?;
        let mut call = self.signed(&event, credentials, host.uses_tls()).map_err(|_| {
            Failure::new(Cause::NoCredentials, "the AWS credentials cannot be put in a header")
        })?;
        let event = Upload::from_body(Full::new(event).map_err(|never| match never {}));
        let (answer, result) =
            exchange(host, &mut call, event, Version::HTTP_11, on_connection).await?.into_parts();
        let result = Limited::new(result, LARGEST_RESULT).collect().await.map_err(|error| {
            let too_large = || Failure::new(Cause::OriginProtocol, "the result is over 7 MiB");
            error.downcast().map_or_else(|_| too_large(), |failure| *failure)
        })?;

        let response = result::response(&answer, result.to_bytes(), host.http())?;
        host.record(|| Outcome::of_response(&response));
        let bodiless = head.method == Method::HEAD
            || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        Ok(response.map(|body| Download::whole(if bodiless { Bytes::new() } else { body })))
    }

    async fn event(&self, head: &Head, body: Upload) -> Result<Bytes, Failure> {
        let limit = if self.function.asynchronous { LARGEST_QUEUED_EVENT } else { LARGEST_EVENT };
        let too_large = || {
            let detail = format!("as an event, the request is over Lambda's {} MiB", limit >> 20);
            Failure::new(Cause::RequestTooLarge, detail)
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let body = Limited::new(body, limit).collect().await.map_err(|error| match error
            .is::<LengthLimitError>(
        ) {
            true => too_large(),
            false => Failure::new(Cause::CallerClosed, "the request's body broke off"),
        })?;
        let event = event::of(head, &body.to_bytes(), SystemTime::now()).to_string();
        if event.len() > limit { Err(too_large()) } else { Ok(event.into()) }
    }

    fn signed(
        &self,
        event: &[u8],
        credentials: Credentials,
        https: bool,
    ) -> Result<Head, Box<dyn std::error::Error>> {
        let Function { arn, region, authority, asynchronous } = &*self.function;
        let name: String = form_urlencoded::byte_serialize(arn.as_bytes()).collect();
        let path = format!("/2015-03-31/functions/{name}/invocations");
        let own = [
            ("host", authority.as_str()),
            ("content-type", "application/json"),
            ("x-amz-invocation-type", if *asynchronous { "Event" } else { "RequestResponse" }),
        ];
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name("lambda")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let request =
            SignableRequest::new("POST", &path, own.into_iter(), SignableBody::Bytes(event))?;
        let (added, _) = sign(request, &parameters.into())?.into_parts().0.into_parts();

        let mut headers = HeaderMap::new();
        for (name, value) in own.into_iter().chain(added.iter().map(|it| (it.name(), it.value()))) {
            let mut value = HeaderValue::from_str(value)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let (authority, target) = (authority.clone(), path.parse()?);
        Ok(Head { method: Method::POST, https, authority, target, headers })
    }
}
