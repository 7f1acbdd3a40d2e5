//! Which endpoints a parent proxy is given. The others are dialled directly.

use std::net::{IpAddr, SocketAddr};

use crate::{
    config::{Address, Location, Parent, is_dns_name},
    net::is_local,
};

/// For the location of a template, whether it may be.
pub(in crate::upstream) fn is_given(
    Parent { bypass, is_of_service, .. }: &Parent,
    location: &Location,
) -> bool {
    match location {
        Location::Address(Address::Ip(address)) => {
            !bypass.has_address(*address) && (*is_of_service || !is_here(*address))
        }
        Location::Address(_) => false,
        Location::Name { name, port } => {
            let name = name.trim_end_matches('.').to_ascii_lowercase();
            let last = name.rsplit('.').next().unwrap_or_default();
            // xDS may give any text, and this goes in a request line.
            is_dns_name(&name)
                && !is_hexadecimal(last)
                && !bypass.has_name(&name, *port)
                && (*is_of_service || last != "localhost")
        }
        Location::Called { .. } | Location::Original { .. } => true,
    }
}

/// Whether it is of this machine or its link, and so would mean another place to a parent.
fn is_here(address: SocketAddr) -> bool {
    let is_near = match address.ip().to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unicast_link_local(),
    };
    // In doubt the parent is not bypassed, since the answer is kept.
    is_near || is_local(address).unwrap_or(false)
}

/// A parent would take a name such as `0x7f000001` for an address, which the guard has not seen.
fn is_hexadecimal(label: &str) -> bool {
    label.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Roots;

    #[test]
    fn what_is_local_is_given_only_when_asked_and_what_is_no_host_never() {
        let name = |name: &str| Location::Name { name: name.into(), port: 80 };
        let ip = |address: &str| Location::Address(Address::Ip(address.parse().unwrap()));
        let local = ["127.0.0.9:80", "[::ffff:127.0.0.1]:80", "169.254.1.1:80", "[fe80::1]:80"];
        let local = local.map(ip).into_iter().chain(["LocalHost.", "a.localhost"].map(name));
        let never = ["0x7f.0X1", "2130706433", "a.test HTTP/1.1\r\nx: y"].map(name);
        let never = never.into_iter().chain([Location::Address(Address::Unix("a".into()))]);
        let always = ["a.test", "localhost.test", "0xide"].map(name);

        let usual = Parent::at("proxy.test:3128".parse().unwrap(), Roots::System);
        let asked = Parent { is_of_service: true, ..usual.clone() };
        let given = |location: Location| [&usual, &asked].map(|it| is_given(it, &location));
        assert!(local.map(given).all(|given| given == [false, true]));
        assert!(never.map(given).all(|given| given == [false, false]));
        assert_eq!(always.map(given), [[true, true]; 3]);
    }
}
