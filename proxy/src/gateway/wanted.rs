//! A destination as a caller names it, in the one form that rules are matched against.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, SocketAddr},
};

use http::uri::Authority;

use crate::{
    config::is_dns_name,
    net::{Cause, Failure},
    upstream::Aim,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Wanted<'a> {
    pub host: Host<'a>,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host<'a> {
    /// In lower case, with no trailing dot.
    Name(Cow<'a, str>),
    /// Never an IPv4 address in its IPv6-mapped form.
    Ip(IpAddr),
}

impl<'a> Wanted<'a> {
    /// `default_port` is for an authority that has none.
    pub(crate) fn from_authority(
        authority: &'a Authority,
        default_port: Option<u16>,
    ) -> Result<Self, Failure> {
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("" | ":") => default_port,
            Some(port) if port.bytes().skip(1).all(|byte| byte.is_ascii_digit()) => {
                authority.port_u16().filter(|port| *port != 0)
            }
            _ => None,
        };
        let port = port.ok_or_else(|| {
            Failure::new(Cause::BadRequest, format!("{authority:.300} has no valid port"))
        })?;
        Ok(Self { host: Host::parse(authority.host())?, port })
    }

    pub(super) fn into_owned(self) -> Wanted<'static> {
        Wanted { host: self.host.into_owned(), port: self.port }
    }

    /// `dialled` is where the caller's connection was going, if it was not to the proxy.
    pub(super) fn aim(&self, dialled: Option<SocketAddr>) -> Aim {
        let (name, address) = match &self.host {
            // A service's own port stands for its first name, which may be a wildcard.
            Host::Name(name) => (
                is_dns_name(name).then(|| name.to_string()),
                dialled.filter(|at| at.port() == self.port),
            ),
            Host::Ip(ip) => (None, Some(SocketAddr::new(*ip, self.port))),
        };
        Aim { name, address, port: self.port }
    }

    pub(super) fn address(&self) -> Option<SocketAddr> {
        match self.host {
            Host::Ip(ip) => Some(SocketAddr::new(ip, self.port)),
            Host::Name(_) => None,
        }
    }
}

impl From<SocketAddr> for Wanted<'static> {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Ip(address.ip().to_canonical()), port: address.port() }
    }
}

impl<'a> Host<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Failure> {
        let name = text.strip_suffix('.').unwrap_or(text);
        if is_dns_name(name) {
            return Ok(Self::Name(match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
                true => name.to_ascii_lowercase().into(),
                false => name.into(),
            }));
        }
        let unbracketed = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        match unbracketed.unwrap_or(text).parse::<IpAddr>() {
            Ok(ip) => Ok(Self::Ip(ip.to_canonical())),
            Err(_) => Err(Failure::new(
                Cause::Undeclared,
                format!("{text:.300} is neither a DNS name nor an IP address"),
            )),
        }
    }

    pub(super) fn into_owned(self) -> Host<'static> {
        match self {
            Self::Name(name) => Host::Name(name.into_owned().into()),
            Self::Ip(ip) => Host::Ip(ip),
        }
    }
}

/// As in a URL.
impl fmt::Display for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Ip(IpAddr::V4(ip)) => ip.fmt(f),
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

impl fmt::Display for Wanted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &'static str) -> Option<String> {
        let authority = Authority::try_from(text).ok()?;
        Some(Wanted::from_authority(&authority, Some(80)).ok()?.to_string())
    }

    #[test]
    fn every_spelling_of_a_destination_is_matched_as_one() {
        for (text, expected) in [
            ("API.Test.", "api.test:80"),
            ("api.test:", "api.test:80"),
            ("api.test:0443", "api.test:443"),
            ("[::ffff:127.0.0.1]:81", "127.0.0.1:81"),
            ("[0::1]", "[::1]:80"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected));
        }
    }

    #[test]
    fn what_another_parser_could_take_for_something_else_is_refused() {
        for text in [
            "api.test:65536",
            "api.test:0",
            "api.test:http",
            "api.test:+80",
            "api.test:[other.test]:80",
            "api.test..",
            ".test",
            "*.test",
            "2130706433",
            "127.1",
            "0177.0.0.1",
            "[fe80::1%25lo]",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
