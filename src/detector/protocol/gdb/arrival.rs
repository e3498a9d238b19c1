//! Reads the lists of a process that jitsan did not start, and the stacks of one that it is about to kill.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::GdbInterface;
use super::chain::Chain;
use super::ledger::{CodeWatch, Ledger};
use super::settling::{Settling, adopt};
use super::stacks::{self, JitStacks};
use crate::detector::trace::{
    Address, BlindSpot, Event, Format, FoundEntry, Image, Manner, Observation, Survey, ThreadEvent,
};
use crate::detector::watch::{Arrival, Context, Reachability, ReachabilitySearch, Space, Stopped};

impl GdbInterface {
    /// The descriptors in use, each once.
    fn distinct_descriptors(&self, space: &Space) -> Vec<Address> {
        let mut descriptors = Vec::from_iter(self.files.descriptors(&*space.target));
        descriptors.sort_unstable();
        descriptors.dedup();
        descriptors
    }

    pub(super) fn arrive(&mut self, arrival: &Arrival<'_>, context: &mut Context<'_, '_>) {
        for listener in self.listeners.find_existing(context) {
            let descriptor =
                self.files.at(listener.vtable).and_then(|it| it.descriptors(&*context.space.target).next());
            self.listeners_lists.extend(descriptor.map(|descriptor| (listener.address, descriptor)));
        }
        let descriptors = self.distinct_descriptors(context.space).into_iter();
        let mut surveys = Vec::from_iter(descriptors.filter_map(|at| Some((at, self.survey(at, arrival, context)?))));

        let (mut threads, mut frames) = (Vec::new(), Vec::new());
        if context.session.run.manner == Manner::Inspected {
            threads.extend(arrival.threads.iter().map(|stop| self.stack_of(stop, context)));
            let outside = |it: &ThreadEvent| {
                Vec::from_iter(it.outside.iter().map(|&(index, _)| Address(it.site.stack[index].address)))
            };
            frames.extend(threads.iter().flat_map(outside));
            let entries = surveys.iter_mut().flat_map(|(_, survey)| &mut survey.entries);
            entries.for_each(|entry| describe_fully(entry, &frames, context.space));
        }
        for (descriptor, survey) in surveys {
            if let Some(list) = self.lists.get_mut(descriptor) {
                let settled = survey.entries.iter().skip(usize::from(survey.head_is_unsettled));
                let intact = settled.filter(|it| it.damage.is_none()).map(|it| (it.entry, Arc::clone(&it.image)));
                let intact = Vec::from_iter(intact);
                list.emit(context.session, Observation::Found(survey));
                intact.iter().for_each(|(entry, image)| list.examine_found(*entry, image, &frames, context));
            }
        }
        for thread in threads {
            context.session.emit(Event::Thread(thread));
        }
    }

    fn survey(&mut self, descriptor: Address, arrival: &Arrival<'_>, context: &mut Context<'_, '_>) -> Option<Survey> {
        let chain = Chain::read(&*context.space.target, descriptor);
        let is_partial = chain.as_ref().is_none_or(|chain| chain.is_partial);
        context.session.run.unchecked.within(context.space).add(BlindSpot::LongList, u64::from(is_partial));
        let (chain, list) = (chain?, self.lists.open(descriptor, context)?);
        let Context { space, session, .. } = context;

        let mut search = ReachabilitySearch::new(self.files.ways_to_hooks());
        let mut may_be_halfway = |departure| search.of(departure, space) > Some(Reachability::Never);
        // A JIT that tells the hook first has only its links ahead of it.
        let is_at_rest = chain.has_caught_up()
            && (chain.torn_links.is_empty() || !arrival.departures.iter().any(&mut may_be_halfway));
        // No JIT sleeps, or runs its own code, between two stores of one change.
        let is_working =
            |it: &Stopped<'_>| it.registers.system_call().is_none() && space.module_at(it.registers.pc()).is_some();
        let is_busy = arrival.threads.iter().any(is_working);
        let head_is_unsettled = chain.entries.first().is_some_and(|&(head, entry)| {
            !chain.is_announced(head) && (is_busy || entry.image == Address::NULL || entry.size == 0)
        });

        let has_listener = self.listeners_lists.values().any(|&it| it == descriptor);
        let (memory, ledger) = (&*space.target, Rc::make_mut(&mut list.ledger));
        ledger.format = self.files.at(descriptor).map_or(Format::Elf, |file| file.symbols.format);
        let watch = if has_listener { CodeWatch::Always } else { CodeWatch::Never };
        let entries = Vec::from_iter(chain.entries.iter().map(|(at, entry)| adopt(ledger, memory, *at, entry, watch)));
        let unread = entries.iter().filter(|entry| entry.image.defect.is_some() && entry.damage.is_none());
        let unread = unread.filter(|it| memory.lacks(&it.image.span()));
        session.run.unchecked.within(space).add(BlindSpot::ImagesNotInCore, unread.count() as u64);

        let is_absent = |code: &Range<Address>| memory.byte(code.start).is_none() && memory.lacks(code);
        let absent = entries.iter().filter(|entry| entry.image.code.first().is_some_and(is_absent));
        session.run.unchecked.within(space).add(BlindSpot::CodeNotInCore, absent.count() as u64);

        let site = space.unseen_site(arrival.threads.first()?.thread);

        list.last = chain.descriptor;
        list.was_surveyed = true;
        list.settling = (is_busy || !is_at_rest || chain.is_partial).then(|| Settling::new(site.clone(), watch));
        let Chain { descriptor, flaws, torn_links, .. } = chain;
        let version = descriptor.version;
        Some(Survey { site, version, entries, flaws, torn_links, is_at_rest, head_is_unsettled, has_listener })
    }

    /// The lists are read for the first thread, and must not change after that.
    pub(super) fn stack_of(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) -> ThreadEvent {
        let mut stacks = self.stacks.take().unwrap_or_else(|| {
            let (images, is_partial) = self.listed_images(context.space);
            JitStacks::new(images, is_partial, stop, context.space)
        });
        let event = stacks.thread(stop, context.space);
        self.stacks = Some(stacks);
        event
    }

    /// It also says whether some code may be listed that these do not show.
    fn listed_images(&self, space: &Space) -> (Vec<Image>, bool) {
        let (memory, mut images, mut is_partial) = (&*space.target, Vec::new(), false);
        for descriptor in self.distinct_descriptors(space) {
            let (chain, mut ledger) = (Chain::read(memory, descriptor), Ledger::default());
            ledger.format = self.files.at(descriptor).map_or(Format::Elf, |file| file.symbols.format);
            is_partial |= chain.as_ref().is_none_or(|chain| chain.is_partial);
            images.extend(chain.iter().flat_map(|chain| &chain.entries).map(|(_, it)| ledger.inspect(memory, it).0));
        }
        is_partial |= images.iter().any(|it| memory.lacks(&it.span()));
        (images, is_partial)
    }
}

fn describe_fully(entry: &mut FoundEntry, frames: &[Address], space: &Space) {
    let image = &entry.image;
    entry.is_running = frames.iter().any(|&at| image.has_code_at(at));
    entry.functions = stacks::debug_object(image, &*space.target).functions;
}
