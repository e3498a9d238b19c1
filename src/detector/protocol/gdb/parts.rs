//! The addresses that one list's entries depend on, which the free filter is asked to watch.

use std::collections::{BTreeSet, HashMap};

use crate::detector::trace::{Address, Part};
use crate::detector::watch::Space;

#[derive(Clone, Default)]
pub struct WatchedParts {
    by_entry: HashMap<(Address, Part), Address>,
    /// `(watched address, part, entry)`.
    by_address: BTreeSet<(Address, Part, Address)>,
}

impl WatchedParts {
    pub fn watch(&mut self, entry: Address, part: Part, address: Address, space: &mut Space) {
        space.filters.watch(address, &*space.target);
        self.by_entry.insert((entry, part), address);
        self.by_address.insert((address, part, entry));
    }

    /// Stops watching every part of `entry`.
    pub fn forget(&mut self, entry: Address, space: &mut Space) {
        for part in [Part::Key, Part::Entry, Part::Image, Part::Code] {
            self.unwatch(entry, part, space);
        }
    }

    pub fn unwatch(&mut self, entry: Address, part: Part, space: &mut Space) {
        if let Some(address) = self.by_entry.remove(&(entry, part)) {
            self.by_address.remove(&(address, part, entry));
            space.filters.unwatch(address, &*space.target);
        }
    }

    pub fn is_watched(&self, entry: Address, part: Part) -> bool {
        self.by_entry.contains_key(&(entry, part))
    }

    pub fn forget_all(&self, space: &mut Space) {
        self.by_entry.values().for_each(|&address| space.filters.unwatch(address, &*space.target));
    }

    /// The parts that are at `address`, each with its entry.
    pub fn at(&self, address: Address) -> impl Iterator<Item = (Part, Address)> {
        let from = self.by_address.range((address, Part::Key, Address::NULL)..);
        from.take_while(move |&&(at, ..)| at == address).map(|&(_, part, entry)| (part, entry))
    }
}
