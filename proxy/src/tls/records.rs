//! Follows the bounds of incoming TLS records, which rustls does not tell, to judge a close.

use std::{io, sync::Arc};

use rustls::{Error, OtherError};

use crate::net::{CloseNotify, hello::RECORD_HEADER};

#[derive(Default)]
pub(super) struct Records {
    /// How much of a header has passed.
    header: usize,
    /// What is left of the body. Inside a header, its last two bytes so far.
    body: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("the connection closed in the middle of a TLS record")]
struct CutRecord;

impl Records {
    pub(super) fn follow(&mut self, mut ciphertext: &[u8]) {
        while let Some((byte, rest)) = ciphertext.split_first() {
            if self.header > 0 || self.body == 0 {
                self.header = (self.header + 1) % RECORD_HEADER;
                self.body = self.body << 8 | u16::from(*byte);
                ciphertext = rest;
            } else {
                let passed = u16::try_from(ciphertext.len()).unwrap_or(u16::MAX).min(self.body);
                self.body -= passed;
                ciphertext = ciphertext.get(passed.into()..).unwrap_or_default();
            }
        }
    }

    /// What a read gives once the peer has closed without `close_notify`.
    pub(super) fn closed(&self, close_notify: &mut CloseNotify) -> io::Result<()> {
        close_notify.missed = true;
        if self.header > 0 || self.body > 0 {
            return Err(io::Error::other(Error::Other(OtherError(Arc::new(CutRecord)))));
        }
        if close_notify.required {
            let why = "the connection closed without TLS's close_notify";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, why));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_close_is_an_error_everywhere_but_between_records_however_they_are_split() {
        let (mut stream, mut bounds) = (Vec::new(), vec![0]);
        for length in [3_u16, 0, 256, 1, 300] {
            stream.extend([23, 3, 3].into_iter().chain(length.to_be_bytes()));
            stream.resize(stream.len() + usize::from(length), 0xff);
            bounds.push(stream.len());
        }
        for piece in [1, 2, 7, 1000] {
            for end in 0..=stream.len() {
                let mut records = Records::default();
                stream[..end].chunks(piece).for_each(|piece| records.follow(piece));
                let outcome = records.closed(&mut CloseNotify::default());
                assert_eq!(outcome.is_ok(), bounds.contains(&end), "{piece} {end}");
            }
        }
    }
}
