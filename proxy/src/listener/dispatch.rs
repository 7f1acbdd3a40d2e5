//! Hands an admitted connection to its chain's service.

use std::{rc::Rc, sync::Arc};

use futures_util::future::LocalBoxFuture;

use super::{
    Chain, Facts, Service,
    port::{Open, Port, Serving},
    summary::Summary,
};
use crate::{
    gateway::Visit,
    http,
    net::{Failure, Tether},
    policy::Caller,
    tcp::Following,
    tls::Stream,
};

/// A connection that has its chain, and has been through its handshake.
pub(super) struct Admitted {
    pub stream: Stream,
    pub chain: Arc<Chain>,
    pub facts: Box<Facts>,
}

pub(super) fn forward<'a>(
    Admitted { mut stream, chain, facts }: Admitted,
    caller: &'a Rc<Caller>,
    port: &'a Port,
    summary: Option<&'a mut Summary>,
) -> LocalBoxFuture<'a, Result<(), Failure>> {
    let (service, name) = (chain.service.clone(), chain.name.clone());
    let judged = chain.access.admit(caller, None);
    let tether = Rc::new(Tether::default());
    let track = move |serving, tether: &Rc<Tether>| {
        port.track(Open::new(facts, caller.clone(), chain, serving, tether.clone()))
    };
    match service {
        Service::Tcp(service) => Box::pin(async move {
            let mut record = match summary {
                Some(_) => service.full_record(caller, &name),
                None => service.record(caller, &name),
            };
            judged.inspect_err(|failure| record.failed(failure))?;
            let destination = service.destinations.next()?;
            let _tracked = track(Serving::Tcp { cluster: destination.0.name.clone() }, &tether)?;
            let mut opened =
                Box::pin(service.open(destination, caller, caller.aim(), &mut record)).await;
            let outcome = match &mut opened {
                Ok(origin) => {
                    service
                        .relay(&mut stream, origin, Following::Counted, &tether, &mut record)
                        .await
                }
                Err(failure) => Err(failure.clone()),
            };
            let outcome = outcome.inspect_err(|failure| record.failed(failure));
            if let Some(summary) = summary {
                summary.relayed = record.finish();
            }
            outcome
        }),
        Service::Http(service) => Box::pin(async move {
            judged?;
            let session = http::Session::new(service, caller.clone(), tether.clone(), None);
            let _tracked = track(Serving::Http(session.clone()), &tether)?;
            http::serve(stream, &session).await.map(drop)
        }),
        Service::Gateway(service) => Box::pin(async move {
            judged?;
            let visit = Visit::new(service, caller.clone(), tether.clone());
            let _tracked = track(Serving::Gateway(visit.clone()), &tether)?;
            visit.serve(stream).await
        }),
    }
}
