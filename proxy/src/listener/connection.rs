//! Serves one accepted connection.

use std::{net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Chain, Listener, Service, balancer,
    dispatch::{Admitted, forward},
    inspect::{Opening, server_name},
    port::Port,
    ports::Ports,
    summary::Summary,
};
use crate::{
    config::{Exemption, Name},
    net::{
        Cause, Failure, Socket,
        hello::{self, Hello},
        proxy_header,
    },
    observe::{ListenerStats, Stats, log_failure},
    policy::{Caller, ConnectionLimit},
    tls::Stream,
};

/// Envoy has no limit by default, which lets silent callers hold sockets for ever.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

/// Whatever is here stays for as long as the connection does. So the state of its handshake is
/// boxed, and so is that of a protocol.
pub(super) fn serve(
    socket: Socket,
    source: Option<SocketAddr>,
    port: Rc<Port>,
    ports: Rc<Ports>,
) -> impl Future<Output = ()> {
    let arriving = Box::pin(arrive(socket, source, port, ports));
    async {
        let Some((mut arrived, admitted)) = arriving.await else { return };
        let Arrived { caller, port, summary, .. } = &mut arrived;
        let outcome = match admitted {
            Ok(admitted) => forward(admitted, caller, port, summary.as_mut()).await,
            Err(failure) => Err(failure),
        };
        arrived.log(outcome);
    }
}

async fn arrive(
    socket: Socket,
    source: Option<SocketAddr>,
    port: Rc<Port>,
    ports: Rc<Ports>,
) -> Option<(Arrived, Result<Admitted, Failure>)> {
    let listener = port.listener()?;
    let caller = Caller { source, destination: socket.local_address(), ..Caller::default() };
    let mut arrival = Arrival { opened: Instant::now(), caller, port, listener, counted: None };
    let admitted = arrival.admit(socket, &ports).await;
    let Arrival { opened, caller, port, listener, counted } = arrival;
    let name = admitted.as_ref().map_or(&listener.name, |admitted| &admitted.chain.name).clone();
    let summary = Summary::new(&listener, opened);
    Some((Arrived { caller: Rc::new(caller), port, name, summary, _counted: counted }, admitted))
}

/// A connection that has been given to a chain, or turned away.
struct Arrived {
    caller: Rc<Caller>,
    port: Rc<Port>,
    /// Of its chain, or else of its listener.
    name: Name,
    summary: Option<Summary>,
    _counted: Option<Counted>,
}

impl Arrived {
    fn log(self, outcome: Result<(), Failure>) {
        if let Err(failure) = &outcome {
            log_failure(&self.name, &self.caller, failure);
        }
        if let Some(summary) = self.summary {
            summary.log(self.caller, self.name, outcome.err());
        }
    }
}

/// A connection on its way to a chain, and the listener that has it so far.
struct Arrival {
    opened: Instant,
    caller: Caller,
    port: Rc<Port>,
    listener: Arc<Listener>,
    counted: Option<Counted>,
}

impl Arrival {
    async fn admit(&mut self, mut socket: Socket, ports: &Ports) -> Result<Admitted, Failure> {
        let mut opening = Opening::default();
        let balancers = &self.listener.inspection.balancers;
        let is_balancer = |peer: &SocketAddr| balancers.iter().any(|it| it.contains(&peer.ip()));
        if let Some(peer) = self.caller.source.filter(is_balancer) {
            Box::pin(self.look_behind(&mut socket, peer)).await?;
        }
        self.receive(&mut socket, &mut opening).await?;
        if self.listener.inspection.hands_off
            && self.caller.redirected
            && let Some(taker) = self.caller.destination.and_then(|to| ports.taking(to))
        {
            (self.port, self.listener) = taker;
            self.receive(&mut socket, &mut opening).await?;
        }
        let (caller, stats) = (&mut self.caller, &self.listener.stats);
        caller.is_never_shed = self.listener.exemption == Exemption::ConnectionsAndMemory;
        let facts = opening.facts(caller);
        caller.server_name.clone_from(&facts.server_name);

        let chain = self.port.select(&facts).inspect_err(|failure| {
            stats.no_filter_chain_match.add((failure.cause() == Cause::NoChain).into());
        })?;
        self.counted = Some(Counted::new(stats.clone(), self.opened));
        let of_chain = |failure: Failure| failure.of(&chain.name);
        chain.limits.iter().try_for_each(ConnectionLimit::admit).map_err(of_chain)?;
        let secured = terminate_tls(socket, opening.hello, &chain, caller, stats).await;
        let stream =
            secured.inspect_err(|it| log_stranger(&chain, caller, it)).map_err(of_chain)?;
        Ok(Admitted { stream, chain, facts: Box::new(facts) })
    }

