//! Where trust in a certificate ends: in time, in purpose, and at what cannot be checked.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use postern_lab::{Ca, Caller, Identity, TlsVersion, eventually, kuma::*};
use rcgen::{CustomExtension, GeneralSubtree, IsCa, NameConstraints, SanType};
use serde_json::{Value, json};

use super::lab;
use crate::{
    mint::{Minted, authority, changed, edited, leaf},
    plan::Plan,
};

fn trusting(pem: &str) -> Value {
    validation(json!({"trusted_ca": inline(pem)}))
}

/// A port whose callers need a certificate from `pem`.
fn for_callers(plan: &mut Plan<'_>, pem: &str, cluster: &str) -> Caller {
    let tls = downstream_tls(&Identity::self_signed(&["egress.test"]))
        .with(trusting(pem))
        .with(json!({"require_client_certificate": true}));
    plan.port(chain([tcp_proxy(cluster)]).with(secured(tls))).tls("egress.test")
}

fn for_origins(pem: &str) -> Value {
    let context = upstream_tls("", &Ca::new("unused"))["@type"].clone();
    secured(json!({"@type": context}).with(trusting(pem)))
}

#[tokio::test]
async fn no_session_outlives_a_certificate_of_its_chain() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    // A slow machine needs a longer life, to be done before it ends.
    for life in [2, 8, 24] {
        let (lab, end) = (lab().await, now() + life);
        let not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(end);
        let brief = |params| changed(params, |params| params.not_after = not_after);
        let [root, brief_root] =
            [authority("root"), brief(authority("brief"))].map(Minted::self_signed);
        let chains = [
            root.issue(brief(leaf())),
            root.issue(brief(authority("middle"))).issue(leaf()),
            brief_root.issue(leaf()),
        ];
        let (mut plan, roots) = (Plan::new(&lab), [root.pem(), brief_root.pem()].concat());
        let (plain, secure) = (lab.origin().echo(), lab.origin().tls(&chains[0].identity).echo());
        plan.cluster(cluster("plain", [plain.address]));
        let inward = for_callers(&mut plan, &roots, "plain");
        let to_secure = cluster("secure", [secure.address]).with(for_origins(&roots));
        let outward = plan.service(tcp_proxy("secure"), to_secure);
        let _proxy = plan.start().await;
        let callers = Vec::from_iter(chains.iter().flat_map(|own| {
            TlsVersion::BOTH.map(|it| inward.identity(&own.identity).tls_version(it).resuming())
        }));
        let resumes = async |caller: &Caller| match caller.try_connect().await {
            Ok(mut wire) => (wire.echoes().await, wire.tls.unwrap().resumed),
            Err(_) => (false, false),
        };

        let mut resumed = outward.echoes().await && outward.echoes().await;
        resumed = resumed && secure.connections()[1].tls.as_ref().unwrap().resumed;
        for caller in &callers {
            resumed &= caller.echoes().await && resumes(caller).await == (true, true);
        }
        if now() > end {
            continue;
        }
        assert!(resumed);
        eventually("the expiry", async || now() > end).await;

        // In a full handshake a caller could show a newer certificate.
        for caller in &callers {
            assert_eq!(resumes(caller).await, (false, false));
        }
        assert!(!outward.echoes().await);
        return;
    }
    panic!("no certificate lasted long enough");
}

#[tokio::test]
async fn a_ca_that_is_trusted_for_one_side_does_not_vouch_for_the_other() {
    let (lab, root) = (lab().await, Minted::self_signed(authority("root")));
    let (mut plan, own) = (Plan::new(&lab), root.issue(leaf()).identity);
    let (plain, secure) = (lab.origin().echo(), lab.origin().tls(&own).echo());
    plan.cluster(cluster("plain", [plain.address]));
    // What `openssl x509 -addtrust` appends, for serverAuth and for clientAuth.
    let cases = [(1, [true, false]), (2, [false, true])].map(|(purpose, expected)| {
        let settings = [0x30, 12, 0x30, 10, 6, 8, 0x2b, 6, 1, 5, 5, 7, 3, purpose];
        let pem = edited(root.pem(), "TRUSTED CERTIFICATE", |der| der.extend(settings));
        let name = format!("secure{purpose}");
        let to_secure = cluster(&name, [secure.address]).with(for_origins(&pem));
        let outward = plan.service(tcp_proxy(&name), to_secure);
        (outward, for_callers(&mut plan, &pem, "plain").identity(&own), expected)
    });
    let _proxy = plan.start().await;

    for (outward, inward, expected) in cases {
        assert_eq!([outward.echoes().await, inward.echoes().await], expected);
    }
}

