//! A caller who loses access is stopped on the connections that it already has. No other is.
//!
//! The drain time stays at ten minutes, so only a cut that comes at once passes.

use futures_util::future::join_all;
use postern_lab::{Ca, Identity, eventually_eq, kuma::*};

use crate::rig::{Outbound, Protocol, Service, Zone};

in_both_variants!(
    revoking_a_permission_stops_open_callers,
    revoking_a_ca_stops_open_callers,
    a_rejected_ca_vouches_for_nobody_and_spares_other_domains
);

async fn revoking_a_permission_stops_open_callers(xds: Xds) {
    for kind in MeshKind::BOTH {
        let zone = Zone::of_kind(kind, xds).await;
        let batch = zone.mesh.workload("batch");
        revoke_and_restore(zone, &batch, |zone, granted| {
            let access = zone.access_for(if granted { &["web", "batch"] } else { &["web"] });
            zone.services.iter_mut().for_each(|service| service.access = access.clone());
        })
        .await;
    }
}

async fn revoking_a_ca_stops_open_callers(xds: Xds) {
    let old = Ca::new("old");
    for (kind, domain) in [(MeshKind::Builtin, "default"), (MeshKind::Spiffe, "partner")] {
        let zone = Zone::of_kind(kind, xds).await;
        revoke_and_restore(
            zone,
            &old.issue(&[&format!("spiffe://{domain}/web")]),
            |zone, granted| {
                let (name, count) = (zone.mesh.trust_name(), if granted { 2 } else { 1 });
                zone.trust = match kind {
                    MeshKind::Builtin => ca_secret(&name, &[&zone.mesh.ca, &old][..count]),
                    MeshKind::Spiffe => {
                        spiffe_secret(&name, &[("default", &zone.mesh.ca), (domain, &old)][..count])
                    }
                };
            },
        )
        .await;
    }
}

async fn a_rejected_ca_vouches_for_nobody_and_spares_other_domains(xds: Xds) {
    let (partner, mut garbled) = (Ca::new("partner"), Ca::new("partner"));
    garbled.pem = "no certificate".into();
    for (kind, domain) in [(MeshKind::Builtin, "default"), (MeshKind::Spiffe, "partner")] {
        let mut zone = Zone::of_kind(kind, xds).await;
        let [own, ..] = zone.add_one_of_each();
        let guest = partner.issue(&[&format!("spiffe://{domain}/web")]);
        let guest = Outbound::to(&zone, &zone.services[0]).showing(Some(&guest));
        let trusting = |zone: &Zone, ca: &Ca| match kind {
            MeshKind::Builtin => ca_secret(&zone.mesh.trust_name(), &[ca]),
            MeshKind::Spiffe => {
                spiffe_secret(&zone.mesh.trust_name(), &[("default", &zone.mesh.ca), (domain, ca)])
            }
        };
        zone.trust = trusting(&zone, &partner);
        zone.start().await;
        let _sidecar = zone.sidecar([&own, &guest]).await;
        let mut stream = guest.open().await;

        zone.trust = trusting(&zone, &garbled);
        assert_eq!(zone.offer().await.len(), 1);

        stream.ended().await;
        guest.assert_refused().await;
        if matches!(kind, MeshKind::Spiffe) {
            own.assert_served().await;
        }
        zone.trust = trusting(&zone, &partner);
        zone.apply().await;
        guest.assert_served().await;
    }
}

/// `grant` gives or takes the access of `identity`.
async fn revoke_and_restore(mut zone: Zone, identity: &Identity, grant: impl Fn(&mut Zone, bool)) {
    let bystanders = zone.add_one_of_each();
    let to_each =
        || zone.services.iter().map(|service| Outbound::to(&zone, service).showing(Some(identity)));
    // Each outbound has its own pool: one keeps a call in flight, the other an idle connection
    // and a TLS session to resume.
    let (busy, idle): (Vec<_>, Vec<_>) = (to_each().collect(), to_each().collect());
    grant(&mut zone, true);
    zone.start().await;
    let _sidecar = zone.sidecar(bystanders.iter().chain(&busy).chain(&idle)).await;
    let mut kept = join_all(bystanders.iter().map(Outbound::open)).await;
    let mut revoked = join_all(busy.iter().map(Outbound::open)).await;
    join_all(idle.iter().map(Outbound::assert_served)).await;

    grant(&mut zone, false);
    zone.apply().await;

    for stream in &mut revoked {
        stream.ended().await;
    }
    let tcp = zone.service("tcp").origin.clone();
    eventually_eq("the origin to keep only the bystander", 1, async || tcp.open_connections())
        .await;
    let before = arrivals(&zone);
    for outbound in busy.iter().chain(&idle) {
        outbound.assert_refused().await;
    }
    for (stream, outbound) in kept.iter_mut().zip(&bystanders) {
        assert!(stream.echoes().await, "a bystander's stream to {} was cut", outbound.service);
    }
    assert_eq!(arrivals(&zone), before, "a revoked caller reached an origin");
    join_all(bystanders.iter().map(Outbound::assert_served)).await;

    grant(&mut zone, true);
    zone.apply().await;
    join_all(busy.iter().chain(&idle).map(Outbound::assert_served)).await;
}

/// How many calls each origin has had.
fn arrivals(zone: &Zone) -> Vec<usize> {
    let count = |service: &Service| match service.protocol {
        Protocol::Tcp => service.origin.connections().len(),
        Protocol::Http1 | Protocol::Grpc => service.origin.requests().len(),
    };
    zone.services.iter().map(count).collect()
}
