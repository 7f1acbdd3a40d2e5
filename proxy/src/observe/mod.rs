//! Records what happens: stats, and the log of failed calls.

mod access_log;
mod call;
mod failures;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod grpc;
mod histogram;
pub(crate) mod log;
mod metered;
mod names;
mod operators;
pub(crate) mod otlp;
pub(crate) mod panics;
mod queue;
mod render;
pub(crate) mod stats;
mod statuses;
mod tags;
mod timestamp;
pub(crate) mod trace;
pub(crate) mod undeclared;

pub(crate) use self::{
    access_log::AccessLog,
    call::{Call, CallKind, Downstream},
    failures::{FailureRecord, Refusals, failure_records, forget_failures, log_failure},
    grpc::GrpcCounts,
    histogram::Distribution,
    metered::{Meter, Metered},
    names::*,
    queue::{Backlog, Drain, Queue, Tally},
    stats::Stats,
    tags::{StatTag, Tagger},
};
