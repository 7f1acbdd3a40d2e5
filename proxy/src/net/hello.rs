//! Reads the server name and ALPN list from a TLS ClientHello, and leaves the hello to be read.

use std::ops::Range;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Cause, Failure};

pub(crate) const RECORD_HEADER: usize = 5;
pub(crate) const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: usize = 0;
const ALPN: usize = 16;

/// Envoy's limit too. A hello with post-quantum key shares takes 2 KiB.
const LARGEST_HELLO: usize = 16 * 1024;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Hello {
    /// As it was on the wire, which need not be a DNS name.
    pub server_name: Option<Vec<u8>>,
    pub protocols: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Tls(Hello),
    NotTls,
    NeedMore,
}

/// `None` if the caller does not speak TLS. What is read is kept in `seen`, to be given back to
/// the socket even if the wait is cut short.
pub(crate) async fn read(
    socket: &mut (impl AsyncRead + Unpin),
    seen: &mut Vec<u8>,
) -> Result<Option<Hello>, Failure> {
    loop {
        match judge(seen) {
            Verdict::Tls(hello) => return Ok(Some(hello)),
            Verdict::NotTls => return Ok(None),
            Verdict::NeedMore if seen.len() >= LARGEST_HELLO => {
                return Err(Failure::new(Cause::CallerTls, "the ClientHello is over 16 KiB"));
            }
            Verdict::NeedMore => {}
        }
        seen.reserve(2048);
        let room = LARGEST_HELLO - seen.len();
        match socket.read_buf(&mut bytes::BufMut::limit(&mut *seen, room)).await {
            Ok(0) => {
                return Err(Failure::new(Cause::CallerClosed, "closed before its first message"));
            }
            Ok(_) => {}
            Err(error) => return Err(Failure::from_error(Cause::CallerClosed, &error)),
        }
    }
}

fn judge(mut records: &[u8]) -> Verdict {
    let mut message = Vec::new();
    loop {
        match records {
            [] | [HANDSHAKE_RECORD] | [HANDSHAKE_RECORD, 3, ..] => {}
            _ => return Verdict::NotTls,
        }
        let mut record = Cursor::new(records);
        match record.take(3).and_then(|_| record.vector(2)) {
            None => return Verdict::NeedMore,
            Some([]) => return Verdict::NotTls,
            Some(fragment) => message.extend_from_slice(fragment),
        }
        records = record.rest;

        let mut handshake = Cursor::new(&message);
        if handshake.take(1) != Some(&[CLIENT_HELLO]) {
            return Verdict::NotTls;
        }
        if let Some(body) = handshake.vector(3) {
            return parse(body).map_or(Verdict::NotTls, Verdict::Tls);
        }
    }
}

fn parse(body: &[u8]) -> Option<Hello> {
    let mut body = Cursor::new(body);
    body.skip_to_extensions()?;
    let mut hello = Hello::default();
    if body.rest.is_empty() {
        return Some(hello);
    }
    let mut extensions = Cursor::new(body.vector(2)?);
    while !extensions.rest.is_empty() {
        match (extensions.number(2)?, extensions.vector(2)?) {
            // An origin might read the other of two names.
            (SERVER_NAME, _) if hello.server_name.is_some() => return None,
            (SERVER_NAME, data) => hello.server_name = Some(only_host_name(data)?.to_vec()),
            (ALPN, data) => {
                let mut list = Cursor::new(Cursor::new(data).vector(2)?);
                while !list.rest.is_empty() {
                    hello.protocols.push(list.vector(1)?.to_vec());
                }
            }
            _ => {}
        }
    }
    Some(hello)
}

/// Where the server name is in a handshake message, if that is a ClientHello with one. The
/// message may be cut short after the name, as it is when its PSK binders are computed.
pub(crate) fn server_name_range(message: &[u8]) -> Option<Range<usize>> {
    let mut cursor = Cursor::new(message.strip_prefix(&[CLIENT_HELLO])?);
    cursor.take(3)?;
    cursor.skip_to_extensions()?;
    cursor.take(2)?;
    loop {
        if let (SERVER_NAME, data) = (cursor.number(2)?, cursor.vector(2)?) {
            let end = message.len() - cursor.rest.len();
            return Some(end - only_host_name(data)?.len()..end);
        }
    }
}

