//! Everything that the registry's one lock guards.

use super::by_address::{ByAddress, Freed, Loaded, UnknownAddress};
use super::extras::{Extra, Extras, Owner};
use super::key::{Key, KeyError, RegistryFull, Slots};
use super::list::{EntryList, ListError, Node};
use super::occupancy::Occupancy;
use super::placement::Placement;
use crate::code_index::Indexed;
use crate::elf::loaded_ranges;
use crate::sync::Platform;
use crate::unwinder::Tables;

pub(super) struct State<P: Platform> {
    /// The process's registry is made at compile time, and gets its list when it is first asked for.
    list: Option<(EntryList<P>, Placement)>,
    slots: Slots<Node<P>>,
    by_address: ByAddress,
    /// Where the live address-keyed entries lie.
    occupancy: Occupancy,
    extras: Extras,
    indexing: Indexing,
}

/// Which entries are put into the index that `symbolize` searches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Indexing {
    /// The process's registry waits for the first call of `symbolize`, which few processes ever make.
    Nothing,
    /// `symbolize` could not find a detached registry later.
    Owned,
    All,
}

/// What is left of an entry. It is returned so that it can be dropped outside the lock.
pub(super) type Remains = (Option<Tables>, Box<[u8]>);

impl<P: Platform> State<P> {
    pub const fn new(list: Option<(EntryList<P>, Placement)>) -> Self {
        Self {
            indexing: if list.is_some() { Indexing::Owned } else { Indexing::Nothing },
            list,
            slots: Slots::new(),
            by_address: ByAddress::new(),
            occupancy: Occupancy::new(),
            extras: Extras::new(),
        }
    }

    pub fn placement(&self) -> Option<Placement> {
        self.list.as_ref().map(|&(_, placement)| placement)
    }

    /// Moves an empty registry to another descriptor.
    pub fn place(&mut self, list: EntryList<P>, placement: Placement) {
        debug_assert_eq!(self.len(), 0);
        self.list = Some((list, placement));
    }

    fn list(&mut self) -> &mut EntryList<P> {
        &mut self.list.as_mut().expect("a registry is placed before it is handed out").0
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn counted(&self) -> usize {
        self.len() - self.extras.uncounted()
    }

    pub fn contains(&self, key: Key) -> bool {
        self.slots.get(key).is_ok()
    }

    /// Registers an image, after evicting the address-keyed entries that lie under its code.
    pub fn insert(&mut self, image: Box<[u8]>, owner: Option<Owner<'_>>) -> Result<(Key, Vec<Key>), RegistryFull> {
        let mut evicted = Vec::new();
        if !self.occupancy.is_empty() {
            for range in loaded_ranges(&image) {
                while let Some(old) = self.occupancy.owner_within(&range).map(|slot| self.slots.key_at(slot)) {
                    self.remove(old).expect("only live entries own code");
                    evicted.push(old);
                }
            }
        }
        if self.slots.is_full() {
            return Err(RegistryFull);
        }
        let node = self.list().insert(image);
        let key = self.slots.insert(node)?;
        if owner.is_some() {
            self.extras.get_or_insert(key, owner);
        }
        if self.indexing == Indexing::All || (self.indexing == Indexing::Owned && owner.is_some()) {
            self.index(key);
        }
        Ok((key, evicted))
    }

    #[expect(unsafe_code, reason = "lends an image to the index")]
    fn index(&mut self, key: Key) {
        let image = self.slots.get(key).expect("only live entries are indexed").image();
        let Extra { module, indexed, .. } = self.extras.get_or_insert(key, None);
        // SAFETY: only `remove` gives an image up, and that takes it out of the index first.
        indexed.get_or_insert_with(|| unsafe { Indexed::new(image, module.take()) });
    }

    /// Puts every entry into the index, now and from now on.
    pub fn index_all(&mut self) {
        self.indexing = Indexing::All;
        for key in self.keys() {
            self.index(key);
        }
    }

    /// Gives `tables` to an entry that has an owner, if it is still there.
    pub fn attach(&mut self, key: Key, tables: &mut Option<Tables>) {
        if let Some(extra) = self.extras.get_mut(key) {
            extra.tables = tables.take().map(Box::new);
        }
    }

    pub fn remove(&mut self, key: Key) -> Result<Remains, KeyError> {
        let node = self.slots.remove(key)?;
        let tables = self.extras.remove(key);
        let image = self.list().remove(node);
        if !self.occupancy.is_empty() {
            loaded_ranges(&image).for_each(|range| self.occupancy.release(&range, key.slot()));
        }
        Ok((tables, image))
    }

    pub fn load(&mut self, address: u64, image: Box<[u8]>) -> Result<Loaded, RegistryFull> {
        let (key, evicted) = self.insert(image, None)?;
        let ranges = self.slots.get(key).into_iter().flat_map(|node| loaded_ranges(node.image()));
        ranges.for_each(|range| self.occupancy.claim(range, key.slot()));
        Ok(Loaded { key, reused: self.by_address.push(address, key), evicted })
    }

    pub fn free(&mut self, address: u64) -> Result<Freed, UnknownAddress> {
        let key = self.by_address.pop(address).ok_or(UnknownAddress { address })?;
        Ok(if self.remove(key).is_ok() { Freed::Unregistered(key) } else { Freed::AlreadyGone(key) })
    }

    fn keys(&self) -> Vec<Key> {
        self.slots.iter().map(|(key, _)| key).collect()
    }

    pub fn verify(&mut self) -> Result<(), ListError> {
        let listed = self.list().walk()?;
        match self.slots.iter().find(|(_, node)| !listed.contains(&node.address())) {
            Some((key, _)) => Err(ListError::Lost(key)),
            None => Ok(()),
        }
    }

    pub fn clear(&mut self) {
        self.keys().into_iter().for_each(|key| drop(self.remove(key)));
    }
}
