//! One question and its answer. Both follow from a seed, so each end can check every byte.

use bytes::Bytes;
use fastrand::Rng;
use postern_lab::{grpc_message, noise};

const PREFIX: usize = 5;

/// Both messages have gRPC's prefix, whatever the protocol. The question goes on with the seed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round(pub u64);

impl Round {
    /// How much of a question tells its round.
    pub(crate) const HEAD: usize = PREFIX + size_of::<u64>();

    pub(crate) fn announced_by(head: &[u8]) -> Option<Self> {
        head.last_chunk().map(|seed| Self(u64::from_be_bytes(*seed)))
    }

    pub(crate) fn question(self) -> Bytes {
        grpc_message([&self.0.to_be_bytes(), &*filling(self.0)].concat())
    }

    pub(crate) fn answer(self) -> Bytes {
        grpc_message(filling(!self.0))
    }

    /// Of the question and of the answer.
    pub(crate) fn lengths(self) -> (usize, usize) {
        (Self::HEAD + filling_length(self.0), PREFIX + filling_length(!self.0))
    }

    /// Whether its HTTP bodies have a `Content-Length`, or end when their sender says so.
    pub(crate) fn states_length(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

fn filling(seed: u64) -> Bytes {
    noise(filling_length(seed), seed)
}

/// Mostly small, and now and then larger than any buffer or window on the way.
fn filling_length(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let most = match rng.u8(..100) {
        0 => 1 << 20,
        1..15 => 32 << 10,
        _ => 1 << 10,
    };
    rng.usize(16..most)
}
