//! Takes the entries that nobody was seen to announce into a ledger, until the change that jitsan came upon is over.

use std::sync::Arc;

use super::image;
use super::ledger::{CodeWatch, Ledger};
use super::structures::JitCodeEntry;
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Audit, Damage, Format, FoundEntry, ImageDefect, Moment, Observation, Site};
use crate::elf::Header;

/// Adds an entry that was in the list before jitsan came.
pub fn adopt(
    ledger: &mut Ledger,
    memory: &dyn Memory,
    at: Address,
    entry: &JitCodeEntry,
    watch: CodeWatch,
) -> FoundEntry {
    let image = ledger.adopt(memory, at, entry, watch);
    let header = || memory.bytes(image.address, image.size.min(size_of::<Header>() as u64)).unwrap_or_default();
    let damage = match image.defect {
        Some(ImageDefect::Unreadable) => (!memory.lacks(&image.span())).then_some(Damage::ImageUnmapped),
        None if image.format == Format::Unknown && image::was_freed(&header()) => Some(Damage::ImageChanged),
        _ => image.code.first().filter(|code| memory.is_unmapped(code.start)).map(|_| Damage::CodeUnmapped),
    };
    FoundEntry { entry: at, image: Arc::new(image), damage, is_running: false, functions: Vec::new() }
}

/// A change to the links may have been under way when jitsan came, with its notice already past.
#[derive(Clone)]
pub struct Settling {
    site: Site,
    watch: CodeWatch,
    has_had_a_notice: bool,
    pub is_over: bool,
}

impl Settling {
    pub fn new(site: Site, watch: CodeWatch) -> Self {
        Self { site, watch, has_had_a_notice: false, is_over: false }
    }

    /// Brings the ledger up to date with whatever that change may have done, so that later audits start from there.
    pub fn adopt(&mut self, audit: &Audit, ledger: &mut Ledger, memory: &dyn Memory) -> Option<Observation> {
        if !audit.complete {
            return None;
        }
        let joined = audit.unannounced.iter().filter_map(|&at| Some((at, JitCodeEntry::read(memory, at)?)));
        let joined = Vec::from_iter(joined.map(|(at, entry)| adopt(ledger, memory, at, &entry, self.watch)));
        let left = Vec::from_iter(audit.unlisted.iter().map(|it| it.entry).filter(|&entry| ledger.is_adopted(entry)));
        for &entry in &left {
            ledger.remove(memory, entry, None, false);
        }

        // The first notice may be the rest of that change. A later one is not, if no earlier one still lacks its links.
        if let Moment::Hook { registering, .. } = audit.moment {
            let is_alone = audit.unlisted.len() - left.len() + audit.lingering.len() <= 1;
            self.is_over = std::mem::replace(&mut self.has_had_a_notice, true) && registering && is_alone;
        }
        (joined.len() + left.len() > 0).then(|| Observation::Settled { site: self.site.clone(), joined, left })
    }
}
