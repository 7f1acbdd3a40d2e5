//! Sends copies of a request to other clusters, and discards their responses.
//!
//! The request never waits for a copy: one that falls too far behind is given up.

mod feed;

use std::{future::poll_fn, pin::Pin, rc::Rc, sync::Arc, time::Duration};

use http::{Version, uri::Authority};
use hyper::body::{Body, Incoming};
use tokio::task::spawn_local;

use self::feed::{Feed, Tap};
use super::{exchange::Ticket, route::Route};
use crate::{
    config::{Forward, Labels},
    net::{Cause, Failure, Head},
    observe::log_failure,
    policy::happens,
    upstream::{
        self, Cluster, Host,
        http::{Upload, UploadObserver},
    },
};

/// For a route with no timeout, since no caller is there to give up on a copy.
const PATIENCE: Duration = Duration::from_secs(300);

/// Starts the copies that this request is drawn for, and gives what is to observe its body.
pub(super) fn start(
    (head, body, version): (&Head, &Incoming, Version),
    route: &Route,
    action: &Forward,
    ticket: &Ticket,
) -> Rc<dyn UploadObserver> {
    let mut feeds = Vec::new();
    for (mirror, slot) in action.mirrors.iter().zip(&route.mirrors) {
        if !happens(mirror.share) {
            continue;
        }
        let (name, service, caller) =
            (slot.name.clone(), ticket.service.name.clone(), ticket.session.caller.clone());
        let cluster = slot.get().and_then(|cluster| cluster.toward(|| ticket.aim(head)));
        let mut head = head.clone();
        if mirror.marks_host {
            head.authority = marked(&head.authority).unwrap_or(head.authority);
        }
        let feed = (!body.is_end_stream()).then(|| Feed::new(body, action.buffer_bytes));
        feeds.extend(feed.as_ref().map(Rc::downgrade));
        let copy = Copy { head, version, feed, timeout: action.timeout.unwrap_or(PATIENCE) };
        spawn_local(async move {
            if let Err(failure) = async { copy.deliver(&cluster?).await }.await {
                log_failure(&service, &caller, &failure.of(&name));
            }
        });
    }
    if feeds.is_empty() {
        return ticket.0.clone();
    }
    Rc::new(Tap { observer: ticket.0.clone(), feeds })
}

/// `None` for an IPv6 address, which can take no suffix.
fn marked(authority: &Authority) -> Option<Authority> {
    let host = Some(authority.host()).filter(|host| !host.starts_with('['))?;
    format!("{host}-shadow{}", authority.as_str().strip_prefix(host)?).try_into().ok()
}

struct Copy {
    head: Head,
    version: Version,
    feed: Option<Rc<Feed>>,
    /// From the end of the request.
    timeout: Duration,
}

impl Copy {
    async fn deliver(self, cluster: &Arc<Cluster>) -> Result<(), Failure> {
        let Self { head, version, feed, timeout } = self;
        let picked = cluster.pick(&Labels::new(), None).await;
        let host = picked.inspect_err(|failure| cluster.stats().count_unanswered(failure))?;
        let upload = feed.clone().map_or_else(Upload::empty, Feed::into_upload);
        let given_up = async {
            if let Some(feed) = &feed
                && let Err(failure) = feed.complete().await
            {
                let is_behind = failure.cause() == Cause::Overloaded;
                host.stats().retry_or_shadow_abandoned.add(is_behind.into());
                return failure;
            }
            tokio::time::sleep(timeout).await;
            Failure::new(
                Cause::ResponseTimeout,
                format!("no response to a copy within {timeout:?}"),
            )
        };
        let outcome = tokio::select! {
            biased;
            failure = given_up => Err(failure),
            outcome = exchange(&host, head, upload, version) => outcome,
        };
        outcome.map_err(|failure| host.blame(failure))
    }
}

/// Reads the response to its end, so that the connection can be used again.
async fn exchange(
    host: &Arc<Host>,
    mut head: Head,
    upload: Upload,
    version: Version,
) -> Result<(), Failure> {
    let outcome = upstream::http::send(host, &mut head, upload, version, |_| Ok(())).await;
    let mut response = outcome.inspect_err(|failure| host.stats().count_unanswered(failure))?;
    host.stats().count_response(response.status());
    while poll_fn(|cx| Pin::new(response.body_mut()).poll_frame(cx)).await.transpose()?.is_some() {}
    Ok(())
}
