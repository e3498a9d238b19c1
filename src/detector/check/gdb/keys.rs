//! The keys given to LLVM's listener, and whether a reused one was freed late or never.
//!
//! A free names only the key, so it cannot be matched to its load. But frees can be counted: if every load of the key
//! gets one in the end, the first owner's was late.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::entries::TrackedEntry;
use super::freed_keys::{FreedKey, FreedKeys};
use crate::detector::check::faults::Fault;
use crate::detector::check::findings::{Evidence, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::check::rule::Cause;
use crate::detector::trace::{ListenerKey, Site};

/// A key that has been reused, until as many frees as loads have come.
#[derive(Clone)]
struct ReusedKey {
    /// Its place in the order in which keys were reused.
    number: u64,
    first: Arc<TrackedEntry>,
    second: Evidence,
    /// The first free since the reuse.
    free: Option<Site>,
    reuses: u64,
    /// Loads less frees.
    owed: u64,
    /// The first free of the key's memory that led to a reuse, and how many have.
    freed: Option<FreedKey>,
    frees: u64,
}

impl ReusedKey {
    fn reuse(&self, key: ListenerKey, cause: Cause) -> Occurrence {
        let new = self.second.image.as_ref().map_or_else(|| "the new code".to_owned(), |image| image.name());
        let fault = Fault::KeyReused { key: key.key, cause, old: self.first.name(), new };
        let mut evidence = vec![self.first.evidence(Role::Load), self.second.clone()];
        let late = self.free.iter().filter(|_| cause == Cause::LateFree);
        evidence.extend(late.map(|site| Evidence::of_key(Role::LateFree, site, key)));
        Occurrence { fault, origin: self.first.origin.clone(), evidence }
    }

    fn verdict(self, key: ListenerKey) -> Vec<(Occurrence, u64)> {
        // If the second owner's code is still loaded at the end, one free is rightly outstanding. Then the free that
        // did come is the first owner's if it came from that one's thread and not from the second's.
        let by_first = |free: &Site| free.thread == self.first.site.thread && free.thread != self.second.site.thread;
        let missing =
            (self.owed - u64::from(self.owed > 0 && self.free.as_ref().is_some_and(by_first))).min(self.reuses);
        let counts = [(Cause::MissingFree, missing), (Cause::LateFree, self.reuses - missing)];
        let reuses = counts.into_iter().filter(|&(_, count)| count > 0);
        let reuses = reuses.map(|(cause, count)| (self.reuse(key, cause), count));
        let notice = self.free.as_ref().filter(|_| missing == 0);
        reuses.chain(self.freed.iter().map(|freed| (freed.verdict(key, notice), self.frees))).collect()
    }
}

/// Mirrors the listener's own map. It follows the hook, which the listener calls under its lock.
#[derive(Clone, Default)]
pub(super) struct Keys {
    /// Each key's entry, and a free that has been called for it but has not reached the hook yet.
    live: HashMap<ListenerKey, (Arc<TrackedEntry>, Option<Site>)>,
    reused_keys: HashMap<ListenerKey, ReusedKey>,
    disputes_begun: u64,
    freed: FreedKeys,
}

impl Keys {
    /// Whether some fault is waiting to see if a free notice comes.
    pub fn is_unsettled(&self) -> bool {
        !self.reused_keys.is_empty() || !self.freed.is_empty()
    }

    pub fn load(&mut self, key: ListenerKey, entry: &Arc<TrackedEntry>) {
        self.attempt(key, entry.evidence(Role::LoadAgain), 1);
        self.live.insert(key, (Arc::clone(entry), None));
    }

    /// The reuse of `key`, if the latest load is its first. Whether the free is late or missing is yet to show.
    pub fn new_reuse(&self, key: ListenerKey) -> Option<impl FnOnce() -> Occurrence> {
        let reused_key = self.reused_keys.get(&key).filter(|reused_key| reused_key.reuses == 1)?;
        Some(move || reused_key.reuse(key, Cause::MissingFree))
    }

    /// The program died in the listener, so this load will never be owed a free.
    pub fn aborted_load(&mut self, key: ListenerKey, site: &Site) {
        self.attempt(key, Evidence::of_key(Role::LoadAgain, site, key), 0);
    }

    fn attempt(&mut self, key: ListenerKey, second: Evidence, owed: u64) {
        self.freed.loaded(key.listener, &second);
        let live = self.live.get(&key);
        if let Some(reused_key) = self.reused_keys.get_mut(&key) {
            reused_key.owed += owed;
            reused_key.reuses += u64::from(live.is_some());
        } else if let Some((first, free)) = live {
            let owed = owed + u64::from(free.is_none());
            let (number, first, free) = (self.disputes_begun, Arc::clone(first), free.clone());
            self.reused_keys
                .insert(key, ReusedKey { number, first, second, free, reuses: 1, owed, freed: None, frees: 0 });
            self.disputes_begun += 1;
        }
        // From here on, only its `ReusedKey` can tell whose a notice is.
        if let Some(reused_key) = self.reused_keys.get_mut(&key)
            && let Some(freed) = self.freed.take(key)
        {
            reused_key.freed.get_or_insert(freed);
            reused_key.frees += 1;
        }
    }

    /// The memory that `entry`'s key points at has been freed. That is in order once the notice has begun.
    pub fn memory_freed(&mut self, entry: &Arc<TrackedEntry>, site: &Site) {
        let is_unnoticed = |key: &_| matches!(self.live.get(key), Some((live, None)) if Arc::ptr_eq(live, entry));
        if let Some(key) = entry.key.filter(is_unnoticed) {
            self.freed.insert(key, entry, site);
        }
    }

    /// Returns the findings that this notice settles.
    pub fn free(&mut self, key: ListenerKey, site: &Site) -> Vec<(Occurrence, u64)> {
        if let Some((_, free)) = self.live.get_mut(&key) {
            *free = Some(site.clone());
        }
        let mut found = Vec::from_iter(self.freed.take(key).map(|freed| (freed.verdict(key, Some(site)), 1)));
        if let Entry::Occupied(mut open) = self.reused_keys.entry(key) {
            let reused_key = open.get_mut();
            reused_key.free.get_or_insert_with(|| site.clone());
            reused_key.owed = reused_key.owed.saturating_sub(1);
            if reused_key.owed == 0 {
                found.extend(open.remove().verdict(key));
            }
        }
        found
    }

    /// In a race, another thread may have replaced the announcement that `withdraw` would go by.
    pub fn release(&mut self, key: ListenerKey) {
        self.live.remove(&key);
    }

    /// Says whether the entry was withdrawn by a free, and not by the listener's destructor.
    pub fn withdraw(&mut self, entry: &Arc<TrackedEntry>) -> bool {
        let is_current = |key: &ListenerKey| self.live.get(key).is_some_and(|(live, _)| Arc::ptr_eq(live, entry));
        entry.key.filter(is_current).and_then(|key| self.live.remove(&key)).is_some_and(|(_, free)| free.is_some())
    }

    /// No more frees will come.
    pub fn settle(&mut self) -> Vec<(Occurrence, u64)> {
        let mut reused_keys: Vec<_> = self.reused_keys.drain().collect();
        reused_keys.sort_by_key(|(_, reused_key)| reused_key.number);
        let disputed = reused_keys.into_iter().flat_map(|(key, reused_key)| reused_key.verdict(key));
        self.freed.settle().map(|occurrence| (occurrence, 1)).chain(disputed).collect()
    }
}
