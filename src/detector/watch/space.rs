//! One address space: its modules, its breakpoints and its lists.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use nix::unistd::Pid;

use super::breakpoints::{Breakpoints, Role};
use super::list::List;
use super::loaded::Loaded;
use super::session::Session;
use super::structures::JitDescriptor;
use super::thread::Thread;
use crate::detector::arch::{Registers, WATCHPOINT_SLOTS};
use crate::detector::symbolize::Unwinder;
use crate::detector::target::{LiveProcess, Mapping, Memory, Target};
use crate::detector::trace::{Address, Frame, Moment, Point, Site};

/// Where `r_state` is in the dynamic linker's `r_debug`.
const R_STATE_OFFSET: u64 = 24;

/// How many calls of `munmap` are looked at. Each costs a stop and a pass over the entries.
const UNMAPS_WATCHED: u32 = 256;

/// When the first event happened.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Space {
    pub process: Pid,
    pub memory: LiveProcess,
    pub breakpoints: Breakpoints,
    modules: Vec<Loaded>,
    unwinder: Option<Unwinder>,
    /// By the descriptor's address.
    pub lists: BTreeMap<Address, List>,
    /// The descriptor that each of LLVM's listeners was last seen to use.
    pub listeners: HashMap<Address, Address>,
    /// How many threads run in it.
    pub threads: usize,
    /// Of the threads that were killed: whether any was running, and how many may have had a call of the hook ahead.
    pub cut_running: bool,
    pub cut_mid_change: usize,
    /// `None` until `munmap` is watched.
    unmaps_left: Option<u32>,
}

impl Space {
    /// The space of a process that has just called `exec`.
    pub fn new(process: Pid, session: &mut Session<'_>) -> io::Result<Self> {
        let mut space = Self::empty(process, LiveProcess::new(process)?);
        space.rescan(process, session);
        Ok(space)
    }

    fn empty(process: Pid, memory: LiveProcess) -> Self {
        Self {
            process,
            memory,
            breakpoints: Breakpoints::default(),
            modules: Vec::new(),
            unwinder: None,
            lists: BTreeMap::new(),
            listeners: HashMap::new(),
            threads: 1,
            cut_running: false,
            cut_mid_change: 0,
            unmaps_left: None,
        }
    }

    /// The copy that thread number `forker` has just made for `child`.
    pub fn fork(&self, forker: u32, child: Pid, session: &mut Session<'_>) -> Self {
        // It has our breakpoints whether or not we can look into it, so it needs a space in any case.
        let memory = LiveProcess::new(child).unwrap_or_else(|why| {
            session.note_unreadable(child, &why);
            LiveProcess::closed()
        });
        let (breakpoints, modules, listeners) =
            (self.breakpoints.clone(), self.modules.clone(), self.listeners.clone());
        let mut space =
            Self { breakpoints, modules, listeners, unmaps_left: self.unmaps_left, ..Self::empty(child, memory) };
        space.breakpoints.synchronise(&space.memory);
        for (&at, list) in &self.lists {
            let Some(now) = JitDescriptor::read(&space.memory, at) else { continue };
            let mut copy = list.fork(child.as_raw().cast_unsigned(), now, session);
            // Other threads have run on since the memory was copied, and we have followed them in the ledger.
            if list.users.iter().any(|&user| user != forker) {
                copy.audit(&space.memory, now.first, Moment::Birth, session);
            }
            space.lists.insert(at, copy);
        }
        space
    }

    /// Catches up with the files that have been loaded and unloaded.
    pub fn rescan(&mut self, tid: Pid, session: &mut Session<'_>) {
        // No mappings at all means that the process has been killed.
        let Some(mappings) = self.memory.mappings(tid).ok().filter(|mappings| !mappings.is_empty()) else { return };
        // Any mapping will do to keep a module: a program may have copied its code onto huge pages.
        for gone in self.modules.extract_if(.., |module| !mappings.iter().any(|mapping| module.has(mapping))) {
            self.breakpoints.forget(&gone.span);
            self.listeners.retain(|listener, _| !gone.span.contains(listener));
            self.lists.extract_if(gone.span, |_, _| true).for_each(|(_, list)| list.close(session));
            self.unwinder = None;
        }
        for mapping in mappings.iter().filter(|mapping| mapping.is_code) {
            if !self.modules.iter().any(|module| module.has(mapping))
                && let Err(why) = self.load(tid, mapping, session)
            {
                session.run.unsearched.insert(format!("{}: {why}", mapping.path.display()));
            }
        }
    }

