//! Records what happens: stats, and the log of failed calls.

mod failures;
pub(crate) mod log;
mod metered;
mod names;
pub(crate) mod stats;

pub(crate) use self::{
    failures::log_failure,
    metered::{Meter, Metered},
    names::*,
    stats::Stats,
};
