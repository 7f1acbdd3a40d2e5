//! The stream to the control plane, over TLS and with a token, as kuma-dp sets it up.

use postern_lab::{Ca, Identity, Proxy, eventually, kuma::*};

use crate::rig::{ControlPlane, Kind, Protocol, Service, Tap, Zone};

in_both_variants!(
    configuration_arrives_over_tls_with_the_token,
    a_wrong_token_gets_no_configuration_and_is_not_logged,
    a_control_plane_with_the_wrong_ca_or_name_is_sent_nothing,
);

const NAME: &str = "kuma-cp.test";
const TOKEN: &str = "the.right.token";

async fn configuration_arrives_over_tls_with_the_token(xds: Xds) {
    let ca = Ca::new("kuma");
    let (mut zone, tap) = zone_behind_tls(xds, &ca.issue(&[NAME])).await;
    let egress = spawn_egress(&zone, xds, &tap, &ca, TOKEN);
    egress.ready().await;
    assert_eq!(zone.caller(&zone.mesh.hashed_sni("api", 80)).get("/").await.text(), "api");
    assert_eq!(tap.recordings()[0].sni().as_deref(), Some(NAME));

    // The token must go with every stream, not only the first.
    zone.plane.restart().await;
    zone.rotate_certificate();
    zone.publish().await;
    eventually("the new certificate", async || zone.shows("api", &zone.mesh.egress).await).await;
    assert!(zone.plane.events(Kind::Refused, None).is_empty());
}

async fn a_wrong_token_gets_no_configuration_and_is_not_logged(xds: Xds) {
    let ca = Ca::new("kuma");
    let (zone, tap) = zone_behind_tls(xds, &ca.issue(&[NAME])).await;
    let egress = spawn_egress(&zone, xds, &tap, &ca, "a.stale.token");

    eventually("a second attempt", async || zone.plane.events(Kind::Refused, None).len() > 1).await;
    assert!(!egress.is_ready().await);
    egress.log_line(&["the authorization token is missing or wrong"]).await;
    assert!(!egress.log().contains("a.stale.token"));
}

async fn a_control_plane_with_the_wrong_ca_or_name_is_sent_nothing(xds: Xds) {
    let ca = Ca::new("kuma");
    for impostor in [Ca::new("kuma").issue(&[NAME]), ca.issue(&["other.test"])] {
        let (zone, tap) = zone_behind_tls(xds, &impostor).await;
        let egress = spawn_egress(&zone, xds, &tap, &ca, TOKEN);

        eventually("a second attempt", async || tap.recordings().len() > 1).await;
        assert!(!egress.is_ready().await);
        assert!(zone.plane.events(Kind::Request, None).is_empty());
        assert!(zone.plane.events(Kind::Refused, None).is_empty());
    }
}

/// A zone with one service published, whose control plane shows `identity` and demands the token.
async fn zone_behind_tls(xds: Xds, identity: &Identity) -> (Zone, Tap) {
    let mut zone = Zone::new(xds).await;
    let (certificate, key) =
        (zone.lab.file("cp.crt", &identity.chain), zone.lab.file("cp.key", &identity.key));
    let flags =
        ["-cert", certificate.to_str().unwrap(), "-key", key.to_str().unwrap(), "-token", TOKEN];
    zone.plane = ControlPlane::start(zone.lab.address(), &flags).await;
    zone.add(Service::new(&zone, "api", Protocol::Http1));
    zone.publish().await;

    let tap = Tap::before(&zone.lab, zone.plane.address);
    zone.lab.dns.host(NAME, [tap.address.ip()]);
    (zone, tap)
}

fn spawn_egress(zone: &Zone, xds: Xds, tap: &Tap, trusted: &Ca, token: &str) -> Proxy {
    let plane = cluster("ads_cluster", [Endpoint::new(NAME, tap.address.port())])
        .with(secured(upstream_tls(NAME, trusted)));
    zone.lab.launch().spawn(zone.lab.bootstrap().ads_through(plane, xds, Some(token)))
}
