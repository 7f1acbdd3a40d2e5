//! Forwards a connection's bytes to an origin, unread.

mod origin;
mod postgres;
mod record;

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, ReadBuf},
    time::Instant,
};

#[cfg(any(test, fuzzing))]
pub(crate) use self::postgres::fuzz;
use self::record::Logs;
pub(crate) use self::{origin::Origin, record::Record};
use crate::{
    config::{self, BackOff, Labels, Name, Starttls},
    kafka::{self, Guide, KafkaStats},
    net::{Alarm, Broken, Cause, Duplex, Failure, Relay, Tether},
    observe::{AccessLog, Stats, TcpStats},
    policy::Caller,
    tls::{self, Stream},
    upstream::{Affinity, Aim, Destinations, Host, Slot, Slots},
};

pub(crate) struct Service {
    pub destinations: Destinations,
    idle_timeout: Option<Duration>,
    max_duration: Option<Duration>,
    connect_attempts: u32,
    back_off: Option<BackOff>,
    hashes_source: bool,
    stats: Stats<TcpStats>,
    kafka: Option<Stats<KafkaStats>>,
    logs: Logs,
}

/// What is done with the frames of a Kafka service.
pub(crate) enum Following<'a> {
    Unread,
    Counted,
    /// Counted, with other addresses put in its responses.
    Guided(Guide<'a>),
}

impl Service {
    pub(crate) fn new(config: &config::Tcp, logs: Vec<AccessLog>, slots: &mut Slots) -> Self {
        Self {
            destinations: Destinations::new(&config.destinations, slots),
            idle_timeout: config.idle_timeout,
            max_duration: config.max_duration,
            connect_attempts: config.connect_attempts,
            back_off: config.back_off.clone(),
            hashes_source: config.hashes_source,
            stats: Stats::new(format!("tcp.{}", config.stat_name)),
            kafka: config.kafka.as_ref().map(|name| Stats::new(format!("kafka.{name}"))),
            logs: Logs { all: logs, on_connect: config.logs_on_connect },
        }
    }

