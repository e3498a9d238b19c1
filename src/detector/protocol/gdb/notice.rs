//! Reads what a descriptor announces.

use std::sync::Arc;

use super::ledger::{CodeWatch, Ledger};
use super::structures::{JitCodeEntry, JitDescriptor, NO_ACTION, REGISTER, UNREGISTER};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Frame, ListenerKey, Notice};

/// A folded hook is called at any time, so only a change that has been completed and not yet announced counts.
pub fn is_fresh_announcement(memory: &dyn Memory, ledger: &Ledger, descriptor: JitDescriptor) -> bool {
    let at = descriptor.relevant;
    let linked =
        JitCodeEntry::read(memory, at).is_some_and(|entry| ledger.is_led_to(memory, descriptor.first, at, &entry));
    matches!((descriptor.action, ledger.knows(at), linked), (REGISTER, false, true) | (UNREGISTER, true, false))
}

/// What a descriptor announces, and how the list stands to that.
pub struct Reading {
    pub notice: Notice,
    /// The entry's neighbours agree with it.
    pub looks_right: bool,
    /// The entry has yet to be linked or unlinked.
    pub precedes_links: bool,
}

/// Reads what the descriptor announces into the ledger. `rereads` asks for a withdrawn entry's image to be compared.
pub fn read_notice(
    memory: &dyn Memory,
    ledger: &mut Ledger,
    descriptor: JitDescriptor,
    key: Option<ListenerKey>,
    origin: Option<Frame>,
    watch: CodeWatch,
    rereads: bool,
) -> Reading {
    let (at, first) = (descriptor.relevant, descriptor.first);
    let entry = JitCodeEntry::read(memory, at);
    let linked = entry.is_some_and(|entry| ledger.is_led_to(memory, first, at, &entry));
    let (notice, looks_right, precedes_links) = match descriptor.action {
        REGISTER => {
            let image = entry.map(|entry| Arc::new(ledger.add(memory, at, &entry, watch)));
            let sound = |e| ledger.is_followed(memory, &e, at) && (first == at) == (e.prev == Address::NULL);
            (Notice::Register { entry: at, image, key, origin }, linked && entry.is_some_and(sound), !linked)
        }
        UNREGISTER => {
            let image_has_changed = rereads && ledger.has_changed(memory, at);
            let code_is_unchanged = ledger.has_same_code(memory, at);
            let damage = ledger.remove(memory, at, entry.as_ref(), linked);
            let looks_right = !linked && entry.is_some_and(|entry| ledger.is_followed(memory, &entry, entry.prev));
            (Notice::Unregister { entry: at, damage, image_has_changed, code_is_unchanged }, looks_right, linked)
        }
        NO_ACTION => (Notice::Nothing, true, false),
        action => (Notice::Invalid { action }, true, false),
    };
    Reading { notice, looks_right, precedes_links }
}
