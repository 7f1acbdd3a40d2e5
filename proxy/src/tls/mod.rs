//! TLS on rustls: key material, verification, handshakes, and the stream that results.

mod alias;
mod carrier;
mod client;
mod details;
mod findings;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
mod identity;
mod layer;
mod material;
mod outline;
mod peer;
mod pem;
mod proof;
mod provider;
mod records;
mod server;
mod stream;
mod subject;
mod tickets;
mod trust;
mod verifier;

#[cfg(test)]
mod tests;

pub(crate) use self::{
    client::{ClientContext, ClientSettings},
    details::{Certificate, Credentials, Handshake},
    identity::Identity,
    material::{Loaded, Material, SecretError, check_identity, check_roots},
    peer::{Names, Peer},
    pem::PemError,
    server::{ServerContext, ServerSettings},
    stream::Stream,
    trust::Anchors,
    verifier::{Verifier, origin_failure, refuses_our_certificate},
};
