//! The watched addresses, and our copy of the table in which the program's filters look them up.
//!
//! Threads read the table while we write it, so no change moves an address or cuts the way to one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::detector::arch::{TABLE_SLOTS, home_slot};
use crate::detector::trace::Address;

/// A table that is half full at most keeps probes short.
pub const ADDRESS_LIMIT: usize = 1 << 18;

/// The slot that says whether anything is watched.
const ARMED: u32 = 0;

/// These stand in a slot for no address. A search ends at the first and passes over the second.
const EMPTY: u64 = 0;
const VACATED: u64 = 1;

/// Changes a slot in the program.
pub type Store<'a> = dyn FnMut(u32, u64) + 'a;

#[derive(Clone, Default)]
pub struct Table {
    /// Each address has a slot, and a count of those who watch it.
    watched: BTreeMap<Address, (u32, u32)>,
    /// The slots that are not empty, and whether each holds an address.
    used: HashMap<u32, bool>,
}

impl Table {
    /// It returns false if there is no room.
    pub fn insert(&mut self, address: Address, store: &mut Store<'_>) -> bool {
        let count = self.watched.len();
        match self.watched.entry(address) {
            Entry::Occupied(mut watched) => watched.get_mut().1 += 1,
            Entry::Vacant(place) => {
                let free = (home_slot(address)..TABLE_SLOTS - 1).find(|slot| self.used.get(slot) != Some(&true));
                let Some(slot) = free.filter(|_| count < ADDRESS_LIMIT) else { return false };
                place.insert((slot, 1));
                self.used.insert(slot, true);
                store(slot, address.0);
                if count == 0 {
                    self.arm(store);
                }
            }
        }
        true
    }

    /// Has the filters look at the table, if there is anything in it.
    pub fn arm(&self, store: &mut Store<'_>) {
        if !self.watched.is_empty() {
            store(ARMED, 1);
        }
    }

    pub fn remove(&mut self, address: Address, store: &mut Store<'_>) {
        let Entry::Occupied(mut watched) = self.watched.entry(address) else { return };
        watched.get_mut().1 -= 1;
        let &(mut slot, 0) = watched.get() else { return };
        watched.remove();
        self.used.insert(slot, false);
        if self.used.contains_key(&(slot + 1)) {
            store(slot, VACATED);
        } else {
            // Nothing lies beyond the vacated slots at the end of a run.
            while self.used.get(&slot) == Some(&false) {
                self.used.remove(&slot);
                store(slot, EMPTY);
                slot -= 1;
            }
        }
        if self.watched.is_empty() {
            store(ARMED, 0);
        }
    }

    pub fn within(&self, block: Range<Address>) -> Vec<Address> {
        self.watched.range(block).map(|(&address, _)| address).collect()
    }
}

#[cfg(test)]
proptest::proptest! {
    /// The addresses share three pages, so that their searches run into one another.
    #[test]
    fn a_search_finds_exactly_the_watched_addresses(steps: Vec<(bool, u8)>) {
        let address = |number: u8| Address(0x7000 + u64::from(number % 24) * 512);
        let (mut table, mut slots, mut counts) = (Table::default(), HashMap::new(), HashMap::<Address, u32>::new());
        for (inserts, number) in steps {
            let count = counts.entry(address(number)).or_default();
            let store = &mut |at, word| _ = slots.insert(at, word);
            if inserts {
                assert!(table.insert(address(number), store));
                *count += 1;
            } else {
                table.remove(address(number), store);
                *count = count.saturating_sub(1);
            }
            let slot = |index: u32| slots.get(&index).copied().unwrap_or(EMPTY);
            for (&address, &count) in &counts {
                let mut run = (home_slot(address)..).map(slot).take_while(|&word| word != EMPTY);
                assert_eq!(run.any(|word| word == address.0), count > 0);
            }
            let is_armed = counts.values().any(|&count| count > 0);
            assert_eq!(slot(ARMED) != EMPTY, is_armed);
            assert!(is_armed || slots.values().all(|&word| word == EMPTY));
        }
    }
}
