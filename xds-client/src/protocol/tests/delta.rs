//! What is particular to delta.

use std::collections::HashMap;

use envoy_types::pb::envoy::service::discovery::v3::ResourceName;

use super::*;

const SERVER_LIMIT: usize = 4 << 20;

fn remove(session: &mut Session<Delta>, kind: Kind, names: &[&str]) -> Changes {
    let removed_resources = names.iter().map(ToString::to_string).collect();
    let response = Delta::response(kind, "removal", Vec::new());
    session.receive(DeltaDiscoveryResponse { removed_resources, ..response }).unwrap().0
}

/// A session that has just reconnected, holding these clusters at `version`.
fn resumed_with(clusters: &[(&str, &str)], version: &str) -> Session<Delta> {
    let mut session = Session::subscribed(Kind::Cluster, Interest::Wildcard);
    session.settle(Kind::Cluster, version, clusters);
    session.reconnect();
    session
}

fn long_names(count: usize, length: usize) -> Vec<String> {
    (0..count).map(|index| format!("{index:0length$}")).collect()
}

#[test]
fn a_removal_is_reported_only_for_what_was_delivered() {
    let mut session = Session::subscribed(Kind::Endpoints, names(&["a", "b", "never"]));
    session.settle(Kind::Endpoints, "1", &[("a", "x"), ("b", "x")]);

    assert_eq!(remove(&mut session, Kind::Endpoints, &["a", "a", "never"]).removed, ["a"]);
    assert_eq!(changed(&session.settle(Kind::Endpoints, "1", &[("a", "x")])), ["a"]);
}

#[test]
fn names_are_read_from_either_field_and_heartbeats_change_nothing() {
    let mut session = Session::<Delta>::subscribed(Kind::Cluster, Interest::Wildcard);
    session.settle(Kind::Cluster, "1", &[("a", "x"), ("b", "x")]);
    let long_form = |name: &str| ResourceName { name: name.into(), ..ResourceName::default() };
    let body = Some(resource(Kind::Cluster, "inner", "x"));
    let response = DeltaDiscoveryResponse {
        resources: vec![
            wrapper("a", "1", None),
            wrapper("c", "1", body.clone()),
            Wrapper { resource_name: Some(long_form("d")), ..wrapper("", "1", body) },
        ],
        removed_resource_names: vec![long_form("b")],
        ..Delta::response(Kind::Cluster, "2", Vec::new())
    };

    let (changes, _) = session.receive(response).unwrap();

    assert_eq!(changed(&changes), ["c", "d"]);
    assert_eq!(changes.removed, ["b"]);
}

#[test]
fn a_change_of_names_goes_at_once_and_answers_nothing() {
    let mut session = Session::<Delta>::subscribed(Kind::Secret, names(&["a", "b"]));
    let (_, ticket) = session.push(Kind::Secret, "1", &[("a", "x")]);

    session.want(Kind::Secret, names(&["b", "c"]));
    let change = session.only_request();
    assert_eq!(change.resource_names_subscribe, ["c"]);
    assert_eq!(change.resource_names_unsubscribe, ["a"]);
    assert_eq!(change.response_nonce, "");

    session.accept(ticket);
    let ack = session.only_request();
    assert_eq!(ack.response_nonce, "nonce-1");
    assert!(ack.resource_names_subscribe.is_empty() && ack.resource_names_unsubscribe.is_empty());
}

#[test]
fn a_new_stream_lists_rejected_versions_but_not_unsubscribed_names() {
    let mut session = Session::<Delta>::subscribed(Kind::Secret, names(&["a", "b", "c"]));
    session.settle(Kind::Secret, "1", &[("a", "x"), ("b", "x"), ("c", "x")]);
    let (_, ticket) = session.push(Kind::Secret, "2", &[("b", "bad")]);
    session.reject(ticket, "no");
    session.want(Kind::Secret, names(&["a", "b"]));

    session.reconnect();

    let request = session.only_request();
    let known = HashMap::from([("a".into(), "1".into()), ("b".into(), "2".into())]);
    assert_eq!(request.initial_resource_versions, known);
    assert_eq!(request.resource_names_subscribe, ["a", "b"]);
    assert_eq!(request.error_detail, None);
}

#[test]
fn versions_give_way_before_names_in_a_large_resume() {
    let names = long_names(10_000, 350);
    let clusters: Vec<_> = names.iter().map(|name| (name.as_str(), "x")).collect();
    let mut session = resumed_with(&clusters, &"f".repeat(128));

    let request = session.only_request();

    assert!(request.encoded_len() < SERVER_LIMIT);
    assert_eq!(request.initial_resource_versions.len(), 10_000);
    assert_eq!(remove(&mut session, Kind::Cluster, &[&names[0]]).removed, names[..1]);
}

#[test]
fn a_name_that_did_not_fit_is_removed_unless_the_first_response_has_it() {
    let names = long_names(5_000, 1_000);
    let clusters: Vec<_> = names.iter().map(|name| (name.as_str(), "x")).collect();
    let mut session = resumed_with(&clusters, "1");
    let request = session.only_request();
    assert!(request.encoded_len() < SERVER_LIMIT);
    assert!(!request.initial_resource_versions.contains_key(&names[4_998]));

    let changes = session.settle(Kind::Cluster, "1", &clusters[..4_999]);

    assert!(changes.changed.is_empty());
    assert_eq!(changes.removed, names[4_999..]);
    assert!(session.settle(Kind::Cluster, "2", &[]).removed.is_empty());
}

#[test]
fn a_resubscribed_name_is_owed_until_the_server_speaks_of_it_or_it_is_dropped() {
    let endings: [fn(&mut Session<Delta>); 4] = [
        |session| drop(session.push(Kind::Secret, "1", &[("a", "x")])),
        |session| drop(remove(session, Kind::Secret, &["a"])),
        |session| session.want(Kind::Secret, names(&["b"])),
        Session::reconnect,
    ];
    for ending in endings {
        let mut session = Session::subscribed(Kind::Secret, names(&["a"]));
        session.settle(Kind::Secret, "1", &[("a", "x")]);
        session.want(Kind::Secret, names(&["b"]));
        assert!(!session.is_owed());

        session.want(Kind::Secret, names(&["a", "b"]));
        session.settle(Kind::Secret, "1", &[("b", "x")]);
        assert!(session.is_owed());

        ending(&mut session);
        assert!(!session.is_owed());
    }
}
