//! Follows a translation through a message, and collects what is wrong and what is left over.
//!
//! A translator takes each field that it implements out of its message, then hands the message to
//! [`Report::finish`], which names whatever is still set. It goes on after an error, so that all
//! are found. What it returns counts only if the enclosing [`Report::checked`] saw none.

mod leftovers;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Display,
};

use envoy_types::pb::google::protobuf::Any;
use prost::{Message, Name};

pub(super) use self::leftovers::Harmless;
use super::{path::Path, proto::schema};
use crate::config::{Code, Diagnostic, Severity};

/// Takes a field out of its message, and calls a method of the report with its name and value.
macro_rules! take {
    ($report:ident.$method:ident, $message:ident.$field:ident $(, $argument:expr)*) => {
        $report.$method(
            const { $crate::envoy::report::field_name(stringify!($field)) },
            std::mem::take(&mut $message.$field),
            $($argument),*
        )
    };
}
pub(super) use take;

pub(super) struct Report {
    path: Path,
    diagnostics: Vec<Diagnostic>,
    /// How many errors there are, contained or not.
    errors: usize,
    /// How many errors have not been contained.
    faults: usize,
    /// How many errors could bear on who gets through.
    doubts: usize,
    /// Fields that are newer than the schema, by the path of their message.
    unknown: BTreeMap<String, BTreeSet<u32>>,
}

/// Moving through a message. A translator that returns `None` has reported why.
impl Report {
    pub(super) fn new(unknown: BTreeMap<String, BTreeSet<u32>>) -> Self {
        let (path, diagnostics) = Default::default();
        Self { path, diagnostics, errors: 0, faults: 0, doubts: 0, unknown }
    }

    pub(super) fn into_diagnostics(self) -> Vec<Diagnostic> {
        self.diagnostics
    }

    pub(super) fn field<I, T>(
        &mut self,
        name: &'static str,
        value: I,
        translate: impl FnOnce(&mut Self, I) -> T,
    ) -> T {
        let outer = self.path.len();
        self.path.push_field(name);
        let translated = translate(self, value);
        self.path.truncate(outer);
        translated
    }

    pub(super) fn optional<I, T>(
        &mut self,
        name: &'static str,
        value: Option<I>,
        translate: impl FnOnce(&mut Self, I) -> Option<T>,
    ) -> Option<T> {
        self.field(name, value?, translate)
    }

    pub(super) fn required<I, T>(
        &mut self,
        name: &'static str,
        value: Option<I>,
        translate: impl FnOnce(&mut Self, I) -> Option<T>,
    ) -> Option<T> {
        self.field(name, value, |cx, value| match value {
            Some(value) => translate(cx, value),
            None => cx.invalid("is required"),
        })
    }

    pub(super) fn list<I, T>(
        &mut self,
        name: &'static str,
        items: Vec<I>,
        mut translate: impl FnMut(&mut Self, I) -> Option<T>,
    ) -> Vec<T> {
        let mut translated = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            translated.extend(self.item(name, index, |cx| translate(cx, item)));
        }
        translated
    }

    pub(super) fn item<T>(
        &mut self,
        list: &'static str,
        index: usize,
        translate: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.field(list, (), |cx, ()| {
            cx.path.push_index(index);
            translate(cx)
        })
    }

    /// In the order of the keys.
    pub(super) fn map<I, T>(
        &mut self,
        name: &'static str,
        entries: HashMap<String, I>,
        mut translate: impl FnMut(&mut Self, String, I) -> Option<T>,
    ) -> Vec<T> {
        let mut translated = Vec::with_capacity(entries.len());
        let entries = BTreeMap::from_iter(entries).into_iter();
        let entry = |(key, value): (String, I)| {
            self.field(name, value, |cx, value| {
                cx.path.push_key(&key);
                translate(cx, key, value)
            })
        };
        translated.extend(entries.filter_map(entry));
        translated
    }

    pub(super) fn variant<E: TryFrom<i32>>(&mut self, name: &'static str, value: i32) -> Option<E> {
        self.field(name, value, |cx, value| {
            let variant = E::try_from(value).ok();
            variant.or_else(|| cx.unsupported(format!("the value {value} is not supported")))
        })
    }

    /// Puts back a member of a oneof that is not implemented, for `finish` to name.
    pub(super) fn other<O, T>(
        &mut self,
        oneof: &mut Option<O>,
        member: Option<O>,
        needed: &str,
    ) -> Option<T> {
        *oneof = member;
        if oneof.is_none() { self.invalid(format!("needs {needed}")) } else { None }
    }

    /// Decodes an extension that must be of this type.
    pub(super) fn unpack<M: Name + Default>(&mut self, any: &Any) -> Option<M> {
        if is::<M>(any) { self.decode(&any.value) } else { self.unknown_extension(any) }
    }

    pub(super) fn decode<M: Message + Default>(&mut self, body: &[u8]) -> Option<M> {
        M::decode(body).map_or_else(|error| self.invalid(error), Some)
    }
}

