//! Kuma's three SNI formats, two of which are not DNS names.

use postern_lab::{Ca, Caller, TlsVersion, kuma::*, server_name};
use serde_json::json;

use super::lab;
use crate::plan::Plan;

fn formats(mesh: &Mesh) -> [(&'static str, String); 4] {
    [
        ("tagged", mesh.tagged_sni("api_shop_svc_80", &[("kuma.io/zone", "east"), ("v", "1")])),
        // The same, but for one character that no DNS name may hold.
        ("twin", mesh.tagged_sni("api_shop_svc_80", &[("kuma.io:zone", "east"), ("v", "1")])),
        ("hashed", mesh.hashed_sni("api", 80)),
        ("scoped", mesh.scoped_sni("api", 80)),
    ]
}

#[tokio::test]
async fn each_format_goes_on_the_wire_unchanged() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (mut sidecar, egress) = (Plan::new(&lab), lab.origin().manual());
    sidecar.secrets(mesh.secrets(&mesh.workload("web")));
    let ports = formats(&mesh).map(|(name, sni)| {
        (sidecar.service(tcp_proxy(name), mesh.sidecar_cluster(name, &sni, egress.address)), sni)
    });
    let _sidecar = sidecar.start().await;

    for (caller, sni) in ports {
        let _wire = caller.connect().await;
        let hello = egress.next().await.receive_record().await;
        assert_eq!(server_name(&hello), Some(sni));
    }
}

#[tokio::test]
async fn each_format_leads_a_sidecar_to_its_own_service() {
    for kind in MeshKind::BOTH {
        let (lab, mesh) = (lab().await, Mesh::new(kind, "default", Ca::new("mesh")));
        let (mut egress, mut sidecar) = (Plan::new(&lab), Plan::new(&lab));
        egress.join(&mesh);
        sidecar.secrets(mesh.secrets(&mesh.workload("web")));

        let origins = formats(&mesh).map(|(name, _)| (name, lab.origin().named(name).greeting()));
        for (name, origin) in &origins {
            egress.cluster(cluster(name, [origin.address]));
        }
        let port = egress.egress(formats(&mesh).map(|(name, sni)| {
            let by_wire_name = matcher([allow(requested_name(json!({"exact": sni})))]);
            mesh.chain(&sni, [network_rbac(name, by_wire_name), tcp_proxy(name)])
        }));
        let mut outbounds: Vec<(Caller, _, _)> = Vec::new();
        for (name, sni) in formats(&mesh) {
            for version in TlsVersion::BOTH {
                let outbound = format!("{name}_{version:?}");
                let tls = mesh.sidecar_tls(&sni).with(only_tls(version));
                let cluster = cluster(&outbound, [port.address]).with(secured(tls));
                outbounds.push((sidecar.service(tcp_proxy(&outbound), cluster), name, version));
            }
        }
        let _proxies = tokio::join!(egress.start(), sidecar.start());

        // In the second round the sidecar has sessions to offer.
        for (caller, name, version) in [&outbounds, &outbounds].into_iter().flatten() {
            assert_eq!(caller.greeted_by("").await.as_deref(), Some(*name), "{kind:?} {version:?}");
        }
    }
}

#[tokio::test]
async fn an_odd_name_survives_a_change_of_case_and_a_second_hello() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    let curves = |curves| json!({"common_tls_context": {"tls_params": {"ecdh_curves": curves}}});
    plan.join(&mesh);
    plan.cluster(cluster("echo", [origin.address]));
    let only_p256 = secured(mesh.egress_tls().with(curves(json!(["P-256"]))));
    let egress =
        plan.egress([sni_chain("echo{mesh=default}", [tcp_proxy("echo")]).with(only_p256)]);
    // Its first key share is of no use to the egress, which asks for another.
    let tls = mesh
        .sidecar_tls("Echo{Mesh=DEFAULT}")
        .with(only_tls(TlsVersion::V1_3))
        .with(curves(json!(["X25519", "P-256"])));
    let caller =
        plan.service(tcp_proxy("out"), cluster("out", [egress.address]).with(secured(tls)));
    let _proxy = plan.start().await;

    assert!(caller.echoes().await);
}

#[tokio::test]
async fn a_sidecar_refuses_a_workload_that_poses_as_the_egress() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let impostor = lab.origin().tls(&mesh.workload("batch")).http();
    let mut sidecar = Plan::new(&lab);
    sidecar.secrets(mesh.secrets(&mesh.workload("web")));
    let cluster = mesh.sidecar_cluster("api", &mesh.hashed_sni("api", 80), impostor.address);
    let caller = sidecar.service(hcm("api"), cluster);
    let _sidecar = sidecar.start().await;

    assert_eq!(caller.get("/").await.status, 503);
    assert_eq!((impostor.connections().len(), impostor.requests().len()), (1, 0));
}
