//! A mesh: its CA and identities, the mTLS between sidecar and egress, and the SNIs that route it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
};

use serde_json::{Value, json};

use super::{
    With, ads_source, ca_secret, cluster, identity_secret, san, secured, sni_chain, spiffe_secret,
    typed,
};
use crate::{Ca, Identity};

pub struct Mesh {
    /// Also its SPIFFE trust domain.
    pub name: String,
    pub ca: Ca,
    /// What the egress shows.
    pub egress: Identity,
    kind: MeshKind,
    secrets_over_ads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeshKind {
    /// `Mesh.mtls` with a ZoneEgress: one CA, a SAN matcher, and several URIs in a certificate.
    Builtin,
    /// MeshIdentity with a mesh-scoped egress: the SPIFFE validator, and one URI.
    Spiffe,
}

impl MeshKind {
    pub const BOTH: [Self; 2] = [Self::Builtin, Self::Spiffe];
}

impl Mesh {
    pub fn builtin(name: &str) -> Self {
        Self::new(MeshKind::Builtin, name, Ca::new(name))
    }

    pub fn spiffe(name: &str) -> Self {
        Self::new(MeshKind::Spiffe, name, Ca::new(name))
    }

    pub fn new(kind: MeshKind, name: &str, ca: Ca) -> Self {
        let egress = ca.issue(&[&format!("spiffe://{name}/zone-egress")]);
        Self { name: name.into(), ca, egress, kind, secrets_over_ads: false }
    }

    /// Makes its TLS contexts ask for their secrets over ADS, rather than find them static.
    pub fn over_ads(self) -> Self {
        Self { secrets_over_ads: true, ..self }
    }

    pub fn spiffe_id(&self, service: &str) -> String {
        format!("spiffe://{}/{service}", self.name)
    }

    /// A new certificate for `service`.
    pub fn workload(&self, service: &str) -> Identity {
        let (id, tag) = (self.spiffe_id(service), format!("kuma://kuma.io/service/{service}"));
        match self.kind {
            MeshKind::Builtin => self.ca.issue(&[&id, &tag, "kuma://kuma.io/zone/east"]),
            MeshKind::Spiffe => self.ca.issue(&[&id]),
        }
    }

    /// The secrets of a proxy that shows `identity`: that, and the mesh's trust.
    pub fn secrets(&self, identity: &Identity) -> [Value; 2] {
        let trust = match self.kind {
            MeshKind::Builtin => ca_secret(&self.trust_name(), &[&self.ca]),
            MeshKind::Spiffe => spiffe_secret(&self.trust_name(), &[(&self.name, &self.ca)]),
        };
        [identity_secret(&self.identity_name(), identity), trust]
    }

    pub fn identity_name(&self) -> String {
        match self.kind {
            MeshKind::Builtin => format!("identity_cert:secret:{}", self.name),
            MeshKind::Spiffe => format!("kri_mid_{}___identity_", self.name),
        }
    }

    pub fn trust_name(&self) -> String {
        match self.kind {
            MeshKind::Builtin => format!("mesh_ca:secret:{}", self.name),
            MeshKind::Spiffe => "system_trust_bundle".into(),
        }
    }

    /// An egress's chain, which terminates the mesh's mTLS.
    pub fn chain(&self, sni: &str, filters: impl IntoIterator<Item = Value>) -> Value {
        sni_chain(sni, filters).with(secured(self.egress_tls()))
    }

    /// The egress's `DownstreamTlsContext`.
    pub fn egress_tls(&self) -> Value {
        let callers = match self.kind {
            MeshKind::Builtin => Some(json!({"prefix": self.spiffe_id("")})),
            MeshKind::Spiffe => None,
        };
        typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext", self.mtls(callers))
            .with(json!({"require_client_certificate": true}))
    }

    /// A sidecar's cluster, which reaches one service through the egress.
    pub fn sidecar_cluster(&self, name: &str, sni: &str, egress: SocketAddr) -> Value {
        cluster(name, [egress]).with(secured(self.sidecar_tls(sni)))
    }

    /// A sidecar's `UpstreamTlsContext`. Unless patched, Envoy goes no higher than TLS 1.2 with it.
    pub fn sidecar_tls(&self, sni: &str) -> Value {
        let egress = json!({"exact": self.spiffe_id("zone-egress")});
        typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext", self.mtls(Some(egress)))
            .with(json!({"sni": sni, "common_tls_context": {"alpn_protocols": ["kuma"]}}))
    }

    fn mtls(&self, peer_uri: Option<Value>) -> Value {
        let secret = |name| match self.secrets_over_ads {
            true => json!({"name": name, "sds_config": ads_source()}),
            false => json!({"name": name}),
        };
        let checks = match peer_uri {
            Some(matcher) => json!({"match_typed_subject_alt_names": [san("URI", matcher)]}),
            None => json!({}),
        };
        json!({"common_tls_context": {
            "tls_certificate_sds_secret_configs": [secret(self.identity_name())],
            "combined_validation_context": {
                "default_validation_context": checks,
                "validation_context_sds_secret_config": secret(self.trust_name()),
            },
        }})
    }

    /// `api{mesh=default,version=v1}`: an ExternalService or a service in another zone. Not a DNS
    /// name, so a [`Caller`](crate::Caller) cannot send it.
    pub fn tagged_sni(&self, service: &str, tags: &[(&str, &str)]) -> String {
        let tags: String = tags.iter().map(|(key, value)| format!(",{key}={value}")).collect();
        format!("{service}{{mesh={}{tags}}}", self.name)
    }

    /// `a0123456789abcdef.api.80.default.mes`: a MeshExternalService through a ZoneEgress.
    pub fn hashed_sni(&self, service: &str, port: u16) -> String {
        let mut hasher = DefaultHasher::new();
        (&self.name, service).hash(&mut hasher);
        format!("a{:016x}.{service}.{port}.{}.mes", hasher.finish(), self.name)
    }

    /// `sni.extsvc.default.east.api.80`: a MeshExternalService through a mesh-scoped egress. Its
    /// last label is a number, so a [`Caller`](crate::Caller) cannot send it.
    pub fn scoped_sni(&self, service: &str, port: u16) -> String {
        format!("sni.extsvc.{}.east.{service}.{port}", self.name)
    }
}
