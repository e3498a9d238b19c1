//! Keys, and the slots that they name.

use std::fmt;

const SLOT_BITS: u32 = 24;
const GENERATION_BITS: u32 = 24;
const LAST_GENERATION: u32 = (1 << GENERATION_BITS) - 1;

/// The most entries that one registry can hold at once.
pub const CAPACITY: usize = 1 << SLOT_BITS;

/// Names one registration, and never any other.
///
/// A key is a registry's tag, a slot and a generation in 64 bits, so it fits LLVM's `ObjectKey`. It is never zero,
/// never a user-space address and never one of the two values that LLVM's `DenseMap` reserves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

impl Key {
    /// The key as a number, to pass through C.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits). Any number will do: a registry refuses keys that it did not issue.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    fn new(tag: u16, slot: u32, generation: u32) -> Self {
        Self((u64::from(tag) << SLOT_BITS | u64::from(slot)) << GENERATION_BITS | u64::from(generation))
    }

    fn tag(self) -> u16 {
        (self.0 >> (SLOT_BITS + GENERATION_BITS)) as u16
    }

    pub(super) fn slot(self) -> u32 {
        (self.0 >> GENERATION_BITS) as u32 & (CAPACITY as u32 - 1)
    }

    fn generation(self) -> u32 {
        self.0 as u32 & LAST_GENERATION
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{}v{}", self.tag(), self.slot(), self.generation())
    }
}

/// Why a key was refused. The registry is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The key's entry has already been unregistered.
    #[error("key {0} has already been unregistered")]
    Stale(Key),
    /// The key comes from another registry, or is not a key at all.
    #[error("key {0} was not issued by this registry")]
    Foreign(Key),
}

/// A registry's slots are all in use or retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the registry is full: it holds at most {CAPACITY} entries")]
#[non_exhaustive]
pub struct RegistryFull;

struct Slot<T> {
    /// The generation of the newest key issued for this slot.
    generation: u32,
    value: Option<T>,
}

/// Values under generation-tagged keys. A slot whose generations are spent retires, so no key is issued twice.
pub(super) struct Slots<T> {
    tag: u16,
    last_generation: u32,
    capacity: usize,
    slots: Vec<Slot<T>>,
    vacant: Vec<u32>,
    len: usize,
}

impl<T> Slots<T> {
    pub const fn new() -> Self {
        Self {
            tag: 0,
            last_generation: LAST_GENERATION,
            capacity: CAPACITY,
            slots: Vec::new(),
            vacant: Vec::new(),
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.vacant.is_empty() && self.slots.len() == self.capacity
    }

    pub fn insert(&mut self, value: T) -> Result<Key, RegistryFull> {
        if self.is_full() {
            return Err(RegistryFull);
        }
        if self.tag == 0 {
            self.tag = fresh_tag();
        }
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot { generation: 0, value: None });
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[index as usize];
        slot.generation += 1;
        slot.value = Some(value);
        self.len += 1;
        Ok(Key::new(self.tag, index, slot.generation))
    }

    pub fn get(&self, key: Key) -> Result<&T, KeyError> {
        let issued = |slot: &&Slot<T>| key.tag() == self.tag && (1..=slot.generation).contains(&key.generation());
        let slot = self.slots.get(key.slot() as usize).filter(issued).ok_or(KeyError::Foreign(key))?;
        if slot.generation != key.generation() {
            return Err(KeyError::Stale(key));
        }
        slot.value.as_ref().ok_or(KeyError::Stale(key))
    }

    /// The newest key that was issued for a slot.
    pub fn key_at(&self, slot: u32) -> Key {
        Key::new(self.tag, slot, self.slots[slot as usize].generation)
    }

    pub fn remove(&mut self, key: Key) -> Result<T, KeyError> {
        self.get(key)?;
        let slot = &mut self.slots[key.slot() as usize];
        if slot.generation < self.last_generation {
            self.vacant.push(key.slot());
        }
        self.len -= 1;
        slot.value.take().ok_or(KeyError::Stale(key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| {
            slot.value.as_ref().map(|value| (Key::new(self.tag, index, slot.generation), value))
        })
    }
}

/// A tag in `0x100..0xffff`, clear of addresses (57 bits at most) and of `DenseMap`'s keys.
fn fresh_tag() -> u16 {
    use std::sync::atomic::{AtomicU64, Ordering};
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    // Starting from our own address keeps two copies of this crate in one process apart, in all likelihood.
    let start = (&raw const ISSUED).addr() as u64 >> 3;
    0x100 + ((start + ISSUED.fetch_add(1, Ordering::Relaxed)) % (0xffff - 0x100)) as u16
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn spent_slots_retire_and_no_key_recurs() {
        let mut slots = Slots { last_generation: 3, capacity: 5, ..Slots::new() };
        let mut issued = HashSet::new();
        while let Ok(key) = slots.insert(()) {
            for &old in &issued {
                assert_eq!(slots.remove(old), Err(KeyError::Stale(old)));
            }
            assert!(issued.insert(key), "{key} was issued twice");
            assert_eq!(slots.remove(key), Ok(()));
        }
        assert_eq!(issued.len(), 3 * 5);
    }

    #[test]
    fn the_last_generation_of_the_real_counter_retires_too() {
        let mut slots = Slots::new();
        let first = slots.insert(()).unwrap();
        slots.remove(first).unwrap();
        slots.slots[0].generation = LAST_GENERATION - 1;
        let last = slots.insert(()).unwrap();
        assert_eq!((last.slot(), last.generation()), (0, LAST_GENERATION));
        slots.remove(last).unwrap();
        assert_eq!(slots.insert(()).unwrap().slot(), 1);
    }
}
