//! Everything that the registry's one lock guards.

use super::by_address::{ByAddress, Freed, Loaded, UnknownAddress};
use super::key::{Key, KeyError, RegistryFull, Slots};
use super::list::{EntryList, ListError, Node};
use super::occupancy::Occupancy;
use super::placement::Placement;
use crate::elf::loaded_ranges;
use crate::sync::Platform;

pub(super) struct State<P: Platform> {
    /// The process's registry is made at compile time, and gets its list when it is first asked for.
    list: Option<(EntryList<P>, Placement)>,
    slots: Slots<Node<P>>,
    by_address: ByAddress,
    /// Where the live address-keyed entries lie.
    occupancy: Occupancy,
    /// How many entries the JIT layer has made for code of its own.
    pub uncounted: usize,
}

impl<P: Platform> State<P> {
    pub const fn new(list: Option<(EntryList<P>, Placement)>) -> Self {
        Self { list, slots: Slots::new(), by_address: ByAddress::new(), occupancy: Occupancy::new(), uncounted: 0 }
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

    pub fn contains(&self, key: Key) -> bool {
        self.slots.get(key).is_ok()
    }

    /// Registers an image, after evicting the address-keyed entries that lie under its code.
    pub fn insert(&mut self, image: Box<[u8]>) -> Result<(Key, Vec<Key>), RegistryFull> {
        let mut evicted = Vec::new();
        if !self.occupancy.is_empty() {
            for range in loaded_ranges(&image) {
                while let Some(owner) = self.occupancy.owner_within(&range).map(|slot| self.slots.key_at(slot)) {
                    self.remove(owner).expect("only live entries own code");
                    evicted.push(owner);
                }
            }
        }
        if self.slots.is_full() {
            return Err(RegistryFull);
        }
        let node = self.list().insert(image);
        Ok((self.slots.insert(node)?, evicted))
    }

    /// Unregisters an entry. The image is returned so that it can be freed outside the lock.
    pub fn remove(&mut self, key: Key) -> Result<Box<[u8]>, KeyError> {
        let node = self.slots.remove(key)?;
        let image = self.list().remove(node);
        if !self.occupancy.is_empty() {
            loaded_ranges(&image).for_each(|range| self.occupancy.release(&range, key.slot()));
        }
        Ok(image)
    }

    pub fn load(&mut self, address: u64, image: Box<[u8]>) -> Result<Loaded, RegistryFull> {
        let (key, evicted) = self.insert(image)?;
        let ranges = self.slots.get(key).into_iter().flat_map(|node| loaded_ranges(node.image()));
        ranges.for_each(|range| self.occupancy.claim(range, key.slot()));
        Ok(Loaded { key, reused: self.by_address.push(address, key), evicted })
    }

    pub fn free(&mut self, address: u64) -> Result<Freed, UnknownAddress> {
        let key = self.by_address.pop(address).ok_or(UnknownAddress { address })?;
        Ok(if self.remove(key).is_ok() { Freed::Unregistered(key) } else { Freed::AlreadyGone(key) })
    }

    #[cfg(all(feature = "cli", feature = "_jit"))]
    pub fn images(&self) -> impl Iterator<Item = &[u8]> {
        self.slots.iter().map(|(_, node)| node.image())
    }

    pub fn verify(&mut self) -> Result<(), ListError> {
        let listed = self.list().walk()?;
        match self.slots.iter().find(|(_, node)| !listed.contains(&node.address())) {
            Some((key, _)) => Err(ListError::Lost(key)),
            None => Ok(()),
        }
    }

    pub fn clear(&mut self) {
        let keys: Vec<Key> = self.slots.iter().map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| drop(self.remove(key)));
    }
}
