//! Turns a call of the hook into events.

use std::rc::Rc;
use std::sync::Arc;

use super::GdbInterface;
use super::ledger::{CodeWatch, IMAGE_LIMIT};
use super::notice::{Reading, is_fresh_announcement, read_notice};
use super::structures::{JitDescriptor, NO_ACTION, REGISTER, UNREGISTER};
use super::symbols::GdbSymbols;
use crate::detector::protocol::credit::AuditReason;
use crate::detector::target::Memory;
use crate::detector::trace::{Address, BlindSpot, Moment, Notice, Observation, Part};
use crate::detector::watch::{Call, Context, Stopped, TrapKind};

impl GdbInterface {
    /// It returns `None` if the call announces nothing that can be read.
    pub(super) fn hook(&mut self, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) -> Option<()> {
        let hook = stop.registers.pc();
        let (at, descriptor) = self.descriptor_in_use(stop, &*context.space.target)?;
        let GdbSymbols { hook_is_folded: folded, hides_a_listener, is_shadowed, format, .. } =
            *self.files.at(hook)?.symbols;
        let list = self.lists.open(at, context)?;
        if folded && !is_fresh_announcement(&*context.space.target, &list.ledger, descriptor) {
            // Before its first announcement, nothing shows that the program has a JIT at all.
            context
                .session
                .run
                .unchecked
                .within(context.space)
                .add(BlindSpot::FoldedHook, u64::from(descriptor.action != NO_ACTION));
            return None;
        }
        if !std::mem::replace(&mut list.used, true) {
            context.session.run.unchecked.within(context.space).add(BlindSpot::FoldedHookRaces, u64::from(folded));
            context
                .session
                .run
                .unchecked
                .within(context.space)
                .add(BlindSpot::ListenerKeys, u64::from(hides_a_listener));
        }
        list.last = descriptor;
        list.note_user(stop.thread.number);
        list.head_writers.announced(descriptor);

        let Context { space, session, .. } = context;
        let site = stop.site(space);
        let load = self.listeners.take_load(stop, &*space.target);
        let origin = match load {
            Some((key, call)) => {
                self.listeners_lists.insert(key.listener, at);
                Some(space.frame_of_call(call.returns_to))
            }
            None => site.stack.get(1).cloned(),
        };

        self.fork_waits.hook_called(stop, &list.owner, &site, origin.as_ref());

        let (memory, cost, key) = (&*space.target, list.ledger.cost(), load.map(|(key, _)| key));
        let watch = match key {
            Some(_) => CodeWatch::Always,
            None if session.runs_tests => CodeWatch::AtTheEnd,
            None => CodeWatch::Never,
        };
        // An image whose free has been seen is no longer watched.
        let rereads = descriptor.action == UNREGISTER && list.parts.is_watched(descriptor.relevant, Part::Image);

        let ledger = Rc::make_mut(&mut list.ledger);
        ledger.format = format;
        let Reading { notice, looks_right, precedes_links } =
            read_notice(memory, ledger, descriptor, key, origin, watch, rereads);
        if memory.is_gone() {
            return None;
        }

        self.pending_updates.set(stop.thread.number, precedes_links);
        list.follow(&notice, context);
        if key.is_some() {
            list.end_holds_for_a_load(stop);
        }
        let (mut registered, registering) = (None, descriptor.action == REGISTER);
        match &notice {
            Notice::Register { entry, image: Some(image), .. } => registered = Some((*entry, Arc::clone(image))),
            &Notice::Unregister { entry, .. } => list.examine_withdrawn(entry, context),
            _ => {}
        }
        let session = &mut *context.session;
        if let Some((_, image)) = &registered
            && image.size > IMAGE_LIMIT
            && image.defect.is_none()
        {
            let why = format!("each is larger than {} MiB", IMAGE_LIMIT >> 20);
            session.run.unchecked.within(context.space).add_because(BlindSpot::HugeImage, 1, &why);
        }
        if let Some(hook) = self.files.wrong_hook(hook, at) {
            list.emit(session, Observation::WrongHook { site: site.clone(), hook });
        } else if let Some(instead) = self.files.read_instead(hook, at).filter(|_| registering) {
            list.emit(session, Observation::Unread { site: site.clone(), instead });
        } else if is_shadowed && registering {
            list.emit(session, Observation::Shadowed { site: site.clone() });
        }
        list.emit(session, Observation::Hook { site: site.clone(), version: descriptor.version, notice });
        if let Some((entry, image)) = registered {
            list.examine_new(entry, &image, context);
        }
        let Context { space, session, .. } = context;
        let memory = &*space.target;
        if let Some(key) = self.listeners.take_free(stop, memory) {
            list.emit(session, Observation::Released { key });
        }

        let growth = list.ledger.cost().saturating_sub(cost);
        let occasion = if registering { AuditReason::Registration { growth } } else { AuditReason::Withdrawal };
        if !list.is_torn(stop) && list.audit_is_due(occasion, !looks_right) {
            list.audit(memory, Moment::Hook { site: site.clone(), registering, alone: space.threads == 1 }, session);
        }
        // A folded hook is also called by threads that have nothing to do with the list.
        if !folded {
            list.contend(TrapKind::Breakpoint, site, stop, session);
        }
        Some(())
    }

    /// The hook's own descriptor, unless that is untouched and the caller has just filled in another.
    fn descriptor_in_use(&self, stop: &Stopped<'_>, memory: &dyn Memory) -> Option<(Address, JitDescriptor)> {
        let hook = stop.registers.pc();
        let read = |at: Address| Some((at, JitDescriptor::read(memory, at)?));
        let is_news = |&(at, now): &(Address, JitDescriptor)| {
            now.action != NO_ACTION && self.lists.get(at).is_none_or(|list| list.last != now)
        };
        let own = self.files.descriptor_for(memory, hook).and_then(read);
        let callers = || {
            let caller = self.files.at(Call::entered(memory, stop.registers)?.returns_to)?;
            let in_other_file = self.files.at(hook).is_some_and(|file| !std::ptr::eq(file, caller));
            caller.descriptors(memory).filter(|_| in_other_file).filter_map(read).find(is_news)
        };
        own.filter(is_news).or_else(callers).or(own)
    }
}