    pub(crate) fn record(&self, caller: &Rc<Caller>, chain: &Name) -> Record<'_> {
        if self.logs.all.is_empty() { Record::off() } else { self.full_record(caller, chain) }
    }

    /// One that is kept even if the chain has no logs, for [`Record::finish`] to give.
    pub(crate) fn full_record(&self, caller: &Rc<Caller>, chain: &Name) -> Record<'_> {
        Record::new(&self.logs, caller, chain)
    }

    /// `destination` is the one that [`Self::destinations`] chose for this connection.
    pub(crate) async fn open(
        &self,
        (slot, subset): (&Slot, &Labels),
        caller: &Caller,
        aim: Aim,
        record: &mut Record<'_>,
    ) -> Result<Origin, Failure> {
        self.stats.downstream_cx_total.inc();
        let cluster = slot.get().inspect_err(|_| self.stats.downstream_cx_no_route.inc())?;
        record.note(|call| call.cluster = Some(slot.name.clone()));
        let cluster = cluster.toward(|| aim).map_err(|failure| failure.of(&slot.name))?;
        let hash = caller.source.filter(|_| self.hashes_source).map(Affinity::of_source);
        let mut attempts = 0;
        loop {
            let host = cluster.pick(subset, hash).await?;
            attempts += 1;
            record.note(|call| {
                call.attempts = attempts.into();
                call.forward_to(host.address());
            });
            // To Envoy a relayed connection is also a request.
            host.stats().upstream_rq_pending_total.inc();
            match host.connect(&[]).await {
                Ok(connection) => {
                    host.stats().upstream_rq_total.inc();
                    return Ok(Origin::new(slot.name.clone(), host, connection));
                }
                Err(failure)
                    if matches!(failure.cause(), Cause::Overloaded | Cause::ProxyOverloaded) =>
                {
                    return Err(failure);
                }
                Err(failure) if attempts >= self.connect_attempts => {
                    host.stats().upstream_cx_connect_attempts_exceeded.inc();
                    return Err(failure);
                }
                Err(_) => {}
            }
            if let Some(back_off) = &self.back_off {
                tokio::time::sleep(back_off.bound(attempts - 1).mul_f64(fastrand::f64())).await;
            }
        }
    }

    /// Waits until either side sends or ends, and leaves what it sent to be read.
    pub(crate) async fn caller_speaks_first(
        &self,
        caller: &mut Stream,
        origin: &mut Origin,
        tether: &Tether,
    ) -> Result<bool, Failure> {
        let waited = self.within_limits(tether, |cx| {
            if let Poll::Ready(spoke) = poll_peek(caller, cx) {
                return Poll::Ready(spoke.map_err(|error| explain(Broken::Caller(error))));
            }
            let greeted = poll_peek(&mut origin.connection.io, cx);
            greeted.map_ok(|_| false).map_err(|error| explain(Broken::Origin(error)))
        });
        waited.await.map_err(|failure| origin.host.name_in(failure))
    }

    /// See [`kafka::stand_in`].
    pub(crate) async fn stand_in(
        &self,
        caller: &mut Stream,
        origin: &mut Origin,
        guide: Guide<'_>,
    ) -> Result<kafka::Client, Failure> {
        let not_kafka = || Failure::new(Cause::ServiceRemoved, "the service is no longer Kafka");
        let stats = self.kafka.as_ref().ok_or_else(not_kafka)?;
        let outcome = kafka::stand_in(caller, &mut origin.connection.io, stats, guide).await;
        outcome.map_err(|failure| origin.host.name_in(failure))
    }

    pub(crate) async fn relay(
        &self,
        caller: &mut Stream,
        Origin { host, connection, .. }: &mut Origin,
        following: Following<'_>,
        tether: &Tether,
        record: &mut Record<'_>,
    ) -> Result<(), Failure> {
        record.connected();
        let (stats, guide) = match following {
            Following::Unread => (None, None),
            Following::Counted => (self.kafka.as_ref(), None),
            Following::Guided(guide) => (self.kafka.as_ref(), Some(guide)),
        };
        let outcome = match stats {
            None if host.starttls() == Some(Starttls::Postgres) => {
                Box::pin(self.carry_postgres(caller, &mut connection.io, host, tether, record))
                    .await
            }
            None => self.move_bytes(caller, &mut connection.io, host, tether, record).await,
            // Boxed, so that other connections do not carry its state.
            Some(stats) => {
                Box::pin(async {
                    let session = kafka::Session::new(stats, guide);
                    let [mut client, mut broker] = session.tap(caller, &mut connection.io);
                    self.move_bytes(&mut client, &mut broker, host, tether, record).await
                })
                .await
            }
        };
        let cause = outcome.as_ref().err().map(Failure::cause);
        connection.meter.hung_up.set(matches!(cause, None | Some(Cause::OriginReset)));
        outcome.map_err(|failure| host.name_in(failure))
    }

    async fn carry_postgres(
        &self,
        caller: &mut Stream,
        origin: &mut Stream,
        host: &Host,
        tether: &Tether,
        record: &mut Record<'_>,
    ) -> Result<(), Failure> {
        let sent = {
            let mut introduction = pin!(postgres::introduce(caller, origin));
            self.within_limits(tether, |cx| introduction.as_mut().poll(cx)).await?
        };
        self.count_bytes(host, (0, 0), (sent, 0));
        let outcome = self.move_bytes(caller, origin, host, tether, record).await;
        record.note(|call| call.bytes_received += sent);
        outcome
    }

    /// Waits for a step that comes before the relay, and to which the same limits apply.
    async fn within_limits<T>(
        &self,
        tether: &Tether,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (alarm, started) = (Alarm::new(), Instant::now());
        self.enforce_deadlines(&alarm, started, started)?;
        poll_fn(|cx| {
            while alarm.has_rung(cx) {
                self.enforce_deadlines(&alarm, started, started)?;
            }
            alarm.ring_by(tether.check(cx)?);
            step(cx)
        })
        .await
    }

    async fn move_bytes(
        &self,
        caller: &mut impl Duplex,
        origin: &mut impl Duplex,
        host: &Host,
        tether: &Tether,
        record: &mut Record<'_>,
    ) -> Result<(), Failure> {
        let (mut relay, alarm, started) = (Relay::default(), Alarm::new(), Instant::now());
        let mut moved = started;
        self.enforce_deadlines(&alarm, started, moved)?;
        poll_fn(|cx| {
            while alarm.has_rung(cx) {
                self.enforce_deadlines(&alarm, started, moved)?;
            }
            alarm.ring_by(tether.check(cx)?);

            let before = relay.delivered();
            let outcome = relay.poll(cx, caller, origin);
            if relay.delivered() != before {
                moved = Instant::now();
                self.count_bytes(host, before, relay.delivered());
                record.note(|call| (call.bytes_received, call.bytes_sent) = relay.delivered());
            }
            outcome.map_err(explain)
        })
        .await
    }

    fn enforce_deadlines(
        &self,
        alarm: &Alarm,
        started: Instant,
        moved: Instant,
    ) -> Result<(), Failure> {
        let now = Instant::now();
        if let Some(limit) =
            self.idle_timeout.filter(|limit| alarm.has_passed(Some(moved + *limit), now))
        {
            self.stats.idle_timeout.inc();
            return Err(Failure::new(Cause::IdleTimeout, format!("no bytes moved for {limit:?}")));
        }
        if let Some(limit) =
            self.max_duration.filter(|limit| alarm.has_passed(Some(started + *limit), now))
        {
            self.stats.max_downstream_connection_duration.inc();
            return Err(Failure::new(
                Cause::DurationTimeout,
                format!("open for the limit of {limit:?}"),
            ));
        }
        Ok(())
    }

    fn count_bytes(&self, host: &Host, before: (u64, u64), after: (u64, u64)) {
        let (up, down) = (after.0 - before.0, after.1 - before.1);
        self.stats.downstream_cx_rx_bytes_total.add(up);
        self.stats.downstream_cx_tx_bytes_total.add(down);
        host.stats().upstream_cx_tx_bytes_total.add(up);
        host.stats().upstream_cx_rx_bytes_total.add(down);
    }
}

/// False if the stream has ended.
fn poll_peek(stream: &mut Stream, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
    let mut first = [0];
    let mut first = ReadBuf::new(&mut first);
    ready!(Pin::new(&mut *stream).poll_read(cx, &mut first))?;
    stream.unread(first.filled().to_vec());
    Poll::Ready(Ok(!first.filled().is_empty()))
}

fn explain(broken: Broken) -> Failure {
    let (Broken::Caller(error) | Broken::Origin(error)) = &broken;
    if let Some(refusal) = error.get_ref().and_then(|inner| inner.downcast_ref::<Failure>()) {
        return refusal.clone();
    }
    match broken {
        Broken::Caller(error) => Failure::from_error(Cause::CallerClosed, &error),
        Broken::Origin(error) => tls::origin_failure(&error)
            .unwrap_or_else(|| Failure::from_error(Cause::OriginReset, &error)),
    }
}
