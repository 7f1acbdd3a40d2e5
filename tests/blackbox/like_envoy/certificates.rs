//! Unusual certificates: what their keys may be used for, their versions, and their subjects.

use postern_lab::{Ca, Caller, Identity, TlsVersion, kuma::*};
use rcgen::{
    CustomExtension, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose,
    KeyUsagePurpose::{self, *},
    SanType,
};
use serde_json::{Value, json};

use super::lab;
use crate::{
    mint::{ID, Minted, authority, changed, edited, leaf},
    plan::Plan,
};

fn bundle(pem: &str) -> Value {
    json!({"trusted_ca": inline(pem)})
}

fn spiffe(pem: &str) -> Value {
    let mut ca = Ca::new("replaced");
    ca.pem = pem.into();
    spiffe_secret("", &[("shop", &ca)])["validation_context"].clone()
}

/// A port that demands a certificate, with `patch` laid over its TLS.
fn guarded(plan: &mut Plan<'_>, patch: Value, filters: impl IntoIterator<Item = Value>) -> Caller {
    let tls = downstream_tls(&Identity::self_signed(&["egress.test"]))
        .with(json!({"require_client_certificate": true}))
        .with(patch);
    let filters = filters.into_iter().chain([tcp_proxy("echo")]);
    plan.port(chain(filters).with(secured(tls))).tls("egress.test")
}

#[tokio::test]
async fn a_key_is_used_only_as_its_certificate_allows() {
    let (lab, root) = (lab().await, Minted::self_signed(authority("root")));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    plan.cluster(cluster("echo", [origin.address]));
    let using =
        |params, usages: &[KeyUsagePurpose]| changed(params, |it| it.key_usages = usages.into());
    let direct = |usages| root.issue(using(leaf(), usages));
    let below = |usages| root.issue(using(authority("middle"), usages)).issue(leaf());
    let pinned = |purpose| {
        let own = Minted::self_signed(changed(leaf(), |it| it.extended_key_usages = vec![purpose]));
        (bundle(own.pem()), own)
    };
    let cases = [
        ((bundle(root.pem()), below(&[KeyCertSign])), true),
        ((bundle(root.pem()), below(&[DigitalSignature, CrlSign])), false),
        ((bundle(root.pem()), direct(&[DigitalSignature])), true),
        ((bundle(root.pem()), direct(&[KeyEncipherment])), false),
        ((bundle(root.pem()), direct(&[DigitalSignature, CrlSign])), true),
        ((bundle(root.pem()), direct(&[])), true),
        ((spiffe(root.pem()), direct(&[])), false),
        ((spiffe(root.pem()), direct(&[DigitalSignature])), true),
        ((spiffe(root.pem()), direct(&[DigitalSignature, CrlSign])), false),
        ((spiffe(root.pem()), direct(&[DigitalSignature, KeyCertSign])), false),
        (pinned(ExtendedKeyUsagePurpose::ClientAuth), true),
        (pinned(ExtendedKeyUsagePurpose::ServerAuth), true),
    ]
    .map(|((trust, own), admitted)| {
        (guarded(&mut plan, validation(trust), []).identity(&own.identity), admitted)
    });
    let _proxy = plan.start().await;

    for (index, (caller, admitted)) in cases.iter().enumerate() {
        assert_eq!(caller.echoes().await, *admitted, "case {index}");
    }
}

/// As `openssl x509 -req` long made them. Nobody checks the signature of one that is pinned.
fn of_version_1() -> Identity {
    let Identity { chain, key } = Minted::self_signed(changed(leaf(), |params| {
        params.subject_alt_names.clear();
        params.key_usages.clear();
        // Long enough for both outer lengths to take two bytes.
        params.distinguished_name.push(DnType::OrganizationName, "o".repeat(60));
    }))
    .identity;
    let chain = edited(&chain, "CERTIFICATE", |der| {
        assert_eq!(Vec::from_iter(der.drain(8..13)), [0xa0, 3, 2, 1, 2]);
        for at in [2, 6] {
            let length = u16::from_be_bytes([der[at], der[at + 1]]) - 5;
            der[at..at + 2].copy_from_slice(&length.to_be_bytes());
        }
    });
    Identity { chain, key }
}

#[tokio::test]
async fn an_origin_that_is_pinned_or_unchecked_needs_only_to_hold_its_key() {
    let (lab, old) = (lab().await, of_version_1());
    let mut plan = Plan::new(&lab);
    let mut unknown = CustomExtension::from_oid_content(&[2, 999, 1], vec![5, 0]);
    unknown.set_criticality(true);
    let odd = Minted::self_signed(changed(leaf(), |it| it.custom_extensions = vec![unknown]));
    let unfit = Minted::self_signed(changed(leaf(), |it| it.key_usages = vec![CrlSign]));
    let keyless = Identity { key: odd.identity.key.clone(), ..old.clone() };
    let (mut cases, pinned) = (Vec::new(), validation(bundle(&old.chain)));
    for (identity, checks, reached) in [
        (&old, json!({}), true),
        (&old, pinned.clone(), true),
        (&odd.identity, json!({}), true),
        (&unfit.identity, validation(bundle(unfit.pem())), false),
        (&keyless, json!({}), false),
        (&keyless, pinned, false),
    ] {
        for version in TlsVersion::BOTH {
            let (name, origin) = (format!("c{}", cases.len()), lab.origin().tls(identity).echo());
            let tls = json!({"@type": upstream_tls("", &Ca::new("unused"))["@type"]});
            let tls = tls.with(checks.clone()).with(only_tls(version));
            let cluster = cluster(&name, [origin.address]).with(secured(tls));
            cases.push((plan.service(tcp_proxy(&name), cluster), reached, name, origin));
        }
    }
    let _proxy = plan.start().await;

    for (caller, reached, name, _origin) in &cases {
        assert_eq!(caller.echoes().await, *reached, "{name}");
    }
}