/// The name in a `server_name` extension that holds exactly one, at its end.
fn only_host_name(extension: &[u8]) -> Option<&[u8]> {
    let mut extension = Cursor::new(extension);
    let mut list = Cursor::new(extension.vector(2)?);
    let (kind, name) = (list.number(1)?, list.vector(2)?);
    let alone = extension.rest.is_empty() && list.rest.is_empty();
    (kind == 0 && alone && !name.is_empty()).then_some(name)
}

struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    fn new(rest: &'a [u8]) -> Self {
        Self { rest }
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their own length, which takes `width` bytes.
    fn vector(&mut self, width: usize) -> Option<&'a [u8]> {
        let len = self.number(width)?;
        self.take(len)
    }

    /// Passes the version, random, session id, cipher suites and compression methods.
    fn skip_to_extensions(&mut self) -> Option<()> {
        self.take(2 + 32)?;
        [1, 2, 1].into_iter().try_for_each(|width| self.vector(width).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(width: usize, data: &[u8]) -> Vec<u8> {
        [&data.len().to_be_bytes()[8 - width..], data].concat()
    }

    fn message(names: &[&str]) -> Vec<u8> {
        let protocols = [vector(1, b"h2"), vector(1, b"kuma")].concat();
        let mut extensions = [&[0, 16][..], &vector(2, &vector(2, &protocols))].concat();
        for name in names {
            let entry = [&[0][..], &vector(2, name.as_bytes())].concat();
            extensions.extend([&[0, 0][..], &vector(2, &vector(2, &entry))].concat());
        }
        let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &vector(2, &extensions)].concat();
        [&[1][..], &vector(3, &body)].concat()
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        message.chunks(size).flat_map(|part| [&[22, 3, 1][..], &vector(2, part)].concat()).collect()
    }

    #[test]
    fn a_hello_is_understood_however_it_is_split_and_not_before_it_is_whole() {
        let message = message(&["web{mesh=a}"]);
        assert_eq!(&message[server_name_range(&message).unwrap()], b"web{mesh=a}");
        for size in [1, 3, 50, 1000] {
            let wire = records(&message, size);
            let hello = Hello {
                server_name: Some(b"web{mesh=a}".to_vec()),
                protocols: vec![b"h2".to_vec(), b"kuma".to_vec()],
            };
            assert_eq!(judge(&wire), Verdict::Tls(hello));
            assert!((0..wire.len()).all(|len| judge(&wire[..len]) == Verdict::NeedMore));
        }
    }

    #[tokio::test]
    async fn a_hello_may_take_16_kib_on_the_wire() {
        let overhead = records(&message(&["a"]), 1 << 15).len() - 1;
        for (length, is_read) in [(16 << 10, true), ((16 << 10) + 1, false)] {
            let wire = records(&message(&[&"a".repeat(length - overhead)]), 1 << 15);
            match read(&mut &wire[..], &mut Vec::new()).await {
                Ok(hello) => assert!(is_read && hello.is_some()),
                Err(failure) => assert!(!is_read && failure.detail().contains("over 16 KiB")),
            }
        }
    }

    #[test]
    fn plaintext_is_known_by_its_first_byte() {
        assert_eq!(judge(b"G"), Verdict::NotTls);
    }

    #[test]
    fn a_hello_with_two_names_matches_neither() {
        assert_eq!(judge(&records(&message(&["a.test", "b.test"]), 1000)), Verdict::NotTls);
    }

    #[test]
    fn the_name_that_routes_is_the_one_that_the_alias_edits_however_the_hello_is_damaged() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut message = message(&["api.test"]);
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..message.len());
                message[at] = rng.u8(..24);
            }
            let range = server_name_range(&message);
            if let Verdict::Tls(Hello { server_name: Some(name), .. }) =
                judge(&records(&message, 1000))
            {
                assert_eq!(name, message[range.unwrap()]);
            }
        }
    }
}
