//! The entries that a debugger would believe in, and where their code is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::fault::Fault;
use super::findings::{Evidence, Occurrence};
use crate::detector::trace::{Address, Damage, Frame, Image, ListenerKey, Site};

/// One registration.
#[derive(Debug)]
pub(super) struct TrackedEntry {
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

    pub fn evidence(&self, role: &'static str) -> Evidence {
        let key = self.key.map(|key| key.key);
        Evidence { role, site: self.site.clone(), key, image: Some(Arc::clone(&self.image)) }
    }

    /// A fault of this entry's, shown by its registration and by what came `then`.
    pub fn blame(&self, fault: Fault, then: Option<Evidence>) -> Occurrence {
        let evidence = [self.evidence("register")].into_iter().chain(then).collect();
        Occurrence { fault, origin: self.origin.clone(), evidence }
    }

    pub fn stale(&self, damage: Damage, lasting: bool, then: Option<Evidence>) -> Occurrence {
        self.blame(Fault::Stale { name: self.name(), damage, lasting, keyed: self.key.is_some() }, then)
    }

    pub fn has_same_image(&self, other: &Self) -> bool {
        (self.image.fingerprint, self.image.size) == (other.image.fingerprint, other.image.size)
    }
}

#[derive(Clone, Default)]
pub(super) struct Entries {
    by_address: HashMap<Address, Arc<TrackedEntry>>,
    /// `(start of code, entry) -> end of code`.
    code: BTreeMap<(Address, Address), Address>,
    /// The images that have no code ranges to be found by: `(image, fingerprint) -> entry`.
    opaque: HashMap<(Address, u64), Address>,
}

impl Entries {
    pub fn get(&self, address: Address) -> Option<&Arc<TrackedEntry>> {
        self.by_address.get(&address)
    }

    pub fn insert(&mut self, entry: &Arc<TrackedEntry>) {
        self.code.extend(entry.image.code.iter().map(|code| ((code.start, entry.address), code.end)));
        if entry.image.code.is_empty() && entry.image.size > 0 {
            self.opaque.insert((entry.image.address, entry.image.fingerprint), entry.address);
        }
        self.by_address.insert(entry.address, Arc::clone(entry));
    }

    pub fn remove(&mut self, address: Address) -> Option<Arc<TrackedEntry>> {
        let entry = self.by_address.remove(&address)?;
        for code in &entry.image.code {
            self.code.remove(&(code.start, address));
        }
        let image = (entry.image.address, entry.image.fingerprint);
        if self.opaque.get(&image) == Some(&address) {
            self.opaque.remove(&image);
        }
        Some(entry)
    }

    /// An entry whose code or very image `image` shares, and an address that they share.
    ///
    /// Only the nearest range below is looked at. That is exact until two different ranges overlap, and by then there
    /// is a finding.
    pub fn collision(&self, image: &Image) -> Option<(&Arc<TrackedEntry>, Address)> {
        let overlap = image.code.iter().find_map(|code| {
            let (&(start, owner), &end) = self.code.range(..(code.end, Address::NULL)).next_back()?;
            (end > code.start).then_some((owner, start.max(code.start)))
        });
        let twin = || Some((*self.opaque.get(&(image.address, image.fingerprint))?, image.address));
        let (owner, at) = overlap.or_else(twin)?;
        Some((self.get(owner)?, at))
    }
}
