//! Who gets from an Envoy sidecar through the egress to an external service, and who does not.

use postern_lab::{Ca, Identity, TlsVersion, kuma::*};

use crate::rig::{Kind, Outbound, Protocol, Service, SniFormat, Zone};

in_both_variants!(
    a_sidecar_reaches_each_protocol_with_each_sni_and_tls_version,
    a_caller_without_a_certificate_of_the_mesh_gets_nothing_through,
    a_caller_denied_by_rbac_gets_nothing_through,
    an_origin_with_the_wrong_ca_or_name_receives_no_request,
);

async fn a_sidecar_reaches_each_protocol_with_each_sni_and_tls_version(xds: Xds) {
    for kind in MeshKind::BOTH {
        let mut zone = Zone::of_kind(kind, xds).await;
        let mut outbounds = Vec::new();
        for protocol in Protocol::ALL {
            for format in SniFormat::ALL {
                let name = format!("{protocol:?}-{format:?}").to_lowercase();
                let service = Service {
                    sni: Some(format.sni(&zone.mesh, &name)),
                    ..Service::new(&zone, &name, protocol)
                };
                outbounds.extend(TlsVersion::BOTH.map(|version| {
                    (version, Outbound::to(&zone, &service).with(only_tls(version)))
                }));
                zone.services.push(service);
            }
        }
        zone.start().await;
        let sidecar = zone.sidecar(outbounds.iter().map(|(_, outbound)| outbound)).await;

        for (version, outbound) in &outbounds {
            outbound.assert_served().await;
            let version = if *version == TlsVersion::V1_2 { "TLSv1.2" } else { "TLSv1.3" };
            sidecar.expect_stat(&outbound.stat(&format!("ssl.versions.{version}")), 1).await;
            assert!(outbound.open().await.echoes().await);
        }
        for service in &zone.services {
            assert_eq!(
                service.origin.connections()[0].tls.as_ref().unwrap().sni,
                Some(service.host())
            );
            if service.protocol != Protocol::Tcp {
                let request = service.origin.last_request();
                assert_eq!(request.host, service.host());
                assert_eq!(
                    request.version == http::Version::HTTP_2,
                    service.protocol == Protocol::Grpc
                );
            }
        }
        let first_request = zone.plane.wait_for(Kind::Request, None).await;
        assert_eq!(first_request.json["delta"] == true, xds == Xds::Delta);
    }
}

async fn a_caller_without_a_certificate_of_the_mesh_gets_nothing_through(xds: Xds) {
    for kind in MeshKind::BOTH {
        let mut zone = Zone::of_kind(kind, xds).await;
        let members = zone.add_one_of_each();
        let strangers = [
            None,
            Some(Mesh::new(kind, "other", Ca::new("other")).workload("web")),
            // The right name from the wrong CA, and the wrong mesh's name from the right CA.
            Some(Mesh::new(kind, "default", Ca::new("default")).workload("web")),
            Some(zone.mesh.ca.issue(&["spiffe://other/web"])),
            Some(zone.mesh.ca.issue_expired(&["spiffe://default/web"])),
        ];
        let strangers: Vec<_> =
            strangers.iter().flat_map(|identity| every_way(&zone, identity.as_ref())).collect();
        zone.start().await;
        let _sidecar = zone.sidecar(strangers.iter().chain(&members)).await;

        for stranger in &strangers {
            stranger.assert_refused().await;
        }
        assert_only_these_reach_origins(&mut zone, &members).await;
    }
}

async fn a_caller_denied_by_rbac_gets_nothing_through(xds: Xds) {
    for kind in MeshKind::BOTH {
        let mut zone = Zone::of_kind(kind, xds).await;
        let permitted = zone.add_one_of_each();
        let access = zone.access_for(&["web"]);
        zone.services.iter_mut().for_each(|service| service.access = access.clone());
        let denied = every_way(&zone, Some(&zone.mesh.workload("batch")));
        zone.start().await;
        let _sidecar = zone.sidecar(denied.iter().chain(&permitted)).await;

        for outbound in &denied {
            let failure = outbound.assert_refused().await;
            match outbound.protocol {
                Protocol::Http1 => assert_eq!(failure, "HTTP 403: RBAC: access denied"),
                Protocol::Grpc => assert!(failure.starts_with("grpc-status 7:"), "{failure}"),
                Protocol::Tcp => {}
            }
        }
        assert_only_these_reach_origins(&mut zone, &permitted).await;
    }
}

async fn an_origin_with_the_wrong_ca_or_name_receives_no_request(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    let mut outbounds = Vec::new();
    for protocol in Protocol::ALL {
        let [wrong_ca, wrong_name] =
            ["ca", "name"].map(|fault| format!("{protocol:?}-{fault}").to_lowercase());
        let impostors = [
            (&wrong_ca, Ca::new("vendor").issue(&[&format!("{wrong_ca}.vendor.test")])),
            (&wrong_name, zone.vendor.issue(&["other.vendor.test"])),
        ];
        for (name, certificate) in impostors {
            outbounds.push(zone.add(Service::with_certificate(
                &zone,
                name,
                protocol,
                &certificate,
            )));
        }
    }
    zone.start().await;
    let _sidecar = zone.sidecar(&outbounds).await;

    for outbound in &outbounds {
        outbound.assert_refused().await;
        let seen = zone.service(&outbound.service).origin.connections();
        assert!(!seen.is_empty(), "{} was never dialled", outbound.service);
        assert!(
            seen.iter().all(|connection| connection.tls.is_none()),
            "{} finished a handshake",
            outbound.service
        );
    }
}

/// To each service, over each TLS version.
fn every_way(zone: &Zone, identity: Option<&Identity>) -> Vec<Outbound> {
    let ways = |service| {
        TlsVersion::BOTH
            .map(|version| Outbound::to(zone, service).showing(identity).with(only_tls(version)))
    };
    zone.services.iter().flat_map(ways).collect()
}

/// Counting after a call that succeeds also catches an earlier one that was slow to arrive.
async fn assert_only_these_reach_origins(zone: &mut Zone, permitted: &[Outbound]) {
    for outbound in permitted {
        outbound.assert_served().await;
        let origin = &zone.service(&outbound.service).origin;
        assert_eq!(origin.connections().len(), 1, "connections to {}", outbound.service);
        assert_eq!(origin.requests().len(), usize::from(outbound.protocol != Protocol::Tcp));
    }
}
