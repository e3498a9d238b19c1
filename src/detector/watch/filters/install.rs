//! Puts a filter ahead of each function that needs one, in memory that the program is made to map.
//!
//! This is done as a file is loaded, when no thread can be inside the instructions that the jump replaces.

use std::ops::Range;
use std::rc::Rc;

use super::symbols::{Effect, FreeFunction, FreeFunctions, Size};
use super::table::{self, Table};
use super::{FilteredFunction, Filters, store};
use crate::detector::arch::{CallFilter, Detour, Extent, Filter, JUMP_REACH, Slots, page_size};
use crate::detector::target::Target;
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;
use crate::detector::watch::ptrace::remote_syscall::RemoteSyscall;
use crate::elf::demangle;

/// The least size of a mapping for filters, which must be within a jump's reach of their functions.
const CODE_ROOM: u64 = 16 << 10;

/// That mapping goes this far below its file, and the table that far below the stack. The heap and other mappings do
/// not usually grow so far, so they keep their addresses.
const BELOW_FILE: u64 = JUMP_REACH / 3 * 2;
const BELOW_STACK: u64 = 1 << 36;

/// The way to make system calls in the program, or why there is none.
type Remote = Result<RemoteSyscall, &'static str>;

impl Filters {
    /// The filters follow at the next [`install`](Self::install).
    pub fn loaded(&mut self, module: &Rc<LoadedModule>, functions: Rc<FreeFunctions>) {
        if let Some(code) = &functions.frees_dead_threads {
            self.exempt = module.at(code.start)..module.at(code.end);
        }
        if !functions.all.is_empty() {
            self.waiting.push((Rc::clone(module), functions));
        }
    }

    /// A filter could not be taken out again without a trace, since a thread may be inside it at any time.
    pub fn do_without(&mut self, c_library: &LoadedModule) {
        let why = "jitsan does not patch the allocator of a process that it attaches to";
        self.gaps.push((c_library.span.start, why.to_owned()));
    }

    /// Whether some file is waiting for its filters, or some address for a larger table.
    pub fn has_work(&self) -> bool {
        let is_full = self.table.as_ref().is_some_and(|table| table.homeless > 0) && self.cannot_grow.is_none();
        !self.is_disarmed && (!self.waiting.is_empty() || is_full)
    }

    /// Does that work. The opening of a path is seen if it has one of `marks` in it.
    pub fn install(&mut self, remote: Remote, marks: &[&str], target: &dyn Target) {
        for (module, functions) in std::mem::take(&mut self.waiting) {
            let size = Filter::SIZE * (functions.all.len() + functions.calls.len()) as u64;
            match remote.and_then(|remote| self.make_room(&module, size, remote)) {
                Ok(room) => self.patch_all(room, &module, &functions, marks, target),
                Err(why) => self.gaps.push((module.span.start, why.to_owned())),
            }
        }
        while self.has_work() {
            self.cannot_grow = remote.and_then(|remote| self.grow(remote, target)).err();
        }
    }

