//! Checks the wire layer against the `kafka-protocol` crate, with input cut at random places.

mod samples;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::{
    messages::*,
    protocol::{Decodable, Encodable, StrBytes},
};

use self::samples::Sampler;
use super::{
    api::*,
    fuzz::{Ports, advertised, carry, framed},
    *,
};

const CORRELATION: i32 = 77;

const REWRITTEN: [i16; 6] =
    [PRODUCE, METADATA, FIND_COORDINATOR, DESCRIBE_CLUSTER, SHARE_FETCH, SHARE_ACKNOWLEDGE];

fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(key)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION)
        .with_client_id(Some("app".into()));
    let mut bytes = Vec::new();
    let header_version = ApiKey::try_from(key).map_or(2, |key| key.request_header_version(version));
    header.encode(&mut bytes, header_version).unwrap();
    framed(&[&bytes, body].concat())
}

fn produce(version: i16, acks: i16, transaction: Option<StrBytes>) -> Vec<u8> {
    let (message, mut body) = (ProduceRequest::default().with_acks(acks), Vec::new());
    message.with_transactional_id(transaction.map(Into::into)).encode(&mut body, version).unwrap();
    request(PRODUCE, version, &body)
}

/// One that awaits `count` responses.
fn asked(key: i16, version: i16, count: usize) -> Exchange {
    let frame = if key == PRODUCE { produce(version, 1, None) } else { request(key, version, b"") };
    let mut exchange = Exchange::new(Role::Carry);
    (0..count).for_each(|_| _ = exchange.request(&frame, &Ports).unwrap());
    exchange
}

fn sample(key: i16, version: i16, seed: u64) -> [Vec<u8>; 2] {
    let sampler = |rewritten| Sampler { rng: Rng::with_seed(seed), version, rewritten };
    [false, true].map(|rewritten| sampler(rewritten).response(key))
}

fn every_version() -> impl Iterator<Item = (i16, i16)> {
    REWRITTEN.into_iter().flat_map(|key| {
        let known = ApiKey::try_from(key).unwrap().valid_versions();
        (known.min..=known.max).map(move |version| (key, version))
    })
}

fn assert_rewritten(key: i16, version: i16, sample: impl Fn(u64) -> [Vec<u8>; 2]) {
    for seed in 0..40 {
        let ([a, expected_a], [b, expected_b]) = (sample(seed), sample(seed + 1000));
        let mut exchange = asked(key, version, 2);
        let judge = |bytes: &[u8]| exchange.response(bytes, &Ports);
        let out = carry(&mut Rng::with_seed(seed), &[a, b].concat(), judge);
        assert!(out == Ok([expected_a, expected_b].concat()), "API {key} v{version}, seed {seed}");
        assert_eq!(exchange.in_flight(), 0);
    }
}

#[test]
fn every_version_has_its_addresses_changed_and_nothing_else() {
    for (key, version) in every_version() {
        assert_rewritten(key, version, |seed| sample(key, version, seed));
    }
}

/// The crate has only version 1. The others differ from it in a lock timeout, if at all.
#[test]
fn so_have_the_share_versions_that_the_crate_lacks() {
    for (key, version, removed, added) in [
        (SHARE_FETCH, 0, 4, 0),
        (SHARE_FETCH, 2, 0, 0),
        (SHARE_ACKNOWLEDGE, 0, 0, 0),
        (SHARE_ACKNOWLEDGE, 2, 0, 4),
    ] {
        let convert = |mut frame: Vec<u8>| {
            let mut at = cursor::Cursor::new(&frame);
            at.flexible = true;
            at.take(8).and_then(|_| at.skip_tags()).and_then(|()| at.take(6)).unwrap();
            at.string().unwrap();
            let timeout = at.position();
            frame.splice(timeout..timeout + removed, vec![0x7f; added]);
            framed(&frame[4..])
        };
        assert_rewritten(key, version, |seed| sample(key, 1, seed).map(convert));
    }
}

