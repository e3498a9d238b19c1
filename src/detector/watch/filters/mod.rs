//! Sees the program give back chosen addresses, without stopping it at every `free`.
//!
//! The first instructions of `free`, `realloc`, the `operator delete`s and `munmap` are replaced by a jump to a filter,
//! which looks the block up in a table that we keep, and traps only on a hit.

mod install;
mod opens;
mod symbols;
mod table;

use std::ops::Range;
use std::rc::Rc;

use self::install::Waiting;
use self::opens::FilteredOpen;
pub use self::opens::{Opening, WATCHED_PATHS};
use self::symbols::Effect;
pub use self::symbols::FreeFunctions;
use self::table::{ADDRESS_LIMIT, Table};
use crate::detector::arch::{Filter, FilterStop, PAGE, Registers};
use crate::detector::target::Target;
use crate::detector::trace::{Address, Release};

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
    waiting: Vec<Waiting>,
    /// What is left of each mapping for filters.
    rooms: Vec<Range<Address>>,
    filtered: Vec<FilteredFunction>,
    opens: Vec<FilteredOpen>,
    /// Why some frees are missed, each with an address in the file that is the cause.
    gaps: Vec<(Address, String)>,
    table_at: Option<Address>,
    /// A forked child shares its parent's copy until one of them changes it.
    table: Rc<Table>,
    is_disarmed: bool,
}

impl Filters {
    /// The copy in a forked child, whose memory may be from before our latest changes to its parent's.
    pub(super) fn fork(&self, child: &dyn Target) -> Self {
        let mut copy = Self { waiting: Vec::new(), is_disarmed: false, ..self.clone() };
        if self.is_disarmed {
            copy.disarm(child);
        }
        self.table.arm(&mut store(self.table_at, child));
        copy
    }

    pub(super) fn unloaded(&mut self, span: &Range<Address>) {
        self.filtered.retain(|function| !span.contains(&function.address));
        self.opens.retain(|function| !span.contains(&function.address));
        self.gaps.retain(|(cause, _)| !span.contains(cause));
    }

    /// The start of the filter whose code is at `address`.
    pub fn filter_at(&self, address: Address) -> Option<Address> {
        let mut starts = self.filtered.iter().map(|it| it.filter.0).chain(self.opens.iter().map(|it| it.filter.entry));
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

    /// An error says that the table is full. Where there are no filters, [`gap`](Self::gap) says why.
    pub fn watch(&mut self, address: Address, target: &dyn Target) -> Result<(), String> {
        let fits = Rc::make_mut(&mut self.table).insert(address, &mut store(self.table_at, target));
        fits.then_some(()).ok_or_else(|| format!("only {ADDRESS_LIMIT} addresses can be watched at once"))
    }

    pub fn unwatch(&mut self, address: Address, target: &dyn Target) {
        Rc::make_mut(&mut self.table).remove(address, &mut store(self.table_at, target));
    }

    /// Keeps the filters from trapping again. They stay in place, since a thread may be inside one.
    pub(super) fn disarm(&mut self, target: &dyn Target) {
        if std::mem::replace(&mut self.is_disarmed, true) {
            return;
        }
        self.waiting.clear();
        let opens = self.opens.iter().map(|function| function.filter.disarming());
        for (at, bytes) in self.filtered.iter().flat_map(|function| function.filter.disarming()).chain(opens) {
            target.write(at, bytes);
        }
    }

    /// Reads a breakpoint trap, if it is a filter's. `resizing` holds the thread's calls of `realloc`.
    pub(super) fn trap(&self, mut registers: Registers, resizing: &mut Vec<Resizing>) -> Option<Trapped> {
        let (function, (stop, entering)) =
            self.filtered.iter().find_map(|it| Some((it, it.filter.stop(registers, it.address)?)))?;
        let freed = match stop {
            FilterStop::Returned { result } => resizing.pop().map(|call| call.outcome(result)),
            FilterStop::Hit { block, second_argument } => {
                let freed = |how| Freed { how, block: block.start, addresses: self.table.within(block.clone()) };
                match function.effect {
                    Effect::Frees => Some(freed(Release::Heap)),
                    // The kernel refuses any other call.
                    Effect::Unmaps if block.start.0.is_multiple_of(PAGE) && second_argument > 0 => {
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
        if self.opens.iter().any(|function| function.filter.give_up(registers)) {
            return true;
        }
        let Some(returns_to) = target.pointer(registers.return_slot()) else { return false };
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
fn store(table: Option<Address>, target: &dyn Target) -> impl FnMut(u32, u64) {
    move |slot, word| _ = table.map(|table| target.write(table.offset(8 * u64::from(slot)), &word.to_le_bytes()))
}
