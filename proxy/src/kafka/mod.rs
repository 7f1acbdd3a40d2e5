//! Follows the Kafka protocol on a relayed connection: counts its requests, and changes the broker
//! addresses in its responses. Records are never decoded.

mod stand_in;
mod stats;
mod tap;
mod wire;

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

#[cfg(any(test, fuzzing))]
pub(crate) use self::wire::fuzz;
use self::wire::{Exchange, Fault, Observer, Role, Verdict};
pub(crate) use self::{
    stand_in::{Client, stand_in},
    stats::KafkaStats,
    wire::{Broker, Readdress},
};
use crate::{
    net::{Cause, Failure},
    observe::Stats,
};

/// Past this, requests are not read until some are answered.
const MOST_IN_FLIGHT: usize = 4096;

/// Is told of the brokers that a response names, and says where the client is to find each.
pub(crate) type Guide<'a> = &'a dyn Fn(&[Broker<'_>]) -> Result<Vec<Readdress>, Failure>;

/// Both directions of one connection.
pub(crate) struct Session<'a> {
    exchange: RefCell<Exchange>,
    stats: &'a Stats<KafkaStats>,
    /// With none, the connection is only counted: nothing in it is changed or refused.
    guide: Option<Guide<'a>>,
    guide_failure: Cell<Option<Failure>>,
    /// Whether a connection that is only counted has stopped making sense.
    lost: Cell<bool>,
    broker_has_ended: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Client,
    Broker,
}

impl<'a> Session<'a> {
    pub(crate) fn new(stats: &'a Stats<KafkaStats>, guide: Option<Guide<'a>>) -> Self {
        Self::in_role(if guide.is_some() { Role::Carry } else { Role::Watch }, stats, guide)
    }

    fn in_role(role: Role, stats: &'a Stats<KafkaStats>, guide: Option<Guide<'a>>) -> Self {
        let (guide_failure, lost, broker_has_ended) = Default::default();
        let exchange = Exchange::new(role).into();
        Self { exchange, stats, guide, guide_failure, lost, broker_has_ended }
    }

    fn is_congested(&self) -> bool {
        !self.lost.get() && self.exchange.borrow().in_flight() >= MOST_IN_FLIGHT
    }

    fn judge(&self, sender: Sender, bytes: &[u8]) -> Result<Verdict, Failure> {
        const ALL_THE_REST: Verdict = Verdict::Pass { length: usize::MAX };
        if self.lost.get() {
            return Ok(ALL_THE_REST);
        }
        let mut exchange = self.exchange.borrow_mut();
        let judged = match sender {
            Sender::Client => exchange.request(bytes, self),
            Sender::Broker => exchange.response(bytes, self),
        };
        match judged {
            Ok(verdict) => self.guide_failure.take().map_or(Ok(verdict), Err),
            Err(fault) => {
                self.stats.count_failure(sender);
                self.lost.set(self.guide.is_none());
                if self.lost.get() { Ok(ALL_THE_REST) } else { Err(explain(sender, &fault)) }
            }
        }
    }
}

impl Observer for Session<'_> {
    fn requested(&self, key: i16) {
        self.stats.count_request(key);
    }

    fn answered(&self, key: i16, after: Duration) {
        self.stats.count_response(key, after);
    }

    fn readdress(&self, brokers: &[Broker<'_>]) -> Vec<Readdress> {
        let addresses = self.guide.map_or(Ok(Vec::new()), |guide| guide(brokers));
        addresses.map_err(|failure| self.guide_failure.set(Some(failure))).unwrap_or_default()
    }
}

fn explain(sender: Sender, fault: &Fault) -> Failure {
    let (cause, who, advice) = match sender {
        Sender::Client => (Cause::BadRequest, "caller", "; add callerTls"),
        Sender::Broker => (Cause::OriginProtocol, "broker", "; set tls.enabled"),
    };
    let advice = if *fault == Fault::Tls { advice } else { "" };
    Failure::new(cause, format!("the {who} {fault}{advice}"))
}
