//! Tells an entry that replaces others from new code over a dead entry's.
//!
//! Android's ART merges entries: it registers one image for the code of several, and then withdraws those. The overlap
//! is harmless if the old code is still there, and its entry goes before that thread registers anything else.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::entries::{Entries, TrackedEntry};
use crate::detector::check::findings::Occurrence;
use crate::detector::trace::{Address, Format, Image, Part};

/// An overlap that a withdrawal may yet explain.
struct Pending {
    new: Arc<TrackedEntry>,
    overlap: Occurrence,
    /// The new entry names the old one's functions among others, so a change to their code was only a patch.
    may_be_patched: bool,
}

/// They are known by the older entry.
#[derive(Default)]
pub struct Merges(BTreeMap<Address, Pending>);

impl Merges {
    /// The overlaps that are certain now that `new` is being registered.
    pub fn registered(&mut self, new: &Arc<TrackedEntry>, entries: &Entries) -> Vec<Occurrence> {
        let older = || entries.all_under(&new.image);
        let may_replace = |old: &Arc<TrackedEntry>| {
            let is_intact = [Part::Code, Part::Image].into_iter().all(|part| !entries.has_lost(old.address, part));
            is_intact && old.key.is_none() && !self.0.contains_key(&old.address) && absorbs(&new.image, &old.image)
        };
        if older().next().is_some() && older().all(may_replace) {
            for old in older() {
                let overlap = entries.collision_with(old, old.image.code[0].start, new);
                let may_be_patched = has_functions_of(&new.image, &old.image);
                self.0.insert(old.address, Pending { new: Arc::clone(new), overlap, may_be_patched });
            }
            return Vec::new();
        }
        let overtaken = self.0.extract_if(.., |_, pending| pending.new.site.thread == new.site.thread);
        let mut found = once_each(overtaken.map(|(_, pending)| pending));
        found.extend(entries.collision(new));
        found
    }

    /// The overlap with `old`, if its withdrawal does not explain it.
    pub fn withdrawn(&mut self, old: Address, code_is_unchanged: bool, entries: &Entries) -> Option<Occurrence> {
        let pending = self.0.remove(&old)?;
        let is_same_code = (code_is_unchanged || pending.may_be_patched) && !entries.has_lost(old, Part::Code);
        (!is_same_code).then_some(pending.overlap)
    }

    /// No more withdrawals will come. `is_unfinished` says whether a thread may have had more ahead of it.
    pub fn close(self, is_unfinished: impl Fn(u32) -> bool) -> (Vec<Occurrence>, u64) {
        let (open, over): (Vec<_>, Vec<_>) = self.0.into_values().partition(|it| is_unfinished(it.new.site.thread));
        (once_each(over.into_iter()), open.len() as u64)
    }
}

/// One overlap for each new entry, however many it covers.
fn once_each(overlaps: impl Iterator<Item = Pending>) -> Vec<Occurrence> {
    let by_new = BTreeMap::from_iter(overlaps.map(|Pending { new, overlap, .. }| (new.address, overlap)));
    by_new.into_values().collect()
}

/// Whether `whole` names all the functions that `part` does, and more.
fn has_functions_of(whole: &Image, part: &Image) -> bool {
    let is_named = |function| whole.functions.contains(function);
    (1..whole.function_count).contains(&part.function_count) && part.functions.iter().all(is_named)
}

/// Whether `new` describes the code that `old` does: with more, without some dead functions, or in another image.
fn absorbs(new: &Image, old: &Image) -> bool {
    let size = |image: &Image| image.code.iter().map(|code| code.end.0 - code.start.0).sum::<u64>();
    let covers = old.code.iter().all(|part| {
        let below = new.code.partition_point(|code| code.start <= part.start);
        new.code[..below].last().is_some_and(|code| part.end <= code.end)
    });
    let is_rewritten = old.function_count > 0 && new.functions == old.functions && new.fingerprint != old.fingerprint;
    old.format == Format::Elf && (has_functions_of(old, new) || (covers && (size(new) > size(old) || is_rewritten)))
}
