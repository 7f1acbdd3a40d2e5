//! Subscriptions, updates and answers.

use std::time::Duration;

use postern_xds::{Event, Interest, Kind, Update, Variant};

use crate::server::{
    Said, Server, VARIANTS, client, next_disconnection, next_update, settings, soon,
};

fn names(names: &[&str]) -> Interest {
    Interest::Names(names.iter().map(ToString::to_string).collect())
}

fn changed(update: &Update) -> Vec<&str> {
    update.changed.iter().map(|resource| resource.name.as_str()).collect()
}

#[tokio::test]
async fn clusters_lead_to_endpoints_on_one_stream() {
    for variant in VARIANTS {
        let mut server = Server::start().await;
        let mut client = client(settings(variant), server.address);
        let mut peer = server.accept().await;
        assert!(matches!(soon(client.next()).await, Some(Event::Connected)));
        assert_eq!(peer.hear().await.node.unwrap().id, "egress");

        peer.say(Said::new(Kind::Cluster, "1", &["a"], 0));
        let clusters = next_update(&mut client).await;
        assert_eq!((clusters.kind, changed(&clusters)), (Kind::Cluster, vec!["a"]));
        clusters.accept();
        let ack = peer.hear().await;
        assert_eq!((ack.nonce.as_str(), ack.error), ("1", None));

        client.subscribe(Kind::Endpoints, names(&["a"]));
        let request = peer.hear().await;
        assert_eq!(request.type_url, Kind::Endpoints.type_url());
        assert_eq!(request.names, ["a"]);
        peer.say(Said::new(Kind::Endpoints, "2", &["a", "other"], 0));
        let endpoints = next_update(&mut client).await;
        assert_eq!((endpoints.kind, changed(&endpoints)), (Kind::Endpoints, vec!["a"]));
    }
}

#[tokio::test]
async fn a_rejection_is_sent_once() {
    for variant in VARIANTS {
        let mut server = Server::start().await;
        let mut client = client(settings(variant), server.address);
        let mut peer = server.accept().await;
        peer.hear().await;
        client.subscribe(Kind::Secret, names(&["bad"]));
        peer.hear().await;

        peer.say(Said::new(Kind::Secret, "1", &["bad"], 0));
        next_update(&mut client).await.reject("bad has no key".into());
        client.subscribe(Kind::Secret, names(&["bad", "next"]));

        let (nack, later) = (peer.hear().await, peer.hear().await);
        assert_eq!((nack.nonce.as_str(), nack.error.as_deref()), ("1", Some("bad has no key")));
        assert!(later.names.contains(&"next".into()) && later.error.is_none());
        if variant == Variant::StateOfTheWorld {
            assert_eq!([nack.versions, later.versions], [["1"], ["1"]]);
        }
    }
}

#[tokio::test]
async fn an_update_that_is_dropped_is_rejected() {
    let mut server = Server::start().await;
    let mut client = client(settings(Variant::StateOfTheWorld), server.address);
    let mut peer = server.accept().await;
    peer.hear().await;

    peer.say(Said::new(Kind::Cluster, "1", &[], 0));
    drop(next_update(&mut client).await);

    assert_eq!(peer.hear().await.error.unwrap(), "the update was dropped without an answer");
}

#[tokio::test]
async fn a_new_stream_resumes_every_kind_and_picks_up_deletions() {
    for variant in VARIANTS {
        let mut server = Server::start().await;
        let mut client = client(settings(variant), server.address);
        let peer = server.accept().await;
        peer.say(Said::new(Kind::Cluster, "1", &["kept", "deleted"], 0));
        let unanswered = next_update(&mut client).await;
        client.subscribe(Kind::Secret, names(&["ca"]));

        drop(peer);
        assert_eq!(next_disconnection(&mut client).await, "the server ended the stream");
        let mut peer = server.accept().await;
        let (clusters, secrets) = (peer.hear().await, peer.hear().await);
        assert_eq!((clusters.versions[0].as_str(), clusters.nonce.as_str()), ("1", ""));
        assert_eq!(secrets.names, ["ca"]);

        unanswered.reject("too late".into());
        let response = Said::new(Kind::Cluster, "2", &["kept"], 0);
        peer.say(Said { removed: vec!["deleted".into()], ..response });
        let update = next_update(&mut client).await;
        assert!(update.changed.is_empty());
        assert_eq!(update.removed, ["deleted"]);
        update.accept();
        assert_eq!(peer.hear().await.nonce, "2");
    }
}

#[tokio::test]
async fn a_response_of_64_mib_is_accepted() {
    for variant in VARIANTS {
        let mut server = Server::start().await;
        let mut client = client(settings(variant), server.address);
        let peer = server.accept().await;

        peer.say(Said::new(Kind::Cluster, "1", &["huge"], 64 << 20));

        assert!(next_update(&mut client).await.changed[0].body.len() > 64 << 20);
    }
}

#[tokio::test]
async fn ten_thousand_resources_resume_against_a_server_limited_to_4_mib() {
    let mut server = Server::start().await;
    let mut client = client(settings(Variant::Delta), server.address);
    let names: Vec<_> = (0..10_000).map(|index| format!("{index:0300}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let peer = server.accept().await;
    peer.say(Said::new(Kind::Cluster, &"f".repeat(200), &names, 0));
    next_update(&mut client).await.accept();

    drop(peer);

    assert_eq!(server.accept().await.hear().await.versions.len(), 10_000);
}

#[tokio::test]
async fn a_resubscribed_name_that_a_delta_server_withholds_is_fetched_on_a_new_stream() {
    let mut server = Server::start().await;
    let mut settings = settings(Variant::Delta);
    settings.redelivery_timeout = Duration::from_millis(20);
    let mut client = client(settings, server.address);
    client.subscribe(Kind::Secret, names(&["ca"]));
    let peer = server.accept().await;
    peer.say(Said::new(Kind::Secret, "1", &["ca"], 0));
    next_update(&mut client).await.accept();

    client.subscribe(Kind::Secret, names(&[]));
    client.subscribe(Kind::Secret, names(&["ca"]));

    assert!(next_disconnection(&mut client).await.contains("did not resend"));
    let mut peer = server.accept().await;
    let (_clusters, secrets) = (peer.hear().await, peer.hear().await);
    assert_eq!(secrets.names, ["ca"]);
    assert!(secrets.versions.is_empty());
}

#[tokio::test]
async fn narrowing_a_wildcard_resubscribes_on_a_new_stream() {
    for variant in VARIANTS {
        let mut server = Server::start().await;
        let client = client(settings(variant), server.address);
        let mut peer = server.accept().await;
        peer.hear().await;

        client.subscribe(Kind::Cluster, names(&["a"]));

        assert!(peer.is_hung_up().await);
        assert_eq!(server.accept().await.hear().await.names, ["a"]);
    }
}

#[tokio::test]
async fn an_unread_update_loses_the_names_that_are_unsubscribed_meanwhile() {
    let mut server = Server::start().await;
    let mut client = client(settings(Variant::Delta), server.address);
    client.subscribe(Kind::Secret, names(&["a", "b"]));
    let peer = server.accept().await;
    peer.say(Said::new(Kind::Secret, "1", &["a", "b"], 0));
    drop(peer);
    let _reconnected_after_queueing_the_update = server.accept().await;

    client.subscribe(Kind::Secret, names(&["a"]));

    assert_eq!(changed(&next_update(&mut client).await), ["a"]);
}
