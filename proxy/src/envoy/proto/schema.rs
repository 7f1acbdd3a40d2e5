//! The names, numbers and types of the fields of Envoy's messages, from the build script.
//!
//! The tables hold offsets rather than pointers, so they need no relocation and no heap: a page
//! of them is read from the binary when it is first used, and the system may drop it again.

include!(concat!(env!("OUT_DIR"), "/schema.rs"));

pub(crate) struct Message {
    name: Run,
    /// Sorted by number.
    fields: Run,
}

pub(crate) struct Field {
    name: Run,
    pub number: u32,
    pub kind: Kind,
    pub shape: Shape,
    /// Whether a dump must not show it.
    pub sensitive: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Message(MessageId),
    Enum(Enum),
    Bool,
    String,
    Bytes,
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Single,
    /// Excludes the other fields that carry the same number here.
    OneOf(u32),
    List,
    /// A list of messages that each have a key in field 1 and a value in field 2.
    Map,
}

#[derive(Clone, Copy)]
pub(crate) struct MessageId(u16);

#[derive(Clone, Copy)]
pub(crate) struct Enum(Run);

struct Variant {
    name: Run,
    number: i32,
}

/// The start and the length of a part of a table.
#[derive(Clone, Copy)]
struct Run(u32, u16);

impl Message {
    pub(crate) fn named(full_name: &str) -> Option<&'static Self> {
        let position = MESSAGES.binary_search_by(|message| message.name().cmp(full_name)).ok()?;
        MESSAGES.get(position)
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name.text()
    }

    pub(crate) fn fields(&self) -> &'static [Field] {
        self.fields.of(&FIELDS)
    }

    pub(crate) fn field(&self, number: u32) -> Option<&'static Field> {
        let fields = self.fields();
        fields.get(fields.binary_search_by_key(&number, |field| field.number).ok()?)
    }
}

impl Field {
    pub(crate) fn name(&self) -> &'static str {
        self.name.text()
    }

    /// The type of a field that holds messages.
    pub(crate) fn message(&self) -> Option<&'static Message> {
        match self.kind {
            Kind::Message(MessageId(position)) => MESSAGES.get(usize::from(position)),
            _ => None,
        }
    }
}

impl Enum {
    pub(crate) fn variants(self) -> impl Iterator<Item = (&'static str, i32)> {
        self.0.of(&VARIANTS).iter().map(|variant| (variant.name.text(), variant.number))
    }
}

impl Run {
    fn range(self) -> std::ops::Range<usize> {
        self.0 as usize..self.0 as usize + usize::from(self.1)
    }

    fn of<T>(self, table: &'static [T]) -> &'static [T] {
        table.get(self.range()).unwrap_or_default()
    }

    fn text(self) -> &'static str {
        NAMES.get(self.range()).unwrap_or_default()
    }
}

/// The full name of the message that a type URL stands for.
pub(crate) fn type_name(url: &str) -> &str {
    url.rsplit_once('/').map_or(url, |(_, name)| name)
}
