//! Session tickets that lapse with the chain that the caller showed.
//!
//! A context's keys and its checks never change, so time is all that can make a resumed caller
//! untrusted. One whose ticket has lapsed gets a full handshake, and can show a newer certificate.

use std::sync::Arc;

use rustls::{crypto::aws_lc_rs::Ticketer, server::ProducesTickets};

use super::{findings::Findings, trust::has_passed};

#[derive(Debug)]
pub(super) struct Tickets(Arc<dyn ProducesTickets>);

impl Tickets {
    pub(super) fn new() -> Result<Self, rustls::Error> {
        Ticketer::new().map(Self)
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.0.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let until = Findings::with_current(|findings| findings.trusted_until)?;
        self.0.encrypt(&[session, &until.to_be_bytes()].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let mut session = self.0.decrypt(ticket)?;
        let until = i64::from_be_bytes(*session.last_chunk()?);
        if has_passed(until) {
            return None;
        }
        // The ticket that replaces this one must last no longer.
        Findings::with_current(|it| it.trusted_until = it.trusted_until.min(until))?;
        session.truncate(session.len() - size_of_val(&until));
        Some(session)
    }
}
