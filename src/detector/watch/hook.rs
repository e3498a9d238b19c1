//! What a thread is doing when it stops at the hook or in LLVM's listener.

use std::rc::Rc;
use std::sync::Arc;

use super::breakpoints::Role;
use super::ledger::{CodeWatch, IMAGE_LIMIT, Ledger};
use super::session::Session;
use super::space::Space;
use super::structures::{JitCodeEntry, JitDescriptor};
use super::thread::{Call, Thread};
use crate::detector::arch::Registers;
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Frame, ListenerKey, Module, Moment, Notice, Observation, Site};

const NO_ACTION: u32 = 0;
const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

/// Where `notifyObjectLoaded` and `notifyFreeingObject` are in a `JITEventListener`'s vtable, after two destructors.
const LISTENER_SLOTS: [(u64, Role); 2] = [(2 * 8, Role::Load), (3 * 8, Role::Free)];

/// One stopped thread, and all that is needed to report on it.
pub struct Visit<'a, 'session> {
    pub thread: &'a mut Thread,
    pub registers: &'a Registers,
    pub space: &'a mut Space,
    pub session: &'a mut Session<'session>,
}

impl Visit<'_, '_> {
    /// Reports a call of the hook. Returns the descriptor and the site, if a hold here could prove something.
    ///
    /// `is_torn` says whether we are holding another thread halfway through a change to a descriptor's list.
    pub fn hook(&mut self, is_torn: impl Fn(Address) -> bool) -> Option<(Address, Site)> {
        let hook = self.registers.pc();
        let (at, descriptor) = self.descriptor_in_use(hook)?;
        let folded = self.space.module_at(hook)?.interface.hook_is_folded;
        let wrong_hook = self.wrong_hook(hook, at);

        self.space.list(at, self.session)?;
        let list = self.space.lists.get_mut(&at)?;
        if folded && !is_fresh_announcement(&self.space.memory, &list.ledger, descriptor) {
            return None;
        }
        (list.last, list.used, self.thread.uses_jit) = (descriptor, true, true);
        list.note_user(self.thread.number);

        let site = self.space.site(self.thread, self.registers);
        let load = self.load_in_progress();
        let origin = match load {
            Some((key, call)) => {
                self.space.listeners.insert(key.listener, at);
                Some(self.space.frame_of_call(call.returns_to))
            }
            None => site.stack.get(1).cloned(),
        };

        let (memory, list) = (&self.space.memory, self.space.lists.get_mut(&at)?);
        let cost = list.ledger.cost();
        let key = load.map(|(key, _)| key);
        let watch = match key {
            Some(_) => CodeWatch::Always,
            None if self.session.runs_tests => CodeWatch::AtTheEnd,
            None => CodeWatch::Never,
        };
        let (notice, looks_right) = read_notice(memory, Rc::make_mut(&mut list.ledger), descriptor, key, origin, watch);
        if memory.is_gone() {
            return None;
        }
        if matches!(&notice, Notice::Register { image: Some(image), .. } if image.size > IMAGE_LIMIT && image.defect.is_none())
        {
            self.session.run.unsearched.insert(format!("an image of more than {} MiB", IMAGE_LIMIT >> 20));
        }
        if let Some(hook) = wrong_hook {
            list.emit(self.session, Observation::WrongHook { site: site.clone(), hook });
        }
        list.emit(self.session, Observation::Hook { site: site.clone(), version: descriptor.version, notice });
        if let Some((key, _)) = self.thread.freeing.take().filter(|(_, call)| call.is_active(memory, self.registers)) {
            list.emit(self.session, Observation::Released { key });
        }

        if !is_torn(at) && list.audit_is_due(list.ledger.cost().saturating_sub(cost), !looks_right) {
            let (registering, alone) = (descriptor.action == REGISTER, self.space.threads == 1);
            list.audit(memory, descriptor.first, Moment::Hook { site: site.clone(), registering, alone }, self.session);
        }
        if descriptor.action == REGISTER && list.ledger.newest_is_a_repeat() {
            self.space.watch_unmapping();
        }
        // A folded hook is also called by threads that have nothing to do with the list.
        (!folded).then_some((at, site))
    }

    /// The hook's own descriptor, unless that is untouched and the caller has just filled in another.
    fn descriptor_in_use(&self, hook: Address) -> Option<(Address, JitDescriptor)> {
        let read = |at: Address| Some((at, JitDescriptor::read(&self.space.memory, at)?));
        let is_news = |&(at, now): &(Address, JitDescriptor)| {
            now.action != NO_ACTION && self.space.lists.get(&at).is_none_or(|list| list.last != now)
        };
        let own = self.space.descriptor_for(hook).and_then(read);
        own.filter(is_news)
            .or_else(|| {
                let caller = self.space.module_at(self.space.memory.pointer(self.registers.return_slot())?)?;
                let in_other_file = self.space.module_at(hook).is_some_and(|module| !std::ptr::eq(module, caller));
                caller.descriptors(&self.space.memory).filter(|_| in_other_file).filter_map(read).find(is_news)
            })
            .or(own)
    }