#[tokio::test]
async fn a_spiffe_validator_is_as_strict_when_its_settings_arrive_in_two_parts() {
    let lab = lab().await;
    let [root, other] = ["root", "other"].map(|name| Minted::self_signed(authority(name)));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    plan.cluster(cluster("echo", [origin.address]));
    plan.secrets([
        json!({"name": "spiffe", "validation_context": spiffe(root.pem())}),
        json!({"name": "bundle", "validation_context": bundle(other.pem())}),
    ]);
    let mut port = |inline: Value, secret: &str| {
        let combined = json!({"common_tls_context": {"combined_validation_context": {
            "default_validation_context": inline,
            "validation_context_sds_secret_config": {"name": secret},
        }}});
        guarded(&mut plan, combined, [])
    };
    let by_name = port(json!({"match_subject_alt_names": [{"suffix": "admin"}]}), "spiffe");
    let by_domain = port(spiffe(root.pem()), "bundle");
    let _proxy = plan.start().await;
    let also = |name| root.issue(changed(leaf(), |it| it.subject_alt_names.push(name))).identity;
    let admin = root.issue(changed(leaf(), |params| {
        params.subject_alt_names = vec![SanType::URI(format!("{ID}/admin").try_into().unwrap())];
    }));

    assert!(by_name.identity(&admin.identity).echoes().await);
    assert!(!by_name.identity(&also(SanType::DnsName("admin".try_into().unwrap()))).echoes().await);
    assert!(by_domain.identity(&admin.identity).echoes().await);
    assert!(!by_domain.identity(&other.issue(leaf()).identity).echoes().await);
}

#[tokio::test]
async fn a_rule_names_a_subject_as_openssl_spells_it() {
    let (lab, root) = (lab().await, Minted::self_signed(authority("root")));
    let (mut plan, origin) = (Plan::new(&lab), lab.origin().echo());
    plan.cluster(cluster("echo", [origin.address]));
    let common = |value: DnValue| vec![(DnType::CommonName, value)];
    let typed = |oid: &[u64]| (DnType::CustomDnType(oid.into()), DnValue::from("x"));
    let usual = [4, 5, 7, 8, 9, 10, 11, 12, 13, 15, 17, 20, 41, 42, 43, 44, 46, 65, 72];
    let cases = [
        (common("Café\t".into()), r"CN=Caf\C3\A9\09"),
        (common("#a #=b ".into()), r"CN=\#a #=b\ "),
        (common(r#" ,+"\<>;"#.into()), r#"CN=\ \,\+\"\\\<\>\;"#),
        (common(DnValue::BmpString("é".try_into().unwrap())), r"CN=\C3\A9"),
        (common(DnValue::UniversalString("é".try_into().unwrap())), r"CN=\C3\A9"),
        (vec![typed(&[2, 5, 4, 97]), typed(&[1, 2, 3])], "1.2.3=#0C0178,2.5.4.97=#0C0178"),
        (
            [1, 2].map(|n| typed(&[1, 2, 840, 113_549, 1, 9, n])).into(),
            "unstructuredName=x,emailAddress=x",
        ),
        ([1, 25].map(|n| typed(&[0, 9, 2342, 19_200_300, 100, 1, n])).into(), "DC=x,UID=x"),
        (
            usual.map(|n| typed(&[2, 5, 4, n])).into(),
            "role=x,pseudonym=x,dnQualifier=x,generationQualifier=x,initials=x,GN=x,name=x,\
             telephoneNumber=x,postalCode=x,businessCategory=x,description=x,title=x,OU=x,O=x,\
             street=x,ST=x,L=x,serialNumber=x,SN=x",
        ),
    ]
    .map(|(attributes, spelt)| {
        let own = root.issue(changed(leaf(), |params| {
            params.distinguished_name = DistinguishedName::new();
            attributes.into_iter().for_each(|(kind, it)| params.distinguished_name.push(kind, it));
        }));
        let rule = network_rbac("subject", rules([authenticated(spelt)]));
        (guarded(&mut plan, validation(bundle(root.pem())), [rule]).identity(&own.identity), spelt)
    });
    let _proxy = plan.start().await;

    let mut missed = Vec::<&str>::new();
    for (caller, spelt) in &cases {
        missed.extend((!caller.echoes().await).then_some(*spelt));
    }
    assert!(missed.is_empty(), "{missed:?}");
    assert!(!cases[0].0.identity(&root.issue(leaf()).identity).echoes().await);
}
