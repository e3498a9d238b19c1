//! Puts a filter ahead of each function that gives memory back.
//!
//! This is done as a file is loaded, when no thread can be inside the instructions that the jump replaces.

use std::ops::Range;
use std::rc::Rc;

use nix::unistd::Pid;

use super::opens::FilteredOpen;
use super::symbols::{FreeFunction, FreeFunctions, Size};
use super::{Effect, FilteredFunction, Filters};
use crate::detector::arch::{Detour, Extent, Filter, JUMP_REACH, PAGE, TABLE_SLOTS};
use crate::detector::symbolize::demangle;
use crate::detector::target::Target;
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;
use crate::detector::watch::ptrace::remote_syscall::SystemCall;

/// The size of a mapping for filters, which must be within a jump's reach of their functions.
const CODE_ROOM: u64 = 16 * PAGE;

/// That mapping goes this far below its file, and the table that far below the stack. The heap and other mappings do
/// not usually grow so far, so they keep their addresses.
const BELOW_FILE: u64 = 1 << 30;
const BELOW_STACK: u64 = 1 << 36;

/// A file whose functions have no filters yet, and the thread that has loaded it.
#[derive(Clone)]
pub(super) struct Waiting {
    thread: Pid,
    module: Rc<LoadedModule>,
    functions: Rc<FreeFunctions>,
}

impl Waiting {
    fn fits_in(&self, room: &Range<Address>) -> bool {
        let is_near = room.start.0.abs_diff(self.module.span.start.0) < JUMP_REACH;
        is_near
            && room.start.offset(Filter::SIZE * (self.functions.all.len() + self.functions.opens.len()) as u64)
                <= room.end
    }
}

impl Filters {
    pub fn loaded(
        &mut self,
        thread: Pid,
        module: &Rc<LoadedModule>,
        functions: Rc<FreeFunctions>,
        target: &dyn Target,
    ) {
        if functions.all.is_empty() {
            return;
        }
        if target.has_own_sandbox(thread) {
            let why = "the program has a seccomp filter, which might kill it for mapping memory for jitsan";
            self.gaps.push((module.span.start, why.to_owned()));
        } else {
            self.waiting.push(Waiting { thread, module: Rc::clone(module), functions });
        }
    }

    /// A filter could not be taken out again without a trace, since a thread may be inside it at any time.
    pub fn do_without(&mut self, c_library: &LoadedModule) {
        let why = "jitsan does not patch the allocator of a process that it attaches to";
        self.gaps.push((c_library.span.start, why.to_owned()));
    }

    pub fn is_waiting_for(&self, thread: Pid) -> bool {
        self.waiting.iter().any(|waiting| waiting.thread == thread)
    }

    /// Installs the filters of the files that `thread` has loaded. If that takes more memory, it returns the call
    /// that the thread must make, whose result is for [`mapped`](Self::mapped).
    pub fn install(&mut self, thread: Pid, target: &dyn Target) -> Option<SystemCall> {
        while let Some(index) = self.waiting.iter().position(|waiting| waiting.thread == thread) {
            if self.table_at.is_none() {
                let stack = target.registers(thread)?.sp();
                return Some(map(stack.0.saturating_sub(BELOW_STACK), 8 * u64::from(TABLE_SLOTS)));
            }
            let Some(room) = self.rooms.iter().position(|room| self.waiting[index].fits_in(room)) else {
                // An executable that is linked at a fixed address has only a few megabytes below it.
                let file = self.waiting[index].module.span.start.0;
                return Some(map(file - BELOW_FILE.min(file / 2), CODE_ROOM));
            };
            let Waiting { module, functions, .. } = self.waiting.remove(index);
            for function in &functions.opens {
                // Without this filter, a perf map is found at the end, and is said to have been opened unseen.
                let place = self.take_room(room);
                self.opens.extend(FilteredOpen::install(place, function, &module, target));
            }
            for function in &functions.all {
                let filter = Filter(self.take_room(room));
                let gap = match self.patch(filter, function, &functions, &module, target) {
                    None => "could not be given a filter",
                    Some(()) if function.size == Size::Nobody => "tells no block's size, so a key inside one is missed",
                    Some(()) => continue,
                };
                if !functions.hands_on(&module.binary, function) {
                    let (name, file) = (demangle(function.name.as_bytes()), module.binary.module.name());
                    self.gaps.push((module.span.start, format!("{name} in {file} {gap}")));
                }
            }
        }
        None
    }

    fn take_room(&mut self, room: usize) -> Address {
        let start = &mut self.rooms[room].start;
        std::mem::replace(start, start.offset(Filter::SIZE))
    }

    /// Takes the result of the call that `install` has asked `thread` for, or `None` if that failed.
    pub fn mapped(&mut self, thread: Pid, start: Option<Address>) {
        if self.table_at.is_none() && start.is_some() {
            self.table_at = start;
            return;
        }
        let room = start.map(|start| start..start.offset(CODE_ROOM));
        let Some(index) = self.waiting.iter().position(|waiting| waiting.thread == thread) else { return };
        if !room.as_ref().is_some_and(|room| self.waiting[index].fits_in(room)) {
            let module = self.waiting.remove(index).module;
            let why = format!("no memory could be mapped for the filters of {}", module.binary.module.name());
            self.gaps.push((module.span.start, why));
        }
        self.rooms.extend(room);
    }

    fn patch(
        &mut self,
        filter: Filter,
        function: &FreeFunction,
        functions: &FreeFunctions,
        module: &LoadedModule,
        target: &dyn Target,
    ) -> Option<()> {
        let extent = match (function.size, functions.is_owned.map(|at| module.at(at))) {
            (Size::Nobody, _) => Extent::StartOnly,
            (Size::Caller, _) if function.effect == Effect::Unmaps => Extent::WholePages,
            (Size::Caller, _) => Extent::SecondArgument,
            (Size::Allocator(size_of), is_owned) => Extent::Asked { size_of: module.at(size_of), is_owned },
        };
        let span = module.at(function.code.start)..module.at(function.code.end);
        let detour =
            Detour::new(&span, module.binary.bytes_at(function.code.start)?, filter.entry(), filter.original())?;
        let code = [filter.code(self.table_at?, extent), detour.moved].concat();
        let is_as_in_file = target.holds(span.start, module.binary.code(&function.code));
        (is_as_in_file && target.write(filter.0, &code) && target.write(detour.at, &detour.jump)).then(|| {
            let jump = (detour.at, detour.jump[0]);
            self.filtered.push(FilteredFunction { filter, address: span.start, effect: function.effect, jump });
        })
    }
}

/// The kernel takes `hint` if it is free. We write to the memory as to any of the program's code, which it cannot.
fn map(hint: u64, length: u64) -> SystemCall {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let arguments = [hint / PAGE * PAGE, length, protection as u64, flags as u64, u64::MAX, 0];
    SystemCall { number: libc::SYS_mmap, arguments }
}