    /// The hook's file, if debuggers would not look for this descriptor when this hook is called.
    fn wrong_hook(&self, hook: Address, descriptor: Address) -> Option<Arc<Module>> {
        let (caller, owner) = (self.space.module_at(hook)?, self.space.module_at(descriptor)?);
        // Debuggers follow a library's data into the executable, as long as no hook there draws them away.
        let moved = owner.is_executable
            && !caller.interface.descriptors.is_empty()
            && (owner.interface.descriptor_is_copy || owner.interface.hooks.is_empty());
        (!std::ptr::eq(caller, owner) && !moved).then(|| Arc::clone(&caller.binary.module))
    }

    /// The call of `notifyObjectLoaded` that the thread is inside. One that had no image to register has returned.
    fn load_in_progress(&mut self) -> Option<(ListenerKey, Call)> {
        self.thread.loading.take().filter(|(_, call)| call.is_active(&self.space.memory, self.registers))
    }

    fn listener_key(&self) -> ListenerKey {
        let [listener, key, ..] = self.registers.arguments().map(Address);
        ListenerKey { listener, key }
    }

    pub fn load(&mut self) {
        self.thread.loading = Call::entered(&self.space.memory, self.registers).map(|c| (self.listener_key(), c));
    }

    pub fn free(&mut self) {
        let key = self.listener_key();
        self.thread.freeing = Call::entered(&self.space.memory, self.registers).map(|call| (key, call));
        self.emit_for_key(key, |site| Observation::Freeing { site, key });
    }

    /// The thread is about to get SIGABRT. An LLVM with assertions raises that before it reaches the hook.
    pub fn abort(&mut self) {
        if let Some((key, _)) = self.load_in_progress() {
            self.emit_for_key(key, |site| Observation::AbortedLoad { site, key });
        }
    }

    fn emit_for_key(&mut self, key: ListenerKey, what: impl FnOnce(Site) -> Observation) {
        let site = self.space.site(self.thread, self.registers);
        if let Some(list) = self.space.listeners.get(&key.listener).and_then(|at| self.space.lists.get_mut(at)) {
            list.emit(self.session, what(site));
        }
    }

    /// A stripped LLVM has no symbols for its listener, so we wait to see what the factory returns.
    pub fn factory(&mut self) {
        if let Some(call) = Call::entered(&self.space.memory, self.registers)
            && self.space.plant(call.returns_to, Role::FactoryReturn)
        {
            self.thread.in_factory = Some(call);
        }
    }

    pub fn factory_return(&mut self) {
        let returned = |call: &mut Call| self.registers.has_returned_through(call.slot);
        let Some(call) = self.thread.in_factory.take_if(returned) else { return };
        let Some(vtable) = self.space.memory.pointer(Address(self.registers.result())) else { return };
        for (slot, role) in LISTENER_SLOTS {
            if let Some(method) = self.space.memory.pointer(vtable.offset(slot)) {
                self.space.plant(method, role);
            }
        }
        let span = self.space.module_at(vtable).map(|module| module.span.clone()).unwrap_or_default();
        self.space.breakpoints.retire(&self.space.memory, |at, role| match role {
            Role::Factory => span.contains(&at),
            Role::FactoryReturn => at == call.returns_to,
            _ => false,
        });
    }
}

/// A folded hook is called at any time, so only a change that has been completed and not yet announced counts.
fn is_fresh_announcement(memory: &dyn Memory, ledger: &Ledger, descriptor: JitDescriptor) -> bool {
    let at = descriptor.relevant;
    let linked =
        JitCodeEntry::read(memory, at).is_some_and(|entry| ledger.is_led_to(memory, descriptor.first, at, &entry));
    matches!((descriptor.action, ledger.knows(at), linked), (REGISTER, false, true) | (UNREGISTER, true, false))
}

/// Reads what the descriptor announces into the ledger, and says whether the entry's neighbours agree with it.
fn read_notice(
    memory: &dyn Memory,
    ledger: &mut Ledger,
    descriptor: JitDescriptor,
    key: Option<ListenerKey>,
    origin: Option<Frame>,
    watch: CodeWatch,
) -> (Notice, bool) {
    let (at, first) = (descriptor.relevant, descriptor.first);
    let entry = JitCodeEntry::read(memory, at);
    let linked = entry.is_some_and(|entry| ledger.is_led_to(memory, first, at, &entry));
    match descriptor.action {
        REGISTER => {
            let image = entry.map(|entry| Arc::new(ledger.add(memory, at, &entry, watch)));
            let sound = |e| ledger.is_followed(memory, &e, at) && (first == at) == (e.prev == Address::NULL);
            (Notice::Register { entry: at, image, key, origin }, linked && entry.is_some_and(sound))
        }
        UNREGISTER => {
            let damage = ledger.remove(memory, at, entry.as_ref(), linked);
            let looks_right = !linked && entry.is_some_and(|entry| ledger.is_followed(memory, &entry, entry.prev));
            (Notice::Unregister { entry: at, damage }, looks_right)
        }
        NO_ACTION => (Notice::Nothing, true),
        action => (Notice::Invalid { action }, true),
    }
}
