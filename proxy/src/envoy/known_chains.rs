//! Spares an update of a listener the chains that it repeats. A ZoneEgress has all of its services
//! in one listener, which is sent whole whenever one of them changes.

use std::mem;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{chain, report::Report};
use crate::config::ChainEntry;

/// The chains of a listener's latest version that had no error, by their encoding.
#[derive(Default)]
pub(crate) struct KnownChains(FxHashMap<Bytes, ChainEntry>);

impl KnownChains {
    /// Gives a translator for the chains of the next version. Those that it does not meet are
    /// forgotten, and the warnings of those that it knows are not repeated.
    pub(super) fn renew(&mut self) -> impl FnMut(&mut Report, Bytes) -> Option<ChainEntry> {
        let previous = mem::take(&mut self.0);
        self.0.reserve(previous.len());
        move |cx, body| {
            let errors = cx.errors();
            let entry = match previous.get(&body) {
                Some(known) => {
                    cx.pass_over();
                    known.clone()
                }
                None => cx.decode(&body).and_then(|pb| chain::entry(cx, pb))?,
            };
            if cx.errors() == errors {
                self.0.insert(body, entry.clone());
            }
            Some(entry)
        }
    }
}
