//! Unwind tables, which a JIT registers with `__register_frame` and its relatives in libgcc or in LLVM's libunwind.

mod symbols;
pub mod table;
mod throws;
mod unwinder;

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use self::symbols::{Entry, UnwinderSymbols};
pub use self::symbols::{REGISTER_FRAME, kind_of};
use self::unwinder::WatchedUnwinder;
use crate::detector::trace::{Address, BlindSpot, FramesObservation, Site};
use crate::detector::watch::{
    Arrival, Call, Closing, Context, Fork, Freed, LastLook, LoadedModule, Protocol, Session, Space, Stopped, is_crash,
};

/// After each registration, withdrawal or loss, this many throws stop for a look at the tables. Later ones run free.
const WATCHED_THROWS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Request {
    table: Address,
    withdraws: bool,
}

#[derive(Default)]
pub(super) struct UnwindTables {
    unwinders: Vec<WatchedUnwinder>,
    /// Each thread's latest call, with its function's place among the unwinder's.
    calls: HashMap<u32, (Call, Request, usize)>,
    /// The functions that unwind have breakpoints while this is above 0.
    throws_left: u32,
    /// Where a thread has last got a signal that it had brought on itself.
    crash: Option<Site>,
    by_signal: bool,
    /// The tables have been read since the last call, at what may be the end.
    has_had_last_look: bool,
}

/// A static executable's start-up code registers the executable's own table.
fn is_a_files_own(table: Address, space: &Space) -> bool {
    space
        .module_at(table)
        .is_some_and(|module| module.binary.unwind_table().contains(&table.0.wrapping_sub(module.bias)))
}

impl UnwindTables {
    fn set_throws_left(&mut self, count: u32, context: &mut Context<'_, '_>) {
        if (std::mem::replace(&mut self.throws_left, count) == 0) == (count == 0) {
            return;
        }
        for WatchedUnwinder { module, symbols, .. } in &self.unwinders {
            for &(function, _) in symbols.entries.iter().filter(|(_, entry)| *entry == Entry::Unwinds) {
                // Without this breakpoint, a stale table is still reported, if only as a warning.
                if count == 0 { context.retire(module.at(function)) } else { drop(context.plant(module.at(function))) }
            }
        }
    }

    /// Whether the unwinder itself has made this call, on behalf of one that has been seen.
    fn is_passed_on(&mut self, request: Request, rank: usize, stop: &Stopped<'_>, space: &Space) -> bool {
        let call = Call::entered(&*space.target, stop.registers);
        let outer = call.and_then(|call| self.calls.insert(stop.thread.number, (call, request, rank)));
        outer.is_some_and(|(call, its_request, its_rank)| {
            its_request == request && its_rank < rank && call.is_active(&*space.target, stop.registers)
        })
    }
}

impl Protocol for UnwindTables {
    fn loaded(&mut self, module: &Rc<LoadedModule>, context: &mut Context<'_, '_>) -> io::Result<()> {
        let found = context.session.symbols(&module.binary, |binary| UnwinderSymbols::of(binary).map(Rc::new));
        let Some(symbols) = found.as_ref() else { return Ok(()) };
        let functions = symbols.entries.iter().filter(|(_, entry)| *entry != Entry::Unwinds || self.throws_left > 0);
        // With any of them unwatched, the others' calls would not add up.
        let planted = functions.clone().try_for_each(|&(function, entry)| match entry {
            Entry::Unwinds | Entry::Fails => context.plant(module.at(function)),
            _ => context.plant_for_all_threads(module.at(function)),
        });
        match planted {
            Ok(()) => self.unwinders.push(WatchedUnwinder::new(module, Rc::clone(symbols))),
            Err(_) => functions.for_each(|&(function, _)| context.retire(module.at(function))),
        }
        planted
    }

    fn arrived(&mut self, _: &Arrival<'_>, context: &mut Context<'_, '_>) {
        self.unwinders.iter_mut().for_each(|unwinder| unwinder.emit(FramesObservation::Found, context));
    }

