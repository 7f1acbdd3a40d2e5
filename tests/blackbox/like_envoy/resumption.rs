//! A resumed TLS session skips the certificate check, so it must stay where it was checked.

use postern_lab::{Ca, Caller, TlsVersion, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::Plan;

/// Calls twice, and leaves the caller with a session that the proxy is known to resume.
async fn earn_a_session(caller: &Caller) {
    assert!(caller.echoes().await);
    let mut wire = caller.connect().await;
    assert!(wire.echoes().await);
    assert!(wire.tls.unwrap().resumed);
}

/// The two chains show the same certificate, and differ only in whom they trust.
async fn assert_no_session_crosses(
    lenient: Value,
    strict: Value,
    secrets: &[Value],
    caller: impl Fn(Caller) -> Caller,
) {
    let lab = lab().await;
    let (mut plan, open, guarded) = (Plan::new(&lab), lab.origin().echo(), lab.origin().echo());
    plan.secrets(secrets.to_vec());
    plan.cluster(cluster("open", [open.address]));
    plan.cluster(cluster("guarded", [guarded.address]));
    let to = |name, sni, tls: &Value| sni_chain(sni, [tcp_proxy(name)]).with(secured(tls.clone()));
    let port =
        plan.egress([to("open", "open.mes", &lenient), to("guarded", "guarded.mes", &strict)]);
    let other_port = plan.egress([to("guarded", "open.mes", &strict)]);
    let _proxy = plan.start().await;

    for version in TlsVersion::BOTH {
        let caller = caller(port.tls("open.mes").tls_version(version)).resuming();
        earn_a_session(&caller).await;
        assert!(!caller.tls("guarded.mes").echoes().await, "under another name, {version:?}");

        earn_a_session(&caller).await;
        assert!(!caller.at(other_port.address).echoes().await, "on another port, {version:?}");
    }
    assert_eq!(guarded.bytes_received(), 0);
}

fn trusting(ca: &Ca) -> Value {
    validation(json!({"trusted_ca": inline(&ca.pem)}))
        .with(json!({"require_client_certificate": true}))
}

#[tokio::test]
async fn a_session_does_not_carry_over_to_another_ca() {
    let (ours, theirs) = (Ca::new("ours"), Ca::new("theirs"));
    let (tls, web) = (downstream_tls(&ours.issue(&["egress.test"])), ours.issue(&["web.test"]));
    let (lenient, strict) = (tls.clone().with(trusting(&ours)), tls.with(trusting(&theirs)));

    assert_no_session_crosses(lenient, strict, &[], |caller| caller.identity(&web)).await;
}

#[tokio::test]
async fn a_session_does_not_carry_over_to_a_narrower_san_matcher() {
    let mesh = Mesh::builtin("default");
    let only_admin = [san("URI", json!({"exact": mesh.spiffe_id("admin")}))];
    let strict =
        mesh.egress_tls().with(json!({"common_tls_context": {"combined_validation_context": {
            "default_validation_context": {"match_typed_subject_alt_names": only_admin},
        }}}));
    let (secrets, web) = (mesh.secrets(&mesh.egress), mesh.workload("web"));

    assert_no_session_crosses(mesh.egress_tls(), strict, &secrets, |caller| caller.identity(&web))
        .await;
}

#[tokio::test]
async fn an_anonymous_session_does_not_carry_over_to_mtls() {
    let ca = Ca::new("mesh");
    let tls = downstream_tls(&ca.issue(&["egress.test"]));

    assert_no_session_crosses(tls.clone(), tls.with(trusting(&ca)), &[], |caller| caller).await;
}

#[tokio::test]
async fn a_resumed_caller_is_still_known_to_access_rules() {
    let (lab, mesh) = (lab().await, Mesh::builtin("default"));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().http());
    let only_web = http_rbac(rules([authenticated(&mesh.spiffe_id("web"))]));
    plan.join(&mesh);
    plan.cluster(cluster("api", [origin.address]));
    let port = plan.egress([mesh.chain("api.mes", [hcm("api").with(http_filters([only_web]))])]);
    let _proxy = plan.start_with_workers(4).await;

    for version in TlsVersion::BOTH {
        for (service, status) in [("web", 200), ("batch", 403)] {
            let caller = port
                .tls("api.mes")
                .tls_version(version)
                .identity(&mesh.workload(service))
                .resuming();
            for attempt in 0..5 {
                let mut client = caller.client().await;
                assert_eq!(client.get("/").await.status, status);
                assert_eq!(client.tls.unwrap().resumed, attempt > 0, "{version:?}");
            }
        }
    }
}
