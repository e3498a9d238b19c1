//! What the protocols of one address space share: its memory, its modules, its traps and its stacks.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::Pid;

use super::breakpoints::{Breakpoints, Owner};
use super::clock;

use super::filters::Filters;
use super::harness::{Harnesses, Lineage};
use super::loader::LoadedModule;
use super::ptrace::ThreadId;
use crate::detector::arch::{Registers, SYSTEM_CALL};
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
    pub filters: Filters,
    pub(super) harnesses: Harnesses,
    /// It is read at the first event.
    command: OnceCell<Arc<[String]>>,
    /// By where they start.
    modules: BTreeMap<Address, Rc<LoadedModule>>,
    /// It is made when the first stack is wanted.
    unwinder: Option<Unwinder>,
}

impl Space {
    /// `thread` is any of its living threads, and `lineage` is that of whatever has started the program.
    pub(super) fn new(
        process: Pid,
        thread: Pid,
        target: Box<dyn Target>,
        lineage: &Lineage,
        is_read_only: bool,
    ) -> Self {
        let harnesses = Harnesses::new(lineage.after_exec(thread, &*target));
        Self { is_read_only, ..Self::with(process, target, harnesses) }
    }

    fn with(process: Pid, target: Box<dyn Target>, harnesses: Harnesses) -> Self {
        Self {
            process,
            target,
            threads: 1,
            is_read_only: false,
            breakpoints: Breakpoints::default(),
            filters: Filters::default(),
            harnesses,
            command: OnceCell::new(),
            modules: BTreeMap::new(),
            unwinder: None,
        }
    }

    /// The copy in a forked child.
    pub(super) fn fork(&self, child: Pid, target: Box<dyn Target>, lineage: Lineage) -> Self {
        let mut breakpoints = self.breakpoints.clone();
        breakpoints.synchronise(&*target);
        let (filters, modules) = (self.filters.fork(&*target), self.modules.clone());
        Self { breakpoints, filters, modules, ..Self::with(child, target, self.harnesses.fork(lineage)) }
    }

    pub(super) fn harness_called(&mut self, registers: &Registers) {
        self.harnesses.breakpoint(registers, &*self.target);
    }

    pub fn module_at(&self, address: Address) -> Option<&Rc<LoadedModule>> {
        self.modules.range(..=address).next_back().map(|(_, module)| module).filter(|it| it.span.contains(&address))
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
        self.unwinder.iter_mut().for_each(|unwinder| unwinder.remove(&module.binary, module.bias));
    }

    pub(super) fn plant(&mut self, at: Address, owner: Owner) -> io::Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        let module = self.module_at(at).cloned();
        let code = module.as_ref().and_then(|module| module.binary.bytes_at(at.0.wrapping_sub(module.bias)));
        // In a process that has been killed, there is nothing to miss.
        if code.is_some_and(|code| self.breakpoints.plant(&*self.target, at, owner, code)) || self.target.is_gone() {
            return Ok(());
        }
        Err(io::Error::other("a breakpoint could not be planted in it"))
    }

    /// Some place in the program's code that holds the instruction for a system call. The dynamic linker comes last.
    pub(super) fn system_call_instruction(&self) -> Option<Address> {
        self.modules().rev().find_map(|module| {
            let text = module.binary.text();
            let found = memchr::memmem::find_iter(module.binary.code(&text), SYSTEM_CALL);
            found.map(|offset| module.at(text.start + offset as u64)).find(|&at| self.target.holds(at, SYSTEM_CALL))
        })
    }

    /// Takes out every trap, so that the threads can be let go.
    pub(super) fn disarm(&mut self) {
        self.breakpoints.retire(&*self.target, |_, _| true);
        self.filters.disarm(&*self.target);
    }

    /// One that knows the files that are loaded now.
    pub fn new_unwinder(&self) -> Unwinder {
        let mut unwinder = Unwinder::default();
        self.modules.values().for_each(|module| unwinder.add(&module.binary, module.bias));
        unwinder
    }

    pub(super) fn unwinder(&mut self) -> (&mut Unwinder, &dyn Memory) {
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
