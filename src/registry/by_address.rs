//! Bookkeeping for callers that name their objects by address, as LLVM's listeners do.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;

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

/// The loads under one address that are owed a free, oldest first.
struct Owed {
    oldest: Key,
    #[expect(clippy::box_collection, reason = "only faulty callers need it, so it costs the rest one word")]
    later: Option<Box<VecDeque<Key>>>,
}

pub(super) struct ByAddress {
    /// An evicted entry's key stays here, stale, and so absorbs the free that was meant for it.
    owed: HashMap<u64, Owed, BuildHasherDefault<DefaultHasher>>,
    /// The code of the live entries, as `start -> (end, owner)`. The ranges are disjoint.
    code: BTreeMap<u64, (u64, Key)>,
}

impl ByAddress {
    pub const fn new() -> Self {
        Self { owed: HashMap::with_hasher(BuildHasherDefault::new()), code: BTreeMap::new() }
    }

    /// Records a load, and returns the one before it if that is still owed its free.
    pub fn push(&mut self, address: u64, key: Key) -> Option<Key> {
        match self.owed.entry(address) {
            Entry::Vacant(vacant) => {
                vacant.insert(Owed { oldest: key, later: None });
                None
            }
            Entry::Occupied(occupied) => {
                let owed = occupied.into_mut();
                let later = owed.later.get_or_insert_default();
                let previous = later.back().copied().unwrap_or(owed.oldest);
                later.push_back(key);
                Some(previous)
            }
        }
    }

    /// Takes the load that a free of `address` belongs to.
    pub fn pop(&mut self, address: u64) -> Option<Key> {
        let Entry::Occupied(mut owed) = self.owed.entry(address) else { return None };
        Some(match owed.get_mut().later.as_mut().and_then(|later| later.pop_front()) {
            Some(next) => std::mem::replace(&mut owed.get_mut().oldest, next),
            None => owed.remove().oldest,
        })
    }

    pub fn tracks_code(&self) -> bool {
        !self.code.is_empty()
    }

    /// Some entry whose code overlaps `range`.
    pub fn owner_within(&self, range: &Range<u64>) -> Option<Key> {
        self.overlap(range).map(|(_, _, owner)| owner)
    }

    fn overlap(&self, range: &Range<u64>) -> Option<(u64, u64, Key)> {
        let (&start, &(end, owner)) = self.code.range(..range.end).next_back()?;
        (end > range.start).then_some((start, end, owner))
    }

    /// Gives `range` to `key`. No other entry may have code there.
    pub fn claim(&mut self, mut range: Range<u64>, key: Key) {
        // The sections of one image may overlap each other.
        while let Some((start, end, _)) = self.overlap(&range) {
            self.code.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.code.insert(range.start, (range.end, key));
    }

    /// Undoes `claim`. A merged range begins where one of its parts does, so releasing every part removes it.
    pub fn release(&mut self, range: &Range<u64>, key: Key) {
        if self.code.get(&range.start).is_some_and(|&(_, owner)| owner == key) {
            self.code.remove(&range.start);
        }
    }
}
