//! Sends and accepts server names that are not DNS names, as two of Kuma's three formats are.
//!
//! rustls refuses such names. So it is shown an alias, a DNS name of the same length, while the
//! wire carries the real one. Both peers must hash and sign the same handshake bytes, so the real
//! name is put back wherever rustls feeds its transcript to a hash or a signature.
//!
//! This relies on rustls hashing from message boundaries, on the calling thread. Were that to
//! change, the two transcripts would differ and handshakes would fail rather than weaken.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::hash::{Context, Hash, HashAlgorithm, Output},
    pki_types::{DnsName, SubjectPublicKeyInfoDer},
    sign::{Signer, SigningKey},
};

use super::provider::sha256;
use crate::net::hello::{HANDSHAKE_RECORD, RECORD_HEADER, server_name_range};

const MESSAGE_HEADER: usize = 4;
const LONGEST_DNS_NAME: usize = 253;

/// A first hello, and a second after a HelloRetryRequest.
const MOST_HELLOS: usize = 2;

thread_local! {
    /// The alias of the handshake that rustls is working on at this moment.
    static CURRENT: RefCell<Option<Alias>> = const { RefCell::new(None) };
}

pub(super) struct Alias {
    real: Vec<u8>,
    shown: DnsName<'static>,
    side: Side,
}

enum Side {
    Client,
    /// Only the hellos that were edited here are restored. Otherwise an attacker could change the
    /// name in a second hello to the alias, and the transcript would not show it.
    Server {
        edited: Vec<Vec<u8>>,
    },
}

impl Alias {
    /// `None` if rustls takes the name as it is, or if no alias is that long.
    pub(super) fn for_sending(name: &[u8]) -> Option<Self> {
        Self::new(name, Side::Client)
    }

    pub(super) fn for_accepting(name: &[u8]) -> Option<Self> {
        Self::new(name, Side::Server { edited: Vec::new() })
    }

    fn new(real: &[u8], side: Side) -> Option<Self> {
        if real.len() > LONGEST_DNS_NAME || DnsName::try_from(real).is_ok() {
            return None;
        }
        // It follows from the name, because rustls resumes a session only under the same SNI.
        let digest = sha256(&[real]);
        let shown = digest.iter().cycle().take(real.len()).enumerate().map(|(at, byte)| {
            let ends_label = at % 60 == 59 && at + 1 < real.len();
            if ends_label { '.' } else { char::from(b'a' + byte % 26) }
        });
        let shown = DnsName::try_from(shown.collect::<String>()).ok()?;
        Some(Self { real: real.to_vec(), shown, side })
    }

    pub(super) fn shown(&self) -> DnsName<'static> {
        self.shown.clone()
    }

    /// Hides the real name in a record that a server has received.
    pub(super) fn edit_incoming(&mut self, record: &mut [u8]) {
        if let Side::Server { edited } = &mut self.side
            && edited.len() < MOST_HELLOS
            && let Some(hello) = rename(record, &self.real, self.shown.as_ref().as_bytes())
        {
            edited.push(hello.to_vec());
        }
    }

    /// Reveals the real name in whole records that a client is about to send.
    pub(super) fn edit_outgoing(&self, mut records: &mut [u8]) {
        while let (Side::Client, &mut [_, _, _, high, low, ..]) = (&self.side, &mut *records)
            && let len = RECORD_HEADER + usize::from(u16::from_be_bytes([high, low]))
            && let Some(record) = records.split_off_mut(..len)
        {
            rename(record, self.shown.as_ref().as_bytes(), &self.real);
        }
    }

    /// Runs a step of the handshake with the alias in force.
    pub(super) fn in_force<T>(alias: &mut Option<Self>, step: impl FnOnce() -> T) -> T {
        CURRENT.set(alias.take());
        let outcome = step();
        *alias = CURRENT.take();
        outcome
    }

    fn restore<'a>(&self, transcript: &'a [u8]) -> Cow<'a, [u8]> {
        let mut restored = Cow::Borrowed(transcript);
        let mut start = 0;
        while let Some(rest) = transcript.get(start..)
            && let Some(len) = message_len(rest)
        {
            // For its PSK binders, a hello is hashed without its end.
            let message = rest.get(..len).unwrap_or(rest);
            if let Some(name) = server_name_range(message)
                && message.get(name.clone()) == Some(self.shown.as_ref().as_bytes())
                && self.is_ours(message)
                && let Some(name) = restored.to_mut().get_mut(start + name.start..start + name.end)
            {
                name.copy_from_slice(&self.real);
            }
            start += len;
        }
        restored
    }

    fn is_ours(&self, hello: &[u8]) -> bool {
        match &self.side {
            Side::Client => true,
            Side::Server { edited } => edited.iter().any(|whole| whole.starts_with(hello)),
        }
    }
}

/// Swaps the name in a record that holds exactly one ClientHello, and returns that hello.
fn rename<'a>(record: &'a mut [u8], from: &[u8], to: &[u8]) -> Option<&'a [u8]> {
    let (&mut [HANDSHAKE_RECORD, ..], message) = record.split_at_mut_checked(RECORD_HEADER)? else {
        return None;
    };
    let range =
        server_name_range(message).filter(|_| message_len(message) == Some(message.len()))?;
    message.get_mut(range).filter(|name| *name == from)?.copy_from_slice(to);
    Some(message)
}

fn message_len(message: &[u8]) -> Option<usize> {
    let &[_, high, middle, low] = message.first_chunk()?;
    Some(MESSAGE_HEADER + u32::from_be_bytes([0, high, middle, low]) as usize)
}

/// A run of handshake messages as it was on the wire.
pub(super) fn as_on_the_wire(transcript: &[u8]) -> Cow<'_, [u8]> {
    CURRENT.with_borrow(|alias| match alias {
        Some(alias) => alias.restore(transcript),
        None => Cow::Borrowed(transcript),
    })
}

/// A cipher suite's hash, whose running form rustls uses for the transcript alone.
pub(super) struct TranscriptHash(pub &'static dyn Hash);

struct Transcript(Box<dyn Context>);

impl Hash for TranscriptHash {
    fn start(&self) -> Box<dyn Context> {
        Box::new(Transcript(self.0.start()))
    }

    fn hash(&self, data: &[u8]) -> Output {
        self.0.hash(data)
    }

    fn output_len(&self) -> usize {
        self.0.output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0.algorithm()
    }
}

impl Context for Transcript {
    fn update(&mut self, messages: &[u8]) {
        self.0.update(&as_on_the_wire(messages));
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(Self(self.0.fork()))
    }

    fn fork_finish(&self) -> Output {
        self.0.fork_finish()
    }

    fn finish(self: Box<Self>) -> Output {
        self.0.finish()
    }
}

/// A client's key. In TLS 1.2 it signs the transcript itself, rather than a hash of it.
#[derive(Debug)]
pub(super) struct TranscriptKey(pub Arc<dyn SigningKey>);

#[derive(Debug)]
struct TranscriptSigner(Box<dyn Signer>);

impl SigningKey for TranscriptKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(TranscriptSigner(self.0.choose_scheme(offered)?)))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.0.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl Signer for TranscriptSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        self.0.sign(&as_on_the_wire(message))
    }

    fn scheme(&self) -> SignatureScheme {
        self.0.scheme()
    }
}
