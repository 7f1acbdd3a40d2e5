//! Judges and routes the HTTP requests of a visit, `CONNECT` among them.

use std::{rc::Rc, sync::Arc};

use futures_util::future::LocalBoxFuture;
use http::{HeaderValue, uri::Authority};

use super::{
    Service, Visit,
    claim::Claim,
    directory::{Pass, Served, Speaks},
    kafka, miss,
    visit::{Opening, Relay},
    wanted::{Host, Wanted},
};
use crate::{
    http::{Guide, Identifying, Route, Routed},
    net::{Cause, Failure},
    observe::undeclared::{Protocol, Sighting},
    policy::Caller,
    tcp,
    upstream::{Aim, Reached},
};

impl Guide for Visit {
    fn identify(&self, credentials: HeaderValue) -> Option<Identifying<'_>> {
        let users = || self.with_service(|service| service.directory.users().cloned());
        let mut known = users().filter(|_| self.caller.user.get().is_none())?;
        Some(Box::pin(async move {
            let source = self.caller.source.map(|source| source.ip());
            loop {
                let user = known.identify(credentials.as_bytes(), source).await;
                // The file may have changed while the password was hashed.
                match users().filter(|newest| !Arc::ptr_eq(newest, &known)) {
                    Some(newest) => known = newest,
                    None => {
                        break Ok(Rc::new(Caller { user: user?.into(), ..(*self.caller).clone() }));
                    }
                }
            }
        }))
    }

    fn has_terminated_tls(&self) -> bool {
        self.terminated.get().is_some()
    }

    fn route(&self, caller: &Caller, host: &Authority, grpc: bool) -> Result<Routed, Failure> {
        self.with_service(|service| {
            let judged = self.judge_request(service, caller, host);
            // A client that shares one connection among names must learn to open another.
            let (wanted, pass) = judged.or_else(|refusal| {
                if let Some((other, wanted)) =
                    refusal.service().zip(self.wanted_by_host(service, host)?)
                {
                    self.check_front(&wanted, other)?;
                }
                Err(refusal)
            })?;
            self.check_front(&wanted, pass.service)?;
            let route = route_for(&wanted, &pass)?;
            pass.spend()?;
            let protocol = if grpc { Protocol::Grpc } else { Protocol::Http };
            Ok(Routed {
                route: route.clone(),
                undeclared: sighting(&wanted, &pass, protocol).map(Box::new),
            })
        })
    }

    fn aim(&self, caller: &Caller, host: &Authority) -> Aim {
        self.with_service(|service| match self.judge_request(service, caller, host) {
            Ok((wanted, pass)) => self.aim_at(&wanted, &pass),
            Err(_) => Aim::default(),
        })
    }

    fn review(
        &self,
        caller: &Caller,
        host: &Authority,
        routed: &Routed,
        origin: Option<Reached>,
    ) -> Result<(), Failure> {
        self.with_service(|port| {
            port.directory.check_user(caller)?;
            let (wanted, service) = (self.wanted_by_host(port, host)?, routed.service().cloned());
            Claim { wanted, speaks: Speaks::Http, service, origin }.review(caller, port)
        })
    }

    fn connect<'a>(
        &'a self,
        caller: &'a Caller,
        target: &'a Authority,
    ) -> LocalBoxFuture<'a, Result<(), Failure>> {
        Box::pin(self.open_tunnel(caller, target))
    }

    fn switch(
        &self,
        caller: &Caller,
        host: &Authority,
        routed: &Routed,
        origin: tcp::Origin,
    ) -> Result<(), Failure> {
        let service = self.service();
        let wanted = self.judge_request(&service, caller, host)?.0.into_owned();
        let claim = Claim {
            wanted: Some(wanted.clone()),
            speaks: Speaks::Http,
            service: routed.service().cloned(),
            origin: Some(origin.reached()),
        };
        // First, since after a refusal the connection goes on to requests of other users.
        claim.review(caller, &service)?;
        self.adopt_user(caller);
        self.hold(claim)?;
        let (service, opening) = (service.tcp.clone(), Opening::Unchecked);
        self.next.set(Some(Box::new(Relay { service, origin, wanted, opening, kafka: None })));
        Ok(())
    }
}

