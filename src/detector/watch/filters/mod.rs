//! Sees chosen calls of busy functions, without stopping the program at the others.
//!
//! The first instructions of `free`, `realloc`, the `operator delete`s and `munmap` are replaced by a jump to a filter,
//! which looks the block up in a table that we keep, and traps only on a hit. `calls` has simpler filters for `open` and
//! a few more.

mod calls;
mod install;
mod symbols;
mod table;

use std::ops::Range;
use std::rc::Rc;

use self::calls::FilteredCall;
pub use self::calls::{Descriptors, FileUse, Opening, TrappedCall};
use self::symbols::Effect;
pub use self::symbols::FreeFunctions;
use self::table::Table;
use crate::detector::arch::{Filter, FilterStop, Registers, page_size};
use crate::detector::target::Target;
use crate::detector::trace::{Address, Release};
use crate::detector::watch::loader::LoadedModule;

#[derive(Clone, Copy)]
struct FilteredFunction {
    filter: Filter,
    address: Address,
    effect: Effect,
    /// Where the jump to the filter is, and its first byte.
    jump: (Address, u8),
}

/// Watched addresses that the program is giving back.
pub struct Freed {
    pub how: Release,
    /// The start of the block that holds them.
    pub block: Address,
    pub addresses: Vec<Address>,
}

/// A call of `realloc` that has yet to show whether it moves its block.
pub struct Resizing {
    freed: Freed,
    new_size: u64,
}

/// What a trap in a filter amounts to.
pub enum Trapped {
    /// The registers are those of a thread that is entering the function.
    Freed(Freed, Registers),
    /// The thread must go on with these registers.
    Resizing(Registers),
    Nothing,
}

/// The filters of one address space.
#[derive(Clone, Default)]
pub struct Filters {
    /// The files whose functions have no filters yet.
    waiting: Vec<(Rc<LoadedModule>, Rc<FreeFunctions>)>,
    /// The mappings for filters, and what is left of each.
    pub(super) mappings: Vec<Range<Address>>,
    rooms: Vec<Range<Address>>,
    filtered: Vec<FilteredFunction>,
    calls: Vec<FilteredCall>,
    /// The frees that this code makes are not looked up. glibc frees the storage of dead threads from there, also in a
    /// thread whose destructors have run. Asked for a size then, jemalloc sets up state that nothing ever takes down.
    exempt: Range<Address>,
    /// Why some frees are missed, each with an address in the file that is the cause.
    gaps: Vec<(Address, String)>,

    /// A forked child shares its parent's copy until one of them changes it.
    table: Option<Rc<Table>>,
    /// Why the table has to stay as small as it is.
    cannot_grow: Option<&'static str>,
    is_disarmed: bool,
}

impl Filters {
    /// The copy in a forked child, whose memory may be from before our latest changes to its parent's.
    pub(super) fn fork(&self, child: &dyn Target) -> Self {
        let mut copy = Self { waiting: Vec::new(), is_disarmed: false, ..self.clone() };
        self.calls.iter().for_each(|call| call.store_mask(child));
        match &self.table {
            _ if self.is_disarmed => copy.disarm(child),
            Some(table) if child.byte(table.slots()).is_some() => table.arm(&mut store(child)),
            Some(table) if !child.is_gone() => {
                copy.disarm(child);
                copy.gaps.push((table.header, "the process was forked just as jitsan's table grew".to_owned()));
            }
            _ => {}
        }
        copy
    }

    pub(super) fn unloaded(&mut self, span: &Range<Address>) {
        self.filtered.retain(|function| !span.contains(&function.address));
        self.calls.retain(|function| !span.contains(&function.address));
        self.gaps.retain(|(cause, _)| !span.contains(cause));
    }

    /// The start of the filter whose code is at `address`.
    pub fn filter_at(&self, address: Address) -> Option<Address> {
        let mut starts = self.filtered.iter().map(|it| it.filter.0).chain(self.calls.iter().map(|it| it.filter.entry));
        starts.find(|start| address.0.wrapping_sub(start.0) < Filter::SIZE)
    }

    /// Why the program could free a watched address unseen, if it could.
    pub fn gap(&self) -> Option<&str> {
        let has_heap = self.filtered.iter().any(|function| function.effect == Effect::Frees);
        let no_heap = (!has_heap).then_some("no file of the program has a symbol for free");
        self.gaps.first().map(|(_, why)| why.as_str()).or(no_heap)
    }

    /// Whether a function no longer leads to its filter, because the program has dropped or rewritten its code.
    pub(super) fn has_lost_a_filter(&self, target: &dyn Target) -> bool {
        let is_lost = |&FilteredFunction { jump: (at, first), .. }: &_| target.byte(at).is_some_and(|it| it != first);
        self.filtered.iter().any(is_lost)
    }