    fn unloaded(&mut self, span: &Range<Address>, context: &mut Context<'_, '_>) {
        for mut unwinder in self.unwinders.extract_if(.., |unwinder| unwinder.module.span == *span) {
            unwinder.forget_all(context.space);
            unwinder.close(false, None, context.session);
        }
    }

    fn breakpoint(&mut self, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        let (pc, table) = (stop.registers.pc(), Address(stop.registers.arguments()[0]));
        let place = self.unwinders.iter().enumerate().find_map(|(index, WatchedUnwinder { module, symbols, .. })| {
            let rank = symbols.entries.iter().position(|&(function, _)| module.at(function) == pc)?;
            Some((index, rank, symbols.entries[rank].1))
        });
        let Some((index, rank, entry)) = place else { return };
        let request = Request { table, withdraws: entry == Entry::Withdraws };
        if !matches!(entry, Entry::Unwinds | Entry::Fails)
            && (self.is_passed_on(request, rank, stop, context.space) || is_a_files_own(table, context.space))
        {
            return;
        }
        let (unwinder, mut throws_left) = (&mut self.unwinders[index], WATCHED_THROWS);
        match entry {
            Entry::Registers(unit) => unwinder.register(stop.site(context.space), table, Some(unit), context),
            Entry::RegistersArray => unwinder.register(stop.site(context.space), table, None, context),
            Entry::Withdraws => unwinder.withdraw(stop.site(context.space), table, context),
            Entry::Fails => return unwinder.throw_failed(stop, context),
            Entry::Unwinds => {
                throws_left = self.throws_left.saturating_sub(1);
                unwinder.audit_if_due(context);
                if std::mem::take(&mut unwinder.has_new_loss) {
                    unwinder.emit(FramesObservation::Unwinding { site: stop.site(context.space) }, context);
                }
            }
        }
        self.has_had_last_look = false;
        self.set_throws_left(if self.wants_last_look() { throws_left } else { 0 }, context);
    }

    fn signal(&mut self, signal: c_int, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        if is_crash(signal) && self.wants_last_look() {
            self.crash = Some(stop.site(context.space));
        }
    }

    fn freed(&mut self, freed: &Freed, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        self.unwinders.iter_mut().for_each(|unwinder| unwinder.freed(freed, |space| stop.site(space), context));
        if self.unwinders.iter().any(|unwinder| unwinder.has_new_loss) {
            self.set_throws_left(WATCHED_THROWS, context);
        }
    }

    fn fork(&mut self, fork: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        let unwinders = self.unwinders.iter().map(|unwinder| unwinder.fork(fork, child)).collect();
        Box::new(Self { unwinders, throws_left: self.throws_left, ..Self::default() })
    }

    fn thread_left(&mut self, thread: u32, _: bool) {
        self.calls.remove(&thread);
    }

    fn wants_last_look(&self) -> bool {
        self.unwinders.iter().any(WatchedUnwinder::has_tables)
    }

    fn last_look(&mut self, look: &LastLook<'_>, context: &mut Context<'_, '_>) {
        // Most forked children only `exec`, and have no tables of their own to check.
        self.unwinders.iter_mut().filter(|it| it.is_used || look.by_signal).for_each(|it| it.audit(context));
        self.unwinders.iter_mut().for_each(|unwinder| unwinder.examine_all(context));
        (self.by_signal, self.has_had_last_look) = (look.by_signal, true);
    }

    fn goes_on(&mut self) {
        self.has_had_last_look = false;
    }

    fn close(self: Box<Self>, closing: Closing, session: &mut Session<'_>) {
        let is_unread = closing == Closing::Ended && !self.has_had_last_look;
        for unwinder in self.unwinders {
            let is_missed = is_unread && unwinder.is_used && unwinder.has_tables();
            session.run.unchecked.within(&unwinder.module.binary.module).add(BlindSpot::TableEnd, u64::from(is_missed));
            unwinder.close(self.by_signal, self.crash.clone().filter(|_| self.by_signal), session);
        }
    }
}
