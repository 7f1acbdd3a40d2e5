//! HTTP/2 and gRPC: several requests in flight on each connection.

use std::{collections::VecDeque, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    BODY_BYTES, Meter, Stream,
    frames::{Connection, DATA, END_STREAM, Frame, HEADERS, PREFACE, header_blocks},
};

const STREAMS_PER_CONNECTION: usize = 10;

/// A gRPC message: not compressed, its length, then that many bytes.
const MESSAGE: [u8; 5 + BODY_BYTES] = {
    let mut message = [b'x'; 5 + BODY_BYTES];
    message[0] = 0;
    [message[1], message[2], message[3], message[4]] = (BODY_BYTES as u32).to_be_bytes();
    message
};

/// A request, and the shape of a successful answer.
pub(super) struct Call {
    headers: &'static [(&'static str, &'static str)],
    body: &'static [u8],
    answer_bytes: usize,
    trailers: bool,
}

pub(super) const GET: Call = Call {
    headers: &[
        (":method", "GET"),
        (":scheme", "http"),
        (":authority", "api.extsvc.mesh.local"),
        (":path", "/v1/items"),
        ("user-agent", "compare"),
        ("accept", "*/*"),
    ],
    body: &[],
    answer_bytes: BODY_BYTES,
    trailers: false,
};

/// The trailers are not decoded. A proxy that fails a call either sends no message or resets
/// the stream, so a whole message followed by trailers is the origin's success.
pub(super) const UNARY: Call = Call {
    headers: &[
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "api.extsvc.mesh.local"),
        (":path", "/items.v1.Items/Get"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
        ("user-agent", "compare"),
    ],
    body: &MESSAGE,
    answer_bytes: MESSAGE.len(),
    trailers: true,
};

pub(super) async fn call(mut stream: impl Stream, call: &Call, meter: &Meter) -> io::Result<()> {
    stream.write_all(PREFACE).await?;
    let mut connection = Connection::new();
    let [mut headers] = header_blocks([call.headers]);
    let mut in_flight: Vec<Answer> = Vec::new();
    let mut next_stream = 1;

    while meter.running() || !in_flight.is_empty() {
        while meter.running()
            && in_flight.len() < STREAMS_PER_CONNECTION
            && connection.reserve(call.body.len())
        {
            if call.body.is_empty() {
                headers.queue(&mut connection, END_STREAM, next_stream);
            } else {
                headers.queue(&mut connection, 0, next_stream);
                connection.queue(DATA, END_STREAM, next_stream, call.body);
            }
            in_flight.push(Answer { stream: next_stream, bytes: None });
            next_stream += 2;
        }
        let on_message = |frame: &Frame| {
            let answer = in_flight.iter_mut().find(|answer| answer.stream == frame.stream);
            answer
                .ok_or_else(|| io::Error::other("a frame on no open stream"))?
                .add(frame, call)?;
            if frame.ends_stream() {
                in_flight.retain(|answer| answer.stream != frame.stream);
                meter.add(1);
            }
            Ok(())
        };
        connection.turn(&mut stream, on_message).await?;
    }
    Ok(())
}

/// Serves unary gRPC calls.
pub(super) async fn answer(mut stream: impl Stream) -> io::Result<()> {
    stream.read_exact(&mut [0; PREFACE.len()]).await?;
    let mut connection = Connection::new();
    let [mut headers, mut trailers] = header_blocks([
        &[(":status", "200"), ("content-type", "application/grpc")],
        &[("grpc-status", "0")],
    ]);
    let mut waiting = VecDeque::new();
    loop {
        let on_message = |frame: &Frame| {
            waiting.extend(frame.ends_stream().then_some(frame.stream));
            Ok(())
        };
        connection.turn(&mut stream, on_message).await?;
        while let Some(id) = waiting.pop_front_if(|_| connection.reserve(MESSAGE.len())) {
            headers.queue(&mut connection, 0, id);
            connection.queue(DATA, 0, id, &MESSAGE);
            trailers.queue(&mut connection, END_STREAM, id);
        }
    }
}

struct Answer {
    stream: u32,
    /// The length of the body so far, once the headers have come.
    bytes: Option<usize>,
}

impl Answer {
    fn add(&mut self, frame: &Frame, call: &Call) -> io::Result<()> {
        /// `:status: 200` is in HPACK's static table, and every encoder sends it by index.
        const STATUS_200: u8 = 0x88;

        let bytes = match (frame.kind, self.bytes) {
            (HEADERS, None) if frame.payload.first() == Some(&STATUS_200) => 0,
            (HEADERS, Some(bytes)) => bytes,
            (_, Some(bytes)) => bytes + frame.payload.len(),
            (_, None) => return Err(io::Error::other("a response whose status is not 200")),
        };
        self.bytes = Some(bytes);
        let whole = bytes == call.answer_bytes && call.trailers == (frame.kind == HEADERS);
        if frame.ends_stream() && !whole {
            return Err(io::Error::other(format!("an incomplete response of {bytes} bytes")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn succeeds(call: &Call, frames: &[(u8, &[u8])]) -> bool {
        let mut answer = Answer { stream: 1, bytes: None };
        frames.iter().enumerate().all(|(index, &(kind, payload))| {
            let flags = if index + 1 == frames.len() { END_STREAM } else { 0 };
            answer.add(&Frame { kind, flags, stream: 1, payload }, call).is_ok()
        })
    }

    #[test]
    fn only_a_whole_answer_with_status_200_is_a_success() {
        let (ok, not_found, trailers) =
            ((HEADERS, &[0x88][..]), (HEADERS, &[0x8d][..]), (HEADERS, &[0xbe][..]));
        let (body, message) = ((DATA, &MESSAGE[5..]), (DATA, &MESSAGE[..]));

        assert!(succeeds(&GET, &[ok, body]));
        assert!(!succeeds(&GET, &[not_found, body]));
        assert!(!succeeds(&GET, &[ok, (DATA, b"short")]));
        assert!(succeeds(&UNARY, &[ok, message, trailers]));
        assert!(!succeeds(&UNARY, &[ok]), "a proxy's own gRPC error has trailers only");
        assert!(!succeeds(&UNARY, &[ok, message]));
    }
}
