//! What `postern run` prints at its start: the services, and how to call them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::service::{Protocol, Service, Target};

/// What fits a screen. A gateway may have thousands.
const MAX_ROWS: usize = 20;

pub(super) fn render(services: &[Service], gateway: SocketAddr) -> String {
    if services.is_empty() {
        return "No services are declared, so every call is refused.\n".to_owned();
    }
    let mut rows = vec![["SERVICE", "CALL", "GOES TO"].map(str::to_owned)];
    rows.extend(services.iter().take(MAX_ROWS).filter_map(row));
    let names = rows.iter().map(|[name, ..]| name.len()).max().unwrap_or(0);
    let calls = rows.iter().map(|[_, call, _]| call.len()).max().unwrap_or(0);
    let mut text: String = (rows.iter())
        .map(|[name, call, destination]| format!("{name:names$}  {call:calls$}  {destination}\n"))
        .collect();
    if services.len() > MAX_ROWS {
        text += &format!("and {} more\n", services.len() - MAX_ROWS);
    }
    if let Some(command) = services.iter().find_map(|service| curl(service, dialable(gateway))) {
        text += &format!("\nTry it:\n  {command}\n");
    }
    text
}

fn row(service: &Service) -> Option<[String; 3]> {
    let called = service.targets().next()?;
    let through_gateway = match service.protocol {
        Protocol::Http | Protocol::Http2 => Some(format!("http://{}", called.authority(80))),
        Protocol::Grpc => Some(format!("grpc://{called}")),
        Protocol::Tls => Some(format!("tls://{called}")),
        Protocol::Tcp => None,
    };
    let through_gateway = through_gateway.map(|url| and_more(url, service.targets().count()));
    let own_port = service.listen.as_ref().map(|listen| dialable(listen.value).to_string());
    let ways: Vec<_> = through_gateway.into_iter().chain(own_port).collect();

    let instance = service.instances.iter().min_by_key(|instance| instance.priority)?;
    let dialled @ Target { host, .. } = instance.dials(called);
    let address = if host.is_srv() { host.to_string() } else { dialled.to_string() };
    let destination = if instance.tls.is_some() { format!("{address} over TLS") } else { address };
    let destination = and_more(destination, service.instances.len());
    Some([service.name.value.to_string(), ways.join(" or "), destination])
}

fn curl(service: &Service, gateway: SocketAddr) -> Option<String> {
    let called = service.targets().next()?;
    match service.protocol {
        Protocol::Http | Protocol::Http2 => {
            Some(format!("curl -x http://{gateway} http://{}/", called.authority(80)))
        }
        Protocol::Tls => {
            Some(format!("curl --connect-to ::{gateway} https://{}/", called.authority(443)))
        }
        Protocol::Grpc | Protocol::Tcp => None,
    }
}

fn and_more(first: String, count: usize) -> String {
    if count > 1 { format!("{first} (+{} more)", count - 1) } else { first }
}

/// An address at which this machine reaches a socket that listens on `address`.
fn dialable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}