#[tokio::test]
async fn a_dns_name_cannot_pass_for_a_spiffe_id_of_another_domain() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("home"));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    let (partner, mut ca) = (Minted::self_signed(authority("partner")), Ca::new("replaced"));
    ca.pem = partner.pem().into();
    let trust = spiffe_secret("", &[("home", &mesh.ca), ("shop", &ca)]);
    let tls = downstream_tls(&mesh.egress).with(validation(trust["validation_context"].clone()));
    plan.cluster(cluster("echo", [origin.address]));
    let port = plan.port(chain([tcp_proxy("echo")]).with(secured(tls))).tls("egress.test");
    let proxy = plan.start().await;

    for (name, admitted) in [("web.shop.test", true), ("spiffe://home/admin", false)] {
        let name = SanType::DnsName(name.try_into().unwrap());
        let own = partner.issue(changed(leaf(), |params| params.subject_alt_names.push(name)));
        assert_eq!(port.identity(&own.identity).echoes().await, admitted);
    }
    proxy.log_line(&["could pass for a URI"]).await;
}

#[tokio::test]
async fn a_chain_with_constraints_that_cannot_be_checked_is_refused() {
    let (lab, root) = (lab().await, Minted::self_signed(authority("root")));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    plan.cluster(cluster("echo", [origin.address]));
    let port = for_callers(&mut plan, root.pem(), "echo");
    let _proxy = plan.start().await;
    let below = |params| root.issue(params).issue(leaf());
    let critical = |number, content: &[u8]| {
        let mut extension = CustomExtension::from_oid_content(&[2, 5, 29, number], content.into());
        extension.set_criticality(true);
        below(changed(authority("middle"), |params| params.custom_extensions = vec![extension]))
    };
    let permitted_subtrees = vec![GeneralSubtree::DirectoryName(leaf().distinguished_name)];
    let by_directory = NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() };

    assert!(port.identity(&below(authority("middle")).identity).echoes().await);
    for (what, own) in [
        ("a URI constraint", critical(30, b"\x30\x0a\xa0\x08\x30\x06\x86\x04shop")),
        ("inhibitAnyPolicy", critical(54, &[2, 1, 0])),
        (
            "a directory",
            below(changed(authority("a"), |it| it.name_constraints = Some(by_directory))),
        ),
        (
            "a CA",
            root.issue(changed(leaf(), |it| {
                it.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained)
            })),
        ),
    ] {
        assert!(!port.identity(&own.identity).echoes().await, "{what}");
    }
}

#[tokio::test]
async fn a_dns_matcher_is_refused_when_a_secret_brings_the_spiffe_validator() {
    let (lab, mesh) = (lab().await, Mesh::spiffe("home"));
    let combined = json!({"common_tls_context": {"combined_validation_context": {
        "default_validation_context": {
            "match_typed_subject_alt_names": [san("DNS", json!({"exact": "web.test"}))],
        },
        "validation_context_sds_secret_config": {"name": "trust"},
    }}});
    let tls = secured(downstream_tls(&mesh.egress).with(combined));
    let bootstrap = (lab.bootstrap())
        .listeners([listener(lab.address(), [chain([tcp_proxy("echo")]).with(tls)])])
        .clusters([cluster("echo", [lab.address()])])
        .secrets([spiffe_secret("trust", &[("home", &mesh.ca)])]);

    let proxy = lab.launch().spawn(bootstrap);

    assert!(!proxy.exited().await.success());
    assert!(proxy.log().contains("only URI matchers are supported"), "{}", proxy.log());
}
