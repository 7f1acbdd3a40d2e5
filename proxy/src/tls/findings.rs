//! What the verifier learnt in a handshake, which rustls has no way to hand back.

use std::{cell::RefCell, io};

use futures_util::TryFutureExt;

use super::Names;

tokio::task_local! {
    /// Those of the handshake that rustls is working on at this moment.
    static CURRENT: RefCell<Findings>;
}

pub(super) struct Findings {
    /// Of a certificate that was verified in this handshake.
    pub names: Option<Names>,
    /// When the first certificate of the peer's chain expires, in seconds since 1970.
    pub trusted_until: i64,
}

impl Findings {
    const NONE: Self = Self { names: None, trusted_until: i64::MAX };

    /// Runs a handshake, in which [`Self::with_current`] reaches its findings.
    pub(super) fn of(
        handshake: impl Future<Output = io::Result<()>>,
    ) -> impl Future<Output = io::Result<Self>> {
        let take = |()| CURRENT.with(|findings| findings.replace(Self::NONE));
        CURRENT.scope(RefCell::new(Self::NONE), handshake.map_ok(take))
    }

    /// `None` outside a handshake.
    pub(super) fn with_current<T>(look: impl FnOnce(&mut Self) -> T) -> Option<T> {
        CURRENT.try_with(|findings| look(&mut findings.borrow_mut())).ok()
    }
}