    /// Why some watched addresses are not looked up, if some are not.
    pub fn overflow(&self) -> Option<&'static str> {
        self.cannot_grow.filter(|_| self.table.as_ref().is_some_and(|table| table.homeless > 0))
    }

    /// Where there are no filters, [`gap`](Self::gap) says why.
    pub fn watch(&mut self, address: Address, target: &dyn Target) {
        if let Some(table) = self.table.as_mut().filter(|_| !self.is_disarmed) {
            Rc::make_mut(table).insert(address, &mut store(target));
        }
    }

    pub fn unwatch(&mut self, address: Address, target: &dyn Target) {
        if let Some(table) = self.table.as_mut().filter(|_| !self.is_disarmed) {
            Rc::make_mut(table).remove(address, &mut store(target));
        }
    }

    /// Says whether writes can be seen.
    pub(super) fn watch_descriptors(&mut self, descriptors: Descriptors, target: &dyn Target) -> bool {
        self.calls.iter_mut().map(|call| call.watch(descriptors, target)).filter(|&sees_writes| sees_writes).count() > 0
    }

    /// Keeps the filters from looking at blocks and from trapping. They stay in place, since a thread may be inside one.
    pub(super) fn disarm(&mut self, target: &dyn Target) {
        if std::mem::replace(&mut self.is_disarmed, true) {
            return;
        }
        if let Some(table) = &self.table {
            target.write(table.header, &0_u64.to_le_bytes());
        }
        let calls = self.calls.iter().map(|function| function.filter.disarming());
        for (at, bytes) in self.filtered.iter().flat_map(|function| function.filter.disarming()).chain(calls) {
            target.write(at, bytes);
        }
    }

    /// Reads a breakpoint trap, if it is in a filter of `calls`.
    pub(super) fn trapped_call(&self, registers: Registers) -> Option<(TrappedCall, Registers)> {
        self.calls.iter().find_map(|call| call.trap(registers))
    }

    /// Reads a breakpoint trap, if it is a free filter's. `resizing` holds the thread's calls of `realloc`.
    pub(super) fn trap(&self, mut registers: Registers, resizing: &mut Vec<Resizing>) -> Option<Trapped> {
        let (function, (stop, entering)) =
            self.filtered.iter().find_map(|it| Some((it, it.filter.stop(registers, it.address)?)))?;
        let freed = match stop {
            FilterStop::Returned { result } => resizing.pop().map(|call| call.outcome(result)),
            FilterStop::Hit { block, second_argument } => {
                let addresses = self.table.as_ref()?.within(block.clone());
                let freed = |how| Freed { how, block: block.start, addresses };
                match function.effect {
                    Effect::Frees => Some(freed(Release::Heap)),
                    // The kernel refuses any other call.
                    Effect::Unmaps if block.start.0.is_multiple_of(page_size()) && second_argument > 0 => {
                        Some(freed(Release::Unmap))
                    }
                    Effect::Unmaps => None,
                    Effect::Resizes | Effect::ResizesArray => {
                        let new_size = if function.effect == Effect::Resizes { second_argument } else { u64::MAX };
                        resizing.push(Resizing { freed: freed(Release::Heap), new_size });
                        function.filter.follow(&mut registers);
                        return Some(Trapped::Resizing(registers));
                    }
                }
            }
        };
        Some(freed.filter(|it| !it.addresses.is_empty()).map_or(Trapped::Nothing, |it| Trapped::Freed(it, entering)))
    }

    /// Lets a thread go on that has faulted as a filter looked at a wild block or path, so that the function fails as
    /// it does alone. It returns false for any other fault.
    pub(super) fn recover(&self, registers: &mut Registers, target: &dyn Target) -> bool {
        if self.calls.iter().any(|function| function.filter.give_up(registers)) {
            return true;
        }
        let Some(returns_to) = registers.return_address(&|at| target.pointer(at)) else { return false };
        self.filtered.iter().any(|function| function.filter.give_up_measuring(registers, returns_to))
    }
}

impl Resizing {
    fn outcome(self, result: Address) -> Freed {
        let Self { mut freed, new_size } = self;
        if result == freed.block {
            freed.addresses.retain(|&address| address.0 - result.0 >= new_size.max(1));
        } else if result == Address::NULL && new_size > 0 {
            freed.addresses.clear();
        }
        freed
    }
}

/// A write fails only in a process that has been killed, or whose memory is closed to us, which has its own note.
fn store(target: &dyn Target) -> impl FnMut(Address, &[u8]) {
    |at, bytes| _ = target.write(at, bytes)
}
