//! Takes a connection from its first bytes to its service.

use std::{rc::Rc, sync::Arc};

use super::{
    Visit,
    claim::Claim,
    directory::{Pass, Served, Speaks},
    greeting::{BRIEF_WAIT, FIRST_MESSAGE_TIMEOUT, Greeting, listen, silent},
    kafka, miss,
    requests::sighting,
    visit::{Opening, Relay},
    wanted::{Host, Wanted},
};
use crate::{
    http::{self, Session},
    net::{Cause, Failure, hello::Hello, own_dials, proxy_header},
    observe::undeclared::{self, Protocol},
    tcp::{self, Following::Unread},
    tls::Stream,
};

/// How a connection goes on, once enough of it has been heard.
enum Course {
    Http,
    Bytes(Passage),
    /// After a handshake with the proxy.
    Tls(Wanted<'static>, Hello),
}

/// A stream of bytes that is to be relayed.
struct Passage {
    /// With none, the service whose own port this is.
    wanted: Option<Wanted<'static>>,
    /// `None` while the caller has not been heard.
    greeting: Option<Greeting>,
}

impl Visit {
    pub(crate) async fn serve(self: &Rc<Self>, mut stream: Stream) -> Result<(), Failure> {
        let redirected = self.caller.destination.filter(|_| self.caller.redirected);
        if self.caller.source.zip(redirected).is_some_and(|(from, to)| own_dials::is_own(from, to))
        {
            let detail = "the proxy's own connection was redirected to it; \
                          give `postern capture` the proxy's user as --uid";
            return Err(self.refuse(Failure::new(Cause::Loop, detail)));
        }
        if let Some(node) = self.with_service(|service| service.broker) {
            Box::pin(self.refuse_stray_header(&mut stream)).await?;
            return Box::pin(self.serve_broker(stream, node)).await;
        }
        // HTTP can hand the stream back: for a tunnel, and inside that for an upgrade.
        loop {
            if let Some(relay) = self.next.take() {
                return Box::pin(self.resume(stream, *relay)).await;
            }
            match Box::pin(self.sort(&mut stream)).await {
                Ok(Course::Bytes(passage)) => return Box::pin(self.pass(stream, passage)).await,
                Ok(Course::Tls(wanted, hello)) => {
                    stream = Box::pin(self.terminate(stream, wanted, hello)).await?;
                    continue;
                }
                Ok(Course::Http) => {}
                Err(failure) => return Err(self.refuse(failure)),
            }
            let service = self.service().http.clone();
            let (caller, tether) = (self.caller.clone(), self.tether.clone());
            let session = Session::new(service, caller, tether, Some(self.clone()));
            self.attach(&session);
            // A request that cannot be parsed has no entry of its own in the access log.
            let served =
                http::serve(stream, &session).await.map_err(|failure| match failure.cause() {
                    Cause::BadRequest => self.refuse(failure),
                    _ => failure,
                });
            match served? {
                Some(switched) => stream = switched,
                None => return Ok(()),
            }
        }
    }

    async fn sort(&self, stream: &mut Stream) -> Result<Course, Failure> {
        if let Some(terminated) = self.terminated.get() {
            let passage = Passage { wanted: Some(terminated.wanted.clone()), greeting: None };
            return Ok(if terminated.is_http { Course::Http } else { Course::Bytes(passage) });
        }
        let heading = self.heading.borrow().clone();
        if self.leads_to_tcp(heading.clone()) {
            return Ok(Course::Bytes(Passage { wanted: heading, greeting: None }));
        }
        let is_brief =
            |heading: &Wanted<'_>| !self.service().directory.expects_names_on(heading.port);
        let limit =
            if heading.as_ref().is_some_and(is_brief) { BRIEF_WAIT } else { FIRST_MESSAGE_TIMEOUT };
        let greeting = listen(stream, limit).await?;
        let wanted = match (&greeting, heading) {
            (Greeting::Tls(Hello { server_name: Some(name), .. }), heading) => {
                Some(self.wanted_by_sni(name, heading.map(|heading| heading.port))?)
            }
            (Greeting::ProxyHeader, heading)
                if heading.is_none() || self.refuses_proxy_headers() =>
            {
                return Err(proxy_header::unbelieved());
            }
            (Greeting::Http, _) | (Greeting::Other, None) => return Ok(Course::Http),
            (Greeting::Silence, None) => return Err(silent()),
            (_, heading) => heading,
        };
        Ok(match (greeting, wanted) {
            (Greeting::Tls(hello), Some(wanted)) if self.has_caller_tls(&wanted) => {
                Course::Tls(wanted, hello)
            }
            (greeting, wanted) => Course::Bytes(Passage { wanted, greeting: Some(greeting) }),
        })
    }

