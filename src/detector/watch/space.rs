//! What the protocols of one address space share: its memory, its modules, its traps and its stacks.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::Pid;

use super::breakpoints::{Breakpoints, Journal, JournalPage, Owner};
use super::clock;

use super::filters::Filters;
use super::harness::{Harnesses, Lineage};
use super::loader::LoadedModule;
use super::memory_map::MemoryMap;
use super::ptrace::ThreadId;
use super::ptrace::remote_syscall::RemoteSyscall;
use crate::detector::arch::{BREAKPOINT, Registers, SYSTEM_CALL};
use crate::detector::symbolize::{Binary, Unwinder};
use crate::detector::target::{Memory, Target};
use crate::detector::trace::{Address, Frame, Site, Stack};

pub struct Space {
    pub process: Pid,
    pub target: Box<dyn Target>,
    /// How many threads run in it.
    pub threads: usize,
    /// Breakpoints are asked for as usual, and none is planted.
    pub(super) is_read_only: bool,
    pub(super) breakpoints: Breakpoints,
    journal: Option<JournalPage>,
    pub filters: Filters,
    pub memory_map: MemoryMap,
    pub(super) harnesses: Harnesses,
    /// It is read at the first event.
    command: OnceCell<Arc<[String]>>,
    /// By where they start.
    modules: BTreeMap<Address, Rc<LoadedModule>>,
    /// It is made when the first stack is wanted.
    unwinder: Option<Unwinder>,
}

impl Space {
    /// `lineage` is the test that the program was started in.
    pub(super) fn new(process: Pid, target: Box<dyn Target>, lineage: Lineage, is_read_only: bool) -> Self {
        Self { is_read_only, ..Self::with(process, target, Harnesses::new(lineage)) }
    }

    fn with(process: Pid, target: Box<dyn Target>, harnesses: Harnesses) -> Self {
        Self {
            process,
            target,
            threads: 1,
            is_read_only: false,
            breakpoints: Breakpoints::default(),
            journal: None,
            filters: Filters::default(),
            memory_map: MemoryMap::default(),
            harnesses,
            command: OnceCell::new(),
            modules: BTreeMap::new(),
            unwinder: None,
        }
    }

    /// The names of its files, if it has had an event or JIT memory. A harness or a compiler has had neither.
    pub(super) fn files_if_it_has_a_jit(&self) -> impl Iterator<Item = String> {
        let has_jit = self.command.get().is_some() || self.memory_map.has_had_jit_memory();
        self.modules.values().filter(move |_| has_jit).map(|module| module.binary.module.name())
    }

    /// The copy in a forked child.
    pub(super) fn fork(&self, child: Pid, target: Box<dyn Target>, lineage: Lineage) -> Self {
        let mut breakpoints = self.breakpoints.clone();
        breakpoints.synchronise(&*target);
        let (filters, modules) = (self.filters.fork(&*target), self.modules.clone());
        let fresh = Self::with(child, target, self.harnesses.fork(lineage));
        let copy = Self { breakpoints, filters, modules, memory_map: self.memory_map.clone(), ..fresh };
        copy.journalled_in(self.journal.as_ref().map(|page| &page.journal))
    }

    pub(super) fn journalled_in(mut self, journal: Option<&Rc<Journal>>) -> Self {
        self.journal = journal.map(Journal::new_page);
        self.save();
        self
    }

    fn save(&self) {
        if let Some(page) = &self.journal {
            page.save(self.process, &self.breakpoints);
        }
    }

    pub(super) fn harness_called(&mut self, registers: &Registers) {
        self.harnesses.breakpoint(registers, &*self.target);
    }

    pub fn module_at(&self, address: Address) -> Option<&Rc<LoadedModule>> {
        self.modules
            .range(..=address)
            .next_back()
            .map(|(_, module)| module)
            .filter(|it| it.span.contains(&address) && it.binary.occupies(address.0.wrapping_sub(it.bias)))
    }

    /// The file that a frame is in, if that is still loaded.
    pub fn binary_of(&self, frame: &Frame) -> Option<&Binary> {
        self.modules().map(|module| &*module.binary).find(|binary| Some(&binary.module) == frame.module.as_ref())
    }

    pub(super) fn modules(&self) -> impl DoubleEndedIterator<Item = &Rc<LoadedModule>> {
        self.modules.values()
    }

    pub(super) fn modules_in(&self, span: &Range<Address>) -> Vec<Rc<LoadedModule>> {
        let below = self.modules.range(..span.end).rev().map(|(_, module)| module);
        below.take_while(|module| module.span.end > span.start).cloned().collect()
    }

