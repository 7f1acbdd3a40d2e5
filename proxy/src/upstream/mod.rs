//! Reaching origins: clusters, their hosts, balancing, circuit breakers and HTTP pools.

mod balancer;
mod breakers;
mod cluster;
mod destinations;
mod host;
pub(crate) mod http;
mod members;
pub(crate) mod report;
mod rotation;

pub(crate) use self::{
    cluster::Cluster,
    destinations::{Destinations, Slot, Slots},
    host::{Connection, Host},
};
