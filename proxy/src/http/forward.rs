//! Carries out a route's action.

use std::{pin::pin, sync::Arc};

use http::{Response, Version};
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::{
    exchange::Ticket, headers, mirror, path, redirect::redirect, refusal::Refusal, reply::Content,
    request, retry::Retries, route::Route,
};
use crate::{
    config::{DestinationEdits, Forward, HostRewrite, Labels, RouteAction},
    net::{Cause, Failure, Head},
    upstream::{
        self, Affinity, Cluster, Host, Slot,
        http::{Download, Upload},
    },
};

pub(super) async fn act(
    head: &mut Head,
    body: Incoming,
    version: Version,
    route: &Route,
    ticket: &Ticket,
) -> Result<Response<Content>, Refusal> {
    match &route.config.action {
        RouteAction::Forward(action) => forward(head, body, version, route, action, ticket).await,
        RouteAction::Redirect(to) => redirect(head, route, to),
        RouteAction::Respond { status, body } => Ok(Content::text(*status, body.clone())),
        RouteAction::Rejected => {
            Err(Failure::new(Cause::Misconfigured, "the route's configuration was rejected").into())
        }
    }
}

async fn forward(
    head: &mut Head,
    body: Incoming,
    version: Version,
    route: &Route,
    action: &Forward,
    ticket: &Ticket,
) -> Result<Response<Content>, Refusal> {
    let options = &ticket.service.options;
    ticket.follow(action);
    let (slot, subset, place) = route.destinations.next_with_place()?;
    let own_edits = action.destination_edits.get(place);
    let trailers = version == Version::HTTP_2 || options.http1.trailers;
    let (mut unread, mut upload) = (Some(body), Upload::empty());
    let (mut retries, mut first_sent) = (None, None);
    loop {
        let cluster = cluster(slot, head, action, ticket)?;
        let affinity = Affinity::new(&action.hash, &cluster, head, ticket.session.caller.source);
        let host = pick(&cluster, subset, affinity.hash, retries.as_mut(), ticket)
            .await
            .map_err(|failure| failure.of(&slot.name))?;
        apply_route(head, route, action, own_edits)?;
        if let Some(body) = unread.take() {
            let observer = mirror::start((head, &body, version), route, action, ticket);
            if !body.is_end_stream() {
                upload = Upload::new(body, observer, trailers);
            }
            retries = (action.retry.as_ref())
                .and_then(|policy| Retries::begin(policy, head, &mut upload, action.buffer_bytes));
        }
        address_to(head, &host, action, ticket);

        let sent = *first_sent.get_or_insert_with(Instant::now);
        let outcome = attempt(&host, head, upload, version, ticket).await;
        let again = retries.as_mut().and_then(|it| it.judge(&outcome, (&cluster, &host), ticket));
        let Some(again) = again else {
            let retried = retries.is_some_and(|retries| retries.have_begun());
            let response = outcome.map_err(|failure| {
                host.stats().count_unanswered(&failure);
                failure.retried(retried)
            })?;
            host.stats().count_response(response.status());
            let mut response = relay(response, sent, trailers, ticket);
            affinity.set_cookies(response.headers_mut());
            own_edits.inspect(|own| headers::edit(response.headers_mut(), &own.response));
            return Ok(response);
        };
        drop(outcome);
        ticket.pause(again.pause).await.map_err(|failure| failure.of(&slot.name))?;
        host.stats().count_retry(again.told);
        (*head, upload) = (ticket.head_as_admitted()?, again.upload);
    }
}

/// The cluster as it stands now, which for a retry may be newer than for the first attempt.
pub(super) fn cluster(
    slot: &Slot,
    head: &Head,
    action: &Forward,
    ticket: &Ticket,
) -> Result<Arc<Cluster>, Refusal> {
    let cluster = slot.get().map_err(|failure| {
        ticket.service.stats.no_cluster.inc();
        ticket.record(|record| record.attempting(None));
        Refusal::with_status(action.missing_cluster_status, failure)
    })?;
    let cluster = cluster.toward(|| ticket.aim(head)).map_err(|failure| failure.of(&slot.name))?;
    ticket.record(|record| record.attempting(Some(&slot.name)));
    ticket.grpc.get().inspect(|meter| meter.count_for(&cluster));
    Ok(cluster)
}

pub(super) async fn pick(
    cluster: &Arc<Cluster>,
    subset: &Labels,
    hash: Option<u64>,
    retries: Option<&mut Retries<'_>>,
    ticket: &Ticket,
) -> Result<Arc<Host>, Failure> {
    let picked = match retries {
        None => ticket.unless_aborted(pin!(cluster.pick(subset, hash))).await,
        Some(Retries { policy, tried, .. }) => {
            let again = cluster.pick_again(subset, hash, &policy.reselection, tried);
            ticket.unless_aborted(Box::pin(again).as_mut()).await
        }
    };
    let host = picked.inspect_err(|failure| cluster.stats().count_unanswered(failure))?;
    ticket.limit_to(host.http());
    Ok(host)
}

/// The changes to a request that are the same whichever host gets it.
pub(super) fn apply_route(
    head: &mut Head,
    route: &Route,
    action: &Forward,
    own_edits: Option<&DestinationEdits>,
) -> Result<(), Refusal> {
    headers::remove_mesh_internal(&mut head.headers);
    own_edits.inspect(|own| headers::edit(&mut head.headers, &own.request));
    headers::edit(&mut head.headers, &route.config.request_edits);
    if let Some(rewrite) = &action.path_rewrite {
        head.target = path::parse(route.rewritten(&head.target, rewrite))?;
    }
    let host = match &action.host_rewrite {
        HostRewrite::Literal(name) => Some(name),
        _ => own_edits.and_then(|own| own.host.as_ref()),
    };
    if let Some(name) = host {
        head.authority = request::authority(name.as_bytes())?;
    }
    Ok(())
}

pub(super) fn address_to(head: &mut Head, host: &Host, action: &Forward, ticket: &Ticket) {
    if let (HostRewrite::Endpoint, Some(name)) = (&action.host_rewrite, &host.hostname) {
        head.authority = name.clone();
    }
    // Between proxies of a mesh the scheme stays the application's, as `x-forwarded-proto` has it.
    if !ticket.service.options.headers.forwarded_proto {
        head.https = host.uses_tls();
    }
    ticket.record(|record| record.forwarding(head, host, &ticket.service.telemetry));
}

async fn attempt(
    host: &Arc<Host>,
    head: &mut Head,
    upload: Upload,
    version: Version,
    ticket: &Ticket,
) -> Result<Response<Download>, Failure> {
    let sending = pin!(upstream::http::send(host, head, upload, version, |address| {
        ticket.begin_attempt();
        ticket.connected(host, address)
    }));
    let outcome = ticket.unless_aborted(sending).await;
    ticket.end_attempt();
    outcome.map_err(|failure| host.blame(failure))
}

fn relay(
    response: Response<Download>,
    sent: Instant,
    trailers: bool,
    ticket: &Ticket,
) -> Response<Content> {
    let (mut parts, download) = response.into_parts();
    let now = Instant::now();
    ticket.begin_download(download, now);
    parts.version = Version::HTTP_11;
    // The origin's reason phrase is among them.
    parts.extensions.clear();
    let service_time = ticket.service.options.headers.envoy.then(|| now - sent);
    headers::prepare_response(&mut parts.headers, service_time);
    Response::from_parts(parts, Content::Origin { trailers, throttle: None })
}
