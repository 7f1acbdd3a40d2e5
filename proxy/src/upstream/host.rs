//! One place to dial, and opening a connection to it.

use std::{
    cell::Cell,
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwap;
use http::uri::Authority;
use tokio::time::{Instant, timeout};

use super::{
    breakers::{Permit, Resource},
    health::{Busy, Outcome, Vitals},
    lambda::Invoker,
    link::Link,
    stage::Stage,
    starttls,
};
use crate::{
    config::{Address, Name, Starttls, UpstreamHttp},
    net::{Cause, Failure},
    observe::{ClusterStats, Meter, Metered, Stats},
    tls::Stream,
};

/// How long a host that has lost some addresses keeps its connections. Answers that rotate at every
/// lookup would otherwise empty its pools as often.
const LINGER: Duration = Duration::from_secs(10);

/// Pools are kept for each host. A host belongs to one cluster and has one TLS context, so a
/// connection is never reused for another service or identity.
pub(crate) struct Host {
    /// How logs name it.
    pub(super) label: Name,
    /// What `Host` becomes when a route rewrites it to the endpoint's name.
    pub hostname: Option<Authority>,
    /// In order of preference. Those of a logical DNS host change.
    pub(super) addresses: ArcSwap<Vec<Address>>,
    /// Since when it may have connections to addresses that it no longer has.
    pub(super) moved_at: OnceLock<Instant>,
    pub(super) link: Arc<Link>,
    /// Set if it stands for a function.
    pub(super) invoker: Option<Invoker>,
    pub(super) vitals: Arc<Vitals>,
}

pub(crate) type Connection = Metered<Stream, Lease>;

impl Host {
    /// Opens a connection that no pool keeps, unless the cluster is at its limit.
    pub(crate) async fn connect(&self, protocols: &[&str]) -> Result<Connection, Failure> {
        if self.invoker.is_some() {
            // Whatever was written on the connection would reach AWS unsigned.
            let failure = Failure::new(Cause::BadRequest, "a function takes only plain requests");
            return Err(self.name_in(failure));
        }
        let permit = self.link.breakers.try_take(Resource::Connection).ok_or_else(|| {
            self.link.stats.upstream_cx_overflow.inc();
            self.overloaded(Resource::Connection, "connections")
        })?;
        let busy = self.occupy();
        let mut connection = self.connect_with(permit, protocols).await?;
        connection.meter.busy = busy;
        self.record(|| Outcome::Connected);
        Ok(connection)
    }

    pub(super) async fn connect_with(
        &self,
        permit: Permit,
        protocols: &[&str],
    ) -> Result<Connection, Failure> {
        let Link { stats, sensors, .. } = &*self.link;
        let (lease, started) = (Lease::new(permit, stats.clone()), Instant::now());
        sensors.note_use();
        match self.open(protocols).await {
            Ok(stream) => {
                stats.upstream_cx_connect_ms.record(started.elapsed());
                Ok(Metered { io: stream, meter: lease })
            }
            Err(failure) => {
                let timed_out =
                    matches!(failure.cause(), Cause::ConnectTimeout | Cause::ParentTimeout);
                stats.upstream_cx_connect_timeout.add(timed_out.into());
                stats.upstream_cx_connect_fail.inc();
                lease.hung_up.set(!timed_out);
                Err(self.blame(failure))
            }
        }
    }

    /// Opens a connection that counts neither for a breaker nor for outlier detection.
    pub(super) async fn open(&self, protocols: &[&str]) -> Result<Stream, Failure> {
        let (limit, mut stage) = (self.link.connect_timeout, Stage::Tcp);
        let opened = timeout(limit, self.handshake(protocols, &mut stage)).await;
        opened.unwrap_or_else(|_| Err(stage.timed_out(&self.link, limit)))
    }

    async fn handshake(&self, protocols: &[&str], stage: &mut Stage) -> Result<Stream, Failure> {
        let Link { tls, stats, .. } = &*self.link;
        let socket = self.link.dial(&self.addresses.load_full(), stage).await?;
        let Some(tls) = tls else { return Ok(Stream::plain(socket)) };
        *stage = Stage::Tls;
        let mut stream = tls.connect(socket, protocols).await?;
        stats.ssl_handshake.inc();
        stats.ssl_session_reused.add(stream.is_resumed().into());
        if self.starttls() == Some(Starttls::Smtp) {
            stream.unread(starttls::greeting(tls.settings().sni.as_deref()));
        }
        Ok(stream)
    }

    /// When a new host, with new pools, is to take its place.
    pub(super) fn retires(&self) -> Option<Instant> {
        self.moved_at.get().map(|moved| *moved + LINGER)
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retires().is_some_and(|due| due <= Instant::now())
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.link.tls.is_some()
    }

    pub(crate) fn starttls(&self) -> Option<Starttls> {
        self.link.starttls
    }

    pub(crate) fn http(&self) -> &UpstreamHttp {
        &self.link.http
    }

    pub(crate) fn stats(&self) -> &ClusterStats {
        &self.link.stats
    }

    /// Names this host in the failure of a call, and counts it against the host if it is its doing.
    pub(crate) fn blame(&self, failure: Failure) -> Failure {
        self.stats().upstream_rq_timeout.add((failure.cause() == Cause::ResponseTimeout).into());
        let ran_out = failure.cause() == Cause::AttemptTimeout;
        self.stats().upstream_rq_per_try_timeout.add(ran_out.into());
        // One that names an endpoint has been here before.
        if let (None, Some(outcome)) = (failure.endpoint(), Outcome::of_failure(failure.cause())) {
            self.record(|| outcome);
        }
        self.name_in(failure)
    }

    /// Names this host and its cluster in a failure that says nothing of its health.
    pub(crate) fn name_in(&self, failure: Failure) -> Failure {
        failure.of(&self.link.cluster).at(&self.label)
    }

    pub(super) fn record(&self, outcome: impl FnOnce() -> Outcome) {
        self.link.sensors.record(&self.vitals, outcome);
    }

    pub(super) fn occupy(&self) -> Option<Busy> {
        self.link.sensors.occupy(&self.vitals)
    }

    pub(super) fn overloaded(&self, resource: Resource, what: &str) -> Failure {
        let limit = self.link.breakers.limit(resource);
        self.blame(Failure::new(
            Cause::Overloaded,
            format!("the circuit breaker's limit of {limit} {what} is reached"),
        ))
    }
}

/// A connection's place in its cluster's counts.
pub(crate) struct Lease {
    stats: Stats<ClusterStats>,
    opened: Instant,
    /// Whether the origin has closed its side, or refused the connection.
    pub hung_up: Cell<bool>,
    _permit: Permit,
    /// A connection that no pool keeps is one call.
    busy: Option<Busy>,
}

impl Lease {
    fn new(permit: Permit, stats: Stats<ClusterStats>) -> Self {
        stats.upstream_cx_total.inc();
        stats.upstream_cx_active.inc();
        Self {
            stats,
            opened: Instant::now(),
            hung_up: Cell::new(false),
            _permit: permit,
            busy: None,
        }
    }
}

impl Meter for Lease {
    fn received(&self, data: &[u8]) {
        self.stats.upstream_cx_rx_bytes_total.add(data.len() as u64);
        self.hung_up.set(data.is_empty());
    }

    fn read_failed(&self, _: &io::Error) {
        self.hung_up.set(true);
    }

    fn sent(&self, len: usize) {
        self.stats.upstream_cx_tx_bytes_total.add(len as u64);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stats.upstream_cx_active.dec();
        self.stats.upstream_cx_destroy.inc();
        match self.hung_up.get() {
            true => self.stats.upstream_cx_destroy_remote.inc(),
            false => self.stats.upstream_cx_destroy_local.inc(),
        }
        self.stats.upstream_cx_length_ms.record(self.opened.elapsed());
    }
}
