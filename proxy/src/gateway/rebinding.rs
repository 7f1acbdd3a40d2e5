//! Keeps web pages from calling a service's own port on loopback as if it were their site.
//!
//! A page can have its name resolve to loopback. Its `Host` would then stand for the service, and it
//! could read answers that were fetched with the proxy's client certificate.

use super::wanted::Host;
use crate::net::{Cause, Failure};

/// Nobody can register a name under these. Containers know their host by one under `internal`.
const RESERVED: [&str; 5] = ["localhost", "internal", "test", "invalid", "example"];

/// For a `Host` that is none of the service's, and is `None` if it is not even a valid name.
pub(super) fn check(host: Option<&Host<'_>>) -> Result<(), Failure> {
    let is_safe = match host {
        Some(Host::Ip(_)) => true,
        Some(Host::Name(name)) => {
            name.rsplit_once('.').is_none_or(|(_, top)| RESERVED.contains(&top))
        }
        None => false,
    };
    let detail =
        "a port on loopback must be called by its service's name, by address or as localhost";
    if is_safe { Ok(()) } else { Err(Failure::new(Cause::Denied, detail)) }
}
