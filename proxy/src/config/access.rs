//! Who may call. Both of Envoy's RBAC dialects become an ordered list of rules.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::{Field, HeaderMatch, Name, StringMatch};

/// One RBAC filter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rbac {
    /// What precedes `allowed` and `denied` in its counters' names, such as `web.rbac`. In an
    /// HTTP filter it follows the connection manager's own prefix.
    pub stat_prefix: String,
    /// Likewise for `shadow_allowed` and `shadow_denied`.
    pub shadow_stat_prefix: String,
    /// With none, everyone passes.
    pub enforced: Option<Rules>,
    /// Judged and counted, but never enforced.
    pub shadow: Option<Rules>,
}

/// The first rule that holds decides.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rules {
    pub rules: Vec<Rule>,
    pub otherwise: Decision,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub when: Condition,
    pub then: Decision,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Decision {
    pub allow: bool,
    /// The policy or action that decided, for the log. Empty if it has no name.
    pub policy: Name,
}

/// A test on a connection or a request. A test on a request never holds for a bare connection.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// Holds when empty.
    All(Vec<Condition>),
    /// Never holds when empty.
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// The connection uses TLS, and the test, if any, holds for one of the caller's URI SANs, for
    /// one of its DNS SANs, or for its subject.
    Authenticated(Option<StringMatch>),
    /// Never holds for an input that is absent.
    Input(Input, StringMatch),
    /// The address of the connection's other end.
    SourceIp(IpNet),
    DestinationIp(IpNet),
    DestinationPort(RangeInclusive<u16>),
    /// The SNI, which is empty if there was none.
    ServerName(StringMatch),
    Header(HeaderMatch),
    /// The path without its query.
    UrlPath(StringMatch),
}

/// A value that the matcher dialect can test.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Input {
    /// All of the caller's URI SANs, joined by commas.
    UriSan,
    /// All of the caller's DNS SANs, joined by commas.
    DnsSan,
    Subject,
    ServerName,
    SourceIp,
    SourcePort,
    DestinationIp,
    DestinationPort,
    Request(Field),
}