    /// Makes the balancer's client the caller.
    async fn look_behind(&mut self, socket: &mut Socket, peer: SocketAddr) -> Result<(), Failure> {
        let balancers = &self.listener.inspection.balancers;
        let source = balancer::source(socket, peer, balancers).await.inspect_err(|failure| {
            if let Ok(chain) = self.port.select(&Opening::default().facts(&self.caller)) {
                log_stranger(&chain, &self.caller, failure);
            }
        })?;
        self.caller.source = Some(source);
        Ok(())
    }

    /// Does what the listener does to each connection before it looks for a chain.
    async fn receive(&mut self, socket: &mut Socket, opening: &mut Opening) -> Result<(), Failure> {
        let Self { caller, listener, .. } = self;
        if let Some(keepalive) = listener.keepalive {
            socket
                .set_keepalive(keepalive)
                .map_err(|error| Failure::from_error(Cause::CallerClosed, &error))?;
        }
        if listener.inspection.original_destination
            && !caller.redirected
            && let Some(original) = caller.destination.and_then(|at| socket.redirected_from(at))
        {
            (caller.destination, caller.redirected) = (Some(original), true);
        }
        opening.inspect(socket, listener, caller.destination.map(|to| to.port())).await
    }
}

/// A gateway's access log has the callers that are turned away before it sees them. Envoy's has not.
fn log_stranger(chain: &Chain, caller: &Caller, failure: &Failure) {
    if let Service::Gateway(gateway) = &chain.service
        && failure.cause() != Cause::CallerClosed
    {
        let stranger = Rc::new(Caller { source: caller.source, ..Caller::default() });
        gateway.tcp.record(&stranger, &chain.name).failed(failure);
    }
}

async fn terminate_tls(
    mut socket: Socket,
    mut hello: Option<Hello>,
    chain: &Chain,
    caller: &mut Caller,
    stats: &Stats<ListenerStats>,
) -> Result<Stream, Failure> {
    let Some(tls) = &chain.tls else { return Ok(Stream::plain(socket)) };
    let handshake = async {
        if hello.is_none() {
            let mut seen = Vec::new();
            hello = hello::read(&mut socket, &mut seen).await?;
            if matches!(chain.service, Service::Gateway(_)) && proxy_header::has_signature(&seen) {
                return Err(proxy_header::unbelieved());
            }
            socket.unread(seen);
        }
        let hello =
            hello.ok_or_else(|| Failure::new(Cause::CallerTls, "the caller does not speak TLS"))?;
        caller.server_name = server_name(&hello);
        tls.accept(socket, hello.server_name.as_deref()).await
    };
    let limit = chain.handshake_timeout.unwrap_or(HANDSHAKE_TIMEOUT);
    let Ok(outcome) = timeout(limit, handshake).await else {
        stats.downstream_cx_transport_socket_connect_timeout.inc();
        return Err(Failure::new(
            Cause::CallerTimeout,
            format!("no TLS handshake within {limit:?}"),
        ));
    };
    let (stream, peer) = outcome.inspect_err(|failure| match failure.is_untrusted() {
        true => stats.ssl_fail_verify_error.inc(),
        false => stats.ssl_connection_error.add((failure.cause() == Cause::CallerTls).into()),
    })?;
    stats.ssl_handshake.inc();
    stats.ssl_session_reused.add(stream.is_resumed().into());
    (caller.secured, caller.peer) = (true, peer);
    Ok(stream)
}

/// A connection's place in its listener's stats.
struct Counted {
    stats: Stats<ListenerStats>,
    opened: Instant,
}

impl Counted {
    fn new(stats: Stats<ListenerStats>, opened: Instant) -> Self {
        stats.downstream_cx_total.inc();
        stats.downstream_cx_active.inc();
        Self { stats, opened }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.stats.downstream_cx_active.dec();
        self.stats.downstream_cx_destroy.inc();
        self.stats.downstream_cx_length_ms.record(self.opened.elapsed());
    }
}
