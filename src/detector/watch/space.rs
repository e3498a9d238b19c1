//! What the protocols of one address space share: its memory, its modules, its traps and its stacks.

use std::io;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Instant;

use nix::unistd::Pid;

use super::breakpoints::{Breakpoints, Role};
use super::frees::Frees;
use super::module::LoadedModule;
use super::thread::ThreadId;
use crate::detector::arch::{Registers, SYSTEM_CALL};
use crate::detector::symbolize::{Binary, Unwinder};
use crate::detector::target::{Mapping, Memory, Target};
use crate::detector::trace::{Address, Frame, Site};

/// When the first event happened.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Space {
    pub process: Pid,
    pub target: Box<dyn Target>,
    /// How many threads run in it.
    pub threads: usize,
    pub(super) breakpoints: Breakpoints,
    pub frees: Frees,
    modules: Vec<Rc<LoadedModule>>,
    unwinder: Option<Unwinder>,
}

impl Space {
    pub(super) fn new(process: Pid, target: Box<dyn Target>) -> Self {
        let (breakpoints, frees, modules) = Default::default();
        Self { process, target, threads: 1, breakpoints, frees, modules, unwinder: None }
    }

    /// The copy in a forked child.
    pub(super) fn fork(&self, child: Pid, target: Box<dyn Target>) -> Self {
        self.breakpoints.synchronise(&*target);
        let (breakpoints, frees, modules) = (self.breakpoints.clone(), self.frees.fork(&*target), self.modules.clone());
        Self { breakpoints, frees, modules, ..Self::new(child, target) }
    }

    pub fn module_at(&self, address: Address) -> Option<&LoadedModule> {
        self.modules.iter().find(|module| module.span.contains(&address)).map(Rc::as_ref)
    }

    /// The file that a frame is in, if that is still loaded.
    pub fn binary_of(&self, frame: &Frame) -> Option<&Binary> {
        self.modules.iter().map(|module| &*module.binary).find(|binary| Some(&binary.module) == frame.module.as_ref())
    }

    pub(super) fn has_module_for(&self, mapping: &Mapping) -> bool {
        self.modules.iter().any(|module| module.has(mapping))
    }

    pub(super) fn add_module(&mut self, module: &Rc<LoadedModule>) {
        self.modules.push(Rc::clone(module));
        self.unwinder = None;
    }

    /// Takes out the modules that have none of `mappings`, and forgets their traps.
    pub(super) fn remove_unmapped(&mut self, mappings: &[Mapping]) -> Vec<Rc<LoadedModule>> {
        // Any mapping will do to keep a module: a program may have copied its code onto huge pages.
        let gone: Vec<_> = self.modules.extract_if(.., |module| !mappings.iter().any(|it| module.has(it))).collect();
        for module in &gone {
            self.breakpoints.forget(&module.span);
            self.frees.unloaded(&module.span);
            self.unwinder = None;
        }
        gone
    }

    pub(super) fn plant(&mut self, at: Address, role: Role) -> io::Result<()> {
        let module = self.modules.iter().find(|module| module.span.contains(&at));
        let code = module.and_then(|module| module.binary.bytes_at(at.0.wrapping_sub(module.bias)));
        // In a process that has been killed, there is nothing to miss.
        if code.is_some_and(|code| self.breakpoints.plant(&*self.target, at, role, code)) || self.target.is_gone() {
            return Ok(());
        }
        Err(io::Error::other("a breakpoint could not be planted in it"))
    }

    /// Some place in the program's code that holds the instruction for a system call.
    pub(super) fn system_call_instruction(&self) -> Option<Address> {
        self.modules.iter().find_map(|module| {
            let text = module.binary.text();
            let found = memchr::memmem::find_iter(module.binary.code(&text), SYSTEM_CALL);
            found.map(|offset| module.at(text.start + offset as u64)).find(|&at| self.target.holds(at, SYSTEM_CALL))
        })
    }

    /// Takes out every trap, so that the threads can be let go.
    pub(super) fn disarm(&mut self) {
        self.breakpoints.retire(&*self.target, |_, _| true);
        self.frees.disarm(&*self.target);
    }

    fn unwinder(&mut self) -> (&mut Unwinder, &dyn Memory) {
        let loaded = self.modules.iter().map(|module| (&module.binary, module.bias));
        (self.unwinder.get_or_insert_with(|| Unwinder::new(loaded)), &*self.target)
    }

    /// The frame of the call that returns to `address`.
    pub fn frame_of_call(&mut self, returns_to: Address) -> Frame {
        self.unwinder().0.frame(returns_to.0.wrapping_sub(1))
    }

    pub(super) fn site(&mut self, thread: ThreadId, registers: &Registers) -> Site {
        let (unwinder, memory) = self.unwinder();
        let stack = unwinder.unwind(registers, memory);
        let (process, time) = (thread.process.as_raw().cast_unsigned(), START.elapsed().as_nanos() as u64);
        Site { process, thread: thread.number, time, stack, test: None }
    }
}