    fn load(&mut self, tid: Pid, mapping: &Mapping, session: &mut Session<'_>) -> io::Result<()> {
        let Some((binary, interface)) = session.load(self.memory.open(tid, mapping)?, mapping)? else { return Ok(()) };
        let Some(bias) = binary.bias(mapping.start, mapping.offset) else { return Ok(()) };
        let span = Address(binary.span().start).offset(bias)..Address(binary.span().end).offset(bias);
        if span.is_empty() {
            return Ok(());
        }
        let is_executable = self.memory.executable(tid).is_some_and(|path| path == mapping.path);
        let module =
            Loaded { binary, interface: Rc::clone(&interface), is_executable, bias, span, inode: mapping.inode };
        session.run.leak_sanitizer |= interface.has_leak_sanitizer && leak_checks_are_on(&self.memory, tid);

        let mut wanted: Vec<(u64, Role)> = interface.hooks.iter().map(|hook| (hook.address, Role::Hook)).collect();
        wanted.extend(interface.listener_factories.iter().map(|&factory| (factory, Role::Factory)));
        if let Some((hook, r_debug)) = interface.loader {
            let state = r_debug.map(|r_debug| module.at(r_debug).offset(R_STATE_OFFSET));
            wanted.push((hook, Role::Loader { state }));
        }
        let wanted: Vec<_> = wanted.into_iter().map(|(address, role)| (module.at(address), role)).collect();
        self.modules.push(module);
        self.unwinder = None;
        if wanted.into_iter().all(|(at, role)| self.plant(at, role)) || self.memory.is_gone() {
            return Ok(());
        }
        // With its hook unwatched, its list would look as if nothing were ever announced.
        self.modules.last_mut().into_iter().for_each(|module| module.interface = Rc::default());
        Err(io::Error::other("a breakpoint could not be planted in it"))
    }

    pub fn plant(&mut self, at: Address, role: Role) -> bool {
        let module = self.modules.iter().find(|module| module.span.contains(&at));
        let code = module.and_then(|module| module.binary.bytes_at(at.0.wrapping_sub(module.bias)));
        code.is_some_and(|code| self.breakpoints.plant(&self.memory, at, role, code))
    }

    /// One image registered twice may be a harmless duplicate, or a leak whose code was freed and then compiled again
    /// to the same address. Memory looks the same either way, so from now on we watch it being freed.
    pub fn watch_unmapping(&mut self) {
        if self.unmaps_left.is_none() {
            self.unmaps_left = Some(UNMAPS_WATCHED);
            let in_module =
                |module: &Loaded| module.binary.definitions("munmap").first().map(|it| module.at(it.address));
            for at in self.modules.iter().filter_map(in_module).collect::<Vec<_>>() {
                self.plant(at, Role::Unmap);
            }
        }
    }

    pub fn unmapping(&mut self, start: Address, length: u64) {
        // The kernel refuses any other start.
        if start.0.is_multiple_of(4096) {
            let range = start..start.offset(length);
            self.lists.values_mut().for_each(|list| Rc::make_mut(&mut list.ledger).unmapping(&range));
        }
        self.unmaps_left = Some(self.unmaps_left.unwrap_or(0).saturating_sub(1));
        if self.unmaps_left == Some(0) {
            self.breakpoints.retire(&self.memory, |_, role| role == Role::Unmap);
        }
    }

    pub fn module_at(&self, address: Address) -> Option<&Loaded> {
        self.modules.iter().find(|module| module.span.contains(&address))
    }

    /// The descriptor that goes with a hook. A file that has none must be using another's.
    pub fn descriptor_for(&self, hook: Address) -> Option<Address> {
        let any = || self.modules.iter().flat_map(|module| module.descriptors(&self.memory)).next();
        self.module_at(hook)?.descriptor_for(&self.memory, hook).or_else(any)
    }

