//! An egress proxy. `docs/architecture.md` describes how the modules fit together.

mod config;
mod document;
mod envoy;
mod resources;
