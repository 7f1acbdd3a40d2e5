//! What `/ready` waits for, and what it does not.

use postern_lab::{eventually, kuma::*};

use crate::rig::{Kind, Protocol, Service, Type, Zone};

in_both_variants!(
    it_waits_for_the_first_clusters_and_listeners_even_if_there_are_none,
    it_waits_for_endpoints_and_secrets,
    it_never_waits_for_dns,
);

async fn it_waits_for_the_first_clusters_and_listeners_even_if_there_are_none(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    zone.spawn(|launch| launch);
    zone.plane.wait_for(Kind::Request, Some(Type::Cds)).await;
    assert_not_ready(&zone).await;

    zone.publish().await;
    zone.egress().ready().await;
    assert_eq!(zone.egress().admin.get("/ready").await.text().trim_end(), "LIVE");
}

async fn it_waits_for_endpoints_and_secrets(xds: Xds) {
    for missing in [Type::Eds, Type::Sds] {
        let mut zone = Zone::new(xds).await;
        let mut whole = Service::by_eds(&zone, "api", Protocol::Http1);
        whole.use_own_secret(Some(&zone.egress_certificate()));
        zone.add(match missing {
            Type::Eds => Service { endpoints: None, ..whole.clone() },
            _ => Service { secret: None, ..whole.clone() },
        });
        zone.spawn(|launch| launch);
        zone.apply().await;
        eventually("the subscription", async || zone.plane.is_subscribed(missing, "api")).await;
        assert_not_ready(&zone).await;

        *zone.service("api") = whole;
        zone.apply().await;
        zone.egress().ready().await;
        assert_eq!(zone.caller(&zone.mesh.hashed_sni("api", 80)).get("/").await.text(), "api");
    }
}

/// It takes 15 seconds, so the variants share them.
#[tokio::test]
async fn it_gives_up_on_endpoints_and_secrets_that_never_come() {
    let story = async |xds| {
        let mut zone = Zone::new(xds).await;
        zone.add(Service::by_eds(&zone, "api", Protocol::Http1));
        zone.add(Service {
            endpoints: None,
            ..Service::by_eds(&zone, "no-endpoints", Protocol::Http1)
        });
        zone.add(Service::by_eds(&zone, "no-secret", Protocol::Http1));
        zone.service("no-secret").use_own_secret(None);
        zone.start().await;
        assert_eq!(zone.caller(&zone.mesh.hashed_sni("api", 80)).get("/").await.text(), "api");
    };
    tokio::join!(story(Xds::StateOfTheWorld), story(Xds::Delta));
}

async fn it_never_waits_for_dns(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    zone.add(Service::new(&zone, "api", Protocol::Http1));
    let host = zone.service("api").host();
    zone.lab.dns.never_answer(&host);

    zone.start().await;
    assert_eq!(zone.lab.dns.queries(&host), 0);
}

async fn assert_not_ready(zone: &Zone) {
    let admin = &zone.egress().admin;
    eventually("the admin port", async || admin.try_connect().await.is_ok()).await;
    assert_eq!(admin.get("/ready").await.status, 503);
}
