//! The GDB JIT interface: a list of images behind a descriptor, and a hook that is called after each change to it.

mod arrival;
mod chain;
mod files;
mod fork_waits;
mod frees;
mod head_writers;
mod hook;
mod hook_paths;
pub mod image;
mod ledger;
mod list;
mod lists;
mod notice;
mod parts;
mod pending_updates;
mod settling;
mod stacks;
mod structures;
mod symbols;
mod truth;

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use self::files::LoadedFiles;
use self::fork_waits::ForkWaits;
use self::list::WatchedList;
use self::lists::WatchedLists;
use self::pending_updates::PendingUpdates;
use self::stacks::JitStacks;
use self::structures::JitDescriptor;
use self::symbols::GdbSymbols;
pub use self::symbols::{DESCRIPTOR, HOOK};
use super::listener::{Listeners, MethodCall};
use crate::detector::trace::{Address, Event, ListenerKey, Observation};
use crate::detector::watch::{
    Arrival, Closing, Context, Fork, Freed, LastLook, LoadedModule, Protocol, Reachability, ReachabilitySearch, Sample,
    Session, Space, Stopped, TrapKind, Watch,
};

#[derive(Default)]
pub(super) struct GdbInterface {
    files: LoadedFiles,
    lists: WatchedLists,
    listeners: Listeners,
    fork_waits: ForkWaits,
    /// The descriptor that each of LLVM's listeners was last seen to use.
    listeners_lists: HashMap<Address, Address>,
    pending_updates: PendingUpdates,
    /// The latest look at the lists came before an unloading, and so says nothing of how the process ends.
    is_unloading: bool,
    /// It is made when the first thread's stack is wanted.
    stacks: Option<JitStacks>,
}

impl GdbInterface {
    fn list_of(&mut self, key: ListenerKey) -> Option<&mut WatchedList> {
        self.lists.get_mut(*self.listeners_lists.get(&key.listener)?)
    }

    fn listener_called(&mut self, call: MethodCall, stop: &Stopped<'_>, context: &mut Context<'_, '_>) -> Option<()> {
        let MethodCall { key, is_free, destroyed } = call;
        if let Some(destroyed) = destroyed {
            // The listener may never have had anything to register.
            let own = || self.files.at(key.listener)?.descriptors(&*context.space.target).next();
            let descriptor = self.listeners_lists.get(&key.listener).copied().or_else(own)?;
            let late = Observation::AfterDestructor { destroyed, site: stop.site(context.space), key, is_free };
            self.lists.open(descriptor, context)?.emit(context.session, late);
        } else if is_free {
            self.list_of(key)?.emit(context.session, Observation::Freeing { site: stop.site(context.space), key });
        }
        Some(())
    }

    /// Opens the lists whose hooks have never been called, which may have entries all the same.
    fn open_all(&mut self, context: &mut Context<'_, '_>) {
        for descriptor in self.files.descriptors(&*context.space.target).collect::<Vec<_>>() {
            self.lists.open(descriptor, context);
        }
    }
}

impl Protocol for GdbInterface {
    fn loaded(&mut self, module: &Rc<LoadedModule>, context: &mut Context<'_, '_>) -> io::Result<()> {
        let symbols = context.session.symbols(&module.binary, GdbSymbols::of);
        if !symbols.hooks.is_empty() {
            context.session.run.with_hook.insert(module.binary.module.name());
            context.session.run.has_jit_loader |= symbols.has_jit_loader;
        } else if symbols.may_hide_a_hook {
            context.session.run.stripped.insert(module.binary.module.name());
        }
        let mut planted = symbols.hooks.iter().try_for_each(|hook| context.plant(module.at(hook.address)));
        if symbols.uses_descriptor() {
            planted = planted.and_then(|()| self.listeners.loaded(module, context));
        }
        // With its hook unwatched, the file's list would look as if nothing were ever announced.
        if planted.is_ok() && (symbols.uses_descriptor() || !symbols.hooks.is_empty()) {
            self.files.add(module, symbols);
        }
        planted
    }

    fn arrived(&mut self, arrival: &Arrival<'_>, context: &mut Context<'_, '_>) {
        self.arrive(arrival, context);
    }

    fn before_unloading(&mut self, context: &mut Context<'_, '_>) {
        self.open_all(context);
        self.lists.before_unloading(context);
        self.is_unloading = true;
    }

    fn unloaded(&mut self, span: &Range<Address>, context: &mut Context<'_, '_>) {
        self.files.remove(span);
        self.listeners.unloaded(span);
        self.listeners_lists.retain(|listener, _| !span.contains(listener));
        self.lists.unloaded(span, context);
    }

