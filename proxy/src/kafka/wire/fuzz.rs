//! Properties of any conversation, and the stand-ins for sockets that the tests share.

use std::time::Duration;

use bytes::BufMut;
use fastrand::Rng;

use super::{Broker, Exchange, Fault, Framer, Observer, Readdress, Role, Verdict};

/// Each turn is a byte whose lowest bit is set for the broker, two bytes of length, and a frame
/// without its prefix. So a mutation seldom loses all the frames after it.
pub(crate) fn conversation(input: &[u8]) {
    for role in [Role::Watch, Role::Carry, Role::StandIn] {
        let (mut whole, mut pieces) = (Exchange::new(role), Exchange::new(role));
        let (mut rest, mut rng) = (input, Rng::with_seed(input.len() as u64));
        while let Some(&[side, high, low]) = rest.split_off(..3) {
            let length = usize::from(u16::from_be_bytes([high, low])).min(rest.len());
            let frame = framed(rest.split_off(..length).unwrap_or_default());
            let judge = |exchange: &mut Exchange, bytes: &[u8]| match side & 1 {
                0 => exchange.request(bytes, &Ports),
                _ => exchange.response(bytes, &Ports),
            };
            let expected = judge(&mut whole, &frame).map(|verdict| outcome(&frame, verdict));
            let carried = carry(&mut rng, &frame, |bytes| judge(&mut pieces, bytes));
            assert_eq!(carried, expected, "a split changes the outcome");
            let Ok(carried) = carried else { break };
            assert_eq!(carried, framed(carried.split_at(4).1), "the prefix is wrong");
            assert!(role != Role::Watch || carried == frame, "a watched frame has changed");
            assert_eq!(whole.in_flight(), pieces.in_flight());
        }
    }
    // With any prefix.
    let _passed_or_not = Exchange::new(Role::Carry).request(input, &Ports);
}

fn outcome(frame: &[u8], verdict: Verdict) -> Vec<u8> {
    match verdict {
        Verdict::Need(_) => Vec::new(),
        Verdict::Pass { length } => frame.split_at(length).0.to_vec(),
        Verdict::Replace { replaced, start, .. } => [&start, frame.split_at(replaced).1].concat(),
    }
}

pub(super) fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

/// Reads and writes in pieces of random sizes, as sockets do.
pub(super) fn carry(
    rng: &mut Rng,
    mut input: &[u8],
    mut judge: impl FnMut(&[u8]) -> Result<Verdict, Fault>,
) -> Result<Vec<u8>, Fault> {
    let (mut framer, mut out) = (Framer::default(), Vec::new());
    let most = rng.choice([1, 7, 300, 100_000]).unwrap_or(1);
    loop {
        let before = out.len();
        framer.release(&mut (&mut out).limit(rng.usize(1..=most)), &mut judge)?;
        if out.len() > before {
            continue;
        }
        if input.is_empty() {
            return Ok(out);
        }
        let piece;
        (piece, input) = input.split_at(rng.usize(1..=most).min(input.len()));
        if piece.len() <= framer.opaque() && rng.bool() {
            framer.skip(piece.len());
            out.extend(piece);
        } else {
            out.extend(piece.split_at(framer.admit(piece, &mut judge)?).0);
        }
    }
}

pub(super) struct Ports;

impl Observer for Ports {
    fn requested(&self, _: i16) {}

    fn answered(&self, _: i16, _: Duration) {}

    fn readdress(&self, brokers: &[Broker<'_>]) -> Vec<Readdress> {
        brokers.iter().map(|broker| advertised(broker.node)).collect()
    }
}

/// Node 8 keeps its own address.
pub(super) fn advertised(node: i32) -> Readdress {
    (node != 8).then(|| ("p".repeat(node.rem_euclid(8) as usize * 30 + 1), (node as u16) ^ 0x4000))
}