    /// Whether the service is known without hearing the caller, who may be waiting for the origin.
    fn leads_to_tcp(&self, heading: Option<Wanted<'_>>) -> bool {
        let service = self.service();
        if heading.is_none() && service.only.is_none() {
            return false;
        }
        match self.judge(&service, heading, Speaks::Bytes) {
            Ok((_, pass)) if self.would_terminate(&pass) => false,
            Ok((_, pass)) => pass.entry.is_some() && matches!(pass.served, Served::Tcp(_)),
            // The refusal comes at once, unless it can be made as an HTTP reply.
            Err(failure) => service.directory.is_tcp(failure.service().or(service.only.as_ref())),
        }
    }

    fn wanted_by_sni(&self, name: &[u8], port: Option<u16>) -> Result<Wanted<'static>, Failure> {
        let host = Host::parse(&String::from_utf8_lossy(name))?.into_owned();
        let service = self.service();
        let port = match (port, &service.only) {
            (Some(port), _) => port,
            (None, Some(only)) => service.directory.first_port(only)?,
            (None, None) => service.directory.port_for(&host, service.port, &self.caller)?,
        };
        Ok(Wanted { host, port })
    }

    pub(super) async fn pass_to(&self, stream: Stream, to: Wanted<'static>) -> Result<(), Failure> {
        self.pass(stream, Passage { wanted: Some(to), greeting: None }).await
    }

    async fn pass(&self, stream: Stream, passage: Passage) -> Result<(), Failure> {
        let Passage { wanted: named, greeting } = passage;
        let service = self.service();
        let refuse = |failure: Failure| self.refuse(failure.asking_for(named.as_ref()));
        let (wanted, pass) = self.judge(&service, named.clone(), Speaks::Bytes).map_err(refuse)?;
        self.check_front(&wanted, pass.service).map_err(refuse)?;
        if self.would_terminate(&pass) {
            return Err(refuse(miss::expects_tls(&wanted, &pass)));
        }
        let is_tls = matches!(greeting, Some(Greeting::Tls(_)));
        let is_named = matches!(greeting, Some(Greeting::Tls(Hello { server_name: Some(_), .. })));
        let relay = relay_for(&wanted, &pass, is_tls, is_named).map_err(refuse)?.clone();
        let mut record = relay.record(&self.caller, pass.service);
        record.requested(&wanted);
        let opened = self.dial(&relay, &wanted, &pass, &mut record).await.and_then(|origin| {
            self.hold(Claim::to(origin.reached(), named, &pass))?;
            Ok(origin)
        });
        let (opening, protocol) = match greeting {
            None | Some(Greeting::Silence) => (Opening::Any, None),
            Some(Greeting::Tls(_)) => (Opening::Unchecked, Some(Protocol::Tls)),
            Some(_) => (Opening::Unchecked, Some(Protocol::Tcp)),
        };
        if let (Ok(_), Some(protocol)) = (&opened, protocol) {
            undeclared::record(sighting(&wanted, &pass, protocol));
        }
        let kafka = kafka::Cluster::of(&wanted, &pass);
        // A long stream must not keep an old directory alive.
        drop(service);
        let outcome = match opened {
            Ok(origin) => {
                let relay = Relay {
                    service: relay.clone(),
                    origin,
                    wanted: wanted.clone(),
                    opening,
                    kafka,
                };
                self.relay(stream, relay, &mut record).await
            }
            Err(failure) => Err(failure),
        };
        outcome
            .inspect_err(|failure| record.failed(failure))
            .map_err(|it| it.asking_for(Some(&wanted)))
    }

    /// Goes on with the origin that an HTTP exchange has connected.
    async fn resume(&self, stream: Stream, relay: Relay) -> Result<(), Failure> {
        let (service, wanted) = (relay.service.clone(), relay.wanted.clone());
        let mut record = service.record(&self.caller, relay.origin.cluster());
        record.requested(&wanted);
        record.reached(&relay.origin);
        let outcome = self.relay(stream, relay, &mut record).await;
        outcome
            .inspect_err(|failure| record.failed(failure))
            .map_err(|it| it.asking_for(Some(&wanted)))
    }

