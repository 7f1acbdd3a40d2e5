//! Reflection over Envoy's protos: what their fields are called, and how they are encoded.

mod encode;
mod print;
mod scalar;
pub(super) mod schema;
pub(super) mod survey;
pub(super) mod wire;

pub(super) use self::scalar::NOT_BASE64;
pub(crate) use self::{encode::encode, print::print};
