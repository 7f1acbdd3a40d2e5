//! TLS inside another connection, driven byte by byte.

use crate::{Caller, Wire};

impl Caller {
    pub async fn connect_over(&self, wire: Wire) -> Wire {
        self.secure(wire).await.expect("a handshake")
    }
}
