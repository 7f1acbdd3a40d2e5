//! TLS contexts and secrets.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{list, typed};
use crate::{Ca, Identity, TlsVersion};

/// A `DownstreamTlsContext` that asks for no client certificate.
pub fn downstream_tls(identity: &Identity) -> Value {
    typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext", own_certificate(identity))
}

/// An `UpstreamTlsContext` for an external service: it sends `name`, and checks for it and `ca`.
pub fn upstream_tls(name: &str, ca: &Ca) -> Value {
    let names = ["DNS", "IP_ADDRESS"].map(|kind| san(kind, json!({"exact": name})));
    let validation = json!({"trusted_ca": inline(&ca.pem), "match_typed_subject_alt_names": names});
    typed(
        "extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        json!({"sni": name, "common_tls_context": {"validation_context": validation}}),
    )
}

/// A patch for either context: show this certificate.
pub fn own_certificate(identity: &Identity) -> Value {
    json!({"common_tls_context": {"tls_certificates": [certificate(identity)]}})
}

/// A patch for either context: these fields of the inline validation context.
pub fn validation(fields: Value) -> Value {
    json!({"common_tls_context": {"validation_context": fields}})
}

/// A patch for either context: this version and no other.
pub fn only_tls(version: TlsVersion) -> Value {
    let version = match version {
        TlsVersion::V1_2 => "TLSv1_2",
        TlsVersion::V1_3 => "TLSv1_3",
    };
    json!({"common_tls_context": {"tls_params": {
        "tls_minimum_protocol_version": version,
        "tls_maximum_protocol_version": version,
    }}})
}

/// A patch for a chain or a cluster: use this context.
pub fn secured(tls: Value) -> Value {
    json!({"transport_socket": transport_socket(tls)})
}

pub(super) fn transport_socket(tls: Value) -> Value {
    json!({"name": "envoy.transport_sockets.tls", "typed_config": tls})
}

/// A SAN matcher. `kind` is `DNS`, `URI` or `IP_ADDRESS`.
pub fn san(kind: &str, matcher: Value) -> Value {
    json!({"san_type": kind, "matcher": matcher})
}

pub fn identity_secret(name: &str, identity: &Identity) -> Value {
    json!({"name": name, "tls_certificate": certificate(identity)})
}

/// Trusts each of `cas`.
pub fn ca_secret(name: &str, cas: &[&Ca]) -> Value {
    let bundle: String = cas.iter().map(|ca| ca.pem.as_str()).collect();
    json!({"name": name, "validation_context": {"trusted_ca": inline(&bundle)}})
}

/// Trusts each CA for its own trust domain, through the SPIFFE validator.
pub fn spiffe_secret(name: &str, domains: &[(&str, &Ca)]) -> Value {
    let domain = |(name, ca): &(&str, &Ca)| json!({"name": name, "trust_bundle": inline(&ca.pem)});
    let validator = typed(
        "extensions.transport_sockets.tls.v3.SPIFFECertValidatorConfig",
        json!({"trust_domains": list(domains.iter().map(domain))}),
    );
    json!({"name": name, "validation_context": {"custom_validator_config": {
        "name": "envoy.tls.cert_validator.spiffe",
        "typed_config": validator,
    }}})
}

/// A `DataSource`.
pub fn inline(text: &str) -> Value {
    json!({"inline_bytes": BASE64_STANDARD.encode(text)})
}

fn certificate(identity: &Identity) -> Value {
    json!({"certificate_chain": inline(&identity.chain), "private_key": inline(&identity.key)})
}
