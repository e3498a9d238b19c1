//! What one list or one unwinder holds at a moment, and which of it a newcomer clashes with.
//!
//! The clashes follow the checker's rules. The page compares their number with the report's before it draws them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Clash;
use crate::detector::trace::{Address, Format, Image, ListId, ListenerKey};

/// One registration that is still in force.
#[derive(Clone)]
pub(super) struct Listed {
    /// Its index in the timeline, unless it came after the limit.
    pub bar: Option<usize>,
    /// The list that it was registered in. A forked child's copy of that list has another id.
    pub home: ListId,
    pub image: Arc<Image>,
    pub key: Option<ListenerKey>,
    /// The memory of its code or of its image has been given back.
    pub is_dead: bool,
}

#[derive(Clone, Default)]
pub(super) struct Registry {
    /// The latest registration of an address is last. Only an unwinder holds more than one.
    listed: HashMap<Address, Vec<Listed>>,
    /// `(start of code, entry) -> end of code`.
    code: BTreeMap<(Address, Address), Address>,
    /// The images that have no code to be found by: `(image, fingerprint) -> entry`.
    opaque: HashMap<(Address, u64), Address>,
    /// The entry and the bar of each key that LLVM's listener holds.
    keys: HashMap<ListenerKey, (Address, Option<usize>)>,
}

impl Registry {
    pub fn insert(&mut self, entry: Address, listed: Listed) {
        // No later entry is drawn either, so none can be linked to this one.
        if listed.bar.is_some() {
            let image = &listed.image;
            self.code.extend(image.code.iter().map(|code| ((code.start, entry), code.end)));
            if image.code.is_empty() && image.size > 0 {
                self.opaque.insert((image.address, image.fingerprint), entry);
            }
        }
        self.keys.extend(listed.key.map(|key| (key, (entry, listed.bar))));
        self.listed.entry(entry).or_insert_with(|| Vec::with_capacity(1)).push(listed);
    }

    /// Forgets the latest registration of `entry`, but not its key, which the listener still holds.
    pub fn remove(&mut self, entry: Address) -> Option<Listed> {
        let mut all = self.listed.remove(&entry)?;
        let listed = all.pop()?;
        if all.is_empty() {
            let image = &listed.image;
            image.code.iter().for_each(|code| _ = self.code.remove(&(code.start, entry)));
            if self.opaque.get(&(image.address, image.fingerprint)) == Some(&entry) {
                self.opaque.remove(&(image.address, image.fingerprint));
            }
        } else {
            self.listed.insert(entry, all);
        }
        Some(listed)
    }

    /// As [`Self::remove`], and the key goes too, unless a later entry has taken it.
    pub fn withdraw(&mut self, entry: Address) -> Option<Listed> {
        let listed = self.remove(entry)?;
        if let Some(key) = listed.key.filter(|key| self.keys.get(key).is_some_and(|&(owner, _)| owner == entry)) {
            self.release(key);
        }
        Some(listed)
    }

    pub fn release(&mut self, key: ListenerKey) {
        self.keys.remove(&key);
    }

    pub fn mark_dead(&mut self, entry: Address) {
        self.listed.get_mut(&entry).into_iter().flatten().for_each(|listed| listed.is_dead = true);
    }

    /// The bars of the entries that `new` clashes with.
    pub fn clashes(&self, new: &Listed) -> impl Iterator<Item = (usize, Clash)> + use<> {
        let same_key = new.key.and_then(|key| Some((self.keys.get(&key)?.1?, Clash::Key)));
        let under = self.under(&new.image).filter(|_| new.image.defect.is_none()).and_then(|old| {
            let is_same = (old.image.fingerprint, old.image.size) == (new.image.fingerprint, new.image.size);
            // An unwind table has an image of no size. Erlang never lists one load twice, so its old code is dead.
            let is_twin = is_same && old.image.size > 0 && !old.is_dead && old.image.format != Format::Beam;
            Some((old.bar?, if is_twin { Clash::Image } else { Clash::Code }))
        });
        same_key.into_iter().chain(under)
    }

    /// An entry that has some of the code of `image`, or the very same image.
    fn under(&self, image: &Image) -> Option<&Listed> {
        let by_code = image.code.iter().find_map(|code| {
            let ((_, entry), &end) = self.code.range(..(code.end, Address::NULL)).next_back()?;
            (end > code.start).then_some(entry)
        });
        let entry = by_code.or_else(|| self.opaque.get(&(image.address, image.fingerprint)))?;
        self.listed.get(entry)?.last()
    }
}
