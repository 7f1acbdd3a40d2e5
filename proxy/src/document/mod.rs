//! YAML and JSON files, as trees that remember where each value was written.

mod excerpt;
mod finding;
mod limits;
mod list;
mod locate;
mod parse;
mod source;

pub(crate) use self::{
    finding::Finding,
    limits::fit_limits_to,
    locate::{Locator, child_path, same_field},
    parse::parse,
    source::{Document, Source},
};

/// How the name of a control plane's resource starts, where it stands for a file's path.
pub(crate) const REMOTE: &str = "kds:";

/// A value, and where it stands. What an alias brings keeps the place of its anchor.
#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Node {
    pub value: Value,
    pub span: Span,
}

/// Has no `Debug` outside tests, because any scalar may be a key or a token.
#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub(crate) enum Value {
    Null,
    Scalar(Scalar),
    List(Vec<Node>),
    /// In the order written, and then what merge keys add. No key appears twice.
    Map(Vec<(Key, Node)>),
}

/// Text that is given no type: the field that takes it knows whether it is a number.
#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Scalar {
    pub text: String,
    /// Whether the file marks it as a string, by quotes, a block or `!!str`.
    pub quoted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Key {
    pub text: String,
    pub span: Span,
}

/// A range of bytes in the text that was parsed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Node {
    /// The value of a map's key, spelled exactly so.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.as_map()?.iter().find(|(found, _)| found.text == key).map(|(_, value)| value)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    pub(crate) fn as_list(&self) -> Option<&[Self]> {
        match &self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    pub(crate) fn as_map(&self) -> Option<&[(Key, Self)]> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        self.value == Value::Null
    }
}
