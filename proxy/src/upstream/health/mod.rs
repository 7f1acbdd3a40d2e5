//! Which hosts are fit to be called.
//!
//! Workers count what becomes of their calls in each host's [`Vitals`]. The control thread probes
//! hosts, judges the counts, and builds a new balancer when a verdict changes.

mod checks;
mod events;
mod http_probe;
mod outliers;
mod probe;
mod vitals;

pub(super) use self::{
    checks::Checks,
    outliers::Outliers,
    vitals::{Busy, Outcome, Sensors, Vitals},
};
