//! Warns of services, of any kind, that load but are unlikely to do what their author meant.

mod denied;
mod own_ports;
mod parents;
#[cfg(test)]
mod tests;

use self::{denied::Denied, own_ports::OwnPorts};
use super::{
    Reading, Settings,
    host::Host,
    service::{Instance, Protocol, Service},
};
use crate::{
    config::{Code, Diagnostic},
    document::Finding,
};

const HTTPS: u16 = 443;

/// The ports on which callers usually speak TLS of their own.
const TLS_PORTS: [u16; 2] = [HTTPS, 8443];

pub(crate) fn hints(reading: &Reading<'_>, settings: &Settings) -> Vec<Finding> {
    let (own_ports, denied) = (OwnPorts::new(reading, settings), Denied::new(reading));
    let found = reading.services.iter().flat_map(|(document, service)| {
        let hints = [
            doubled_tls(service),
            plaintext_to_https(service),
            missing_starttls(service),
            denied.hides(service),
            open_to_all(service),
            needless_allowance(service),
            own_ports.dialled_by(service),
            own_ports::exposed_admin(service, settings),
            own_ports.parent_of(service, settings),
            parents::of_service(service),
            parents::needs_dns(service, settings),
            other_zones(service, settings),
            unknown_callers(service, settings),
        ];
        hints.into_iter().flatten().map(|hint| document.finding(hint))
    });
    found.chain(parents::of_process(settings)).collect()
}

fn doubled_tls(service: &Service) -> Option<Diagnostic> {
    let path = place_of(service.instances.iter().find(|it| it.tls.is_some())?, service);
    if service.protocol == Protocol::Tls {
        let message = "the caller's TLS would be wrapped in a second TLS; \
                       turn the proxy's off, or have callers speak plain tcp or http";
        return Some(Diagnostic::warning(Code::Conflict, path, message));
    }
    let port = service.ports.iter().find(|port| TLS_PORTS.contains(port));
    let port = port.filter(|_| service.caller_tls.is_none())?;
    let name = service.hostnames.first().map_or("HOST".to_owned(), |name| name.value.to_string());
    let advice = match service.protocol.is_http() {
        true => format!("call http://{name}:{port}/, not https://"),
        false => format!("connect to {name}:{port} in plaintext"),
    };
    let message = format!("the proxy adds the TLS, so callers of port {port} must not; {advice}");
    Some(Diagnostic::warning(Code::Conflict, path, message))
}

fn plaintext_to_https(service: &Service) -> Option<Diagnostic> {
    let exposed = |instance: &&Instance| {
        instance.tls.is_none() && dialled_ports(instance, service).contains(&HTTPS)
    };
    let instance = service.instances.iter().find(exposed).filter(|_| service.protocol.is_http())?;
    let message = "plaintext HTTP would be sent to port 443; \
                   have the proxy add TLS, or use the protocol tls if callers speak it";
    Some(Diagnostic::warning(Code::Insecure, place_of(instance, service), message))
}

fn missing_starttls(service: &Service) -> Option<Diagnostic> {
    let advice = |port: &u16| match port {
        5432 => Some("PostgreSQL must be asked for TLS first; use `tls.starttls: postgres`"),
        25 | 587 => Some("SMTP must be asked for TLS first; use `tls.starttls: smtp`"),
        3306 => Some("MySQL asks for TLS inside its login; leave TLS to the client"),
        _ => None,
    };
    let is_plain = |it: &&Instance| it.tls.as_ref().is_some_and(|tls| tls.starttls.is_none());
    let instances = service.instances.iter().filter(|_| service.protocol == Protocol::Tcp);
    instances.filter(is_plain).find_map(|instance| {
        let mut ports = dialled_ports(instance, service).iter();
        let (port, advice) = ports.find_map(|port| Some((port, advice(port)?)))?;
        let message = format!("the proxy would open port {port} with a handshake, but {advice}");
        Some(Diagnostic::warning(Code::Conflict, place_of(instance, service), message))
    })
}

fn open_to_all(service: &Service) -> Option<Diagnostic> {
    let wildcard = service.wildcards.iter().find(|pattern| pattern.value.as_str() == "*")?;
    let message = "`*` lets callers reach any name; list the domains, as in *.example.com";
    Some(Diagnostic::warning(Code::Insecure, &wildcard.path, message))
}

fn needless_allowance(service: &Service) -> Option<Diagnostic> {
    let resolves_wildcards =
        !service.wildcards.is_empty() && !service.has_fixed_instances() || service.kafka.is_some();
    let message = "allowAddresses has no effect, since no name under a wildcard is dialled; \
                   remove it, or use `callers` to limit who may call";
    (!service.allow_addresses.is_empty() && !resolves_wildcards)
        .then(|| Diagnostic::warning(Code::Conflict, "spec.allowAddresses", message))
}

fn other_zones(service: &Service, settings: &Settings) -> Option<Diagnostic> {
    let own = settings.zone.as_deref()?;
    let elsewhere = |instance: &Instance| instance.zone().is_some_and(|zone| zone != own);
    let first = service.instances.first().filter(|_| service.instances.iter().all(elsewhere))?;
    let message = format!(
        "no instance of {} is in the zone {own}; it is dialled directly, from this zone",
        service.name.value
    );
    Some(Diagnostic::warning(Code::Conflict, place_of(first, service), message))
}

fn unknown_callers(service: &Service, settings: &Settings) -> Option<Diagnostic> {
    let message = "no caller has a SPIFFE ID, since the gateway port has no mTLS; \
                   these admit nobody without --tls-client-ca";
    (!service.callers.as_ref()?.spiffe_ids.is_empty() && settings.caller_roots.is_none())
        .then(|| Diagnostic::warning(Code::Conflict, "spec.callers.spiffeIds", message))
}

/// None for an SRV record, which brings its own.
fn dialled_ports<'a>(instance: &'a Instance, service: &'a Service) -> &'a [u16] {
    match &instance.port {
        _ if instance.address.as_ref().is_some_and(Host::is_srv) => &[],
        Some(port) => std::slice::from_ref(port),
        None => &service.ports,
    }
}

/// An instance that has no place of its own is shown at the service's name.
fn place_of<'a>(instance: &'a Instance, service: &'a Service) -> &'a str {
    if instance.path.is_empty() { &service.name.path } else { &instance.path }
}
