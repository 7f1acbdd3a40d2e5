//! Takes one request from its arrival to its route's action.

use std::{convert::Infallible, pin::Pin};

use http::{HeaderValue, Method, Request, Response, Version, header::CONNECTION};
use hyper::body::Incoming;

use super::{
    exchange::Ticket,
    forward, headers,
    refusal::Refusal,
    reply::{Content, Reply},
    request,
    route::Route,
    steps, switch,
    throttle::Throttle,
};
use crate::{
    net::{Cause, Failure, Head},
    observe::undeclared,
};

/// A request that has been checked, and what was seen of it before.
struct Accepted {
    head: Head,
    body: Incoming,
    version: Version,
    websocket: bool,
    credentials: Option<HeaderValue>,
}

/// The future is boxed, or each HTTP/2 stream would copy it several times on the way to its task.
pub(super) fn handle(
    request: Request<Incoming>,
    ticket: Ticket,
) -> Pin<Box<impl Future<Output = Result<Response<Reply>, Infallible>>>> {
    let method = request.method().clone();
    let accepted = accept(request, &ticket);
    Box::pin(async move {
        let grpc = accepted.as_ref().is_ok_and(|accepted| accepted.head.is_grpc());
        let outcome = match accepted {
            Ok(accepted) => serve(accepted, &ticket, grpc).await,
            Err(refusal) => Err(refusal),
        };
        Ok(respond(outcome, ticket, &method, grpc))
    })
}

fn accept(mut request: Request<Incoming>, ticket: &Ticket) -> Result<Accepted, Refusal> {
    let version = request.version();
    let websocket = request::is_websocket(&request, ticket);
    let credentials = request::take_credentials(&mut request, ticket);
    let (mut head, body) = request::accept(request, ticket, websocket)?;
    ticket.record(|record| record.accepted(&mut head, &ticket.service.telemetry));
    Ok(Accepted { head, body, version, websocket, credentials })
}

fn respond(
    outcome: Result<Response<Content>, Refusal>,
    ticket: Ticket,
    method: &Method,
    grpc: bool,
) -> Response<Reply> {
    ticket.answered.set(!matches!(&outcome, Err(it) if it.failure.cause() == Cause::CallerClosed));
    let mut response = outcome.unwrap_or_else(|refusal| {
        ticket.log(&refusal.failure);
        // What an eager caller sent for its tunnel must not be read as a request.
        if method == Method::CONNECT && ticket.session.is_http1() {
            ticket.session.finish();
        }
        refusal.into_response(grpc, &ticket)
    });
    // As in Envoy. Past an unread body, hyper would queue replies without limit for a caller that
    // reads none.
    if !ticket.is_uploaded() && ticket.session.is_http1() {
        ticket.session.finish();
    }
    headers::set_server(response.headers_mut(), &ticket.service.options.headers.server);
    if ticket.session.closes_after_response() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    ticket.service.stats.count_response(response.status());
    ticket.record(|record| record.responding(&response));
    ticket.grpc.get().inspect(|meter| meter.responding(&response));
    response.map(|content| Reply::new(content, ticket, method == Method::HEAD))
}

async fn serve(
    Accepted { mut head, body, version, websocket, credentials }: Accepted,
    ticket: &Ticket,
    grpc: bool,
) -> Result<Response<Content>, Refusal> {
    ticket.admit(&head)?;
    if let Some(identifying) = ticket.identify(credentials) {
        identifying.await?;
    }
    let mut guided = None;
    let route = match &ticket.session.guide {
        None => table_route(&head, ticket)?,
        Some(guide) => {
            ticket.record(|record| record.call.requested = Some(head.authority.to_string()));
            if head.method == Method::CONNECT {
                return Box::pin(switch::connect(&head, &**guide, ticket)).await;
            }
            let routed = ticket.keep_route(guide.route(ticket.caller(), &head.authority, grpc)?);
            guided = Some((&**guide, routed));
            &routed.route
        }
    };
    ticket.record(|record| record.routed(route));
    let bandwidth = steps::take(&head, route, ticket).await?;

    let mut response = match guided.filter(|_| websocket) {
        Some((guide, routed)) => Box::pin(switch::websocket(head, routed, guide, ticket)).await?,
        None => forward::act(&mut head, body, version, route, ticket).await?,
    };
    if let Content::Origin { throttle, .. } = response.body_mut() {
        *throttle = bandwidth.map(Throttle::new);
    }
    headers::edit(response.headers_mut(), &route.config.response_edits);
    undeclared::record(guided.and_then(|(_, routed)| routed.undeclared.as_deref().cloned()));
    Ok(response)
}

fn table_route<'a>(head: &Head, ticket: &'a Ticket) -> Result<&'a Route, Failure> {
    let service = &*ticket.service;
    service.route(head, &ticket.session.caller).inspect_err(|_| service.stats.no_route.inc())
}