/// Findings.
impl Report {
    pub(super) fn error(&mut self, code: Code, message: impl Display) {
        self.push_error(code, self.path.to_string(), message.to_string());
    }

    pub(super) fn error_at(&mut self, field: &str, code: Code, message: impl Display) {
        self.push_error(code, self.path.join(field), message.to_string());
    }

    pub(super) fn invalid<T>(&mut self, message: impl Display) -> Option<T> {
        self.error(Code::Invalid, message);
        None
    }

    pub(super) fn unsupported<T>(&mut self, message: impl Display) -> Option<T> {
        self.error(Code::Unsupported, message);
        None
    }

    pub(super) fn unknown_extension<T>(&mut self, any: &Any) -> Option<T> {
        match schema::type_name(&any.type_url) {
            "" => self.invalid("needs an @type"),
            name => self.unsupported(format!("{} is not supported here", name.escape_debug())),
        }
    }

    pub(super) fn warn(&mut self, code: Code, message: impl Display) {
        self.diagnostics.push(Diagnostic::warning(
            code,
            self.path.to_string(),
            message.to_string(),
        ));
    }

    pub(super) fn warn_at(&mut self, field: &str, code: Code, message: impl Display) {
        self.diagnostics.push(Diagnostic::warning(
            code,
            self.path.join(field),
            message.to_string(),
        ));
    }

    fn push_error(&mut self, code: Code, path: String, message: String) {
        self.diagnostics.push(Diagnostic::error(code, path, message));
        self.errors += 1;
        self.faults += 1;
        self.doubts += 1;
    }
}

/// How far an error reaches.
impl Report {
    /// Gives a value only if there was no error. The errors also count for the enclosing part.
    pub(super) fn checked<T>(&mut self, part: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let faults = self.faults;
        let value = part(self);
        debug_assert!(value.is_some() || self.faults > faults, "{} failed silently", self.path);
        value.filter(|_| self.faults == faults)
    }

    /// Like `checked`, but the errors reject this part alone.
    pub(super) fn contained<T>(&mut self, part: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let faults = self.faults;
        let value = self.checked(part);
        self.faults = faults;
        value
    }

    /// Like `checked`, for a part that only observes: what it has that is not supported drops it
    /// with a warning.
    pub(super) fn observing<T>(&mut self, part: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.diagnostics.len();
        let value = self.checked(part);
        for diagnostic in self.diagnostics.iter_mut().skip(start) {
            if diagnostic.is_error() && diagnostic.code == Code::Unsupported {
                diagnostic.severity = Severity::Warning;
                self.errors -= 1;
                self.faults -= 1;
                self.doubts -= 1;
            }
        }
        value
    }

    /// For a part whose errors cannot bear on who gets through.
    pub(super) fn beside_access<T>(&mut self, part: impl FnOnce(&mut Self) -> T) -> T {
        let doubts = self.doubts;
        let value = part(self);
        self.doubts = doubts;
        value
    }

    pub(super) fn errors(&self) -> usize {
        self.errors
    }

    /// Grows with each error that could bear on who gets through, contained or not.
    pub(super) fn doubts(&self) -> usize {
        self.doubts
    }

    /// Says in each error of the part what that part is called.
    pub(super) fn naming<T>(
        &mut self,
        title: impl Fn() -> String,
        part: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let start = self.diagnostics.len();
        let value = part(self);
        for error in self.diagnostics.iter_mut().skip(start).filter(|found| found.is_error()) {
            error.message = format!("{} (in {})", error.message, title());
        }
        value
    }
}

/// Whether an extension is of this type.
pub(super) fn is<M: Name>(any: &Any) -> bool {
    schema::type_name(&any.type_url).rsplit_once('.') == Some((M::PACKAGE, M::NAME))
}

/// The proto's name for a field of a generated type, which escapes Rust's keywords.
pub(super) const fn field_name(identifier: &'static str) -> &'static str {
    match identifier.as_bytes() {
        [b'r', b'#', ..] => identifier.split_at(2).1,
        _ => identifier,
    }
}
