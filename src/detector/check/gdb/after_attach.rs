//! The changes to a list that are no faults, because they may have begun before jitsan attached.

use std::collections::HashSet;

use crate::detector::trace::{Address, Audit, BlindSpot, Flaw, UncheckedIn};

/// No more withdrawals than this are remembered.
const LIMIT: usize = 1 << 14;

#[derive(Clone, Default)]
pub(super) struct AfterAttach {
    withdrawn: HashSet<Address>,
    /// Changes that would be faults, unless they were under way when jitsan came.
    pub excused: u64,
    /// The entries that the next audit finds out of step for that reason.
    settled: HashSet<Address>,
}

impl AfterAttach {
    /// Says whether this is the first withdrawal of `entry` that has been seen.
    pub fn withdrawn(&mut self, entry: Address) -> bool {
        if self.withdrawn.len() == LIMIT {
            self.withdrawn.clear();
        }
        self.withdrawn.insert(entry)
    }

    pub fn settle(&mut self, entries: impl Iterator<Item = Address>) {
        self.settled = entries.collect();
        self.excused += self.settled.len() as u64;
    }

    /// The audit, less whatever a change that was under way may have done.
    pub fn excuse(&mut self, audit: &Audit) -> Audit {
        let (settled, mut audit) = (std::mem::take(&mut self.settled), audit.clone());
        audit.unannounced.retain(|entry| !settled.contains(entry));
        audit.unlisted.retain(|it| !settled.contains(&it.entry));
        audit.flaws.retain(|flaw| !matches!(flaw, Flaw::CutOff { entry } if settled.contains(entry)));

        audit
    }

    pub fn report(&self, unchecked: &mut UncheckedIn<'_>) {
        unchecked.add(BlindSpot::ChangeAtAttach, self.excused);
    }
}
