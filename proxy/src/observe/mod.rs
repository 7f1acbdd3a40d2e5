//! Records what happens: stats, and the log of failed calls.

mod failures;
mod histogram;
pub(crate) mod log;
mod metered;
mod names;
pub(crate) mod stats;
mod statuses;
mod tags;

pub(crate) use self::{
    failures::{FailureRecord, failure_records, forget_failures, log_failure},
    histogram::Distribution,
    metered::{Meter, Metered},
    names::*,
    stats::Stats,
    tags::{StatTag, Tagger},
};
