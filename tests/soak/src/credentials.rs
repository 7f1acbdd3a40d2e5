//! The certificates of one site: authorities that stay, and all that a rotation replaces.

use std::rc::Rc;

use postern_lab::{Ca, Identity, control_plane::Type, kuma::*};
use serde_json::Value;

pub(crate) const VENDOR_NAMES: &str = "*.vendor.test";

pub(crate) struct Credentials {
    pub mesh: Rc<Mesh>,
    /// Signs the origins' certificates, and the one that the proxy shows them.
    pub vendors: Rc<Ca>,
    /// Trusted beside the mesh's CA, as while a CA is being replaced.
    spare: Ca,
    /// What the proxy shows to callers, and to origins.
    pub egress: Identity,
    pub customer: Identity,
    pub web: Identity,
    pub guest: Identity,
}

impl Credentials {
    pub(crate) fn new() -> Self {
        Self::issued_by(Mesh::builtin("default").over_ads().into(), Ca::new("vendors").into())
    }

    pub(crate) fn rotated(&self) -> Self {
        Self::issued_by(self.mesh.clone(), self.vendors.clone())
    }

    pub(crate) fn secrets(&self) -> [(Type, Value); 2] {
        let Self { mesh, spare, egress, .. } = self;
        [
            (Type::Sds, identity_secret(&mesh.identity_name(), egress)),
            (Type::Sds, ca_secret(&mesh.trust_name(), &[&mesh.ca, spare])),
        ]
    }

    pub(crate) fn files(&self) -> [(&'static str, String); 6] {
        [
            ("keys/proxy.crt", self.egress.chain.clone()),
            ("keys/proxy.key", self.egress.key.clone()),
            ("keys/mesh.pem", format!("{}{}", self.mesh.ca.pem, self.spare.pem)),
            ("keys/vendors.pem", self.vendors.pem.clone()),
            ("keys/customer.crt", self.customer.chain.clone()),
            ("keys/customer.key", self.customer.key.clone()),
        ]
    }

    fn issued_by(mesh: Rc<Mesh>, vendors: Rc<Ca>) -> Self {
        Self {
            spare: Ca::new("spare"),
            egress: mesh.workload("zone-egress"),
            customer: vendors.issue(&["customer.test"]),
            web: mesh.workload("web"),
            guest: mesh.workload("guest"),
            mesh,
            vendors,
        }
    }
}
