//! What the protocols of one address space share: its memory, its modules, its traps and its stacks.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::Pid;

use super::breakpoints::{Breakpoints, Role};
use super::clock;
use super::departure::{Departure, Manner};
use super::frees::Frees;
use super::harness::{Harnesses, Lineage};
use super::module::LoadedModule;
use super::thread_id::ThreadId;
use crate::detector::arch::{Registers, SYSTEM_CALL};
use crate::detector::symbolize::{Binary, ResumePoint, Unwinder};
use crate::detector::target::{Memory, Target};
use crate::detector::trace::{Address, Frame, MAX_FRAMES, Site, Stack};

pub struct Space {
    pub process: Pid,
    pub target: Box<dyn Target>,
    /// How many threads run in it.
    pub threads: usize,
    /// Breakpoints are asked for as usual, and none is planted.
    pub(super) is_read_only: bool,
    pub(super) breakpoints: Breakpoints,
    pub frees: Frees,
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
        let (is_read_only, breakpoints, frees, command, modules, unwinder) = Default::default();
        Self { process, target, threads: 1, is_read_only, breakpoints, frees, harnesses, command, modules, unwinder }
    }

    /// The copy in a forked child.
    pub(super) fn fork(&self, child: Pid, target: Box<dyn Target>, lineage: Lineage) -> Self {
        let mut breakpoints = self.breakpoints.clone();
        breakpoints.synchronise(&*target);
        let (frees, modules) = (self.frees.fork(&*target), self.modules.clone());
        Self { breakpoints, frees, modules, ..Self::with(child, target, self.harnesses.fork(lineage)) }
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
        self.frees.unloaded(&module.span);
        self.unwinder.iter_mut().for_each(|unwinder| unwinder.remove(&module.binary, module.bias));
    }

    pub(super) fn plant(&mut self, at: Address, role: Role) -> io::Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        let module = self.module_at(at).cloned();
        let code = module.as_ref().and_then(|module| module.binary.bytes_at(at.0.wrapping_sub(module.bias)));
        // In a process that has been killed, there is nothing to miss.
        if code.is_some_and(|code| self.breakpoints.plant(&*self.target, at, role, code)) || self.target.is_gone() {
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
        self.frees.disarm(&*self.target);
    }

    /// One that knows the files that are loaded now.
    pub fn new_unwinder(&self) -> Unwinder {
        let mut unwinder = Unwinder::default();
        self.modules.values().for_each(|module| unwinder.add(&module.binary, module.bias));
        unwinder
    }

    fn unwinder(&mut self) -> (&mut Unwinder, &dyn Memory) {
        if self.unwinder.is_none() {
            self.unwinder = Some(self.new_unwinder());
        }
        (self.unwinder.get_or_insert_default(), &*self.target)
    }

    /// The frames that a thread would have gone on with, had it not been cut short. `None` if there is no telling.
    pub(super) fn unfinished(&mut self, departure: &Departure) -> Option<Vec<ResumePoint>> {
        let mut registers = departure.registers?;
        let mut before = registers;
        before.rewind_to_breakpoint();
        if self.breakpoints.hit(&*self.target, before.pc()).is_some() {
            registers = before;
        } else {
            registers.finish_return(self.target.byte(registers.pc())?, self.target.pointer(registers.sp())?);
        }
        let (unwinder, memory) = self.unwinder();
        let mut points = unwinder.walk(&registers, memory);
        // Where a function has no unwind table, the walk may have skipped its callers or stopped short.
        let has_table = |point: &ResumePoint| {
            let module = self.module_at(point.inside());
            module.is_some_and(|it| it.binary.function_around(point.inside().0.wrapping_sub(it.bias)).is_some())
        };
        if points.len() == MAX_FRAMES || !points.iter().all(has_table) {
            return None;
        }
        if departure.manner == Manner::Willing {
            // It has given up its own work, but not that which a signal's handler has interrupted.
            let interrupted = points.iter().skip(1).position(|point| matches!(point, ResumePoint::Interrupted(_)));
            points.drain(..interrupted.map_or(points.len(), |index| index + 1));
        }
        // Compilers drop the code that follows an abort or a certain fault.
        Some(points).filter(|points| points.is_empty() || !departure.has_crashed)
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
