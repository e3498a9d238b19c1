//! Watches the memory that a list's entries depend on, and turns its frees into events.

use std::rc::Rc;

use super::list::WatchedList;
use super::structures::{JitCodeEntry, JitDescriptor};
use crate::detector::trace::{Address, BlindSpot, Manner, Notice, Observation, Part, Release, Site};
use crate::detector::watch::{Contender, Context, Freed, Session, Stopped, TrapKind};

/// The heap of a program that is not position-independent lies below this, among the values of counters and hashes.
const SMALL_NUMBERS: Address = Address(1 << 32);

impl WatchedList {
    /// Starts or stops watching the parts of the entry that `notice` is about.
    pub fn follow(&mut self, notice: &Notice, context: &mut Context<'_, '_>) {
        let (&Notice::Register { entry, .. } | &Notice::Unregister { entry, .. }) = notice else { return };
        let parts = Rc::make_mut(&mut self.parts);
        parts.forget(entry, context.space);
        let Notice::Register { image: Some(image), key, .. } = notice else { return };

        let is_mapped = |&address: &Address| context.space.target.byte(address).is_some();
        let (key, code) = (key.map(|key| key.key), image.code.first().map(|code| code.start).filter(is_mapped));
        let pointer = key.filter(is_mapped);
        self.has_numeric_keys |= key != pointer;
        // An attached process has no filters at all, which the report says once.
        if let Some(why) = context.space.filters.gap() {
            if pointer.is_some() {
                context.session.run.unchecked.within(context.space).add_because(BlindSpot::KeyFrees, 1, why);
            } else if context.session.run.manner == Manner::Started {
                context.session.run.unchecked.within(context.space).add_because(BlindSpot::Frees, 1, why);
            }
        }
        let image = (image.size > 0 && image.defect.is_none()).then_some(image.address);
        for (part, address) in
            [(Part::Key, pointer), (Part::Entry, Some(entry)), (Part::Image, image), (Part::Code, code)]
        {
            if let Some(address) = address {
                parts.watch(entry, part, address, context.space);
            }
        }
    }

    /// Reports what `freed` takes from the list behind `descriptor`.
    pub fn freed(&mut self, descriptor: Address, freed: &Freed, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        let Context { space, session, .. } = context;
        let lost = freed.addresses.iter().flat_map(|&at| self.parts.at(at).map(move |(part, entry)| (part, entry, at)));
        let mut lost: Vec<_> = lost.collect();
        if lost.is_empty() {
            return;
        }
        lost.sort_unstable();
        let (site, mut has_lost_key) = (stop.site(space), false);
        let first = JitDescriptor::read(&*space.target, descriptor).unwrap_or_default().first;
        for (part, entry, at) in lost {
            Rc::make_mut(&mut self.parts).unwatch(entry, part, space);
            // Where keys are known to be mere numbers, one that falls inside a block does so by chance.
            let is_chance = self.has_numeric_keys && at < SMALL_NUMBERS && at != freed.block;
            if part == Part::Key && (freed.how != Release::Heap || is_chance) {
                continue;
            }
            // A JIT may take the whole chain off the list before it withdraws each entry.
            let is_led_to =
                |links| first != Address::NULL && self.ledger.is_led_to(&*space.target, first, entry, &links);
            let linked = JitCodeEntry::read(&*space.target, entry).is_some_and(is_led_to);
            if linked && matches!(part, Part::Entry | Part::Image) {
                Rc::make_mut(&mut self.ledger).note_damaged(entry);
            }
            has_lost_key |= part == Part::Key;
            self.emit(session, Observation::Freed { site: site.clone(), entry, part, how: freed.how, linked });
        }
        if has_lost_key {
            self.hold_for_a_load(site, stop, session);
        }
    }

    /// Keeps the gap before the free notice open, so that a thread that can load meanwhile does.
    fn hold_for_a_load(&mut self, site: Site, stop: &mut Stopped<'_>, session: &mut Session<'_>) {
        if let Some(races) = stop.races.as_mut().filter(|_| !self.proved.contains(&TrapKind::FreeFilter)) {
            let resource = *self.key_holds.get_or_insert_with(|| session.new_id());
            // The fault is certain by now, so the time is worth spending even if no other thread has loaded yet.
            let users = self.users.len().max(2);
            races.hold(
                stop.thread,
                Contender { resource, trap: TrapKind::FreeFilter, site },
                users,
                &mut session.run.races,
            );
        }
    }

    /// A thread has loaded through the listener, which is all that those holds wait for.
    pub fn end_holds_for_a_load(&mut self, stop: &mut Stopped<'_>) {
        if let Some((races, resource)) = stop.races.as_mut().zip(self.key_holds)
            && races.held_at(resource).next().is_some()
            && !self.proved.contains(&TrapKind::FreeFilter)
        {
            self.proved.push(TrapKind::FreeFilter);
            races.cut_short(resource, |_| true);
        }
    }
}