    pub(super) fn add_module(&mut self, module: &Rc<LoadedModule>) {
        self.modules.insert(module.span.start, Rc::clone(module));
        self.unwinder.iter_mut().for_each(|unwinder| unwinder.add(&module.binary, module.bias));
    }

    /// Takes out a module that has been unmapped, and forgets its traps.
    pub(super) fn remove_module(&mut self, module: &LoadedModule) {
        self.modules.remove(&module.span.start);
        self.breakpoints.forget(&module.span);
        self.filters.unloaded(&module.span);
        self.memory_map.executable.remove(module.span.clone());
        self.unwinder.iter_mut().for_each(|unwinder| unwinder.remove(&module.binary, module.bias));
    }

    pub(super) fn plant(&mut self, at: Address, owner: Owner) -> io::Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        let module = self.module_at(at).cloned();
        let code = module.as_ref().and_then(|module| module.binary.bytes_at(at.0.wrapping_sub(module.bias)));
        let places = self.breakpoints.places().len();
        let planted = self.breakpoints.plant(&*self.target, at, owner, code.unwrap_or_default());
        if self.breakpoints.places().len() > places {
            self.save();
        }
        // In a process that has been killed, there is nothing to miss.
        if self.target.is_gone() { Ok(()) } else { planted }
    }

    /// The way to have `thread`, which is stopped, make system calls for us.
    pub(super) fn remote(&self, thread: Pid) -> Result<RemoteSyscall, &'static str> {
        if self.target.has_own_sandbox(thread) {
            return Err("the program has a seccomp filter, which might kill it for mapping memory for jitsan");
        }
        let instruction = self.system_call_instruction().ok_or("no file of the program makes system calls")?;
        Ok(RemoteSyscall::new(thread, instruction))
    }

    /// Some place in the program's code that holds the instruction for a system call. The dynamic linker comes last.
    pub(super) fn system_call_instruction(&self) -> Option<Address> {
        self.modules().rev().find_map(|module| {
            let text = module.binary.text();
            let found = memchr::memmem::find_iter(module.binary.code(&text), SYSTEM_CALL);
            found
                .map(|offset| module.at(text.start + offset as u64))
                .find(|&at| at.0.is_multiple_of(BREAKPOINT.len() as u64) && self.target.holds(at, SYSTEM_CALL))
        })
    }

    /// Takes out every trap, and says whether the threads can now be let go.
    pub(super) fn disarm(&mut self) -> bool {
        self.breakpoints.retire(&*self.target, |_, _| true);
        self.filters.disarm(&*self.target);
        // A breakpoint that cannot be read is in memory that has been unmapped, unless no memory can be read.
        let is_in_place = |(at, _)| self.target.refusal().is_some() || self.target.holds(at, BREAKPOINT);
        !self.breakpoints.any_is_live() || !self.breakpoints.places().any(is_in_place)
    }

    /// One that knows the files that are loaded now.
    pub fn new_unwinder(&self) -> Unwinder {
        let mut unwinder = Unwinder::default();
        self.modules.values().for_each(|module| unwinder.add(&module.binary, module.bias));
        unwinder
    }

    pub fn unwinder(&mut self) -> (&mut Unwinder, &dyn Memory) {
        if self.unwinder.is_none() {
            self.unwinder = Some(self.new_unwinder());
        }
        (self.unwinder.get_or_insert_default(), &*self.target)
    }

    /// The frame of the call that returns to `address`.
    pub fn frame_of_call(&mut self, returns_to: Address) -> Frame {
        self.unwinder().0.frame(returns_to.0.wrapping_sub(1))
    }

    pub(super) fn site(&mut self, thread: ThreadId, registers: &Registers) -> Site {
        let (unwinder, memory) = self.unwinder();
        let stack = unwinder.unwind(registers, memory);
        let test = self.harnesses.running(thread, registers, &*self.target);
        Site { thread: thread.number, time: clock::now(), stack, test, ..self.unseen_site(thread) }
    }

    /// The site of whatever `thread`'s process did before jitsan came.
    pub fn unseen_site(&self, thread: ThreadId) -> Site {
        let command = Arc::clone(self.command.get_or_init(|| self.target.command(thread.tid).into()));
        let process = thread.process.as_raw().cast_unsigned();
        Site { process, thread: Site::UNSEEN_THREAD, time: 0, stack: Stack::default(), test: None, command }
    }
}

/// What a report calls its process.
impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.modules.values().find(|module| module.is_executable) {
            Some(program) => program.binary.module.fmt(f),
            None => write!(f, "process {}", self.process),
        }
    }
}
