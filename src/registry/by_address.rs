//! Bookkeeping for callers that name their objects by address, as LLVM's listeners do.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use foldhash::fast::FixedState;

use super::Key;

/// What [`Registry::notify_object_loaded`](super::Registry::notify_object_loaded) did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// The new entry.
    pub key: Key,
    /// The latest earlier load under the same address, if one is still owed its free. That free is late or missing,
    /// and LLVM's own listener would have aborted here.
    pub reused: Option<Key>,
    /// Entries that were unregistered first because the new code lies over theirs.
    pub evicted: Vec<Key>,
}

/// What [`Registry::notify_freeing_object`](super::Registry::notify_freeing_object) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freed {
    /// This entry, the oldest under the address, was unregistered.
    Unregistered(Key),
    /// The free was owed to this entry, which had already gone. Nothing was unregistered.
    AlreadyGone(Key),
}

/// A free named an address under which no load is outstanding. The registry is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no object is loaded under the address {address:#x}")]
#[non_exhaustive]
pub struct UnknownAddress {
    /// The address that was given.
    pub address: u64,
}

/// The loads that are owed a free. An evicted entry's key stays here, stale, and so absorbs the free meant for it.
pub(super) struct ByAddress {
    oldest: HashMap<u64, Key, FixedState>,
    /// The loads after that one, oldest first. Only faulty callers have any.
    later: HashMap<u64, VecDeque<Key>, FixedState>,
}

impl ByAddress {
    pub const fn new() -> Self {
        Self {
            oldest: HashMap::with_hasher(FixedState::with_seed(0)),
            later: HashMap::with_hasher(FixedState::with_seed(0)),
        }
    }

    /// Records a load, and returns the one before it if that is still owed its free.
    pub fn push(&mut self, address: u64, key: Key) -> Option<Key> {
        let oldest = *self.oldest.entry(address).or_insert(key);
        (oldest != key).then(|| {
            let later = self.later.entry(address).or_default();
            let previous = later.back().copied().unwrap_or(oldest);
            later.push_back(key);
            previous
        })
    }

    /// Takes the load that a free of `address` belongs to.
    pub fn pop(&mut self, address: u64) -> Option<Key> {
        let Entry::Occupied(mut oldest) = self.oldest.entry(address) else { return None };
        let Some(later) = self.later.get_mut(&address) else { return Some(oldest.remove()) };
        let next = later.pop_front()?;
        if later.is_empty() {
            self.later.remove(&address);
        }
        Some(oldest.insert(next))
    }
}
