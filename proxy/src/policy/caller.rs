//! What is known of a connection's other end.

use std::{borrow::Cow, cell::OnceCell, fmt, net::SocketAddr, sync::Arc};

use super::User;
use crate::{
    tls::{Names, Peer},
    upstream::Aim,
};

/// Addresses are `None` on a Unix socket.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    /// Whether the connection was redirected here, so that `destination` is where it was going.
    pub redirected: bool,
    /// The SNI in lower case, if it was read.
    pub server_name: Option<String>,
    /// Whether the proxy terminated TLS on the connection.
    pub secured: bool,
    /// Whether its listener serves on while memory is short.
    pub is_never_shed: bool,
    pub peer: Option<Peer>,
    /// A connection has one only once it is a tunnel. Until then each request has its own caller.
    pub user: OnceCell<Arc<User>>,
}

impl Caller {
    /// Where its connection was going.
    pub(crate) fn aim(&self) -> Aim {
        let address = self.destination.filter(|_| self.redirected);
        Aim { name: None, address, port: address.map_or(0, |address| address.port()) }
    }

    pub(crate) fn user_name(&self) -> Option<&str> {
        self.user.get().map(|user| &*user.account.name)
    }

    /// Its URI SANs joined by commas, if it has any.
    pub(crate) fn uris(&self) -> Option<Cow<'_, [u8]>> {
        Some(joined(&self.names()?.uris)).filter(|uris| !uris.is_empty())
    }

    pub(super) fn names(&self) -> Option<&Names> {
        self.peer.as_ref().map(|peer| &peer.names)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let certified = self.names().and_then(|names| names.uris.first().or(names.dns.first()));
        match (self.user_name(), certified) {
            (Some(user), Some(name)) => write!(f, "user {user} of {name} at ")?,
            (Some(user), None) => write!(f, "user {user} at ")?,
            (None, Some(name)) => write!(f, "{name} at ")?,
            (None, None) => {}
        }
        match self.source {
            Some(source) => source.fmt(f),
            None => f.write_str("a Unix socket"),
        }
    }
}

pub(super) fn joined(names: &[String]) -> Cow<'_, [u8]> {
    match names {
        [only] => only.as_bytes().into(),
        _ => names.join(",").into_bytes().into(),
    }
}
