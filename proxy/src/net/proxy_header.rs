//! Parses the header of HAProxy's PROXY protocol, in both versions. It does no I/O.
//!
//! Only the source is kept. The destination is the balancer's own door, which says nothing of where
//! a caller wants to go.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Cause, Failure, socket::canonical};

const TEXT_SIGNATURE: &[u8] = b"PROXY ";
const BINARY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// The specification's limit, with the line's end.
const LONGEST_LINE: usize = 107;

/// Of what follows the 16 fixed bytes. The format allows 64 KiB, and balancers add a few hundred.
const LONGEST_BLOCK: usize = 16 * 1024;

#[derive(Debug, PartialEq)]
pub(crate) struct Header {
    /// `None` if the balancer speaks for itself, or its client has no IP address.
    pub source: Option<SocketAddr>,
    pub length: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the connection does not start with a PROXY header")]
    Absent,
    #[error("the PROXY header is malformed")]
    Malformed,
    #[error("the PROXY header is too long")]
    TooLong,
}

pub(crate) fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(TEXT_SIGNATURE) || bytes.starts_with(BINARY_SIGNATURE)
}

/// Whether more bytes could complete a signature.
pub(crate) fn is_part_of_signature(bytes: &[u8]) -> bool {
    !has_signature(bytes)
        && (TEXT_SIGNATURE.starts_with(bytes) || BINARY_SIGNATURE.starts_with(bytes))
}

/// For a header that comes where none is due.
pub(crate) fn unbelieved() -> Failure {
    let detail = "a PROXY header is believed only once, and only from --proxy-protocol-from";
    Failure::new(Cause::ProxyProtocol, detail)
}

/// `None` if more must be read.
pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Header>, Fault> {
    if bytes.starts_with(TEXT_SIGNATURE) {
        text(bytes)
    } else if let Some(rest) = bytes.strip_prefix(BINARY_SIGNATURE) {
        binary(rest)
    } else if is_part_of_signature(bytes) {
        Ok(None)
    } else {
        Err(Fault::Absent)
    }
}

fn text(bytes: &[u8]) -> Result<Option<Header>, Fault> {
    let mut lines = bytes.get(..LONGEST_LINE).unwrap_or(bytes).split_inclusive(|it| *it == b'\n');
    let Some(line) = lines.next().filter(|line| line.ends_with(b"\n")) else {
        return if bytes.len() < LONGEST_LINE { Ok(None) } else { Err(Fault::TooLong) };
    };
    let words = String::from_utf8_lossy(line.strip_suffix(b"\r\n").ok_or(Fault::Malformed)?);
    let source = match *Vec::from_iter(words.split(' ').skip(1)) {
        ["UNKNOWN", ..] => None,
        [family, from, to, from_port, to_port] => {
            let source = address(family, to, to_port).and(address(family, from, from_port));
            Some(source.ok_or(Fault::Malformed)?)
        }
        _ => return Err(Fault::Malformed),
    };
    Ok(Some(Header { source, length: line.len() }))
}

fn address(family: &str, ip: &str, port: &str) -> Option<SocketAddr> {
    let ip: IpAddr = match family {
        "TCP4" => ip.parse::<Ipv4Addr>().ok()?.into(),
        "TCP6" => ip.parse::<Ipv6Addr>().ok()?.into(),
        _ => return None,
    };
    // No sign, and no leading zero.
    let port = port.parse::<u16>().ok().filter(|number| number.to_string() == port)?;
    Some(canonical((ip, port).into()))
}

