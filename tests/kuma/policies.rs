//! Policies that are applied to a running egress, and their effect on traffic.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use postern_lab::{Lab, Origin, Request, eventually, eventually_eq};
use serde_json::json;

use crate::{
    resources::{self, EgressKind, for_service, in_mesh},
    zone::Zone,
};

/// An origin that always serves, under its name, and whose `/health` a test can make fail.
pub(crate) struct Replica {
    pub(crate) origin: Origin,
    is_sick: Arc<AtomicBool>,
}

pub(crate) async fn access_is_revoked_and_restored(zone: &Zone) {
    let (site, tcp) = (&zone.site, zone.caller("tcp"));
    let grant = match site.kind {
        EgressKind::ZoneEgress => {
            let mesh = resources::mesh(site.kind, site.major);
            let mut forbidding = mesh.clone();
            forbidding["routing"]["defaultForbidMeshExternalServiceAccess"] = true.into();
            site.plane.apply(&forbidding).await;
            mesh
        }
        EgressKind::MeshScoped => {
            site.plane.delete(&resources::permission()).await;
            resources::permission()
        }
    };
    zone.answers("http", 403).await;
    eventually("TCP to be refused", async || !tcp.echoes().await).await;

    let received = || (zone.origins.http.requests().len(), zone.origins.tcp.bytes_received());
    let before = received();
    assert_eq!(zone.caller("http").get("/").await.status, 403);
    assert!(!tcp.echoes().await);
    assert_eq!(received(), before);

    site.plane.apply(&grant).await;
    zone.answers("http", 200).await;
    eventually("TCP to be let through", async || tcp.echoes().await).await;
}

pub(crate) async fn a_health_check_takes_an_endpoint_out_and_back(zone: &Zone) {
    let served_by = async |names: &[&str]| {
        let expected: BTreeSet<_> = names.iter().map(|name| name.to_string()).collect();
        eventually_eq("the origins that answer", expected, async || who_answers(zone).await).await;
    };
    // A ZoneEgress gets the check once for each service of the mesh. Envoy takes only one.
    let is_limited =
        zone.site.kind == EgressKind::ZoneEgress && !zone.site.lab.program.is_postern();
    let withdrawn =
        zone.services.iter().filter(|service| is_limited && service["name"] != "checked");
    for service in withdrawn.clone() {
        zone.site.plane.delete(service).await;
    }

    let is_sick = &zone.origins.checked[1].is_sick;
    is_sick.store(true, Ordering::Relaxed);
    zone.answers("checked", 200).await;
    served_by(&["a", "b"]).await;

    let check = json!({
        "interval": "500ms",
        "noTrafficInterval": "500ms",
        "timeout": "10s",
        "unhealthyThreshold": 2,
        "healthyThreshold": 1,
        "http": {"path": "/health"},
    });
    let check = for_service("MeshHealthCheck", "checked", check);
    zone.site.plane.apply(&check).await;
    served_by(&["a"]).await;

    is_sick.store(false, Ordering::Relaxed);
    served_by(&["a", "b"]).await;

    zone.site.plane.delete(&check).await;
    for service in withdrawn.rev() {
        zone.site.plane.apply(service).await;
    }
    zone.answers("http", 200).await;
}

pub(crate) async fn a_rate_limit_refuses_calls_to_its_service(zone: &Zone) {
    zone.answers("limited", 200).await;
    let spec = json!({
        "targetRef": {"kind": "Dataplane", "labels": {"kuma.io/listener-zoneegress": "enabled"}},
        "rules": [{
            "matches": [{"sni": {"type": "Exact", "value": "sni.extsvc.default.default.limited.80"}}],
            "default": {"local": {"http": {
                "requestRate": {"num": 3, "interval": "1h"},
                "onRateLimit": {"status": 423, "headers": {"set": [{"name": "x-limit", "value": "3"}]}},
            }}},
        }],
    });
    let limit = in_mesh("MeshRateLimit", "limited", spec);
    zone.site.plane.apply(&limit).await;
    zone.answers("limited", 423).await;

    let before = zone.origins.limited.requests().len();
    assert_eq!(zone.caller("limited").get("/").await.header("x-limit"), Some("3"));
    assert_eq!(zone.origins.limited.requests().len(), before);
    for _ in 0..10 {
        assert_eq!(zone.caller("http").get("/").await.status, 200);
    }

    zone.site.plane.delete(&limit).await;
    zone.answers("limited", 200).await;
}

async fn who_answers(zone: &Zone) -> BTreeSet<String> {
    let (mut client, mut names) = (zone.caller("checked").client().await, BTreeSet::new());
    for _ in 0..20 {
        let reply = client.try_send(Request::get("/")).await;
        names.insert(reply.map_or_else(|error| error.to_string(), |reply| reply.text().into()));
    }
    names
}

impl Replica {
    pub(crate) fn start(lab: &Lab, name: &'static str) -> Self {
        let is_sick = Arc::new(AtomicBool::new(false));
        let flag = is_sick.clone();
        let origin = lab.origin().http_script(move |mut exchange| {
            let fails = exchange.request.target == "/health" && flag.load(Ordering::Relaxed);
            async move { exchange.respond(if fails { 503 } else { 200 }, &[], name) }
        });
        Self { origin, is_sick }
    }
}
