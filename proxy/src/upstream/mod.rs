//! Reaching origins: clusters, their hosts, balancing, health, circuit breakers and HTTP pools.

mod address;
mod affinity;
mod balancer;
mod breakers;
mod cluster;
mod destinations;
mod gauges;
mod health;
mod host;
pub(crate) mod http;
mod lambda;
mod link;
mod members;
mod parent;
pub(crate) mod probe;
pub(crate) mod report;
mod rotation;
mod stage;
mod starttls;

#[cfg(any(test, fuzzing))]
pub(crate) use self::starttls::fuzz;
pub(crate) use self::{
    address::Reached,
    affinity::Affinity,
    cluster::{Aim, Cluster, Place, Prospect, RetryPermit, Tried},
    destinations::{Destinations, Slot, Slots},
    host::{Connection, Host},
    parent::{OwnPorts, Parent},
    starttls::SSL_REQUEST,
};
