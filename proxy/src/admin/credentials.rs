//! TLS settings and certificates, in the words that status, the front page and `explain` share.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use super::message::timestamp;
use crate::tls::{Anchors, Certificate, ClientSettings, Credentials};

/// A certificate is due in the last tenth of its life, but no sooner than this. One that lasts a
/// day, and is renewed in time, must not raise an alarm.
const LONGEST_NOTICE: Duration = Duration::from_secs(14 * 86_400);

/// A certificate that the proxy presents, or a CA that it trusts.
#[derive(Clone, PartialEq)]
pub(super) struct Held {
    /// `certificate` or `ca`.
    pub role: &'static str,
    pub name: String,
    pub expires: SystemTime,
    due: SystemTime,
    /// The system's CAs come and go with its updates, so no date says much of them.
    pub is_system: bool,
}

impl Held {
    pub(super) fn all(credentials: &Credentials) -> Vec<Self> {
        let own = credentials.certificate().map(|it| Self::new("certificate", &it));
        let authorities = credentials.authorities().into_iter().map(|it| {
            let ca = Self::new("ca", &it);
            match credentials.trusts_system() {
                true => Self { name: "the system's CA bundle".to_owned(), is_system: true, ..ca },
                false => ca,
            }
        });
        own.into_iter().chain(authorities).collect()
    }

    fn new(role: &'static str, certificate: &Certificate) -> Self {
        let Certificate { names, valid_from, expires, .. } = certificate;
        let name = names
            .uris
            .iter()
            .chain(&names.dns)
            .next()
            .map_or(names.subject.as_str(), String::as_str)
            .to_owned();
        let life = expires.duration_since(*valid_from).unwrap_or_default();
        let due = *expires - LONGEST_NOTICE.min(life / 10);
        Self { role, name, expires: *expires, due, is_system: false }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires <= SystemTime::now()
    }

    pub(super) fn is_due(&self) -> bool {
        self.due <= SystemTime::now()
    }

    pub(super) fn json(&self) -> Value {
        let Self { role, name, expires, is_system, .. } = self;
        json!({"role": role, "name": name, "expires": timestamp(*expires), "system": is_system})
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_system {
            true => f.write_str(&self.name),
            false => write!(f, "{}: {}", self.name, expiry(self.expires)),
        }
    }
}

pub(super) fn expiry(at: SystemTime) -> String {
    match at.duration_since(SystemTime::now()) {
        Ok(left) => format!("expires {}, days left: {}", timestamp(at), left.as_secs() / 86_400),
        Err(_) => format!("EXPIRED {}", timestamp(at)),
    }
}

/// What is checked of an origin's certificate.
pub(super) fn verification(tls: &ClientSettings) -> &'static str {
    let Some(verifier) = &tls.verifier else { return "nothing" };
    match (matches!(*verifier.anchors, Anchors::Any), verifier.names.is_empty()) {
        (false, false) => "issuer and name",
        (false, true) => "issuer only",
        (true, false) => "name only",
        (true, true) => "nothing",
    }
}

pub(super) fn mode(tls: &ClientSettings) -> String {
    let kind = if tls.identity.is_some() { "mTLS" } else { "TLS" };
    match verification(tls) {
        "issuer and name" => kind.to_owned(),
        less => format!("{kind}, verifies {less}"),
    }
}
