//! What is known of a connection's other end.

use std::{fmt, net::SocketAddr};

use crate::tls::{Names, Peer};

/// Addresses are `None` on a Unix socket.
#[derive(Default)]
pub(crate) struct Caller {
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    /// The SNI in lower case, if it was read.
    pub server_name: Option<String>,
    /// Whether the proxy terminated TLS on the connection.
    pub secured: bool,
    pub peer: Option<Peer>,
}

impl Caller {
    pub(super) fn names(&self) -> Option<&Names> {
        self.peer.as_ref().map(|peer| &peer.names)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.names().and_then(|names| names.uris.first().or(names.dns.first()))
        {
            write!(f, "{name} at ")?;
        }
        match self.source {
            Some(source) => source.fmt(f),
            None => f.write_str("a Unix socket"),
        }
    }
}
