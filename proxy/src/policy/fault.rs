//! Decides which injected faults strike a request.

use std::time::Duration;

use http::StatusCode;

use super::{Caller, access, happens};
use crate::{
    config::{self, Chance},
    net::Head,
    observe::{
        Stats,
        stats::{Counter, Group, Reading, group},
    },
};

group! {
    /// Under `http.<name>.fault`.
    FaultStats {
        delays_injected: Counter,
        aborts_injected: Counter,
        response_rl_injected: Counter,
    }
}

pub(crate) struct Fault {
    config: config::Fault,
    stats: Stats<FaultStats>,
}

/// A delay comes before an abort.
#[derive(Default)]
pub(crate) struct Strike {
    pub delay: Option<Duration>,
    pub abort: Option<StatusCode>,
    /// The response's bytes per second.
    pub bandwidth: Option<u64>,
}

impl Fault {
    pub(crate) fn new(config: &config::Fault, scope: &str) -> Self {
        Self { config: config.clone(), stats: Stats::new(format!("{scope}.fault")) }
    }

    pub(crate) fn strike(&self, caller: &Caller, request: &Head) -> Strike {
        let config::Fault { applies, delay, abort, bandwidth } = &self.config;
        if !access::allow(applies, caller, request) {
            return Strike::default();
        }
        Strike {
            delay: roll(*delay, &self.stats.delays_injected),
            abort: roll(*abort, &self.stats.aborts_injected),
            bandwidth: roll(*bandwidth, &self.stats.response_rl_injected),
        }
    }
}

fn roll<T>(fault: Option<(Chance, T)>, injected: &Counter) -> Option<T> {
    let (_, fault) = fault.filter(|(chance, _)| happens(*chance))?;
    injected.inc();
    Some(fault)
}
