//! The address that stands for a host in access logs and spans.

use super::Host;
use crate::config::Address;

impl Host {
    /// The preferred one, if it has several.
    pub(crate) fn address(&self) -> Option<Address> {
        self.addresses.load().first().cloned()
    }
}
