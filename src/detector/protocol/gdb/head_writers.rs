//! Knows from the watchpoint which thread has changed the head of a list, until the hook is told.

use std::collections::HashMap;

use super::ledger::Ledger;
use super::structures::JitDescriptor;
use crate::detector::target::Memory;
use crate::detector::trace::Address;

/// The writers of more unannounced changes than this are not remembered.
const LIMIT: usize = 1 << 10;

#[derive(Clone, Default)]
pub struct HeadWriters {
    /// `first_entry` as it was last seen.
    head: Address,
    by_entry: HashMap<Address, u32>,
}

impl HeadWriters {
    /// Thread number `thread` has just stored to the `first_entry` of `descriptor`.
    pub fn stored(&mut self, thread: u32, descriptor: Address, ledger: &Ledger, memory: &dyn Memory) -> Option<()> {
        let new = JitDescriptor::read(memory, descriptor)?.first;
        let old = std::mem::replace(&mut self.head, new);
        let leads_to = |from: Address, to: Address| memory.pointer(from) == Some(to);
        let (entry, is_news) = if leads_to(new, old) {
            (new, !ledger.knows(new))
        } else if leads_to(old, new) {
            (old, ledger.knows(old))
        } else {
            return None;
        };
        self.by_entry.remove(&entry);
        self.by_entry.extend((is_news && self.by_entry.len() < LIMIT).then_some((entry, thread)));
        Some(())
    }

    pub fn announced(&mut self, descriptor: JitDescriptor) {
        self.head = descriptor.first;
        self.by_entry.remove(&descriptor.relevant);
    }

    pub fn all(&self) -> Vec<(Address, u32)> {
        self.by_entry.iter().map(|(&entry, &thread)| (entry, thread)).collect()
    }
}
