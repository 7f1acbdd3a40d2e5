//! Each hint, beside the nearest service that must not get it.

use crate::{
    config::Roots,
    resources::{
        Settings,
        samples::{hinted, resource, web},
    },
};

/// The text gets one warning, which starts so.
fn assert_hint(text: &str, settings: &Settings, expected: &str) {
    let found = hinted(text, settings);
    assert!(matches!(&found[..], [only] if only.starts_with(expected)), "{text}{found:#?}");
}

#[test]
fn a_doubtful_service_gets_one_warning_at_its_cause() {
    let on = |port, protocol, more| {
        resource("a", &format!("hostname: a.test, port: {port}, protocol: {protocol}, {more}"))
    };
    let tls = "tls: {enabled: true}";
    for (text, expected) in [
        (on(443, "tls", tls), "spec.tls: the caller's TLS would be wrapped in a second TLS"),
        (
            on(443, "http", tls),
            "spec.tls: the proxy adds the TLS, so callers of port 443 must not; \
             call http://a.test:443/, not https://",
        ),
        (on(8443, "tcp", tls), "spec.tls: the proxy adds the TLS, so callers of port 8443"),
        (on(443, "grpc", ""), "spec.protocol: plaintext HTTP would be sent to port 443"),
        (web("instances: [{address: a}, {port: 443}]"), "spec.instances[1]: plaintext HTTP"),
        (web("").replace("web.test", "'*'"), "spec.hostname: `*` lets callers reach any name"),
        (web("allowAddresses: [10.0.0.0/8]"), "spec.allowAddresses: allowAddresses has no effect"),
        (
            web("instances: [{address: 127.0.0.1, port: 15001}]"),
            "spec.instances[0]: 127.0.0.1:15001 is the gateway port",
        ),
        (
            web("listen: '0.0.0.0:80', instances: [{address: 127.0.0.2}]"),
            "spec.instances[0]: 127.0.0.2:80 is the `listen` port of web",
        ),
        (
            web("callers: {spiffeIds: [spiffe://a/b]}"),
            "spec.callers.spiffeIds: no caller has a SPIFFE ID",
        ),
    ] {
        assert_hint(&text, &Settings::default(), expected);
    }
}

#[test]
fn a_sound_service_gets_none() {
    let settings = Settings { caller_roots: Some(Roots::System), ..Settings::default() };
    for text in [
        web("tls: {enabled: true}, instances: [{port: 443}]"),
        resource("a", "hostname: a, port: 443, protocol: tls"),
        resource("a", "hostname: a, port: 443, protocol: tcp"),
        web("tls: {enabled: true}, callerTls: {cert: {file: a.pem}}").replace("80", "443"),
        web("allowAddresses: [10.0.0.0/8]").replace("web.test", "'*.test'"),
        web("listen: '0.0.0.0:80', instances: [{address: 192.0.2.1}]"),
        web("callers: {spiffeIds: [spiffe://a/b]}"),
    ] {
        assert_eq!(hinted(&text, &settings), [""; 0], "{text}");
    }
}

#[test]
fn a_service_that_is_wholly_in_other_zones_is_noticed() {
    let west = Settings { zone: Some("west".to_owned()), ..Settings::default() };
    let with =
        |tags| web(&format!("instances: [{{port: 1, tags: {{zone: east}}}}, {{port: 2, {tags}}}]"));

    let expected = "spec.instances[0]: no instance of web is in the zone west";
    assert_hint(&with("tags: {kuma.io/zone: north}"), &west, expected);
    for (tags, settings) in
        [("tags: {zone: west}", &west), ("", &west), ("tags: {zone: east}", &Settings::default())]
    {
        assert_eq!(hinted(&with(tags), settings), [""; 0], "{tags}");
    }
}

#[test]
fn a_service_is_hidden_only_if_deny_lists_leave_no_way_to_call_it() {
    let denied = "---\ntype: denyList\nmetadata: {name: blocked}\n\
                  spec: {hostnames: ['*.a.test', 'x.*.b.test'], addresses: [10.0.0.0/8]}\n";
    for (names, hidden) in [
        ("hostnames: [x.a.test, '*.y.a.test', 10.0.0.1], addresses: [10.1.0.0/16]", true),
        ("hostname: 'x.*.b.test'", true),
        ("hostname: c.test, instances: [{address: 10.0.0.1}]", true),
        ("hostname: c.test, instances: [{address: 10.0.0.1}, {address: 192.0.2.1}]", false),
        ("hostnames: [x.a.test, a.test]", false),
        ("hostname: '*.y.b.test'", false),
        ("hostname: '*.test'", false),
        ("addresses: [10.0.0.0/7]", false),
    ] {
        let text = denied.to_owned() + &resource("db", &format!("{names}, port: 1, protocol: tcp"));
        let hint = "metadata.name: every call to db is denied; see blocked at conf/a.yaml:3:12";
        assert_eq!(hinted(&text, &Settings::default()), Vec::from_iter(hidden.then_some(hint)));
    }
}

#[test]
fn a_service_that_opens_the_admin_port_to_the_network_is_warned_of() {
    let admin = "instances: [{address: 127.0.0.1, port: 15000}]";
    let exposed = Settings { gateway: "0.0.0.0:15001".parse().unwrap(), ..Settings::default() };
    let warns = |more: &str, settings| {
        hinted(&web(&format!("{admin}, {more}")), settings).concat().contains("admin port")
    };
    let local = Settings::default();
    assert!(warns("", &exposed) && warns("listen: '192.0.2.1:80'", &local));
    assert!(!warns("", &local) && !warns("callers: {addresses: [10.0.0.0/8]}", &exposed));
}
