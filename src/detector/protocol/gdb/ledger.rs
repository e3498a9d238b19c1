//! The entries that one list's hook has announced, and audits of the list against them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::image::{self, LiveParts};
use super::structures::{JitCodeEntry, JitDescriptor};
use crate::detector::protocol::code_sample::CodeSample;
use crate::detector::target::{Cached, Memory};
use crate::detector::trace::{Address, Audit, Damage, Flaw, Format, Image, ImageDefect, Moment, Unlisted};

/// An image larger than this is not parsed, and only its first `PREFIX` bytes are watched for changes.
pub const IMAGE_LIMIT: u64 = 256 << 20;
const PREFIX: u64 = 1 << 20;

/// No process holds an image this large, even if both its ends happen to be mapped.
const IMPOSSIBLE_SIZE: u64 = 1 << 40;

/// A walk gives up after this many entries that were never announced.
const STRANGER_LIMIT: usize = 1 << 16;

/// The images of this many of those are read, to say what code they are.
const DESCRIBED_UNANNOUNCED: usize = 64;

/// When to look whether an entry's code is still mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeWatch {
    Always,
    AtTheEnd,
    Never,
}

#[derive(Clone)]
struct AnnouncedEntry {
    image: Address,
    size: u64,
    /// `None` if there is no point in reading the image again: it never could be read, or its damage is known.
    fingerprint: Option<u64>,
    live: LiveParts,
    /// The start of its code, if that was mapped in this process.
    code: Option<CodeSample>,
    watch: CodeWatch,
    /// How many registrations the list had had before this one.
    serial: u64,
    /// The number of the last audit that found it in the list.
    listed_at: u64,
    was_ever_listed: bool,
    /// It was found in the list, and its registration was not seen.
    is_adopted: bool,
}

impl AnnouncedEntry {
    /// The work of auditing it, in units of about one system call.
    fn cost(&self) -> u64 {
        2 + watched_size(self.size) / 4096
    }

    fn is_named_by(&self, entry: &JitCodeEntry) -> bool {
        (entry.image, entry.size) == (self.image, self.size)
    }

    fn code_is_gone(&self, memory: &dyn Memory) -> bool {
        self.watch == CodeWatch::Always && self.code.is_some_and(|code| code.is_gone(memory))
    }

    fn damage(&self, memory: &dyn Memory, entry: &JitCodeEntry, buffer: &mut Vec<u8>) -> Option<Damage> {
        let fingerprint = self.fingerprint?;
        if !self.is_named_by(entry) {
            Some(Damage::EntryChanged)
        } else if !read_image(memory, entry, buffer) {
            Some(Damage::ImageUnmapped)
        } else if image::fingerprint(buffer, &self.live) != fingerprint {
            Some(Damage::ImageChanged)
        } else {
            self.code_is_gone(memory).then_some(Damage::CodeUnmapped)
        }
    }
}

fn watched_size(size: u64) -> u64 {
    if size > IMAGE_LIMIT { PREFIX } else { size }
}

fn read_image(memory: &dyn Memory, entry: &JitCodeEntry, buffer: &mut Vec<u8>) -> bool {
    if entry.size > IMAGE_LIMIT
        && (entry.size >= IMPOSSIBLE_SIZE || memory.byte(entry.image.offset(entry.size - 1)).is_none())
    {
        return false;
    }
    buffer.resize(watched_size(entry.size) as usize, 0);
    memory.read(entry.image, buffer)
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// The format of the JIT that was last at the hook.
    pub format: Format,
    known: HashMap<Address, AnnouncedEntry>,
    /// Entries that were still linked when they were withdrawn. Some JITs unlink after the hook.
    withdrawn: HashSet<Address>,
    /// Entries that were never announced, and that an audit has described.
    described: HashSet<Address>,
    pub registrations: u64,
    audits: u64,
    cost: u64,
}