    fn breakpoint(&mut self, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        if self.files.has_hook_at(stop.registers.pc()) {
            self.hook(stop, context);
        } else if let Some(call) = self.listeners.breakpoint(stop, context) {
            self.listener_called(call, stop, context);
        }
    }

    /// These are the `first_entry` words, those in use first, and then the functions whose images look wrong.
    fn watches(&self, space: &Space) -> Vec<Watch> {
        let mut watches = Vec::new();
        for descriptor in self.lists.descriptors().chain(self.files.descriptors(&*space.target)) {
            let word = descriptor.offset(JitDescriptor::FIRST_ENTRY_OFFSET);
            let is_settled = self.lists.get(descriptor).is_some_and(|list| list.proved.contains(&TrapKind::Watchpoint));
            if word.0.is_multiple_of(8) && !is_settled && !watches.contains(&Watch::Store(word)) {
                watches.push(Watch::Store(word));
            }
        }
        watches.extend(self.lists.all().flat_map(|list| list.examiner.suspects()).map(Watch::Run));
        watches
    }

    fn sampled(&mut self, _: Sample, _: &Stopped<'_>, _: &mut Context<'_, '_>) {
        self.lists.all_mut().for_each(|list| list.examiner.sampled());
    }

    fn watchpoint(&mut self, watch: Watch, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        let descriptor = match watch {
            Watch::Run(function) => {
                return self.lists.all_mut().for_each(|list| list.examine_running(function, context));
            }
            Watch::Store(word) => Address(word.0 - JitDescriptor::FIRST_ENTRY_OFFSET),
        };
        let Some(list) = self.lists.open(descriptor, context) else { return };
        list.note_user(stop.thread.number);
        list.head_writers.stored(stop.thread.number, descriptor, &list.ledger, &*context.space.target);
        list.contend(TrapKind::Watchpoint, stop.site(context.space), stop, context.session);
    }

    fn signal(&mut self, signal: c_int, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        self.fork_waits.signal(stop, context.space);
        // An LLVM with assertions aborts in its listener before it reaches the hook.
        if signal == libc::SIGABRT
            && let Some((key, _)) = self.listeners.take_load(stop, &*context.space.target)
            && let Some(list) = self.list_of(key)
        {
            list.emit(context.session, Observation::AbortedLoad { site: stop.site(context.space), key });
        }
    }

    fn freed(&mut self, freed: &Freed, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        self.lists.freed(freed, stop, context);
    }

    fn parting(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if context.session.run.timed_out && !context.session.runs_tests {
            let thread = self.stack_of(stop, context);
            context.session.emit(Event::Thread(thread));
        }
        for wait in self.fork_waits.parting(stop, context.space) {
            context.session.emit(Event::ForkWait(Box::new(wait)));
        }
    }

    fn fork(&mut self, fork: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        // Most processes that fork have no JIT, and need not pay for a stack.
        let site = fork.forker.as_ref().filter(|_| self.files.have_a_hook()).map(|forker| forker.site(child.space));
        let descriptors = self.files.descriptors(&*child.space.target).collect();
        Box::new(Self {
            fork_waits: site.map(|site| self.fork_waits.fork(site)).unwrap_or_default(),
            files: self.files.clone(),
            lists: self.lists.fork(descriptors, fork, child),
            listeners: self.listeners.fork(),
            listeners_lists: self.listeners_lists.clone(),
            ..Self::default()
        })
    }

    fn thread_left(&mut self, thread: u32, is_cut_short: bool) {
        self.listeners.thread_left(thread);
        self.fork_waits.thread_left(thread);
        if !is_cut_short {
            self.pending_updates.set(thread, false);
        }
    }

    fn wants_last_look(&self) -> bool {
        !self.files.is_empty()
    }
    fn last_look(&mut self, look: &LastLook<'_>, context: &mut Context<'_, '_>) {
        self.open_all(context);
        self.is_unloading = false;
        let halfway = |space: &mut Space| self.pending_updates.halfway(look, self.files.ways_to_hooks(), space);
        self.lists.last_look(look, halfway, context);
        // A thread that spins on a lock shows nothing but that it was on its way to the hook.
        if look.by_signal && self.fork_waits.has_yet_to_register() {
            let mut search = ReachabilitySearch::new(self.files.ways_to_hooks());
            if look
                .departures
                .iter()
                .any(|departure| search.of(departure, context.space) == Some(Reachability::Reaches))
            {
                context.session.emit(Event::ForkWait(Box::new(self.fork_waits.record(None, context.space))));
            }
        }
    }

    fn goes_on(&mut self) {
        self.lists.go_on();
    }

    fn close(mut self: Box<Self>, closing: Closing, session: &mut Session<'_>) {
        if self.is_unloading {
            self.lists.go_on();
        }
        self.lists.close(closing, session);
    }
}
