//! The indexes of a dump's loads. perf names the file that it makes for a load by the process id and the index in it.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::detector::trace::Load;

/// Only so many are kept. Past that, an index is known to be new only if it is the highest so far.
pub const INDEXES: usize = 1 << 18;

#[derive(PartialEq, Eq)]
pub enum Novelty {
    /// A load that is written twice takes nothing from itself, and counts as new.
    New,
    Repeated,
    Unknown,
}

#[derive(Default)]
pub struct Indexes {
    /// A hash of each one's name and size.
    loads: HashMap<(u32, u64), u64>,
    highest: Option<u64>,
}

impl Indexes {
    pub fn add(&mut self, Load { pid, index, name, code, .. }: &Load) -> Novelty {
        let is_highest = self.highest < Some(*index);
        self.highest = self.highest.max(Some(*index));
        if is_highest && self.loads.len() == INDEXES {
            return Novelty::New;
        }
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((name, code.end.0.wrapping_sub(code.start.0)));
        if self.loads.len() == INDEXES && !self.loads.contains_key(&(*pid, *index)) {
            return Novelty::Unknown;
        }
        match self.loads.insert((*pid, *index), hash) {
            Some(earlier) if earlier != hash => Novelty::Repeated,
            _ => Novelty::New,
        }
    }
}