    /// Gives the address of `size` bytes within reach of `module`, and sees to it that there is a table.
    fn make_room(&mut self, module: &LoadedModule, size: u64, remote: RemoteSyscall) -> Result<Address, &'static str> {
        const NO_MEMORY: &str = "no memory could be mapped for jitsan's filters";
        if self.table.is_none() {
            let hint = remote.stack_pointer().ok_or(NO_MEMORY)?.0.saturating_sub(BELOW_STACK);
            let header = map(remote, hint, table::first_size(), libc::PROT_READ).ok_or(NO_MEMORY)?;
            self.table = Some(Rc::new(Table::new(header)));
        }
        let file = module.span.start.0;
        let fits =
            |room: &Range<Address>| room.start.0.abs_diff(file) < JUMP_REACH && room.start.offset(size) <= room.end;
        if !self.rooms.iter().any(fits) {
            // An executable that is linked at a fixed address has only a few megabytes below it.
            // Each mapping gets a hint of its own, since the kernel puts one whose hint is taken among the libraries.
            let length = size.max(CODE_ROOM).next_multiple_of(page_size());
            let hint = (file - BELOW_FILE.min(file / 2)).saturating_sub(self.rooms.len() as u64 * 16 * CODE_ROOM);
            let start = map(remote, hint, length, libc::PROT_READ | libc::PROT_EXEC).ok_or(NO_MEMORY)?;
            self.mappings.push(start..start.offset(length));
            self.rooms.push(start..start.offset(length));
        }
        let room = self.rooms.iter_mut().find(|room| fits(room)).ok_or(NO_MEMORY)?;
        let rest = room.start.offset(size);
        Ok(std::mem::replace(&mut room.start, rest))
    }

    fn grow(&mut self, remote: RemoteSyscall, target: &dyn Target) -> Result<(), &'static str> {
        let Some(table) = self.table.as_mut().map(Rc::make_mut) else { return Ok(()) };
        let bits = table.larger().ok_or("more addresses are registered than jitsan can watch")?;
        let size = table::size_of_slots(bits);
        let start = map(remote, table.header.0.saturating_sub(2 * size), size, libc::PROT_READ);
        let start = start.ok_or("no memory could be mapped to watch more addresses")?;
        table.move_to(Slots { start, bits }, &mut store(target));
        Ok(())
    }

    fn patch_all(
        &mut self,
        room: Address,
        module: &LoadedModule,
        functions: &FreeFunctions,
        marks: &[&str],
        target: &dyn Target,
    ) {
        let mut places = (0..).map(|index| room.offset(index * Filter::SIZE));
        for (function, place) in functions.calls.iter().zip(&mut places) {
            let (filter, code) = CallFilter::new(place, function.condition(marks));
            // A protocol says so if it finds a file whose opening it has not seen.
            if detour(module, &function.code, filter.entry, (place, code), target).is_some() {
                self.calls.push(function.filtered(filter, module.at(function.code.start)));
            }
        }
        for (function, place) in functions.all.iter().zip(places) {
            let gap = match self.patch(Filter(place), function, functions, module, target) {
                None => "could not be given a filter",
                Some(()) if function.size == Size::Nobody => {
                    "tells no block's size, so an address inside one is missed"
                }
                Some(()) => continue,
            };
            if !functions.hands_on(&module.binary, function) {
                let (name, file) = (demangle(function.name.as_bytes()), module.binary.module.name());
                self.gaps.push((module.span.start, format!("{name} in {file} {gap}")));
            }
        }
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
        let code = filter.code(self.table.as_ref()?.header, extent, &self.exempt);
        let jump = detour(module, &function.code, filter.entry(), (filter.0, code), target)?;
        let address = module.at(function.code.start);
        self.filtered.push(FilteredFunction { filter, address, effect: function.effect, jump });
        Some(())
    }
}

/// Writes a filter's `code` to its `place`, with the first instructions of `function` after it, and sends that function
/// to `entry`. It gives the jump's address and its first byte.
fn detour(
    module: &LoadedModule,
    function: &Range<u64>,
    entry: Address,
    (place, code): (Address, Vec<u8>),
    target: &dyn Target,
) -> Option<(Address, u8)> {
    let span = module.at(function.start)..module.at(function.end);
    let detour = Detour::new(&span, module.binary.bytes_at(function.start)?, entry, place.offset(code.len() as u64))?;
    let is_patched = target.holds(span.start, module.binary.code(function))
        && target.write(place, &[code, detour.moved].concat())
        && target.write(detour.at, &detour.jump);
    is_patched.then_some((detour.at, detour.jump[0]))
}

/// The kernel takes `hint` if it is free. We write to the memory as to any of the program's code, which it cannot.
fn map(remote: RemoteSyscall, hint: u64, length: u64, protection: i32) -> Option<Address> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    remote
        .call(libc::SYS_mmap, [hint / page_size() * page_size(), length, protection as u64, flags as u64, u64::MAX, 0])
        .map(Address)
}