#[test]
fn a_damaged_response_is_refused_or_stays_one_whole_frame() {
    let (mut rng, mut refused) = (Rng::with_seed(1), 0);
    for (key, version) in every_version() {
        for seed in 0..40 {
            let [mut frame, _] = sample(key, version, seed);
            for _ in 0..3 {
                let at = rng.usize(8..frame.len());
                frame[at] = rng.u8(..);
            }
            let mut exchange = asked(key, version, 1);
            match carry(&mut rng, &frame, |bytes| exchange.response(bytes, &Ports)) {
                Ok(out) => assert_eq!(out, framed(&out[4..])),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 0);
}

#[test]
fn api_versions_offers_only_what_can_be_carried() {
    let offered =
        [(0, 0, 14), (1, 4, 18), (3, 14, 15), (18, 0, 6), (52, 0, 2), (88, 0, 9), (95, 0, 0)];
    let expected = [(0, 0, 13), (1, 4, 15), (18, 0, 5), (88, 0, 9)];
    // Version 5 is laid out as 4 is, and error 35 as 0.
    for (version, layout, error) in (0..=5).map(|it| (it, it.min(4), 0)).chain([(4, 0, 35)]) {
        let response = |apis: &[(i16, i16, i16)]| {
            let apis = apis.iter().map(|&(key, min, max)| {
                let api = api_versions_response::ApiVersion::default().with_api_key(key);
                api.with_min_version(min).with_max_version(max)
            });
            let message = ApiVersionsResponse::default().with_api_keys(apis.collect());
            let mut bytes = CORRELATION.to_be_bytes().to_vec();
            message.with_error_code(error).encode(&mut bytes, layout).unwrap();
            framed(&bytes)
        };
        let mut exchange = asked(API_VERSIONS, version, 1);
        let judge = |bytes: &[u8]| exchange.response(bytes, &Ports);
        let out = carry(&mut Rng::with_seed(version as u64), &response(&offered), judge);
        assert_eq!(out, Ok(response(&expected)), "v{version}");
    }
}

#[test]
fn an_api_versions_request_that_is_too_new_is_made_so_for_the_broker_too() {
    for (role, version, sent) in [
        (Role::Carry, 5, 5),
        (Role::Carry, 6, i16::MAX),
        (Role::StandIn, 5, i16::MAX),
        (Role::Watch, 6, 6),
    ] {
        let (mut exchange, frame) = (Exchange::new(role), request(API_VERSIONS, version, b"body"));
        let out = carry(&mut Rng::with_seed(1), &frame, |bytes| exchange.request(bytes, &Ports));
        let mut out = Bytes::from(out.unwrap()).split_off(4);
        assert_eq!(RequestHeader::decode(&mut out, 2).unwrap().request_api_version, sent);
        assert_eq!(out, "body");
    }
}

#[test]
fn a_produce_request_awaits_a_response_unless_acks_is_zero() {
    let mut rng = Rng::with_seed(1);
    for version in 3..=13 {
        let frames =
            [(0, None), (-1, Some("t".repeat(200).into())), (0, Some("t".into())), (1, None)];
        let input = frames.map(|(acks, transaction)| produce(version, acks, transaction)).concat();
        let mut exchange = Exchange::new(Role::Carry);
        assert_eq!(carry(&mut rng, &input, |bytes| exchange.request(bytes, &Ports)), Ok(input));
        assert_eq!(exchange.in_flight(), 2, "v{version}");
    }
}

#[test]
fn the_bare_tokens_of_sasl_version_0_pass_and_rewriting_goes_on_after_them() {
    let mut rng = Rng::with_seed(1);
    for (mechanism, rounds) in [("PLAIN", 1), ("SCRAM-SHA-256", 2)] {
        let body = [&[0, mechanism.len() as u8], mechanism.as_bytes()].concat();
        let tokens = framed(b"n,,n=app").repeat(rounds);
        let input = [request(SASL_HANDSHAKE, 0, &body), tokens, request(METADATA, 1, b"")].concat();
        let mut exchange = Exchange::new(Role::Carry);
        assert_eq!(carry(&mut rng, &input, |bytes| exchange.request(bytes, &Ports)), Ok(input));

        let consent = answer(0, SaslHandshakeResponse::default(), 0);
        let opening = [consent, framed(b"").repeat(rounds)].concat();
        let [input, expected] = sample(METADATA, 1, 3).map(|it| [&opening[..], &it].concat());
        assert_eq!(carry(&mut rng, &input, |bytes| exchange.response(bytes, &Ports)), Ok(expected));
    }
}

#[test]
fn what_cannot_be_followed_is_refused_with_its_reason() {
    let judge = |frame: &[u8]| Exchange::new(Role::Carry).request(frame, &Ports).unwrap_err();
    assert_eq!(judge(&request(FETCH, 16, b"")), Fault::NotOffered { key: FETCH, version: 16 });
    assert_eq!(judge(&request(95, 0, b"")), Fault::NotOffered { key: 95, version: 0 });
    assert_eq!(judge(&request(SASL_HANDSHAKE, 0, b"\0\x06GSSAPI")), Fault::OldSasl);
    assert_eq!(judge(&framed(b"\0\x03")), Fault::Truncated);
    assert_eq!(judge(b"\x16\x03\x01\x02"), Fault::Tls);
    assert!(matches!(judge(b"GET / HTTP/1.1"), Fault::Oversized { .. }));

    let judge = |key, frame: &[u8]| asked(key, 1, 1).response(frame, &Ports).unwrap_err();
    assert_eq!(judge(FETCH, &framed(b"\0\0\0\x01")), Fault::Unasked);
    assert!(matches!(judge(SHARE_FETCH, b"\x05\0\0\0\0\0\0\x4d"), Fault::Oversized { .. }));
}

fn answer(header_version: i16, message: impl Encodable, version: i16) -> Vec<u8> {
    let (header, mut bytes) = (ResponseHeader::default(), Vec::new());
    header.with_correlation_id(CORRELATION).encode(&mut bytes, header_version).unwrap();
    message.encode(&mut bytes, version).unwrap();
    framed(&bytes)
}

#[test]
fn a_fenced_broker_is_known_for_one() {
    let broker = |(node, fenced): (i32, bool)| {
        let broker = describe_cluster_response::DescribeClusterBroker::default();
        broker.with_broker_id(node.into()).with_is_fenced(fenced)
    };
    let brokers = [(1, false), (-1, true), (2, true), (3, false)].map(broker).into();
    let frame = answer(1, DescribeClusterResponse::default().with_brokers(brokers), 2);

    let found =
        addresses::Mentions::read(DESCRIBE_CLUSTER, 2, &mut cursor::Cursor::new(&frame[8..]));

    let found = Vec::from_iter(found.unwrap().brokers.iter().map(|it| (it.node, it.fenced)));
    assert_eq!(found, [(1, false), (2, true), (3, false)]);
}

#[test]
fn a_response_may_name_only_so_many_brokers() {
    let judge = |count| {
        let brokers = vec![metadata_response::MetadataResponseBroker::default(); count];
        let frame = answer(0, MetadataResponse::default().with_brokers(brokers), 0);
        asked(METADATA, 0, 1).response(&frame, &Ports).err()
    };
    assert_eq!(judge(addresses::MOST_MENTIONS), None);
    assert_eq!(judge(addresses::MOST_MENTIONS + 1), Some(Fault::TooManyBrokers));
}

#[test]
fn after_a_refused_old_handshake_nothing_passes_for_a_token() {
    let refusal = answer(0, SaslHandshakeResponse::default().with_error_code(33), 0);
    let handshake = request(SASL_HANDSHAKE, 0, b"\0\x0dSCRAM-SHA-256");
    let mut exchange = Exchange::new(Role::Carry);
    for frame in [handshake, request(METADATA, 0, b"")] {
        exchange.request(&frame, &Ports).unwrap();
    }

    exchange.response(&refusal, &Ports).unwrap();

    assert!(!exchange.expects_bare_token());
    let metadata = answer(0, MetadataResponse::default(), 0);
    assert_eq!(exchange.response(&metadata, &Ports), Err(Fault::Unasked));
}
