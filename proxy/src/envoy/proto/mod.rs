//! Reflection over Envoy's protos: what their fields are called, and how they are encoded.

mod encode;
mod scalar;
pub(super) mod schema;
pub(super) mod survey;
pub(super) mod wire;

pub(crate) use self::encode::encode;
pub(super) use self::scalar::NOT_BASE64;
