//! The start of a PostgreSQL session in which the server has TLS and the client has none.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::explain;
use crate::{
    net::{Broken, Cause, Failure},
    tls::Stream,
    upstream::SSL_REQUEST,
};

const GSSENC_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30];

/// The server's own limit on a startup packet. What it sends before a login is far shorter.
const MOST_BYTES: usize = 10_004;

/// How `AuthenticationSASL` starts, after its length.
const SASL: [u8; 4] = [0, 0, 0, 10];

const READ_SIZE: usize = 1024;

/// Passes the caller's startup packet on, and leaves the server's answer to be relayed. Returns how
/// many bytes it has sent to the origin.
pub(super) async fn introduce(caller: &mut Stream, origin: &mut Stream) -> Result<u64, Failure> {
    let mut answer = Vec::new();
    let startup = tokio::select! {
        biased;
        startup = startup(caller) => startup?,
        // The server has given up waiting, and the relay passes that on.
        heard = receive(origin, &mut answer) => {
            heard.map_err(|error| explain(Broken::Origin(error)))?;
            None
        }
    };
    let Some(startup) = startup else {
        origin.unread(answer);
        return Ok(0);
    };
    let exchange = async {
        origin.write_all(&startup).await?;
        origin.flush().await?;
        while !withhold_channel_binding(&mut answer) && receive(origin, &mut answer).await? {}
        Ok(())
    };
    exchange.await.map_err(|error| explain(Broken::Origin(error)))?;
    origin.unread(answer);
    Ok(startup.len() as u64)
}

/// Declines each request for encryption, which the server would take as a fault inside TLS.
/// `None` if the caller leaves first, as a port check does.
async fn startup(caller: &mut Stream) -> Result<Option<Vec<u8>>, Failure> {
    let gone = |error| explain(Broken::Caller(error));
    let (mut received, mut declined) = (Vec::new(), Vec::new());
    loop {
        let Some(length) = packet_length(&received)? else {
            if receive(caller, &mut received).await.map_err(gone)? {
                continue;
            } else if declined.is_empty() {
                return Ok(None);
            }
            let detail = "the caller insists on TLS, but the proxy adds that; \
                          connect with sslmode=disable or prefer";
            return Err(Failure::new(Cause::DoubleTls, detail));
        };
        let packet = Vec::from_iter(received.drain(..length));
        if packet != SSL_REQUEST && packet != GSSENC_REQUEST {
            caller.unread(received);
            return Ok(Some(packet));
        } else if declined.contains(&packet) {
            return Err(not_postgres());
        }
        declined.push(packet);
        caller.write_all(b"N").await.map_err(gone)?;
        caller.flush().await.map_err(gone)?;
    }
}

/// False at the end of the stream.
async fn receive(stream: &mut Stream, received: &mut Vec<u8>) -> io::Result<bool> {
    received.reserve(READ_SIZE);
    Ok(stream.read_buf(received).await? > 0)
}

/// Of the first packet, once it is whole.
fn packet_length(received: &[u8]) -> Result<Option<usize>, Failure> {
    match received.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
        Some(length @ 8..=MOST_BYTES) => Ok(Some(length).filter(|it| *it <= received.len())),
        Some(_) => Err(not_postgres()),
        None => Ok(None),
    }
}

fn not_postgres() -> Failure {
    Failure::new(Cause::BadRequest, "the caller does not speak PostgreSQL's protocol")
}

/// Takes the `-PLUS` mechanisms out of the server's offer. A client cannot bind to TLS that it does
/// not have, and libpq gives up if it is asked to. Returns false if more of `answer` is needed.
fn withhold_channel_binding(answer: &mut Vec<u8>) -> bool {
    let mut start = 0;
    loop {
        let Some(&[kind, a, b, c, d]) = answer.get(start..start + 5) else { return false };
        let end = (start + 1).saturating_add(u32::from_be_bytes([a, b, c, d]) as usize);
        if !(start + 5..=MOST_BYTES).contains(&end) {
            return true;
        }
        let Some(body) = answer.get(start + 5..end) else { return false };
        match (kind, body.strip_prefix(&SASL)) {
            // `NegotiateProtocolVersion` and notices may come first.
            (b'v' | b'N', _) => start = end,
            (b'R', Some(names)) => {
                let names = names.split_inclusive(|byte| *byte == 0);
                let kept =
                    Vec::from_iter(names.filter(|name| !name.ends_with(b"-PLUS\0"))).concat();
                let length = (8 + kept.len() as u32).to_be_bytes();
                answer.splice(start + 1..end, length.into_iter().chain(SASL).chain(kept));
                return true;
            }
            _ => return true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: u8, body: &[u8]) -> Vec<u8> {
        [&[kind][..], &(4 + body.len() as u32).to_be_bytes(), body].concat()
    }

    #[test]
    fn only_the_offer_of_channel_binding_goes_however_the_answer_is_split() {
        let plain = message(b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0");
        let cases = [
            (message(b'R', b"\0\0\0\x0aSCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0"), Some(&plain)),
            (plain.clone(), None),
            (message(b'R', &[0; 4]), None),
            (message(b'E', b"SFATAL\0MSCRAM-SHA-256-PLUS\0\0"), None),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (sent, changed) in cases.iter().cycle().take(200) {
            let before = message(b'v', &[0, 3, 0, 0, 0, 0, 0, 0]).repeat(random.usize(..3));
            let after = Vec::from_iter((0..random.usize(..40)).map(|_| random.u8(..)));
            let whole = [&before[..], sent, &after].concat();
            let (mut pieces, mut answer) = (whole.chunks(random.usize(1..30)), Vec::new());
            while !withhold_channel_binding(&mut answer) {
                answer.extend(pieces.next().unwrap());
            }
            answer.extend(pieces.flatten());
            assert_eq!(answer, [&before[..], changed.unwrap_or(sent), &after].concat());
        }
    }

    #[test]
    fn no_answer_is_held_past_the_limit() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let mut answer = message(b'N', b"a").repeat(random.usize(..2000));
            answer.extend((0..MOST_BYTES + 5).filter_map(|_| random.choice(*b"\0\0\0\x05\x0aRNv")));
            assert!(withhold_channel_binding(&mut answer));
        }
    }
}
