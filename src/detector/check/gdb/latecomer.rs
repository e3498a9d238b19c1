//! What cannot be held against a program, because jitsan has come to it late.

use std::collections::HashSet;

use crate::detector::trace::{Address, BlindSpot, Unchecked};

/// No more withdrawals than this are remembered.
const LIMIT: usize = 1 << 14;

#[derive(Clone, Default)]
pub(super) struct Latecomer {
    withdrawn: HashSet<Address>,
    /// Changes that would be faults, unless they were under way when jitsan came.
    pub excused: u64,
}

impl Latecomer {
    /// Says whether this is the first withdrawal of `entry` that has been seen.
    pub fn withdrawn(&mut self, entry: Address) -> bool {
        if self.withdrawn.len() == LIMIT {
            self.withdrawn.clear();
        }
        self.withdrawn.insert(entry)
    }

    pub fn report(&self, unchecked: &mut Unchecked) {
        unchecked.add(BlindSpot::ChangeAtAttach, self.excused);
    }
}
