//! Names the fields that a translator has not taken out of a message.

use std::collections::BTreeSet;

use prost::Name;

use super::Report;
use crate::{
    config::Code,
    envoy::proto::{schema, wire},
};

/// The fields of a message that may stay set without rejecting it.
pub(crate) struct Harmless {
    /// Change nothing here, and pass in silence. `docs/envoy-compatibility.md` lists them.
    pub no_effect: &'static [&'static str],
    /// Only observe or tune, and give a warning.
    pub tuning: &'static [&'static str],
}

impl Harmless {
    pub(crate) const fn no_effect(no_effect: &'static [&'static str]) -> Self {
        Self { no_effect, tuning: &[] }
    }

    pub(crate) const fn tuning(tuning: &'static [&'static str]) -> Self {
        Self { no_effect: &[], tuning }
    }

    #[cfg(test)]
    fn assert_spelled_as_in<M: Name>(&self) {
        for name in self.no_effect.iter().chain(self.tuning) {
            let fields = schema::Message::named(&M::full_name()).unwrap().fields();
            assert!(fields.iter().any(|field| field.name() == *name), "{} has no {name}", M::NAME);
        }
    }
}

impl Report {
    /// Warns of the setting at this path, which only observes or tunes.
    pub(crate) fn ignore(&mut self) {
        self.take_unknown();
        self.warn(Code::Unsupported, "is not supported, and is ignored");
    }

    /// For a part that has been reported on before.
    pub(crate) fn pass_over(&mut self) {
        self.take_unknown();
    }

    /// Reports each field that is still set as an error.
    pub(crate) fn finish<M: Name>(&mut self, rest: &M) {
        self.finish_but(rest, Harmless::no_effect(&[]));
    }

    pub(crate) fn finish_but<M: Name>(&mut self, rest: &M, harmless: Harmless) {
        #[cfg(test)]
        harmless.assert_spelled_as_in::<M>();
        if rest.encoded_len() > 0 {
            self.name_leftovers(&M::full_name(), &rest.encode_to_vec(), &harmless);
        }
        for (path, numbers) in self.take_unknown() {
            for number in numbers {
                let message = format!("field number {number} is newer than this version knows");
                self.push_error(Code::Unsupported, path.clone(), message);
            }
        }
    }

    fn name_leftovers(&mut self, message_name: &str, rest: &[u8], harmless: &Harmless) {
        let message = schema::Message::named(message_name);
        for number in wire::fields(rest).map(|field| field.0).collect::<BTreeSet<_>>() {
            let name = message.and_then(|m| m.field(number)).map_or("?", schema::Field::name);
            self.field(name, (), |cx, ()| {
                if harmless.tuning.contains(&name) {
                    return cx.ignore();
                }
                cx.take_unknown();
                if !harmless.no_effect.contains(&name) {
                    cx.error(Code::Unsupported, "is not supported");
                }
            });
        }
    }

    /// The unknown fields at this path and below it.
    fn take_unknown(&mut self) -> Vec<(String, BTreeSet<u32>)> {
        if self.unknown.is_empty() {
            return Vec::new();
        }
        let here = self.path.to_string();
        let below = |path: &String, _: &mut _| {
            let rest = path.strip_prefix(&here).unwrap_or_default();
            here.is_empty() || rest.is_empty() || rest.starts_with(['.', '['])
        };
        self.unknown.extract_if(here.clone()..format!("{here}~"), below).collect()
    }
}
