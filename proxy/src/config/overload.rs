//! How much the process as a whole may take on.

use std::collections::BTreeMap;

use super::Name;

/// What is `None` follows from the limits that the system sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Overload {
    /// Callers' connections, over all listeners.
    pub connections: Option<usize>,
    /// By the name of the listener.
    pub listener_connections: BTreeMap<Name, usize>,
    pub memory: Option<MemoryLimit>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MemoryLimit {
    pub bytes: u64,
    /// Each applies from this share of the limit on.
    pub measures: Vec<(Measure, f64)>,
}

/// Something that is done while memory is short.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Measure {
    /// Gives freed memory back to the system at once. Every other measure includes it.
    Shrink,
    RefuseRequests,
    RefuseConnections,
    /// Calls that were let in before can still fill their buffers, and only this stops them.
    CloseConnections,
}

impl MemoryLimit {
    /// For a limit past which the process is killed. The last tenth is for what is allocated
    /// between two samples, and for the kernel's buffers.
    pub(crate) fn hard(bytes: u64) -> Self {
        let measures = vec![
            (Measure::Shrink, 0.70),
            (Measure::RefuseRequests, 0.80),
            (Measure::RefuseConnections, 0.85),
            (Measure::CloseConnections, 0.90),
        ];
        Self { bytes, measures }
    }

    pub(crate) fn measures_at(&self, used: u64) -> impl Iterator<Item = Measure> {
        let share = used as f64 / self.bytes as f64;
        self.measures.iter().filter(move |(_, from)| share >= *from).map(|(measure, _)| *measure)
    }
}

/// Which limits of the process do not apply to a listener.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) enum Exemption {
    #[default]
    Nothing,
    Connections,
    ConnectionsAndMemory,
}

#[cfg(test)]
mod tests {
    use super::{Measure::*, *};

    #[test]
    fn each_measure_begins_at_its_share_of_a_hard_limit() {
        let all = [Shrink, RefuseRequests, RefuseConnections, CloseConnections];
        for (before, from) in [700, 800, 850, 900].into_iter().enumerate() {
            let at = |used| Vec::from_iter(MemoryLimit::hard(1000).measures_at(used));
            assert_eq!(at(from - 1), all[..before]);
            assert_eq!(at(from), all[..=before]);
        }
    }
}
