//! Finds instances that are the proxy itself.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use super::{dialled_ports, place_of};
use crate::{
    config::{Code, Diagnostic},
    resources::{Reading, Service, Settings, host::Host, service::Instance},
};

/// The addresses on which the proxy takes calls, each as a message has it.
pub(super) struct OwnPorts(HashMap<SocketAddr, String>);

impl OwnPorts {
    pub(super) fn new(reading: &Reading<'_>, settings: &Settings) -> Self {
        let listens = reading.services.iter().filter_map(|(_, service)| {
            let role = format!("the `listen` port of {}", service.name.value);
            Some((service.listen.as_ref()?.value, role))
        });
        Self(listens.chain([(settings.gateway, "the gateway port".to_owned())]).collect())
    }

    pub(super) fn dialled_by(&self, service: &Service) -> Option<Diagnostic> {
        dialled_addresses(service).find_map(|(instance, address)| {
            let (address, role) = self.role_of(address)?;
            let message = format!("{address} is {role}; the proxy would dial itself");
            Some(Diagnostic::warning(Code::Conflict, place_of(instance, service), message))
        })
    }

    pub(super) fn parent_of(&self, service: &Service, settings: &Settings) -> Option<Diagnostic> {
        let url = &service.parent(settings)?.url;
        let (_, role) = self.role_of(SocketAddr::new(url.ip()?, url.port))?;
        let path = service.own_parent().map_or(&service.name.path, |parent| &parent.path);
        let message = format!("the parent proxy {url} is {role}; the proxy would dial itself");
        Some(Diagnostic::warning(Code::Conflict, path, message))
    }

    fn role_of(&self, address: SocketAddr) -> Option<(SocketAddr, &str)> {
        let everywhere = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let everywhere = everywhere.into_iter().filter(|_| address.ip().is_loopback());
        let mut ips = everywhere.chain([address.ip()]);
        Some((address, ips.find_map(|ip| self.0.get(&SocketAddr::new(ip, address.port())))?))
    }
}

/// As when the quickstart's first service is still there once others can call the proxy.
pub(super) fn exposed_admin(service: &Service, settings: &Settings) -> Option<Diagnostic> {
    let mut entrances = settings.gateways().chain(service.listen.as_ref().map(|it| it.value));
    let entrance = entrances.find(|address| !address.ip().is_loopback())?;
    let (instance, _) = dialled_addresses(service).find(|(_, it)| *it == settings.admin)?;
    let message = format!(
        "this is the admin port, so whoever reaches {entrance} could stop the proxy; \
         remove it, or give the service `callers`"
    );
    let is_open = service.callers.is_none();
    is_open.then(|| Diagnostic::warning(Code::Insecure, place_of(instance, service), message))
}

/// Those that are known without DNS.
fn dialled_addresses(service: &Service) -> impl Iterator<Item = (&Instance, SocketAddr)> {
    service.instances.iter().flat_map(move |instance| {
        let called = service.hostnames.iter().map(|hostname| &hostname.value);
        let hosts = instance.address.iter().chain(called.filter(|_| instance.address.is_none()));
        let ips = hosts.filter_map(|host| if let Host::Ip(ip) = host { Some(*ip) } else { None });
        ips.flat_map(move |ip| {
            dialled_ports(instance, service).iter().map(move |port| (instance, (ip, *port).into()))
        })
    })
}
