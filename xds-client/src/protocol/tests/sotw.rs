//! What is particular to state of the world.

use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;

use super::*;

type Sotw = Session<StateOfTheWorld>;

/// Each waiting request, as its version, nonce, names and error.
fn said(session: &mut Sotw) -> Vec<String> {
    let line = |request: DiscoveryRequest| {
        let error = request.error_detail.map(|status| format!(" error={}", status.message));
        let (version, nonce) = (request.version_info, request.response_nonce);
        let names = request.resource_names.join(",");
        format!("v={version} {nonce} [{names}]{}", error.unwrap_or_default())
    };
    session.requests().map(line).collect()
}

fn wrapped(name: &str, version: &str, resource: Option<Any>) -> Any {
    Any {
        type_url: WRAPPER_TYPE_URL.into(),
        value: wrapper(name, version, resource).encode_to_vec(),
    }
}

fn receive_clusters(session: &mut Sotw, resources: Vec<Any>) -> Changes {
    session.receive(StateOfTheWorld::response(Kind::Cluster, "2", resources)).unwrap().0
}

#[test]
fn absence_removes_only_clusters_and_listeners() {
    for kind in [Kind::Cluster, Kind::Endpoints, Kind::Secret, Kind::Listener, Kind::Routes] {
        let mut session = Sotw::subscribed(kind, names(&["a", "b"]));
        session.settle(kind, "1", &[("a", "x"), ("b", "x")]);

        let removed = session.settle(kind, "2", &[("a", "x")]).removed;

        let expected: &[&str] = match kind {
            Kind::Cluster | Kind::Listener => &["b"],
            _ => &[],
        };
        assert_eq!(removed, expected, "{kind}");
    }
}

#[test]
fn an_unreadable_resource_puts_removals_off_until_a_clean_response() {
    let mut session = Sotw::subscribed(Kind::Cluster, Interest::Wildcard);
    session.settle(Kind::Cluster, "1", &[("a", "x"), ("b", "x")]);
    let mut truncated = resource(Kind::Cluster, "a", "x");
    truncated.value.pop();
    let bad_wrapper = Any { type_url: WRAPPER_TYPE_URL.into(), value: vec![0xff] };

    for unreadable in [truncated, bad_wrapper, resource(Kind::Listener, "a", "x")] {
        assert!(receive_clusters(&mut session, vec![unreadable]).removed.is_empty());
    }

    assert_eq!(session.settle(Kind::Cluster, "3", &[]).removed, ["a", "b"]);
}

#[test]
fn wrappers_give_versions_and_heartbeats_change_nothing() {
    let mut session = Sotw::subscribed(Kind::Cluster, Interest::Wildcard);
    session.settle(Kind::Cluster, "1", &[("a", "x"), ("b", "x")]);

    let beat = receive_clusters(&mut session, vec![wrapped("a", "1", None)]);
    assert!(beat.changed.is_empty() && beat.removed.is_empty());

    let new = wrapped("c", "own", Some(resource(Kind::Cluster, "c", "x")));
    let mixed = receive_clusters(&mut session, vec![wrapped("a", "1", None), new]);
    assert_eq!(changed(&mixed), ["c"]);
    assert_eq!(mixed.changed[0].version, "own");
    assert_eq!(mixed.changed[0].body, resource(Kind::Cluster, "c", "x").value);
    assert_eq!(mixed.removed, ["b"]);
}

#[test]
fn a_nack_carries_the_new_version_and_is_not_repeated() {
    let mut session = Sotw::subscribed(Kind::Secret, names(&["a"]));
    session.settle(Kind::Secret, "1", &[("a", "x")]);
    let (_, ticket) = session.push(Kind::Secret, "2", &[("a", "bad")]);

    session.reject(ticket, "no");
    session.want(Kind::Secret, names(&["a", "b"]));

    assert_eq!(said(&mut session), ["v=2 nonce-2 [a] error=no", "v=2 nonce-2 [a,b]"]);
}