    async fn relay(
        &self,
        mut stream: Stream,
        relay: Relay,
        record: &mut tcp::Record<'_>,
    ) -> Result<(), Failure> {
        let Relay { service, mut origin, wanted, opening, kafka } = relay;
        let speaks_first = match opening {
            Opening::Tls => true,
            Opening::Any => {
                service.caller_speaks_first(&mut stream, &mut origin, &self.tether).await?
            }
            Opening::Unchecked => {
                return service.relay(&mut stream, &mut origin, Unread, &self.tether, record).await;
            }
        };
        let greeting = match speaks_first {
            true => Box::pin(listen(&mut stream, FIRST_MESSAGE_TIMEOUT)).await?,
            false => Greeting::Other,
        };
        // A client's own TLS hides the brokers' names, so it must be able to dial them as they are.
        let passes_through =
            matches!(greeting, Greeting::Tls(_)) && self.with_service(|it| it.only.is_none());
        self.judge_opening(&wanted, opening, greeting).map_err(|it| it.of(origin.cluster()))?;
        if let Some(cluster) = kafka.filter(|_| !passes_through) {
            return Box::pin(self.carry_kafka(
                &mut stream,
                (&service, &mut origin),
                &cluster,
                record,
            ))
            .await;
        }
        service.relay(&mut stream, &mut origin, Unread, &self.tether, record).await
    }

    /// An origin that shares its address with other sites goes by the name in a ClientHello.
    fn judge_opening(
        &self,
        wanted: &Wanted<'static>,
        opening: Opening,
        greeting: Greeting,
    ) -> Result<(), Failure> {
        let service = self.service();
        let named = service.only.is_none().then(|| wanted.clone());
        let (_, pass) = self.judge(&service, named, Speaks::Bytes)?;
        let name = match greeting {
            Greeting::Silence => return Err(silent()),
            Greeting::ProxyHeader if self.refuses_proxy_headers() => {
                return Err(proxy_header::unbelieved());
            }
            Greeting::Tls(_) if pass.originates_tls() => {
                return Err(miss::expects_plaintext(wanted, &pass));
            }
            Greeting::Tls(Hello { server_name: Some(name), .. }) => name,
            _ if opening == Opening::Tls => return Err(miss::expects_no_http(wanted, &pass)),
            _ => {
                undeclared::record(sighting(wanted, &pass, Protocol::Tcp));
                return Ok(());
            }
        };
        let inner = self.wanted_by_sni(&name, Some(wanted.port))?;
        // Callers of a service's own port may know it by the proxy's name, which nothing declares.
        if service.only.is_some() {
            return service.directory.check_denials(&inner.host);
        }
        let (_, inner_pass) = self.judge(&service, Some(inner.clone()), Speaks::Bytes)?;
        if matches!(inner_pass.served, Served::Http(_)) {
            return Err(miss::expects_plaintext(&inner, &inner_pass));
        }
        undeclared::record(sighting(wanted, &pass, Protocol::Tls));
        if inner == *wanted {
            return Ok(());
        }
        self.hold(Claim { wanted: Some(inner), speaks: Speaks::Bytes, service: None, origin: None })
    }

    /// Puts a connection that reaches no service in the access log.
    pub(super) fn refuse(&self, failure: Failure) -> Failure {
        let (service, heading) = (self.service(), self.heading.borrow());
        let failure = failure.asking_for(heading.as_ref());
        if failure.cause() != Cause::CallerClosed {
            let mut record =
                service.tcp.record(&self.caller, failure.service().unwrap_or(&service.name));
            failure.requested().inspect(|name| record.requested(name));
            record.failed(&failure);
        }
        failure
    }
}

/// For a caller that does not speak HTTP. `is_named` is whether it has sent a name in SNI.
pub(super) fn relay_for<'a>(
    wanted: &Wanted<'_>,
    pass: &Pass<'a>,
    is_tls: bool,
    is_named: bool,
) -> Result<&'a Arc<tcp::Service>, Failure> {
    match pass.served {
        served if is_tls && (pass.originates_tls() || matches!(served, Served::Http(_))) => {
            Err(miss::expects_plaintext(wanted, pass))
        }
        Served::Tcp(relay) => Ok(relay),
        // A caller that dials an address has no name to send.
        Served::Tls(relay) if is_named || is_tls && wanted.address().is_some() => Ok(relay),
        Served::Tls(_) => Err(miss::expects_no_http(wanted, pass)),
        Served::Http(_) => Err(Failure::new(Cause::BadRequest, "the caller does not speak HTTP")),
    }
}
