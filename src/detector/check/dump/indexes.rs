//! The indexes of a dump's loads. perf names the file that it makes for a load by the process id and the index in it.

use std::collections::HashMap;
use std::rc::Rc;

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
    names: HashMap<(u32, u64), Rc<str>>,
    highest: Option<u64>,
}

impl Indexes {
    pub fn is_full(&self) -> bool {
        self.names.len() == INDEXES
    }

    pub fn name_of(&self, load: &Load) -> Option<Rc<str>> {
        self.names.get(&(load.pid, load.index)).cloned()
    }

    pub fn add(&mut self, load: &Load, name: &Rc<str>) -> Novelty {
        let is_highest = self.highest < Some(load.index);
        self.highest = self.highest.max(Some(load.index));
        if self.is_full() && (is_highest || self.name_of(load).is_none()) {
            return if is_highest { Novelty::New } else { Novelty::Unknown };
        }
        match self.names.insert((load.pid, load.index), Rc::clone(name)) {
            Some(earlier) if earlier != *name => Novelty::Repeated,
            _ => Novelty::New,
        }
    }
}
