//! The GDB JIT interface: a list of images behind a descriptor, and a hook that is called after each change to it.

mod files;
mod fork_locks;
mod frees;
mod hook;
pub mod image;
mod ledger;
mod list;
mod lists;
mod notice;
mod parts;
mod structures;
mod symbols;

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use self::files::LoadedFiles;
use self::fork_locks::{ForkLocks, Hang};
use self::list::WatchedList;
use self::lists::WatchedLists;
use self::structures::JitDescriptor;
use self::symbols::GdbSymbols;
pub use self::symbols::{DESCRIPTOR, HOOK};
use super::listener::{Listeners, MethodCall};
use crate::detector::trace::{Address, ListenerKey, Moment, Observation};
use crate::detector::watch::{Context, Departure, Freed, LoadedModule, Protocol, Session, Space, Stopped, TrapKind};

#[derive(Default)]
pub(super) struct GdbInterface {
    files: LoadedFiles,
    lists: WatchedLists,
    listeners: Listeners,
    fork_locks: ForkLocks,
    /// The descriptor that each of LLVM's listeners was last seen to use.
    listeners_lists: HashMap<Address, Address>,
    /// The numbers of the living threads that have written a descriptor or called a hook.
    users: HashSet<u32>,
    /// Of the threads that were killed: whether any was running, and how many may have had a call of the hook ahead.
    killed_running: bool,
    killed_mid_change: usize,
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

    /// Audits every list that is due, also one whose hook has never been called.
    fn audit_all(&mut self, moment: &Moment, is_due: fn(&mut WatchedList) -> bool, context: &mut Context<'_, '_>) {
        for descriptor in self.files.descriptors(&*context.space.target).collect::<Vec<_>>() {
            self.lists.open(descriptor, context);
        }
        self.lists.audit(moment, is_due, context);
    }
}

impl Protocol for GdbInterface {
    fn loaded(&mut self, module: &Rc<LoadedModule>, context: &mut Context<'_, '_>) -> io::Result<()> {
        let symbols = context.session.symbols(&module.binary, GdbSymbols::of);
        if !symbols.hooks.is_empty() {
            context.session.run.with_hook.insert(module.binary.module.name());
            context.session.run.has_jit_loader |= symbols.has_jit_loader;
        }
        let mut planted = symbols.hooks.iter().try_for_each(|hook| context.plant(module.at(hook.address)));
        if symbols.uses_descriptor() {
            planted = planted.and_then(|()| self.listeners.loaded(module, context));
        }
        // With its hook unwatched, the file's list would look as if nothing were ever announced.
        self.files.add(module, if planted.is_ok() { symbols } else { Rc::default() });
        planted
    }

    fn before_unloading(&mut self, context: &mut Context<'_, '_>) {
        self.audit_all(&Moment::Unloading, |list| list.audit_is_due(0, false), context);
    }

    fn unloaded(&mut self, span: &Range<Address>, context: &mut Context<'_, '_>) {
        self.files.remove(span);
        self.listeners.unloaded(span);
        self.listeners_lists.retain(|listener, _| !span.contains(listener));
        self.lists.close_in(span, context);
    }

    fn breakpoint(&mut self, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        if self.files.has_hook_at(stop.registers.pc()) {
            self.hook(stop, context);
        } else if let Some(call) = self.listeners.breakpoint(stop, context) {
            self.listener_called(call, stop, context);
        }
    }

    /// These are the `first_entry` words, those in use first.
    fn words_to_watch(&self, space: &Space) -> Vec<Address> {
        let mut words = Vec::new();
        for descriptor in self.lists.descriptors().chain(self.files.descriptors(&*space.target)) {
            let word = descriptor.offset(JitDescriptor::FIRST_ENTRY_OFFSET);
            let is_settled = self.lists.get(descriptor).is_some_and(|list| list.proved.contains(&TrapKind::Watchpoint));
            if word.0.is_multiple_of(8) && !is_settled && !words.contains(&word) {
                words.push(word);
            }
        }
        words
    }

    fn watchpoint(&mut self, word: Address, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        let Some(list) = self.lists.open(Address(word.0 - JitDescriptor::FIRST_ENTRY_OFFSET), context) else { return };
        list.note_user(stop.thread.number);
        self.users.insert(stop.thread.number);
        list.contend(TrapKind::Watchpoint, stop.site(context.space), stop, context.session);
    }

    fn signal(&mut self, signal: c_int, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        self.fork_locks.signal(stop, context.space);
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
        match self.fork_locks.parting(stop, context.space) {
            Some(Hang::Deadlock(descriptor, observation)) => {
                if let Some(list) = self.lists.open(descriptor, context) {
                    list.emit(context.session, *observation);
                }
            }
            Some(Hang::Unexplained) => context.session.run.unchecked.add(
                "threads of forked children that were left waiting in code that registers",
                1,
                "nothing shows whether they were waiting for a lock that the parent held at the fork",
            ),
            None => {}
        }
    }

    fn fork(&mut self, forker: Option<&Stopped<'_>>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        // Most processes that fork have no JIT, and need not pay for a stack.
        let site = forker.filter(|_| self.files.have_a_hook()).map(|forker| forker.site(child.space));
        Box::new(Self {
            fork_locks: site.map(|site| self.fork_locks.fork(site)).unwrap_or_default(),
            files: self.files.clone(),
            lists: self.lists.fork(forker.map(|forker| forker.thread.number), child),
            listeners: self.listeners.fork(),
            listeners_lists: self.listeners_lists.clone(),
            ..Self::default()
        })
    }

    fn thread_left(&mut self, thread: u32, how: Departure) {
        self.listeners.thread_left(thread);
        self.fork_locks.thread_left(thread);
        let was_user = self.users.remove(&thread);
        self.killed_running |= how == Departure::KilledRunning;
        self.killed_mid_change += match how {
            Departure::Willing => 0,
            Departure::KilledInSystemCall => usize::from(was_user),
            Departure::KilledRunning => 1,
        };
    }

    fn exiting(&mut self, context: &mut Context<'_, '_>) {
        let moment = Moment::End { running: self.killed_running, interrupted: self.killed_mid_change };
        self.audit_all(&moment, |_| true, context);
    }

    fn close(self: Box<Self>, session: &mut Session<'_>) {
        self.lists.close(session);
    }
}