/// `bytes` follow the signature.
fn binary(bytes: &[u8]) -> Result<Option<Header>, Fault> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    let Some((&[command, transport, high, low], rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    let size = usize::from(u16::from_be_bytes([high, low]));
    if size > LONGEST_BLOCK {
        return Err(Fault::TooLong);
    }
    let Some(block) = rest.get(..size) else { return Ok(None) };
    // The TLVs after the addresses are passed over.
    let source = match (command, transport >> 4, transport & 0xf) {
        (PROXY, 1, 1) => Some(packed_source::<4>(block).ok_or(Fault::Malformed)?),
        (PROXY, 2, 1) => Some(packed_source::<16>(block).ok_or(Fault::Malformed)?),
        (LOCAL, ..) | (PROXY, 0..=3, 0..=2) => None,
        _ => return Err(Fault::Malformed),
    };
    Ok(Some(Header { source, length: BINARY_SIGNATURE.len() + 4 + size }))
}

/// Both addresses come first, and then both ports.
fn packed_source<const N: usize>(block: &[u8]) -> Option<SocketAddr>
where
    IpAddr: From<[u8; N]>,
{
    let (ip, rest) = block.split_first_chunk::<N>()?;
    let &[high, low, _, _] = rest.get(N..)?.first_chunk()?;
    Some(canonical(SocketAddr::new((*ip).into(), u16::from_be_bytes([high, low]))))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn packed(command: u8, transport: u8, block: &[u8]) -> Vec<u8> {
        let size = (block.len() as u16).to_be_bytes();
        [BINARY_SIGNATURE, &[command, transport], &size, block].concat()
    }

    fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
        (0..rng.usize(..most)).map(|_| rng.u8(..)).collect()
    }

    /// A sound header, and its source.
    fn sample(rng: &mut Rng) -> (Vec<u8>, SocketAddr) {
        let (port, ipv4) = (rng.u16(..), Ipv4Addr::from(rng.u32(..)));
        let ipv6 = if rng.bool() { ipv4.to_ipv6_mapped() } else { rng.u128(..).into() };
        let rest = [&port.to_be_bytes()[..], &[0, 80], &noise(rng, 200)].concat();
        let (bytes, ip) = match rng.u8(..4) {
            0 => (format!("PROXY TCP4 {ipv4} 10.0.0.1 {port} 80\r\n").into(), ipv4.into()),
            1 => (format!("PROXY TCP6 {ipv6} ::1 {port} 80\r\n").into(), ipv6.to_canonical()),
            2 => (packed(0x21, 0x11, &[&ipv4.octets()[..], &[9; 4], &rest].concat()), ipv4.into()),
            _ => {
                let block = [&ipv6.octets()[..], &[9; 16], &rest].concat();
                (packed(0x21, 0x21, &block), ipv6.to_canonical())
            }
        };
        (bytes, SocketAddr::new(ip, port))
    }

    #[test]
    fn a_header_is_awaited_to_its_last_byte_and_takes_none_of_what_follows() {
        let mut rng = Rng::with_seed(10);
        for _ in 0..500 {
            let (bytes, source) = sample(&mut rng);
            assert!((0..bytes.len()).all(|end| parse(&bytes[..end]) == Ok(None)), "{bytes:?}");
            let header = Header { source: Some(source), length: bytes.len() };
            assert_eq!(parse(&[bytes, noise(&mut rng, 200)].concat()), Ok(Some(header)));
        }
    }

    #[test]
    fn the_verdict_on_a_damaged_header_does_not_depend_on_how_it_is_split() {
        let mut rng = Rng::with_seed(11);
        for _ in 0..2000 {
            let (mut bytes, _) = sample(&mut rng);
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            bytes.extend(noise(&mut rng, 100));
            let mut verdicts = (0..=bytes.len()).map(|end| parse(&bytes[..end]));
            assert_eq!(verdicts.find(|it| *it != Ok(None)).unwrap_or(Ok(None)), parse(&bytes));
        }
    }

    #[test]
    fn a_header_may_name_no_source() {
        for bytes in [
            b"PROXY UNKNOWN\r\n".into(),
            b"PROXY UNKNOWN ::1 \xff 1\r\n".into(),
            format!("PROXY UNKNOWN {}\r\n", "f".repeat(91)).into(),
            packed(0x20, 0, &[]),
            packed(0x20, 0, &[1; LONGEST_BLOCK]),
            packed(0x20, 0x11, &[1; 12]),
            packed(0x21, 0, &[]),
            packed(0x21, 0x31, &[1; 216]),
        ] {
            assert_eq!(parse(&bytes), Ok(Some(Header { source: None, length: bytes.len() })));
        }
    }

    #[test]
    fn what_the_specification_forbids_is_refused() {
        let line = |rest: &str| format!("PROXY {rest}").into_bytes();
        for (bytes, fault) in [
            (b"POST / HTTP/1.1\r\n".into(), Fault::Absent),
            (line("TCP4 1.2.3.4 1.2.3.4 1 2\n"), Fault::Malformed),
            (line("TCP4 1.2.3.04 1.2.3.4 1 2\r\n"), Fault::Malformed),
            (line("TCP4 1.2.3.4 1.2.3.4 01 2\r\n"), Fault::Malformed),
            (line("TCP4 1.2.3.4 1.2.3.4 1 65536\r\n"), Fault::Malformed),
            (line("TCP4 1.2.3.4  1.2.3.4 1 2\r\n"), Fault::Malformed),
            (line("TCP4 ::1 ::1 1 2\r\n"), Fault::Malformed),
            (line(&format!("UNKNOWN {}\r\n", "f".repeat(92))), Fault::TooLong),
            (packed(0x11, 0x11, &[1; 12]), Fault::Malformed),
            (packed(0x22, 0x11, &[1; 12]), Fault::Malformed),
            (packed(0x21, 0x41, &[1; 12]), Fault::Malformed),
            (packed(0x21, 0x11, &[1; 11]), Fault::Malformed),
            (packed(0x21, 0x11, &[1; LONGEST_BLOCK + 1])[..16].into(), Fault::TooLong),
        ] {
            assert_eq!(parse(&bytes), Err(fault), "{}", bytes.escape_ascii());
        }
    }
}
