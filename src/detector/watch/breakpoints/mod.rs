//! Software breakpoints, and getting a thread past one without taking it out.

mod call;

pub use self::call::Call;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::detector::arch::{Access, BREAKPOINT, Displaced, PAGE, Registers};
use crate::detector::target::Target;
use crate::detector::trace::Address;

/// What a breakpoint is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The dynamic linker's hook for debuggers.
    Loader { r_debug: Option<Address> },
    /// The C library's `execve`.
    Exec,
    /// A test harness says there which test is next.
    Harness,
    /// It belongs to the protocol at this index in the list.
    Protocol(usize),
}

#[derive(Clone, Copy)]
struct Breakpoint {
    /// `None` once it is retired. It is remembered, since a thread may have hit it already.
    owner: Option<Owner>,
    displaced: Displaced,
    /// It is out for the moment, so that a thread can step over it.
    is_lifted: bool,
}

#[derive(Clone, Default)]
pub struct Breakpoints(BTreeMap<Address, Breakpoint>);

/// A thread has run into one of our breakpoints.
pub enum Hit {
    Live(Owner),
    Retired,
}

impl Breakpoints {
    /// Plants a breakpoint where memory holds `code`, as the file does. Otherwise the file is not what was loaded.
    pub fn plant(&mut self, target: &dyn Target, at: Address, owner: Owner, code: &[u8]) -> bool {
        if self.0.get(&at).is_some_and(|planted| planted.owner.is_some()) {
            return true;
        }
        let Some(displaced) = Displaced::new(at, code) else { return false };
        let planted = target.holds(at, displaced.expected()) && target.write(at, BREAKPOINT);
        if planted {
            self.0.insert(at, Breakpoint { owner: Some(owner), displaced, is_lifted: false });
        }
        planted
    }

    pub fn retire(&mut self, target: &dyn Target, which: impl Fn(Address, Owner) -> bool) {
        for (&at, breakpoint) in &mut self.0 {
            // One that cannot be taken out must still be known, so that threads can be got past it.
            // Other memory may have taken the place of a file that the program has unmapped by itself.
            let is_gone = || target.byte(at).is_some_and(|byte| [byte] != BREAKPOINT);
            let take_out = || is_gone() || target.write(at, breakpoint.displaced.overwritten());
            breakpoint.owner.take_if(|owner| which(at, *owner) && take_out());
        }
    }

    /// Whether any of the chosen breakpoints is gone. A program that drops a page of its code gets the file's again.
    pub fn any_is_lost(&self, target: &dyn Target, which: impl Fn(Address, Owner) -> bool) -> bool {
        let mut planted =
            self.0.iter().filter(|&(&at, it)| !it.is_lifted && it.owner.is_some_and(|owner| which(at, owner)));
        let mut page = None;
        planted.any(|(&at, breakpoint)| {
            page.replace(at.0 / PAGE) != Some(at.0 / PAGE) && target.holds(at, breakpoint.displaced.overwritten())
        })
    }

    /// Drops the breakpoints in memory that has been unmapped.
    pub fn forget(&mut self, span: &Range<Address>) {
        self.0.retain(|at, _| !span.contains(at));
    }

    /// Makes a forked child's memory agree with this table, which may have changed since the memory was copied.
    pub fn synchronise(&mut self, target: &dyn Target) {
        for (&at, breakpoint) in &mut self.0 {
            breakpoint.is_lifted = false;
            let (from, to) = (breakpoint.displaced.overwritten(), BREAKPOINT);
            let (from, to) = if breakpoint.owner.is_some() { (from, to) } else { (to, from) };
            if target.holds(at, from) {
                target.write(at, to);
            }
        }
    }

    pub fn hit(&self, target: &dyn Target, at: Address) -> Option<Hit> {
        match self.0.get(&at)?.owner {
            Some(owner) => Some(Hit::Live(owner)),
            None => (!target.holds(at, BREAKPOINT)).then_some(Hit::Retired),
        }
    }

    /// Does what the replaced instruction would have done, for a thread whose PC is at the breakpoint. It returns false
    /// if the thread must step instead.
    pub fn emulate(&self, target: &dyn Target, registers: &mut Registers) -> bool {
        let Some(Breakpoint { owner: Some(_), displaced, .. }) = self.0.get(&registers.pc()) else { return true };
        let memory = Access { read: &|at, bytes| target.read(at, bytes), write: &|at, bytes| target.write(at, bytes) };
        displaced.emulate(registers, |at| self.0.contains_key(&at), &memory)
    }

    pub fn needs_no_step(&self, at: Address) -> bool {
        self.0.get(&at).is_some_and(|breakpoint| breakpoint.displaced.needs_no_step())
    }

    /// Takes a breakpoint out so that a thread can step over it, or puts it back. Says whether that worked.
    pub fn set_lifted(&mut self, target: &dyn Target, at: Address, lifted: bool) -> bool {
        if let Some(Breakpoint { owner: Some(_), displaced, is_lifted }) = self.0.get_mut(&at) {
            *is_lifted = lifted;
            return target.write(at, if lifted { displaced.overwritten() } else { BREAKPOINT });
        }
        true
    }
}
