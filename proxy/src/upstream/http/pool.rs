//! One worker's connections to one host.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, WeakShared},
};
use tokio::{
    sync::Notify,
    task::spawn_local,
    time::{Instant, timeout},
};

use super::{
    channel::{Channel, Http1},
    life::Life,
    multiplexed::Http2,
    pools,
};
use crate::{
    config::UpstreamProtocol,
    net::Failure,
    upstream::{
        Connection, Host,
        breakers::{Permit, Resource},
        link::Link,
    },
};

/// How long a connection whose response has ended may take to finish sending its request.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// At the connection limit, one in this many freed connections is closed for another worker's sake
/// even though this worker has a use for it. Otherwise a busy worker could starve the rest.
const YIELD_ONE_IN: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    Allowed,
    /// A stale connection was met, and the other idle ones are likely to be stale too.
    Forbidden,
}

type Dial = LocalBoxFuture<'static, Result<Rc<Http2>, Failure>>;

pub(super) struct Pool {
    link: Arc<Link>,
    /// The last used is taken first, so that the surplus times out.
    #[expect(clippy::vec_box, reason = "a connection moves in and out on every request")]
    idle: RefCell<Vec<Box<Http1>>>,
    multiplexed: RefCell<Vec<Rc<Http2>>>,
    /// The HTTP/2 connection being opened, which all requests that arrive meanwhile wait for.
    dial: RefCell<Option<WeakShared<Dial>>>,
    /// This pool's share of the cluster's starved requests.
    starved: Cell<u32>,
    vacancy: Rc<Notify>,
}

impl Pool {
    pub(super) fn new(link: Arc<Link>) -> Self {
        let (idle, multiplexed, dial, starved, vacancy) = Default::default();
        Self { link, idle, multiplexed, dial, starved, vacancy }
    }

    /// A connection that is ready now, unless other requests are already waiting for one.
    pub(super) fn reuse(&self, protocol: UpstreamProtocol, reuse: Reuse) -> Option<Channel> {
        if self.starved.get() > 0 { None } else { self.take(protocol, reuse) }
    }

