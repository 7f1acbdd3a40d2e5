//! A bad resource harms only its own service, and never widens access.

use postern_lab::kuma::*;
use serde_json::json;

use crate::rig::{Kind, Outbound, Protocol, Service, Type, Zone};

in_both_variants!(
    a_cluster_that_is_bad_from_the_start_refuses_while_99_serve,
    a_chain_that_is_bad_from_the_start_refuses_while_99_serve,
    a_cluster_that_turns_bad_keeps_its_last_good_version_while_99_serve,
    a_chain_that_turns_bad_keeps_its_last_good_version_while_99_serve,
    a_rejected_chain_stops_serving_when_its_access_rules_change,
    a_rejected_chain_stops_serving_when_its_client_validation_changes,
);

const CULPRIT: &str = "service-42";

async fn a_cluster_that_is_bad_from_the_start_refuses_while_99_serve(xds: Xds) {
    one_bad_among_100(xds, Fault::Cluster, Arrives::AtStart).await;
}

async fn a_chain_that_is_bad_from_the_start_refuses_while_99_serve(xds: Xds) {
    one_bad_among_100(xds, Fault::Chain, Arrives::AtStart).await;
}

async fn a_cluster_that_turns_bad_keeps_its_last_good_version_while_99_serve(xds: Xds) {
    one_bad_among_100(xds, Fault::Cluster, Arrives::Later).await;
}

async fn a_chain_that_turns_bad_keeps_its_last_good_version_while_99_serve(xds: Xds) {
    one_bad_among_100(xds, Fault::Chain, Arrives::Later).await;
}

async fn a_rejected_chain_stops_serving_when_its_access_rules_change(xds: Xds) {
    rejected_with_new_terms(xds, |zone| zone.service(CULPRIT).access = zone.access_for(&["web"]))
        .await;
}

async fn a_rejected_chain_stops_serving_when_its_client_validation_changes(xds: Xds) {
    rejected_with_new_terms(xds, |zone| {
        let only_web = [san("URI", json!({"exact": zone.mesh.spiffe_id("web")}))];
        let tls =
            &mut zone.service(CULPRIT).tls["common_tls_context"]["combined_validation_context"];
        tls["default_validation_context"]["match_typed_subject_alt_names"] = json!(only_web);
    })
    .await;
}

#[derive(Clone, Copy)]
enum Fault {
    Cluster,
    Chain,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrives {
    AtStart,
    Later,
}

async fn one_bad_among_100(xds: Xds, fault: Fault, arrives: Arrives) {
    let mut zone = Zone::new(xds).await;
    let add =
        |number| zone.add(Service::by_eds(&zone, &format!("service-{number:02}"), Protocol::Http1));
    let mut others: Vec<_> = (0..100).map(add).collect();
    let culprit = others.remove(42);
    // The ADS cache sends no secret at all unless a rejected chain's is still asked for.
    let identity = zone.egress_certificate();
    zone.service(CULPRIT).use_own_secret(Some(&identity));
    zone.add_broader_chains();
    let good = zone.service(CULPRIT).clone();
    match arrives {
        Arrives::AtStart => zone.spawn(|launch| launch),
        Arrives::Later => {
            // One service is new in the bad update, to show that the rest of it applies.
            let newcomer = zone.remove("service-99");
            zone.start().await;
            zone.services.push(newcomer);
        }
    }
    let _sidecar = zone.sidecar(others.iter().chain([&culprit])).await;

    fault.put_in(zone.service(CULPRIT));
    let errors = zone.offer().await;
    assert_names_only_the_culprit(&errors, &others);
    zone.egress().ready().await;
    for outbound in &others {
        outbound.assert_served().await;
    }

    for outbound in others.iter().chain([&culprit]) {
        let origin = zone.lab.origin();
        zone.service(&outbound.service).move_to(origin, &format!("moved-{}", outbound.service));
    }
    zone.rotate_certificate();
    zone.apply().await;
    for outbound in &others {
        outbound.assert_served_by(&format!("moved-{}", outbound.service)).await;
        assert!(zone.shows(&outbound.service, &zone.mesh.egress).await);
    }
    match arrives {
        Arrives::AtStart => drop(culprit.assert_refused().await),
        Arrives::Later => culprit.assert_served_by("moved-service-42").await,
    }
    zone.assert_broader_chains_unused().await;
    assert_nacked_once(&zone, fault.resource_type());

    let service = zone.service(CULPRIT);
    (service.cluster, service.forward) = (good.cluster, good.forward);
    zone.apply().await;
    culprit.assert_served_by("moved-service-42").await;
}

/// `tighten` shuts out `batch`. `web` is still welcome, but only a chain that loads could say so.
async fn rejected_with_new_terms(xds: Xds, tighten: impl Fn(&mut Zone)) {
    let mut zone = Zone::new(xds).await;
    let good = Service::new(&zone, CULPRIT, Protocol::Http1);
    let batch = Outbound::to(&zone, &good).showing(Some(&zone.mesh.workload("batch")));
    let web = zone.add(good.clone());
    zone.add_broader_chains();
    zone.start().await;
    let _sidecar = zone.sidecar([&web, &batch]).await;
    let mut stream = batch.open().await;

    Fault::Chain.put_in(zone.service(CULPRIT));
    assert_names_only_the_culprit(&zone.offer().await, &[]);
    assert!(stream.echoes().await);
    web.assert_served().await;
    batch.assert_served().await;

    tighten(&mut zone);
    assert_names_only_the_culprit(&zone.offer().await, &[]);
    stream.ended().await;
    batch.assert_refused().await;
    web.assert_refused().await;
    assert_eq!(good.origin.requests().len(), 3);
    zone.assert_broader_chains_unused().await;

    zone.service(CULPRIT).forward = good.forward;
    zone.apply().await;
    web.assert_served().await;
    batch.assert_refused().await;
}

fn assert_names_only_the_culprit(errors: &[String], others: &[Outbound]) {
    let [error] = errors else { panic!("expected one NACK: {errors:?}") };
    assert!(error.contains(CULPRIT), "{error}");
    assert!(!others.iter().any(|other| error.contains(&other.service)), "{error}");
}

/// A NACK that carries the previous version draws the same response once more. No more may follow.
fn assert_nacked_once(zone: &Zone, of: Type) {
    let nacks = zone.plane.events(Kind::Nack, None);
    assert_eq!(nacks.iter().map(|nack| nack.of).collect::<Vec<_>>(), [Some(of)]);
    let responses = zone.plane.events(Kind::Response, Some(of));
    let sent = responses
        .iter()
        .filter(|response| response.json["version"] == nacks[0].json["version"])
        .count();
    assert!(sent <= 2, "the rejected version was sent {sent} times");
}

impl Fault {
    fn put_in(self, service: &mut Service) {
        match self {
            Self::Cluster => {
                let context = "extensions.transport_sockets.tls.v3.UpstreamTlsContext";
                let tls =
                    typed(context, validation(json!({"trusted_ca": inline("no certificate")})));
                service.cluster = service.cluster.take().with(originate(tls));
            }
            Self::Chain => {
                // A fault in one route would reject only that route or its virtual host.
                let host =
                    json!({"name": "twice", "domains": ["*"], "routes": [route("/", CULPRIT)]});
                let clashing = json!({"route_config": {"virtual_hosts": [host, host]}});
                service.forward = service.forward.take().with(clashing);
            }
        }
    }

    fn resource_type(self) -> Type {
        match self {
            Self::Cluster => Type::Cds,
            Self::Chain => Type::Lds,
        }
    }
}
