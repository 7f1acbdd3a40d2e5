//! Microbenchmarks of the hot path.

#![expect(clippy::unwrap_used, reason = "a benchmark that cannot be set up should stop")]

mod chains;
mod rbac;
mod relay;
mod routes;
