//! The entries that a debugger would believe in, and where their code is.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::detector::check::code_map::CodeMap;
use crate::detector::check::faults::Fault;
use crate::detector::check::findings::{Evidence, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::check::samples::Neighbour;
use crate::detector::trace::{Address, Damage, Format, Frame, Image, ListenerKey, Part, Site};

/// One registration.
#[derive(Debug)]
pub struct TrackedEntry {
    pub address: Address,
    pub site: Site,
    pub image: Arc<Image>,
    pub key: Option<ListenerKey>,
    pub origin: Option<Frame>,
}

impl TrackedEntry {
    pub fn name(&self) -> String {
        self.image.name()
    }

    pub fn evidence(&self, role: Role) -> Evidence {
        let key = self.key.map(|key| key.key);
        let role = match role {
            _ if !self.site.is_unseen() => role,
            Role::Register => Role::Listed,
            _ => Role::ListedOver,
        };
        Evidence { role, site: self.site.clone(), key, image: Some(Arc::clone(&self.image)) }
    }

    /// A fault of this entry's, shown by its registration and by what came `then`.
    pub fn blame(&self, fault: Fault, then: Option<Evidence>) -> Occurrence {
        let evidence = [self.evidence(Role::Register)].into_iter().chain(then).collect();
        Occurrence { fault, origin: self.origin.clone(), evidence }
    }

    pub fn has_same_image(&self, other: &Self) -> bool {
        (self.image.fingerprint, self.image.size) == (other.image.fingerprint, other.image.size)
    }
}

#[derive(Clone, Default)]
pub struct Entries {
    by_address: HashMap<Address, Arc<TrackedEntry>>,
    code: CodeMap,
    /// The code that debuggers name by an entry, for those entries where that is not their image's `code`.
    names: HashMap<Address, Vec<Range<Address>>>,
    named_code: CodeMap,
    /// The images that have no code ranges to be found by: `(image, fingerprint) -> entry`.
    opaque: HashMap<(Address, u64), Address>,
    /// How many images are in an unknown format.
    unread: usize,
    /// Where the program has given back a part of an entry.
    frees: HashMap<(Address, Part), Site>,
}

impl Entries {
    pub fn note_freed(&mut self, entry: Address, part: Part, site: &Site) {
        self.frees.insert((entry, part), site.clone());
    }

    pub fn has_lost(&self, entry: Address, part: Part) -> bool {
        self.frees.contains_key(&(entry, part))
    }

    /// As [`TrackedEntry::blame`], with the free of the first of `parts` that the entry was seen to lose.
    fn blame(&self, entry: &TrackedEntry, fault: Fault, parts: &[Part], then: Option<Evidence>) -> Occurrence {
        let freed = parts.iter().find_map(|&part| self.frees.get(&(entry.address, part)));
        let mut occurrence = entry.blame(fault, freed.map(|site| Evidence::new(Role::Freed, site)));
        occurrence.evidence.extend(then);
        occurrence
    }

    pub fn stale(&self, at: Address, damage: Damage, lasting: bool, then: Option<Evidence>) -> Option<Occurrence> {
        let entry = self.get(at)?;
        let part = match damage {
            Damage::ImageChanged | Damage::ImageFreed | Damage::ImageUnmapped => Part::Image,
            Damage::CodeUnmapped => Part::Code,
            Damage::EntryChanged | Damage::EntryFreed => Part::Entry,
        };
        let withdrawn = then.as_ref().is_some_and(|then| then.role == Role::Unregister);
        let fault = Fault::Stale { name: entry.name(), damage, lasting, keyed: entry.key.is_some(), withdrawn };
        Some(self.blame(entry, fault, &[part], then))
    }

    /// The fault of registering `new` where a listed entry has its code or its very image.
    pub fn collision(&self, new: &TrackedEntry) -> Option<Occurrence> {
        let (old, at) = self.under(&new.image)?;
        Some(self.collision_with(old, at, new))
    }

    pub fn collision_with(&self, old: &TrackedEntry, at: Address, new: &TrackedEntry) -> Occurrence {
        // The same bytes in the same place are new code all the same, once the old code's memory has been given back.
        // Erlang keeps that memory, but never lists one load twice.
        let parts = [Part::Code, Part::Image];
        let is_dead = parts.iter().any(|&part| self.has_lost(old.address, part)) || old.image.format == Format::Beam;
        if old.has_same_image(new) && !is_dead {
            old.blame(Fault::DuplicateImage { name: old.name() }, Some(new.evidence(Role::RegisterAgain)))
        } else {
            let fault = Fault::Overlap { at, old: old.name(), new: new.name(), keyed: old.key.is_some() };
            self.blame(old, fault, &parts, Some(new.evidence(Role::RegisterOver)))
        }
    }

    pub fn get(&self, address: Address) -> Option<&Arc<TrackedEntry>> {
        self.by_address.get(&address)
    }

    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }

    pub fn insert(&mut self, entry: &Arc<TrackedEntry>) {
        self.code.insert(entry.address, &entry.image.code);
        if entry.image.code.is_empty() && entry.image.size > 0 {
            self.opaque.insert((entry.image.address, entry.image.fingerprint), entry.address);
        }
        self.unread += usize::from(entry.image.format == Format::Unknown);
        self.by_address.insert(entry.address, Arc::clone(entry));
    }

    pub fn remove(&mut self, address: Address) -> Option<Arc<TrackedEntry>> {
        let entry = self.by_address.remove(&address)?;
        self.code.remove(address, &entry.image.code);
        if let Some(named) = self.names.remove(&address) {
            self.named_code.remove(address, &named);
        }
        self.unread -= usize::from(entry.image.format == Format::Unknown);
        for part in [Part::Entry, Part::Image, Part::Code] {
            self.frees.remove(&(address, part));
        }
        let image = (entry.image.address, entry.image.fingerprint);
        if self.opaque.get(&image) == Some(&address) {
            self.opaque.remove(&image);
        }
        Some(entry)
    }

    pub fn set_names(&mut self, entry: Address, code: &[Range<Address>]) {
        if self.by_address.contains_key(&entry) && self.names.insert(entry, code.into()).is_none() {
            self.named_code.insert(entry, code);
        }
    }

    /// Whether debuggers have a name for the code at `at`.
    pub fn name(&self, at: Address) -> bool {
        let code = [at.span(1)];
        self.code.overlaps(&code).any(|(entry, _)| !self.names.contains_key(&entry))
            || self.named_code.overlap(&code).is_some()
    }

    pub fn neighbours(&self, at: Address) -> impl Iterator<Item = Neighbour> {
        let plain = self.code.around(at).filter(|(entry, _)| !self.names.contains_key(entry));
        let around = plain.chain(self.named_code.around(at));
        around.filter_map(|(entry, code)| Some(Neighbour { name: self.get(entry)?.name(), code }))
    }

    /// Whether some entry's code is unknown.
    pub fn has_unread_image(&self) -> bool {
        self.unread > 0
    }

    /// An entry that has some of this code.
    pub fn covering(&self, code: &[Range<Address>]) -> Option<&Arc<TrackedEntry>> {
        self.get(self.code.overlap(code)?.0)
    }

    /// The entries that have some of `image`'s code.
    pub fn all_under(&self, image: &Image) -> impl Iterator<Item = &Arc<TrackedEntry>> {
        self.code.overlaps(&image.code).filter_map(|(owner, _)| self.get(owner))
    }

    /// An entry whose code or very image `image` shares, and an address that they share.
    fn under(&self, image: &Image) -> Option<(&Arc<TrackedEntry>, Address)> {
        let overlap = self.code.overlap(&image.code);
        let twin = || Some((*self.opaque.get(&(image.address, image.fingerprint))?, image.address));
        let (owner, at) = overlap.or_else(twin)?;
        Some((self.get(owner)?, at))
    }
}
