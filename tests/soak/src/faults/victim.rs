//! A service that is there to fail, with an origin of its own.

use crate::{
    service::{Haste, Protocol, Service},
    site::Site,
    vendor::Vendor,
};

pub(super) struct Victim {
    pub service: Service,
    pub vendor: Vendor,
}

impl Victim {
    /// It is in DNS, and not yet in the configuration.
    pub(super) fn new(site: &Site, name: &str, protocol: Protocol, haste: Haste) -> Self {
        let corrupted = site.ledger.corrupted_questions.clone();
        let vendor = Vendor::start(site.origin(), protocol, corrupted);
        let service = Service { haste, ..Service::new(name, protocol, vendor.address()) };
        site.lab.dns.host(&service.origin_name, [service.origin.ip()]);
        Self { service, vendor }
    }
}
