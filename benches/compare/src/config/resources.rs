//! The resource that `postern run` carries a scenario by.

use postern_lab::{Lab, kuma::With};
use serde_json::{Value, json};

use crate::{config::Site, scenario::Forwarding, tls::ORIGIN_NAME};

pub(crate) fn service(lab: &Lab, site: &Site) -> Value {
    lab.dns.host(ORIGIN_NAME, [site.origin.ip()]);
    let ca = lab.file("origin-ca.pem", &site.credentials.origin_ca.pem);
    let (tls, port) = (json!({"enabled": true, "caCert": {"file": ca}}), site.origin.port());
    let spec = match site.shape.forwarding {
        Forwarding::Kafka(_) => json!({
            "hostname": ORIGIN_NAME, "port": port, "protocol": "kafka",
            "allowAddresses": ["127.0.0.0/8"],
            "kafka": {"brokerPorts": "19100-19101", "brokerHosts": [ORIGIN_NAME]},
        }),
        _ => json!({"hostname": "api.extsvc.mesh.local", "port": 80, "protocol": "http"}),
    };
    let instances = [json!({"address": ORIGIN_NAME, "port": port, "tls": tls})];
    let spec = spec.with(json!({"instances": instances, "listen": site.listen}));
    json!({"type": "externalService", "metadata": {"name": "api"}, "spec": spec})
}
