//! The word by which TLS tells the end of a stream from a cut, as the proxy passes it on.

/// Many peers close without it after a whole exchange, so by default its absence is no error.
#[derive(Default)]
pub(crate) struct CloseNotify {
    /// The peer has closed without it.
    pub missed: bool,
    /// Whether that fails the read.
    pub required: bool,
    /// Ours is not to be sent, since it would vouch for an end that nobody vouched for.
    pub withheld: bool,
}
