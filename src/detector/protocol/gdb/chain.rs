//! Follows a list that nothing is known of, while all of its process's threads are stopped.

use std::collections::HashSet;

use super::structures::{JitCodeEntry, JitDescriptor, REGISTER, UNREGISTER};
use crate::detector::target::{Cached, Memory};
use crate::detector::trace::{Address, Flaw};

/// A walk gives up after this many entries.
const LIMIT: usize = 1 << 19;

pub struct Chain {
    pub descriptor: JitDescriptor,
    pub entries: Vec<(Address, JitCodeEntry)>,
    pub flaws: Vec<Flaw>,
    /// The flaws that one unfinished change would explain.
    pub torn_links: Vec<Flaw>,
    /// It goes on past the limit, or into memory that a core lacks.
    pub is_partial: bool,
}

impl Chain {
    pub fn read(memory: &dyn Memory, descriptor: Address) -> Option<Self> {
        let (memory, descriptor) = (&Cached::new(memory), JitDescriptor::read(memory, descriptor)?);
        let (entries, flaws, torn_links, mut seen) = (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        let mut chain = Self { descriptor, entries, flaws, torn_links, is_partial: false };
        let mut at = descriptor.first;
        while at != Address::NULL {
            let before = |steps: usize| chain.entries.iter().nth_back(steps).map_or(Address::NULL, |&(at, _)| at);
            let (prev, before_prev) = (before(0), before(1));
            if !seen.insert(at) {
                chain.flaws.push(Flaw::Cycle { entry: prev, to: at });
                break;
            }
            // A new entry may be led to before its own links have been set.
            let newcomer = Some(descriptor.first).filter(|&head| !chain.is_announced(head));
            let is_new = |entry: Address| newcomer == Some(entry);
            let entry = JitCodeEntry::read(memory, at).filter(|_| chain.entries.len() < LIMIT);
            let Some(entry) = entry.filter(|entry| entry.prev == prev || has_an_image(memory, entry)) else {
                chain.is_partial = chain.entries.len() == LIMIT || memory.lacks(&(at..at.offset(JitCodeEntry::SIZE)));
                let flaws = if is_new(prev) || is_new(at) { &mut chain.torn_links } else { &mut chain.flaws };
                flaws.extend((!chain.is_partial).then_some(Flaw::Wild { entry: prev, to: at }));
                break;
            };
            if entry.prev != prev {
                // One of the two neighbours of an entry that is coming or going has been told, and the other has not.
                let is_torn = entry.prev == before_prev || memory.pointer(entry.prev) == Some(at) || is_new(at);
                let flaws = if is_torn { &mut chain.torn_links } else { &mut chain.flaws };
                flaws.push(Flaw::BackLink { entry: at, expected: prev, found: entry.prev });
            }
            chain.entries.push((at, entry));
            at = entry.next;
        }
        Some(chain)
    }

    /// Whether the hook's latest notice is the registration of `entry`.
    pub fn is_announced(&self, entry: Address) -> bool {
        (self.descriptor.action, self.descriptor.relevant) == (REGISTER, entry)
    }

    /// Whether the links have caught up with the hook's latest notice.
    pub fn has_caught_up(&self) -> bool {
        let is_listed = self.entries.iter().any(|&(at, _)| at == self.descriptor.relevant);
        match self.descriptor.action {
            _ if self.descriptor.relevant == Address::NULL => true,
            REGISTER => is_listed,
            UNREGISTER => !is_listed,
            _ => false,
        }
    }
}

/// It tells an entry with a wrong link from memory that is no entry at all.
fn has_an_image(memory: &dyn Memory, entry: &JitCodeEntry) -> bool {
    entry.size > 0 && !memory.is_unmapped(entry.image) && !memory.is_unmapped(entry.image.offset(entry.size - 1))
}