impl Visit {
    fn judge_request<'s, 'h>(
        &self,
        service: &'s Service,
        caller: &Caller,
        host: &'h Authority,
    ) -> Result<(Wanted<'h>, Pass<'s>), Failure> {
        service.judge(caller, self.wanted_by_host(service, host)?, Speaks::Http)
    }

    /// On a service's own port, a `Host` that is no name stands for that service.
    fn wanted_by_host<'h>(
        &self,
        service: &Service,
        host: &'h Authority,
    ) -> Result<Option<Wanted<'h>>, Failure> {
        let port = match self.terminated.get() {
            Some(terminated) => terminated.wanted.port,
            None => self.heading.borrow().as_ref().map_or(80, |heading| heading.port),
        };
        match Wanted::from_authority(host, Some(port)) {
            Err(_) if service.only.is_some() => Ok(None),
            wanted => wanted.map(Some),
        }
    }

    /// The origin is dialled before the caller is answered, so that a failure can be explained.
    /// That must wait where what the caller sends next decides the origin.
    async fn open_tunnel(&self, caller: &Caller, target: &Authority) -> Result<(), Failure> {
        let service = self.service();
        if service.only.is_some() || self.tunnelled.replace(true) {
            return Err(Failure::new(Cause::Denied, "CONNECT is taken only by the gateway port"));
        }
        // A refusal closes the connection, so no other request can come under this user.
        self.adopt_user(caller);
        let wanted = Wanted::from_authority(target, None)?.into_owned();
        let (wanted, pass) = self.judge(&service, Some(wanted), Speaks::Bytes)?;
        let is_named = matches!(wanted.host, Host::Name(_));
        let (relay, opening) = match pass.served {
            _ if self.would_terminate(&pass) => {
                self.heading.replace(Some(wanted));
                return Ok(());
            }
            // Only an `https://` URL makes a client ask for this port, unless it speaks HTTP/2.
            Served::Http(_) if wanted.port == 443 && !pass.speaks_http2() => {
                return Err(miss::expects_plaintext(&wanted, &pass));
            }
            Served::Tls(_) if pass.originates_tls() => {
                return Err(miss::expects_plaintext(&wanted, &pass));
            }
            Served::Tls(relay) if is_named => (relay, Opening::Tls),
            Served::Tcp(relay) => (relay, Opening::Any),
            Served::Http(_) | Served::Tls(_) => {
                self.heading.replace(Some(wanted));
                return Ok(());
            }
        };
        let origin = self.dial(relay, &wanted, &pass, &mut tcp::Record::off()).await?;
        self.hold(Claim::to(origin.reached(), Some(wanted.clone()), &pass))?;
        let (service, kafka) = (relay.clone(), kafka::Cluster::of(&wanted, &pass));
        self.next.set(Some(Box::new(Relay { service, origin, wanted, opening, kafka })));
        Ok(())
    }

    pub(super) async fn dial(
        &self,
        relay: &tcp::Service,
        wanted: &Wanted<'_>,
        pass: &Pass<'_>,
        record: &mut tcp::Record<'_>,
    ) -> Result<tcp::Origin, Failure> {
        pass.spend()?;
        let aim = self.aim_at(wanted, pass);
        Box::pin(relay.open(relay.destinations.next()?, &self.caller, aim, record)).await
    }

    /// Only a declared service may take the caller's word for where a name is.
    fn aim_at(&self, wanted: &Wanted<'_>, pass: &Pass<'_>) -> Aim {
        wanted.aim(self.dialled().filter(|_| pass.entry.is_some()))
    }
}

pub(super) fn route_for<'a>(
    wanted: &Wanted<'_>,
    pass: &Pass<'a>,
) -> Result<&'a Arc<Route>, Failure> {
    match pass.served {
        Served::Http(route) => Ok(route),
        _ => Err(miss::expects_no_http(wanted, pass)),
    }
}

/// What to record once the call has got through, if it passes only in audit mode.
pub(super) fn sighting(
    wanted: &Wanted<'_>,
    pass: &Pass<'_>,
    protocol: Protocol,
) -> Option<Sighting> {
    pass.entry.is_none().then(|| Sighting {
        host: wanted.host.to_string(),
        port: wanted.port,
        protocol,
    })
}
