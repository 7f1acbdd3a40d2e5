//! Whether the process has room for one more connection. Counts are exact, with any number of
//! workers.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::Listener;
use crate::{
    config::{Exemption, Measure, Name, Overload},
    net::{Cause, Failure, Socket, descriptors, pressure},
};

pub(super) struct Admission {
    all: Arc<Quota>,
    by_listener: BTreeMap<Name, Arc<Quota>>,
}

struct Quota {
    limit: usize,
    used: AtomicUsize,
}

/// A connection's place in the counts, until it is dropped.
pub(super) struct Place {
    _in_all: Share,
    _in_listener: Option<Share>,
}

struct Share(Arc<Quota>);

impl Admission {
    pub(super) fn new(overload: &Overload) -> Self {
        let quota = |limit| Arc::new(Quota { limit, used: 0.into() });
        // Callers that take every descriptor would leave none with which to reach an origin.
        let all = overload.connections.unwrap_or_else(|| descriptors::for_traffic() / 4 * 3);
        let listeners = overload.listener_connections.iter();
        let by_listener = listeners.map(|(name, limit)| (name.clone(), quota(*limit))).collect();
        Self { all: quota(all), by_listener }
    }

    pub(super) fn admit(&self, socket: &Socket, listener: &Listener) -> Result<Place, Failure> {
        let Listener { stats, exemption, .. } = listener;
        // As in Envoy, an exempt listener's connections still count against the others.
        let limit = if *exemption >= Exemption::Connections { usize::MAX } else { self.all.limit };
        let in_all = Share::take(&self.all, limit, "proxy")
            .inspect_err(|_| stats.downstream_global_cx_overflow.inc())?;
        check_resources(socket, *exemption)
            .inspect_err(|_| stats.downstream_cx_overload_reject.inc())?;
        let own = self.by_listener.get(&listener.name);
        let in_listener = (own.map(|own| Share::take(own, own.limit, "listener")).transpose())
            .inspect_err(|_| stats.downstream_cx_overflow.inc())?;
        Ok(Place { _in_all: in_all, _in_listener: in_listener })
    }
}

fn check_resources(socket: &Socket, exemption: Exemption) -> Result<(), Failure> {
    if exemption != Exemption::ConnectionsAndMemory
        && pressure::calls_for(Measure::RefuseConnections)
    {
        return Err(pressure::failure());
    }
    socket.check_descriptor().map_err(|_| Failure::out_of_descriptors())
}

impl Share {
    fn take(quota: &Arc<Quota>, limit: usize, owner: &str) -> Result<Self, Failure> {
        match quota.used.fetch_update(Relaxed, Relaxed, |used| (used < limit).then(|| used + 1)) {
            Ok(_) => Ok(Self(quota.clone())),
            Err(_) => Err(Failure::new(
                Cause::ProxyOverloaded,
                format!("the {owner} is at its limit on connections, which is {limit}"),
            )),
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
    }
}
