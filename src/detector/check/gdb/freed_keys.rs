//! Keys whose memory has been freed, until their free notices come.
//!
//! The allocator may hand such an address to the next owner at any time, so this is the cause of `key-reused`, and is
//! seen whether or not the allocator does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::entries::TrackedEntry;
use crate::detector::check::faults::Fault;
use crate::detector::check::findings::{Evidence, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::check::rule::Cause;
use crate::detector::trace::{Address, ListenerKey, Site};

#[derive(Clone)]
pub(super) struct FreedKey {
    entry: Arc<TrackedEntry>,
    freed: Site,
    /// The first load since then by another thread.
    meanwhile: Option<Evidence>,
}

impl FreedKey {
    /// `notice` is the call of `notifyFreeingObject`, if one came.
    pub fn verdict(&self, key: ListenerKey, notice: Option<&Site>) -> Occurrence {
        let cause = if notice.is_some() { Cause::LateFree } else { Cause::MissingFree };
        let fault = Fault::KeyFreed { key: key.key, cause, name: self.entry.name(), raced: self.meanwhile.is_some() };
        let mut evidence = vec![self.entry.evidence(Role::Load), Evidence::of_key(Role::Freed, &self.freed, key)];
        evidence.extend(self.meanwhile.clone());
        evidence.extend(notice.map(|site| Evidence::of_key(Role::LateFree, site, key)));
        Occurrence { fault, origin: self.entry.origin.clone(), evidence }
    }
}

#[derive(Clone, Default)]
pub(super) struct FreedKeys {
    all: HashMap<ListenerKey, FreedKey>,
    /// Those that no other thread's load has followed, by their listener and the thread that freed them.
    undisturbed: HashMap<(Address, u32), HashSet<ListenerKey>>,
}

impl FreedKeys {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn insert(&mut self, key: ListenerKey, entry: &Arc<TrackedEntry>, site: &Site) {
        self.all.insert(key, FreedKey { entry: Arc::clone(entry), freed: site.clone(), meanwhile: None });
        self.undisturbed.entry((key.listener, site.thread)).or_default().insert(key);
    }

    pub fn take(&mut self, key: ListenerKey) -> Option<FreedKey> {
        let freed = self.all.remove(&key)?;
        self.undisturbed.entry((key.listener, freed.freed.thread)).and_modify(|keys| _ = keys.remove(&key));
        Some(freed)
    }

    /// A thread has called `notifyObjectLoaded` on `listener`.
    pub fn loaded(&mut self, listener: Address, load: &Evidence) {
        let is_anothers = |&(at, thread): &(Address, u32), _: &mut _| at == listener && thread != load.site.thread;
        for key in self.undisturbed.extract_if(is_anothers).flat_map(|(_, keys)| keys) {
            let meanwhile = Evidence { role: Role::LoadMeanwhile, ..load.clone() };
            self.all.entry(key).and_modify(|freed| freed.meanwhile = Some(meanwhile));
        }
    }

    /// No more notices will come.
    pub fn settle(&mut self) -> impl Iterator<Item = Occurrence> + use<> {
        let mut all = Vec::from_iter(std::mem::take(self).all);
        all.sort_by_key(|&(key, ref freed)| (freed.freed.time, key));
        all.into_iter().map(|(key, freed)| freed.verdict(key, None))
    }
}
