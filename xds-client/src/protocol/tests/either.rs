//! What holds in both variants.

macro_rules! in_either_variant {
    ($($test:item)*) => {
        mod sotw {
            use crate::protocol::tests::*;
            type Variant = StateOfTheWorld;
            $($test)*
        }
        mod delta {
            use crate::protocol::tests::*;
            type Variant = Delta;
            $($test)*
        }
    };
}

in_either_variant! {
    #[test]
    fn only_new_and_changed_resources_are_delivered() {
        let mut session = Session::<Variant>::subscribed(Kind::Cluster, Interest::Wildcard);
        session.settle(Kind::Cluster, "1", &[("same", "x"), ("edited", "x")]);

        let changes =
            session.settle(Kind::Cluster, "2", &[("same", "x"), ("edited", "y"), ("new", "x")]);

        assert_eq!(changed(&changes), ["edited", "new"]);
        assert_eq!(changes.version, "2");
        assert_eq!(changes.changed[0].version, "2");
        assert_eq!(changes.changed[0].body, resource(Kind::Cluster, "edited", "y").value);
    }

    #[test]
    fn an_empty_response_is_delivered_and_acknowledged_once_accepted() {
        let mut session = Session::<Variant>::subscribed(Kind::Listener, Interest::Wildcard);

        let (changes, ticket) = session.push(Kind::Listener, "1", &[]);
        assert!(changes.changed.is_empty() && changes.removed.is_empty());
        assert!(session.sent().is_empty());

        session.accept(ticket);
        let ack = session.only_request();
        assert_eq!((ack.response_nonce.as_str(), ack.error_detail), ("nonce-1", None));
    }

    #[test]
    fn a_resource_that_was_not_asked_for_is_dropped() {
        let mut session = Session::<Variant>::subscribed(Kind::Secret, names(&["a"]));

        let changes = session.settle(Kind::Secret, "1", &[("a", "x"), ("b", "x")]);

        assert_eq!(changed(&changes), ["a"]);
    }

    #[test]
    fn a_name_that_is_subscribed_again_is_delivered_again() {
        let mut session = Session::<Variant>::subscribed(Kind::Secret, names(&["a", "b"]));
        session.settle(Kind::Secret, "1", &[("a", "x"), ("b", "x")]);

        session.want(Kind::Secret, names(&["a"]));
        session.want(Kind::Secret, names(&["a", "b"]));
        let changes = session.settle(Kind::Secret, "1", &[("a", "x"), ("b", "x")]);

        assert_eq!(changed(&changes), ["b"]);
    }

    #[test]
    fn no_names_never_become_a_wildcard() {
        let mut session = Session::<Variant>::new(Node::default(), false);
        session.open();
        session.want(Kind::Secret, names(&[]));
        assert!(session.receive(Variant::response(Kind::Secret, "1", Vec::new())).is_none());
        assert!(session.sent().is_empty());

        session.want(Kind::Secret, names(&["a"]));
        session.want(Kind::Secret, names(&[]));
        assert_eq!(session.sent().len(), 2);
        assert!(session.settle(Kind::Secret, "2", &[("a", "x")]).changed.is_empty());

        session.reconnect();
        assert!(session.sent().is_empty());
    }

    #[test]
    fn repeating_an_interest_sends_nothing() {
        let mut session = Session::<Variant>::subscribed(Kind::Routes, names(&["a"]));

        session.want(Kind::Routes, names(&["a"]));

        assert!(session.sent().is_empty());
    }

    #[test]
    fn going_from_a_wildcard_to_names_takes_a_new_stream() {
        let mut session = Session::<Variant>::subscribed(Kind::Cluster, Interest::Wildcard);

        session.want(Kind::Cluster, names(&[]));
        assert_eq!(session.rescoped(), Some(Kind::Cluster));

        session.reconnect();
        assert_eq!(session.rescoped(), None);
        assert!(session.sent().is_empty());
    }

    #[test]
    fn a_malformed_response_is_rejected_and_its_good_resources_delivered() {
        let mut session = Session::<Variant>::subscribed(Kind::Cluster, Interest::Wildcard);
        let resources = vec![
            resource(Kind::Listener, "stray", "x"),
            Any { type_url: Kind::Cluster.type_url().into(), value: vec![0x0a, 0x01, 0xff] },
            resource(Kind::Cluster, "", "x"),
            resource(Kind::Cluster, "twin", "x"),
            resource(Kind::Cluster, "good", "x"),
            resource(Kind::Cluster, "twin", "y"),
        ];

        let (changes, ticket) =
            session.receive(Variant::response(Kind::Cluster, "1", resources)).unwrap();
        session.accept(ticket);

        assert_eq!(changed(&changes), ["good"]);
        assert_eq!(
            session.only_request().error_detail.unwrap().message,
            "resources[0] has the wrong type \"type.googleapis.com/envoy.config.listener.v3.Listener\"; \
             resources[1] cannot be decoded; resources[2] has no name; \"twin\" occurs more than once"
        );
    }

    #[test]
    fn a_duplicated_name_keeps_its_last_good_version() {
        let mut session = Session::<Variant>::subscribed(Kind::Cluster, Interest::Wildcard);
        session.settle(Kind::Cluster, "1", &[("a", "x")]);

        let changes = session.settle(Kind::Cluster, "2", &[("a", "y"), ("a", "z")]);

        assert!(changes.changed.is_empty() && changes.removed.is_empty());
        assert_eq!(changed(&session.settle(Kind::Cluster, "3", &[("a", "y")])), ["a"]);
    }

    #[test]
    fn a_long_nack_is_cut_and_keeps_both_complaints() {
        let mut session = Session::<Variant>::subscribed(Kind::Cluster, Interest::Wildcard);
        let (_, ticket) = session.push(Kind::Cluster, "1", &[("", "x"); 1000]);

        session.reject(ticket, &"\u{20ac}".repeat(10_000));

        let message = session.only_request().error_detail.unwrap().message;
        assert!(message.len() <= 4096);
        assert!(message.starts_with("resources[0] has no name") && message.ends_with("\u{20ac}..."));
    }

    #[test]
    fn an_answer_to_a_dead_stream_is_not_sent() {
        let mut session = Session::<Variant>::subscribed(Kind::Cluster, Interest::Wildcard);
        let (_, first) = session.push(Kind::Cluster, "1", &[]);
        let (_, second) = session.push(Kind::Cluster, "2", &[]);

        session.close();
        session.accept(first);
        session.open();
        assert_eq!(session.only_request().response_nonce, "");
        let _same_nonce = session.push(Kind::Cluster, "2", &[]);
        session.reject(second, "late");

        assert!(session.sent().is_empty());
    }

    #[test]
    fn every_stream_subscribes_in_order_and_starts_with_the_node() {
        let order = [Kind::Cluster, Kind::Endpoints, Kind::Secret, Kind::Listener, Kind::Routes];
        for first_only in [false, true] {
            let mut session = Session::<Variant>::new(Node::default(), first_only);
            order.iter().rev().for_each(|kind| session.want(*kind, names(&["a"])));

            for _ in 0..2 {
                session.reconnect();
                let sent = session.sent();
                assert!(sent.iter().map(|request| &request.type_url).eq(order.map(Kind::type_url)));
                assert!(sent[0].node.is_some());
                assert!(sent[1..].iter().all(|request| request.node.is_none() == first_only));
            }
        }
    }
}