impl Ledger {
    /// The work of one audit.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub fn knows(&self, entry: Address) -> bool {
        self.known.contains_key(&entry)
    }

    pub fn inspect(&self, memory: &dyn Memory, entry: &JitCodeEntry) -> (Image, LiveParts) {
        let mut bytes = Vec::new();
        let bare = Image { address: entry.image, size: entry.size, ..Image::default() };
        if !read_image(memory, entry, &mut bytes) {
            (Image { defect: Some(ImageDefect::Unreadable), ..bare }, LiveParts::default())
        } else if entry.size > IMAGE_LIMIT {
            let live = LiveParts::default();
            (Image { fingerprint: image::fingerprint(&mut bytes, &live), ..bare }, live)
        } else {
            image::inspect(entry.image, &mut bytes, self.format, |address| memory.byte(address).is_some())
        }
    }

    /// Records the entry at `at` and reads its image.
    pub fn add(&mut self, memory: &dyn Memory, at: Address, entry: &JitCodeEntry, watch: CodeWatch) -> Image {
        let (image, live) = self.inspect(memory, entry);
        let readable = !matches!(image.defect, Some(ImageDefect::Unreadable));
        // Code that is not mapped even now runs in another process.
        let code = image.code.first().and_then(|code| CodeSample::take(memory, code));
        let fingerprint = readable.then_some(image.fingerprint);
        let (address, size) = (entry.image, entry.size);
        let known = AnnouncedEntry {
            image: address,
            size,
            fingerprint,
            live,
            code,
            watch,
            serial: self.registrations,
            listed_at: 0,
            was_ever_listed: false,
            is_adopted: false,
        };
        self.registrations += 1;
        self.cost += known.cost();
        self.cost -= self.known.insert(at, known).map_or(0, |old| old.cost());
        self.withdrawn.remove(&at);
        self.described.remove(&at);
        image
    }

    /// As `add`, for an entry that was listed before jitsan came.
    pub fn adopt(&mut self, memory: &dyn Memory, at: Address, entry: &JitCodeEntry, watch: CodeWatch) -> Image {
        let image = self.add(memory, at, entry, watch);
        self.known.entry(at).and_modify(|known| (known.was_ever_listed, known.is_adopted) = (true, true));
        image
    }

    pub fn is_adopted(&self, entry: Address) -> bool {
        self.known.get(&entry).is_some_and(|known| known.is_adopted)
    }

    /// Keeps audits from reporting again what has been seen to happen to the entry at `at`.
    pub fn note_damaged(&mut self, at: Address) {
        self.known.entry(at).and_modify(|known| known.fingerprint = None);
    }

    /// Whether the image of the entry at `at` differs from what was announced, and nothing has said so yet.
    pub fn has_changed(&self, memory: &dyn Memory, at: Address) -> bool {
        let damage = || self.known.get(&at)?.damage(memory, &JitCodeEntry::read(memory, at)?, &mut Vec::new());
        matches!(damage(), Some(Damage::ImageChanged | Damage::ImageUnmapped))
    }

    pub fn has_same_code(&self, memory: &dyn Memory, at: Address) -> bool {
        self.known.get(&at).and_then(|known| known.code).is_some_and(|code| code.is_unchanged(memory))
    }

    /// Forgets the entry at `at`, and says what is wrong with it as a debugger reads it one last time.
    ///
    /// Its image may be gone by now, for debuggers do not read it again.
    pub fn remove(
        &mut self,
        memory: &dyn Memory,
        at: Address,
        entry: Option<&JitCodeEntry>,
        linked: bool,
    ) -> Option<Damage> {
        let known = self.known.remove(&at)?;
        self.cost -= known.cost();
        if linked {
            self.withdrawn.insert(at);
        }
        known.fingerprint?;
        match entry {
            None => Some(Damage::EntryFreed),
            Some(entry) if !known.is_named_by(entry) => Some(Damage::EntryChanged),
            Some(_) => known.code_is_gone(memory).then_some(Damage::CodeUnmapped),
        }
    }

    /// Whether the entry before `entry`, or else the descriptor, leads to it.
    pub fn is_led_to(&self, memory: &dyn Memory, first: Address, at: Address, entry: &JitCodeEntry) -> bool {
        first == at || (self.known.contains_key(&entry.prev) && memory.pointer(entry.prev) == Some(at))
    }

    /// Whether the entry after `entry`, if there is one, is known and points back to `prev`.
    pub fn is_followed(&self, memory: &dyn Memory, entry: &JitCodeEntry, prev: Address) -> bool {
        entry.next == Address::NULL
            || (self.known.contains_key(&entry.next) && memory.pointer(entry.next.offset(8)) == Some(prev))
    }

    /// Walks the list behind `descriptor`, and re-reads the images from the registration numbered `since` on.
    pub fn audit(&mut self, memory: &dyn Memory, descriptor: Address, since: u64, moment: Moment) -> Audit {
        let memory = &Cached::new(memory);
        self.audits += 1;
        let mut audit = Audit {
            moment,
            complete: false,
            flaws: Vec::new(),
            unannounced: Vec::new(),
            described: Vec::new(),
            lingering: Vec::new(),
            unlisted: Vec::new(),
            damaged: Vec::new(),
            codeless: Vec::new(),
        };
        match self.walk(memory, descriptor, since, &mut audit) {
            Ok(()) => self.find_unlisted(memory, &mut audit),
            Err(flaw) => audit.flaws.push(flaw),
        }
        audit
    }

    /// Fails with the flaw that it could not get past.
    fn walk(&mut self, memory: &Cached<'_>, descriptor: Address, since: u64, audit: &mut Audit) -> Result<(), Flaw> {
        let (mut strangers, mut buffer) = (HashSet::new(), Vec::new());
        let first = descriptor.offset(JitDescriptor::FIRST_ENTRY_OFFSET);
        let (mut prev, mut at) = (Address::NULL, memory.pointer(first).unwrap_or_default());
        while at != Address::NULL {
            let known = self.known.get(&at);
            if known.map_or_else(|| !strangers.insert(at), |known| known.listed_at == self.audits) {
                return Err(Flaw::Cycle { entry: prev, to: at });
            }
            let entry = match (JitCodeEntry::read(memory, at), known) {
                (Some(entry), Some(_)) if !self.looks_freed(memory, at, &entry, prev) => entry,
                (_, Some(_)) => return Err(Flaw::Freed { entry: at }),
                (Some(entry), None) if entry.prev == prev => entry,
                (_, None) => return Err(Flaw::Wild { entry: prev, to: at }),
            };
            if entry.prev != prev {
                audit.flaws.push(Flaw::BackLink { entry: at, expected: prev, found: entry.prev });
            }
            if let Some(known) = self.known.get_mut(&at) {
                (known.listed_at, known.was_ever_listed) = (self.audits, true);
                // A running thread may have unlinked the entry since, and is then free to give its image back.
                let is_still_linked =
                    || memory.live.pointer(if prev == Address::NULL { first } else { prev }) == Some(at);
                if known.serial >= since
                    && let Some(damage) = known.damage(memory, &entry, &mut buffer).filter(|_| is_still_linked())
                {
                    known.fingerprint = None;
                    audit.damaged.push((at, damage));
                }
                let is_of_interest = known.watch == CodeWatch::AtTheEnd && matches!(audit.moment, Moment::Last);
                if is_of_interest && known.code.is_some_and(|code| code.is_gone(memory)) {
                    audit.codeless.push(at);
                }
            } else if strangers.len() > STRANGER_LIMIT {
                return Err(Flaw::Endless { entries: STRANGER_LIMIT });
            } else if self.withdrawn.contains(&at) {
                audit.lingering.push(at);
            } else {
                audit.unannounced.push(at);
                if self.described.len() < DESCRIBED_UNANNOUNCED && self.described.insert(at) {
                    audit.described.push((at, Arc::new(self.inspect(memory, &entry).0)));
                }
            }
            (prev, at) = (at, entry.next);
        }
        self.withdrawn.retain(|entry| strangers.contains(entry));
        self.described.retain(|entry| strangers.contains(entry));
        Ok(())
    }

    /// Allocators keep their own links in a freed block: in both of our link words, or, in glibc's fast bins, in the
    /// first alone, scrambled with the block's page number.
    fn looks_freed(&self, memory: &dyn Memory, at: Address, entry: &JitCodeEntry, prev: Address) -> bool {
        if entry.next == Address::NULL || self.known.contains_key(&entry.next) {
            return false;
        }
        let unscrambled = Address(entry.next.0 ^ (at.0 >> 12));
        let is_block =
            |block: Address| block == Address::NULL || (block.0.is_multiple_of(16) && memory.byte(block).is_some());
        entry.prev != prev
            || (is_block(unscrambled) && JitCodeEntry::read(memory, entry.next).is_none_or(|next| next.prev != at))
    }

    fn find_unlisted(&self, memory: &dyn Memory, audit: &mut Audit) {
        audit.complete = true;
        for (&at, known) in self.known.iter().filter(|(_, known)| known.listed_at != self.audits) {
            // Unlinking an entry makes its successor point past it.
            let still_linked =
                |entry: &JitCodeEntry| entry.next != Address::NULL && self.is_followed(memory, entry, at);
            if JitCodeEntry::read(memory, at).is_some_and(|entry| known.is_named_by(&entry) && still_linked(&entry)) {
                audit.flaws.push(Flaw::CutOff { entry: at });
            }
            audit.unlisted.push(Unlisted { entry: at, was_ever_listed: known.was_ever_listed });
        }
    }
}

/// The ledger reads only through `Memory`, so a list that no process could hold will do.
#[test]
fn a_walk_gives_up_on_a_list_without_end() {
    struct EndlessList;

    impl Memory for EndlessList {
        fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
            // The descriptor is at 0, and each entry lies just after the one before it.
            for (word, at) in buffer.chunks_mut(8).zip((at.0..).step_by(8)) {
                let links = [at + 32, at.wrapping_sub(40), if at == 16 { 32 } else { 0 }, 0];
                word.copy_from_slice(&links[at as usize / 8 % 4].to_le_bytes());
            }
            buffer.len()
        }

        fn is_gone(&self) -> bool {
            false
        }
    }

    let audit = Ledger::default().audit(&EndlessList, Address::NULL, 0, Moment::Birth);
    assert_eq!((audit.complete, audit.flaws), (false, vec![Flaw::Endless { entries: STRANGER_LIMIT }]));
}