#[test]
fn a_change_of_names_waits_for_the_answer_and_rides_on_it() {
    let mut session = Sotw::subscribed(Kind::Secret, names(&["a"]));
    let (_, ticket) = session.push(Kind::Secret, "1", &[("a", "x")]);

    session.want(Kind::Secret, names(&["a", "b"]));
    assert!(session.sent().is_empty());
    session.accept(ticket);

    assert_eq!(said(&mut session), ["v=1 nonce-1 [a,b]"]);
}

#[test]
fn a_resubscribed_name_forces_one_resend() {
    let mut session = Sotw::subscribed(Kind::Secret, names(&["a", "b"]));
    session.settle(Kind::Secret, "1", &[("a", "x"), ("b", "x")]);

    session.want(Kind::Secret, names(&["a"]));
    session.want(Kind::Secret, names(&["a", "b"]));
    assert_eq!(said(&mut session), ["v=1 nonce-1 [a]", "v= nonce-1 [a,b]"]);

    let (_, without_b) = session.push(Kind::Secret, "2", &[("a", "x")]);
    session.accept(without_b);
    assert_eq!(said(&mut session), ["v=2 nonce-2 [a,b]"]);
}

#[test]
fn a_name_dropped_and_taken_up_before_the_answer_is_asked_for_again() {
    let mut session = Sotw::subscribed(Kind::Secret, names(&["a", "b"]));
    let (_, ticket) = session.push(Kind::Secret, "1", &[("a", "x"), ("b", "x")]);

    session.want(Kind::Secret, names(&["a"]));
    session.want(Kind::Secret, names(&["a", "b"]));
    session.reject(ticket, "no");

    assert_eq!(said(&mut session), ["v=1 nonce-1 [a] error=no", "v= nonce-1 [a,b]"]);
}

#[test]
fn a_server_that_reads_no_names_as_all_starts_no_loop_and_loses_nothing() {
    let mut session = Sotw::subscribed(Kind::Secret, names(&["a"]));
    session.want(Kind::Secret, names(&[]));
    session.sent();

    let (_, everything) = session.push(Kind::Secret, "1", &[("a", "x"), ("b", "x")]);
    session.accept(everything);
    session.want(Kind::Secret, names(&["b"]));

    assert_eq!(said(&mut session), ["v=1 nonce-1 []", "v= nonce-1 [b]"]);
}

#[test]
fn a_late_answer_never_takes_the_version_back() {
    let mut session = Sotw::subscribed(Kind::Secret, names(&["a"]));
    let [first, second, third] = ["1", "2", "3"].map(|v| session.push(Kind::Secret, v, &[]).1);

    session.accept(first);
    session.want(Kind::Secret, names(&["b"]));
    session.accept(third);
    session.reject(second, "no");

    assert_eq!(said(&mut session), ["v=3 nonce-3 [b]", "v=3 nonce-2 [b] error=no"]);
}

#[test]
fn answering_clusters_repeats_the_subscriptions_that_are_at_rest() {
    let mut session = Sotw::subscribed(Kind::Cluster, Interest::Wildcard);
    session.want(Kind::Endpoints, names(&["rested"]));
    session.want(Kind::Secret, names(&["busy"]));
    session.settle(Kind::Endpoints, "e", &[("rested", "x")]);
    let _unanswered = session.push(Kind::Secret, "s", &[("busy", "x")]);

    let (_, ticket) = session.push(Kind::Cluster, "c", &[]);
    session.accept(ticket);

    assert_eq!(said(&mut session), ["v=c nonce-c []", "v=e nonce-e [rested]"]);
}

#[test]
fn a_new_stream_resumes_from_the_last_version_unless_more_is_wanted() {
    let mut session = Sotw::subscribed(Kind::Cluster, names(&["a", "b"]));
    let _unanswered = session.push(Kind::Cluster, "1", &[("a", "x"), ("b", "x")]);

    session.want(Kind::Cluster, names(&["a"]));
    session.reconnect();
    assert_eq!(said(&mut session), ["v=1  [a]"]);

    session.want(Kind::Cluster, Interest::Wildcard);
    session.reconnect();
    assert_eq!(said(&mut session), ["v=  []"]);
}