    /// The list behind the descriptor at `at`, which is new if it has not been asked for before.
    pub fn list(&mut self, at: Address, session: &mut Session<'_>) -> Option<&mut List> {
        if !self.lists.contains_key(&at) {
            let owner = Arc::clone(&self.module_at(at)?.binary.module);
            self.lists.insert(at, List::new(session.new_list(), self.process.as_raw().cast_unsigned(), owner));
        }
        self.lists.get_mut(&at)
    }

    /// The descriptors of all hooks, whether they have been called or not.
    fn descriptors(&self) -> impl Iterator<Item = Address> {
        let hooks = self.modules.iter().flat_map(|m| m.interface.hooks.iter().map(|hook| m.at(hook.address)));
        hooks.filter_map(|hook| self.descriptor_for(hook))
    }

    /// The `first_entry` words that are worth a watchpoint, those in use first.
    pub fn words_to_watch(&self) -> Vec<Address> {
        let worth = |at: &Address| {
            let settled = |list: &List| list.proved.contains(&Point::Write);
            at.0.is_multiple_of(8) && !self.lists.get(at).is_some_and(settled)
        };
        let mut words = Vec::new();
        for at in self.lists.keys().copied().chain(self.descriptors()).filter(worth) {
            let word = at.offset(JitDescriptor::FIRST_ENTRY_OFFSET);
            if words.len() < WATCHPOINT_SLOTS && !words.contains(&word) {
                words.push(word);
            }
        }
        words
    }

    fn unwinder(&mut self) -> (&mut Unwinder, &LiveProcess) {
        let loaded = self.modules.iter().map(|module| (&module.binary, module.bias));
        (self.unwinder.get_or_insert_with(|| Unwinder::new(loaded)), &self.memory)
    }

    /// The frame of the call that returns to `address`.
    pub fn frame_of_call(&mut self, returns_to: Address) -> Frame {
        self.unwinder().0.frame(returns_to.0.wrapping_sub(1))
    }

    pub fn site(&mut self, thread: &Thread, registers: &Registers) -> Site {
        let (unwinder, memory) = self.unwinder();
        let stack = unwinder.unwind(registers, |at, buffer| memory.read_some(Address(at), buffer));
        let (process, time) = (thread.process.as_raw().cast_unsigned(), START.elapsed().as_nanos() as u64);
        Site { process, thread: thread.number, time, stack, test: None }
    }

    /// Audits every list for the last time. The process's last thread is exiting.
    pub fn audit_at_exit(&mut self, session: &mut Session<'_>) {
        let moment = Moment::End { running: self.cut_running, interrupted: self.cut_mid_change };
        self.audit_all(&moment, |_| true, session);
    }

    /// The dynamic linker does not say which library is going.
    pub fn audit_before_unloading(&mut self, session: &mut Session<'_>) {
        self.audit_all(&Moment::Unloading, |list| list.audit_is_due(0, false), session);
    }

    fn audit_all(&mut self, moment: &Moment, is_due: impl Fn(&mut List) -> bool, session: &mut Session<'_>) {
        for at in self.descriptors().collect::<Vec<_>>() {
            self.list(at, session);
        }
        for (&at, list) in &mut self.lists {
            let Some(now) = JitDescriptor::read(&self.memory, at) else { continue };
            // A forked child that never touched the list has nothing to answer for.
            if (list.used || now.first != list.last.first) && is_due(list) {
                list.audit(&self.memory, now.first, moment.clone(), session);
            }
        }
    }

    pub fn close(self, session: &mut Session<'_>) {
        self.lists.into_values().for_each(|list| list.close(session));
    }
}

fn leak_checks_are_on(target: &dyn Target, tid: Pid) -> bool {
    let mut options = ["ASAN_OPTIONS", "LSAN_OPTIONS"].into_iter().filter_map(|name| target.variable(tid, name));
    !options.any(|options| options.contains("detect_leaks=0") || options.contains("detect_leaks=false"))
}
