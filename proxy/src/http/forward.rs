//! Serves one request.

use std::{convert::Infallible, pin::pin};

use http::{HeaderValue, Method, Request, Response, Version, header::CONNECTION};
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::{
    exchange::Ticket,
    headers,
    refusal::Refusal,
    reply::{Content, Reply},
    request,
    router::Route,
    steps,
    throttle::Throttle,
};
use crate::{
    config::{Forward, HostRewrite, Name, RouteAction},
    net::{Cause, Failure, Head},
    upstream::{self, Affinity, http::Upload},
};

pub(super) async fn handle(
    request: Request<Incoming>,
    ticket: Ticket,
) -> Result<Response<Reply>, Infallible> {
    let is_head = request.method() == Method::HEAD;
    let mut grpc = false;
    let mut response = serve(request, &ticket, &mut grpc).await.unwrap_or_else(|refusal| {
        ticket.log(&refusal.failure);
        refusal.into_response(grpc, &ticket)
    });
    headers::set_server(response.headers_mut(), &ticket.service.options.headers.server);
    if ticket.session.closes_after_response() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    ticket.service.stats.count_response(response.status());
    ticket.record(|record| record.responding(&response));
    Ok(response.map(|content| Reply::new(content, ticket, is_head)))
}

async fn serve(
    request: Request<Incoming>,
    ticket: &Ticket,
    grpc: &mut bool,
) -> Result<Response<Content>, Refusal> {
    let service = &*ticket.service;
    let version = request.version();
    let (mut head, body) = request::accept(request, ticket)?;
    ticket.record(|record| record.accepted(&mut head, &service.telemetry));
    *grpc = head.is_grpc();
    ticket.admit(&head)?;
    let state = |key: &Name| {
        service.options.caller_keys.contains(key).then(|| ticket.session.caller.uris())?
    };
    let route = service.router.route(&head, state).inspect_err(|_| service.stats.no_route.inc())?;
    ticket.record(|record| record.routed(route));
    let bandwidth = steps::take(&head, route, ticket).await?;

    let mut response = match &route.config.action {
        RouteAction::Forward(action) => forward(head, body, version, route, action, ticket).await?,
        RouteAction::Respond { status, body } => Content::text(*status, body.clone()),
        RouteAction::Rejected => {
            return Err(Failure::new(
                Cause::Misconfigured,
                "the route's configuration was rejected",
            )
            .into());
        }
    };
    if let Content::Origin { throttle, .. } = response.body_mut() {
        *throttle = bandwidth.map(Throttle::new);
    }
    headers::edit(response.headers_mut(), &route.config.response_edits);
    Ok(response)
}

async fn forward(
    mut head: Head,
    body: Incoming,
    version: Version,
    route: &Route,
    action: &Forward,
    ticket: &Ticket,
) -> Result<Response<Content>, Refusal> {
    let options = &ticket.service.options;
    ticket.follow(action);
    let (slot, subset) = route.destinations.next()?;
    let cluster = slot.get().map_err(|failure| {
        ticket.service.stats.no_cluster.inc();
        ticket.record(|record| record.attempting(None));
        Refusal::with_status(action.missing_cluster_status, failure)
    })?;
    let affinity = Affinity::new(&action.hash, &cluster, &head, ticket.session.caller.source);
    ticket.record(|record| record.attempting(Some(&slot.name)));
    let host = ticket
        .unless_aborted(pin!(cluster.pick(subset, affinity.hash)))
        .await
        .inspect_err(|failure| cluster.stats().count_unanswered(failure))
        .map_err(|failure| failure.of(&slot.name))?;
    ticket.limit_to(host.http());

    headers::remove_mesh_internal(&mut head.headers);
    headers::edit(&mut head.headers, &route.config.request_edits);
    route.rewrite_path(&mut head, action)?;
    match (&action.host_rewrite, &host.hostname) {
        (HostRewrite::Literal(name), _) => head.authority = request::authority(name.as_bytes())?,
        (HostRewrite::Endpoint, Some(name)) => head.authority = name.clone(),
        _ => {}
    }
    // Between proxies of a mesh the scheme stays the application's, as `x-forwarded-proto` has it.
    if !options.headers.forwarded_proto {
        head.https = host.uses_tls();
    }
    ticket.record(|record| record.forwarding(&mut head, &host, &ticket.service.telemetry));
    let trailers = version == Version::HTTP_2 || options.http1.trailers;
    let upload = match body.is_end_stream() {
        true => Upload::empty(),
        false => Upload::new(body, ticket.0.clone(), trailers),
    };

    let sent = Instant::now();
    let response =
        ticket.unless_aborted(pin!(upstream::http::send(&host, head, upload, version))).await;
    let response = response.inspect_err(|failure| host.stats().count_unanswered(failure));
    let (mut parts, download) = response.map_err(|failure| host.blame(failure))?.into_parts();
    let now = Instant::now();
    ticket.begin_download(download, now);

    parts.version = Version::HTTP_11;
    // The origin's reason phrase is among them.
    parts.extensions.clear();
    headers::prepare_response(&mut parts.headers, options.headers.envoy.then(|| now - sent));
    affinity.set_cookies(&mut parts.headers);
    Ok(Response::from_parts(parts, Content::Origin { trailers, throttle: None }))
}
