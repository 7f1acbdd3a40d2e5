//! Tests of the `postern` binary over real sockets, with no control plane.
//!
//! What [`like_envoy`] expects is what Envoy does. To prove it, run those tests against Envoy:
//!
//! ```sh
//! BLACKBOX_ENVOY=/path/to/envoy cargo test --test blackbox like_envoy
//! ```

#![cfg(test)]

mod beyond_envoy;
mod like_envoy;
mod mint;
mod plan;
mod spread;
mod telemetry;
