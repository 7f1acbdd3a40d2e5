//! The place of a field inside a resource, such as `filter_chains[2].filters[0].name`.

use std::fmt;

/// Kept as steps, and made into text only for a diagnostic.
#[derive(Default)]
pub(super) struct Path(Vec<Step>);

enum Step {
    Field(&'static str),
    Index(usize),
    Key(String),
}

impl Path {
    pub(super) fn push_field(&mut self, name: &'static str) {
        self.0.push(Step::Field(name));
    }

    pub(super) fn push_index(&mut self, index: usize) {
        self.0.push(Step::Index(index));
    }

    pub(super) fn push_key(&mut self, key: &str) {
        self.0.push(Step::Key(key.to_owned()));
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// The path of a field of the message at this path.
    pub(super) fn join(&self, field: &str) -> String {
        match self.0.is_empty() {
            true => field.to_owned(),
            false => format!("{self}.{field}"),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Field(name) if position == 0 => f.write_str(name),
            Step::Field(name) => write!(f, ".{name}"),
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Key(key) => write!(f, "[{key:?}]"),
        })
    }
}
