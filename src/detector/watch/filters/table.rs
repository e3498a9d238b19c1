//! The watched addresses, and our copy of the table in which the program's filters look them up.
//!
//! Threads read the table while we write it, so no change moves an address or cuts the way to one. The table starts
//! small, since it counts against the program's limit on locked memory. To grow, it is written anew somewhere else.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use crate::detector::arch::{HEADER_SIZE, Slots, region_marks};
use crate::detector::trace::Address;

/// The sizes of the first table and of the largest, as the bits of their hashes, and the step from one to the next.
const FIRST_BITS: u32 = 11;
const LAST_BITS: u32 = 26;
const GROWTH_BITS: u32 = 3;

/// The memory for the header and the first slots.
pub fn first_size() -> u64 {
    HEADER_SIZE + size_of_slots(FIRST_BITS)
}

pub fn size_of_slots(bits: u32) -> u64 {
    8 * u64::from(Slots::count(bits))
}

/// These stand in a slot for no address. A search ends at the first and passes over the second.
const EMPTY: u64 = 0;
const VACATED: u64 = 1;

/// Changes the program's memory.
pub type Store<'a> = dyn FnMut(Address, &[u8]) + 'a;

#[derive(Clone)]
struct Watched {
    /// `None` until the table has grown.
    slot: Option<u32>,
    watchers: u32,
}

#[derive(Clone)]
pub struct Table {
    pub header: Address,
    slots: Slots,
    watched: BTreeMap<Address, Watched>,
    /// The slots that are not empty, and whether each holds an address.
    used: HashMap<u32, bool>,
    /// The marks that are set. None is ever cleared, since a needless one costs only time.
    marks: HashSet<u64>,
    /// How many watched addresses have no slot.
    pub homeless: usize,
}

impl Table {
    /// `header` is zeroed memory of [`first_size`].
    pub fn new(header: Address) -> Self {
        let slots = Slots { start: header.offset(HEADER_SIZE), bits: FIRST_BITS };
        Self { header, slots, watched: BTreeMap::new(), used: HashMap::new(), marks: HashSet::new(), homeless: 0 }
    }

    pub fn insert(&mut self, address: Address, store: &mut Store<'_>) {
        if let Some(watched) = self.watched.get_mut(&address) {
            watched.watchers += 1;
            return;
        }
        for mark in region_marks(address).into_iter().filter(|&mark| self.marks.insert(mark)) {
            store(self.header.offset(mark), &[1]);
        }
        let slot = self.take_slot(address);
        self.watched.insert(address, Watched { slot, watchers: 1 });
        match slot {
            Some(slot) => self.store_slot(slot, address.0, store),
            None => self.homeless += 1,
        }
        if self.watched.len() == 1 {
            self.arm(store);
        }
    }

    /// A table that is half full at most keeps probes short.
    fn take_slot(&mut self, address: Address) -> Option<u32> {
        let has_room = self.used.len() < 1 << (self.slots.bits - 1);
        let mut candidates = (self.slots.home(address)..Slots::count(self.slots.bits) - 1).take_while(|_| has_room);
        let slot = candidates.find(|slot| self.used.get(slot) != Some(&true))?;
        self.used.insert(slot, true);
        Some(slot)
    }

    fn store_slot(&self, slot: u32, word: u64, store: &mut Store<'_>) {
        store(self.slots.start.offset(8 * u64::from(slot)), &word.to_le_bytes());
    }

    /// Has the filters look at the slots, if there is anything in them.
    pub fn arm(&self, store: &mut Store<'_>) {
        let word = if self.watched.is_empty() { 0 } else { self.slots.header_word() };
        store(self.header, &word.to_le_bytes());
    }

    pub fn slots(&self) -> Address {
        self.slots.start
    }

    pub fn remove(&mut self, address: Address, store: &mut Store<'_>) {
        let Entry::Occupied(mut watched) = self.watched.entry(address) else { return };
        watched.get_mut().watchers -= 1;
        if watched.get().watchers > 0 {
            return;
        }
        match watched.remove().slot {
            Some(slot) => self.vacate(slot, store),
            None => self.homeless -= 1,
        }
        if self.watched.is_empty() {
            self.arm(store);
        }
    }

    fn vacate(&mut self, mut slot: u32, store: &mut Store<'_>) {
        self.used.insert(slot, false);
        if self.used.contains_key(&(slot + 1)) {
            return self.store_slot(slot, VACATED, store);
        }
        // Nothing lies beyond the vacated slots at the end of a run.
        while self.used.get(&slot) == Some(&false) {
            self.used.remove(&slot);
            self.store_slot(slot, EMPTY, store);
            slot = slot.wrapping_sub(1);
        }
    }

    /// The bits of the next size, unless this is the largest.
    pub fn larger(&self) -> Option<u32> {
        Some(self.slots.bits + GROWTH_BITS).filter(|&bits| bits <= LAST_BITS)
    }

    /// Moves every address to `slots`, which are zeroed. The old ones stay, since a thread may be reading them.
    pub fn move_to(&mut self, slots: Slots, store: &mut Store<'_>) {
        (self.slots, self.homeless) = (slots, 0);
        self.used.clear();
        let (mut watched, mut words) =
            (std::mem::take(&mut self.watched), vec![[0; 8]; Slots::count(slots.bits) as usize]);
        for (address, watched) in &mut watched {
            watched.slot = self.take_slot(*address);
            match watched.slot {
                Some(slot) => words[slot as usize] = address.0.to_le_bytes(),
                None => self.homeless += 1,
            }
        }
        self.watched = watched;
        store(slots.start, words.as_flattened());
        self.arm(store);
    }

    pub fn within(&self, block: Range<Address>) -> Vec<Address> {
        self.watched.range(block).map(|(&address, _)| address).collect()
    }
}

#[cfg(test)]
proptest::proptest! {
    /// The addresses share three pages, so that their searches run into one another.
    #[test]
    fn a_search_finds_exactly_the_watched_addresses(steps: Vec<(bool, u8)>, grows_at: u8) {
        let address = |number: u8| Address(0x7000 + u64::from(number % 24) * 512);
        let (mut table, mut counts) = (Table::new(Address::NULL), HashMap::<Address, u32>::new());
        let mut memory = vec![0; 1 << 18];
        for (step, (inserts, number)) in steps.into_iter().enumerate() {
            let count = counts.entry(address(number)).or_default();
            let store = &mut |at: Address, bytes: &[u8]| memory[at.0 as usize..][..bytes.len()].copy_from_slice(bytes);
            if inserts {
                table.insert(address(number), store);
                *count += 1;
            } else {
                table.remove(address(number), store);
                *count = count.saturating_sub(1);
            }
            if step == usize::from(grows_at % 64) {
                table.move_to(Slots { start: Address(1 << 16), bits: table.larger().unwrap() }, store);
            }
            let word = |at: Address| u64::from_le_bytes(*memory[at.0 as usize..].first_chunk().unwrap());
            for (&address, &count) in &counts {
                let slots = (table.slots.home(address)..).map(|slot| word(table.slots().offset(8 * u64::from(slot))));
                assert_eq!(slots.take_while(|&word| word != EMPTY).any(|word| word == address.0), count > 0);
            }
            let is_armed = counts.values().any(|&count| count > 0);
            assert_eq!(word(table.header), if is_armed { table.slots.header_word() } else { 0 });
            assert!(is_armed || table.used.is_empty());
        }
    }
}