    fn take(&self, protocol: UpstreamProtocol, reuse: Reuse) -> Option<Channel> {
        if protocol != UpstreamProtocol::Http1 {
            let mut connections = self.multiplexed.borrow_mut();
            connections.retain(|connection| {
                !connection.is_closed() && !connection.life.is_spent(&self.link.http)
            });
            if let Some(connection) = connections.iter().find(|connection| connection.has_room()) {
                return Some(connection.claim());
            }
        }
        if protocol == UpstreamProtocol::Http2 || reuse == Reuse::Forbidden {
            return None;
        }
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop())
            .find(|connection| {
                connection.sender.is_ready() && !connection.life.is_spent(&self.link.http)
            })
            .map(Http1::claim)
    }

    /// Opens a connection, or at the cluster's limit waits for one.
    pub(super) async fn obtain(
        self: &Rc<Self>,
        host: &Arc<Host>,
        protocol: UpstreamProtocol,
        reuse: Reuse,
    ) -> Result<Channel, Failure> {
        let mut pending = Pending::new(host)?;
        let outcome = self.wait_or_open(host, protocol, reuse).await;
        pending.cancelled = false;
        outcome
    }

    async fn wait_or_open(
        self: &Rc<Self>,
        host: &Arc<Host>,
        protocol: UpstreamProtocol,
        mut reuse: Reuse,
    ) -> Result<Channel, Failure> {
        let mut starving = None;
        let permit = loop {
            let mut closed = pin!(self.link.breakers.connection_closed.notified());
            closed.as_mut().enable();
            let dial = self.dial.borrow().as_ref().and_then(WeakShared::upgrade);
            if let Some(dial) = dial.filter(|_| protocol == UpstreamProtocol::Http2) {
                dial.await?;
            } else if let Some(permit) = self.permit_to_connect(protocol) {
                break permit;
            } else if starving.is_none() {
                // Look once more after being counted, or a close in between would go unnoticed.
                starving = Some(Starving::new(self));
                reuse = Reuse::Allowed;
                // An idle HTTP/1.1 connection is on its way to a request that has waited longer.
                if self.starved.get() > 1 && protocol == UpstreamProtocol::Http1 {
                    continue;
                }
            } else {
                tokio::select! { () = self.vacancy.notified() => {}, () = closed => {} }
            }
            if let Some(channel) = self.take(protocol, reuse) {
                return Ok(channel);
            }
        };
        drop(starving);
        self.open(host, permit, protocol).await
    }

    fn permit_to_connect(&self, protocol: UpstreamProtocol) -> Option<Permit> {
        let breakers = &self.link.breakers;
        // Another worker's HTTP/2 connection may never fall idle, so each may have one, as in Envoy.
        let first = protocol == UpstreamProtocol::Http2 && self.multiplexed.borrow().is_empty();
        if first {
            Some(breakers.take(Resource::Connection).0)
        } else {
            breakers.try_take(Resource::Connection)
        }
    }

    async fn open(
        self: &Rc<Self>,
        host: &Arc<Host>,
        permit: Permit,
        protocol: UpstreamProtocol,
    ) -> Result<Channel, Failure> {
        if protocol == UpstreamProtocol::Http2 {
            let (pool, host) = (self.clone(), host.clone());
            let dial = async move {
                let connection = host.connect_with(permit, &["h2"]).await;
                pool.dial.take();
                pool.add_http2(connection?, &host).await
            };
            let dial = dial.boxed_local().shared();
            self.dial.replace(dial.downgrade());
            return Ok(dial.await?.claim());
        }
        let negotiated = protocol == UpstreamProtocol::Negotiated;
        let connection = host
            .connect_with(permit, if negotiated { &["h2", "http/1.1"] } else { &["http/1.1"] })
            .await?;
        match negotiated && connection.io.protocol() == Some(b"h2") {
            true => Ok(self.add_http2(connection, host).await?.claim()),
            false => Ok(Http1::start(connection, host).await?.claim()),
        }
    }

    async fn add_http2(&self, connection: Connection, host: &Host) -> Result<Rc<Http2>, Failure> {
        let connection = Http2::start(connection, host, self.vacancy.clone()).await?;
        self.multiplexed.borrow_mut().push(connection.clone());
        self.vacancy.notify_waiters();
        Ok(connection)
    }

    /// Takes back a channel whose exchange ended cleanly.
    pub(super) fn give_back(self: Rc<Self>, channel: Channel) {
        let Channel::Http1(mut connection) = channel else { return };
        if connection.sender.is_ready() {
            self.keep(connection);
        } else if !connection.sender.is_closed() {
            spawn_local(async move {
                if let Ok(Ok(())) = timeout(SETTLE_TIME, connection.sender.ready()).await {
                    self.keep(connection);
                }
            });
        }
    }

    fn keep(&self, connection: Box<Http1>) {
        let (here, in_all) = (self.starved.get(), self.link.breakers.used(Resource::Starved));
        let unclaimed = self.idle.borrow().len() >= here as usize;
        let needed_elsewhere = in_all > here && (unclaimed || fastrand::u32(..YIELD_ONE_IN) == 0);
        if needed_elsewhere || connection.life.is_spent(&self.link.http) {
            return;
        }
        connection.life.idle_since.set(Instant::now());
        self.idle.borrow_mut().push(connection);
        if here > 0 {
            self.vacancy.notify_one();
        }
    }

    /// Closes the connections that are of no more use here. Returns whether any remain.
    pub(super) fn sweep(&self, now: Instant) -> bool {
        let Link { http, breakers, stats, .. } = &*self.link;
        let needed_elsewhere = breakers.used(Resource::Starved) > self.starved.get();
        let worth_keeping = |life: &Life| {
            let timed_out =
                http.idle_timeout.is_some_and(|limit| now - life.idle_since.get() >= limit);
            stats.upstream_cx_idle_timeout.add(timed_out.into());
            !timed_out && !needed_elsewhere && !life.is_spent(http)
        };
        let (mut idle, mut multiplexed) = (self.idle.borrow_mut(), self.multiplexed.borrow_mut());
        idle.retain(|connection| !connection.sender.is_closed() && worth_keeping(&connection.life));
        multiplexed.retain(|connection| {
            !connection.is_closed() && (!connection.is_idle() || worth_keeping(&connection.life))
        });
        !idle.is_empty() || !multiplexed.is_empty()
    }
}

/// Counts a request that has no connection yet.
struct Pending<'a> {
    host: &'a Host,
    cancelled: bool,
    _permit: Permit,
}

impl<'a> Pending<'a> {
    fn new(host: &'a Host) -> Result<Self, Failure> {
        let stats = host.stats();
        let permit = host.link.breakers.try_take(Resource::Pending).ok_or_else(|| {
            stats.upstream_rq_pending_overflow.inc();
            host.overloaded(Resource::Pending, "pending requests")
        })?;
        stats.upstream_rq_pending_total.inc();
        stats.upstream_rq_pending_active.inc();
        Ok(Self { host, cancelled: true, _permit: permit })
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.host.stats().upstream_rq_pending_active.dec();
        self.host.stats().upstream_rq_cancelled.add(self.cancelled.into());
    }
}

/// Counts a request that the connection limit holds up. While there is one, no other worker keeps
/// an idle connection to the cluster.
struct Starving<'a> {
    pool: &'a Pool,
    _permit: Permit,
}

impl<'a> Starving<'a> {
    fn new(pool: &'a Pool) -> Self {
        pool.link.stats.upstream_cx_overflow.inc();
        let (permit, others) = pool.link.breakers.take(Resource::Starved);
        pool.starved.update(|here| here + 1);
        if others == 0 {
            pools::sweep_everywhere();
        }
        Self { pool, _permit: permit }
    }
}

impl Drop for Starving<'_> {
    fn drop(&mut self) {
        self.pool.starved.update(|here| here - 1);
    }
}
