//! As much of Kafka's wire protocol as a proxy needs, with no I/O.

mod addresses;
pub(super) mod api;
mod cursor;
mod exchange;
mod framer;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
#[cfg(test)]
mod tests;
mod versions;

pub(crate) use self::addresses::{Broker, Readdress};
pub(super) use self::{
    exchange::{Exchange, Observer, Role},
    framer::{Framer, Verdict},
};

/// Why a connection cannot be followed any further. Completes "the peer ...".
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("sent a Kafka frame that ends in the middle of a field")]
    Truncated,
    #[error("sent a Kafka frame with an impossible length in it")]
    BadLength,
    #[error("sent a frame of {length} bytes, over the limit of {limit}; it may not speak Kafka")]
    Oversized { length: usize, limit: usize },
    #[error("named more than {} brokers in one response", addresses::MOST_MENTIONS)]
    TooManyBrokers,
    #[error("speaks TLS where plain Kafka is expected")]
    Tls,
    #[error("used version {version} of the Kafka API {key}, which ApiVersions did not offer")]
    NotOffered { key: i16, version: i16 },
    #[error("used SaslHandshake v0 with a mechanism that needs v1 here")]
    OldSasl,
    #[error("sent a response that matches no request")]
    Unasked,
}
