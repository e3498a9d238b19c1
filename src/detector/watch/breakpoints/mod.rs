//! Software breakpoints, and getting a thread past one without taking it out.

mod call;
mod journal;

pub use self::call::Call;
pub use self::journal::{Journal, JournalPage};

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use nix::unistd::Pid;

use crate::detector::arch::{Access, BREAKPOINT, Displaced, Registers, page_size};
use crate::detector::target::Target;
use crate::detector::trace::Address;

/// Who wants a breakpoint. One may have several owners, and is taken out when the last has retired it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The dynamic linker's hook for debuggers.
    Loader { r_debug: Option<Address> },
    /// The C library's `execve`.
    Exec,
    /// The C library's `ptrace`.
    Ptrace,
    /// A function of LeakSanitizer's, which traces its own process.
    LeakCheck,
    /// `exit`, in a process that has LeakSanitizer.
    Exit,
    /// A test harness says there which test is next.
    Harness,
    /// It belongs to the protocol at this index in the list.
    Protocol(usize),
    /// A tracer that has been killed.
    Predecessor,
}

#[derive(Clone)]
struct Breakpoint {
    /// There are none once it is retired. It is remembered, since a thread may have hit it already.
    owners: Vec<Owner>,
    displaced: Displaced,
    /// It is out for the moment, so that a thread can step over it.
    is_lifted: bool,
}

impl Breakpoint {
    fn is_live(&self) -> bool {
        !self.owners.is_empty()
    }
}

#[derive(Clone, Default)]
pub struct Breakpoints(BTreeMap<Address, Breakpoint>);

/// A thread has run into one of our breakpoints.
pub enum Hit {
    Live(Vec<Owner>),
    Retired,
}

impl Breakpoints {
    /// Plants a breakpoint where memory holds `code`, as the file does. Otherwise the file is not what was loaded.
    pub fn plant(&mut self, target: &dyn Target, at: Address, owner: Owner, code: &[u8]) -> io::Result<()> {
        if let Some(planted) = self.0.get_mut(&at).filter(|planted| planted.is_live()) {
            if !planted.owners.contains(&owner) {
                planted.owners.push(owner);
            }
            return Ok(());
        }
        let displaced = Displaced::new(at, code).filter(|displaced| target.holds(at, displaced.expected()));
        let displaced = displaced.ok_or_else(|| io::Error::other("a breakpoint could not be planted in it"))?;
        if !target.write(at, BREAKPOINT) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the kernel refused to write a breakpoint"));
        }
        self.0.insert(at, Breakpoint { owners: vec![owner], displaced, is_lifted: false });
        Ok(())
    }

    /// Takes on a breakpoint that another tracer may have left in `code`, so that it can be retired.
    pub fn inherit(&mut self, at: Address, code: &[u8]) {
        if let Some(displaced) = Displaced::new(at, code) {
            self.0.insert(at, Breakpoint { owners: vec![Owner::Predecessor], displaced, is_lifted: false });
        }
    }

    /// Every place that has had a breakpoint, with the code that belongs there.
    pub fn places(&self) -> impl ExactSizeIterator<Item = (Address, &[u8])> {
        self.0.iter().map(|(&at, breakpoint)| (at, breakpoint.displaced.expected()))
    }

    /// Takes the chosen owners off their breakpoints, and takes out those that are left with none.
    pub fn retire(&mut self, target: &dyn Target, which: impl Fn(Address, Owner) -> bool) {
        for (&at, breakpoint) in self.0.iter_mut().filter(|(_, breakpoint)| breakpoint.is_live()) {
            let is_last = breakpoint.owners.iter().all(|&owner| which(at, owner));
            // Other memory may have taken the place of a file that the program has unmapped by itself.
            let is_gone = || target.byte(at).is_some() && !target.holds(at, BREAKPOINT);
            // One that cannot be taken out must stay live, so that threads can be got past it.
            if !is_last || is_gone() || target.write(at, breakpoint.displaced.overwritten()) {
                breakpoint.owners.retain(|&owner| !which(at, owner));
            }
        }
    }

    pub fn any_is_live(&self) -> bool {
        self.0.values().any(Breakpoint::is_live)
    }

    /// Whether any of the chosen breakpoints is gone. A program that drops a page of its code gets the file's again.
    pub fn any_is_lost(&self, target: &dyn Target, which: impl Fn(Address, Owner) -> bool) -> bool {
        let mut planted =
            self.0.iter().filter(|&(&at, it)| !it.is_lifted && it.owners.iter().any(|&owner| which(at, owner)));
        let mut page = None;
        planted.any(|(&at, breakpoint)| {
            page.replace(at.0 / page_size()) != Some(at.0 / page_size())
                && target.holds(at, breakpoint.displaced.overwritten())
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
            let (from, to) = if breakpoint.is_live() { (from, to) } else { (to, from) };
            if target.holds(at, from) {
                target.write(at, to);
            }
        }
    }

    pub fn hit(&self, target: &dyn Target, at: Address) -> Option<Hit> {
        let breakpoint = self.0.get(&at)?;
        if breakpoint.is_live() {
            return Some(Hit::Live(breakpoint.owners.clone()));
        }
        (!target.holds(at, BREAKPOINT)).then_some(Hit::Retired)
    }

    /// Does what the replaced instruction would have done, for a thread whose PC is at the breakpoint. It returns false
    /// if the thread must step instead.
    pub fn emulate(&self, target: &dyn Target, registers: &mut Registers) -> bool {
        let Some(Breakpoint { displaced, .. }) = self.0.get(&registers.pc()).filter(|it| it.is_live()) else {
            return true;
        };
        let memory = Access { read: &|at, bytes| target.read(at, bytes), write: &|at, bytes| target.write(at, bytes) };
        displaced.emulate(registers, |at| self.0.contains_key(&at), &memory)
    }

    pub fn needs_no_step(&self, at: Address) -> bool {
        self.0.get(&at).is_some_and(|breakpoint| breakpoint.displaced.needs_no_step())
    }

    /// Lets a thread that stands at the breakpoint at `at` take one step, and says whether that has worked.
    ///
    /// It goes to a twin of the instruction if there is one. Otherwise the breakpoint is lifted.
    pub fn begin_step(&mut self, target: &dyn Target, thread: Pid, at: Address) -> bool {
        let twin = self.0.get(&at).and_then(|it| it.displaced.twin()).filter(|twin| !self.0.contains_key(twin));
        let Some(breakpoint) = self.0.get_mut(&at).filter(|it| it.is_live()) else { return true };
        if let Some(twin) = twin {
            redirect(thread, |_| Some(twin));
            return true;
        }
        breakpoint.is_lifted = true;
        target.write(at, breakpoint.displaced.overwritten())
    }

    /// Undoes that, whether or not the thread has taken its step.
    pub fn end_step(&mut self, target: &dyn Target, thread: Pid, at: Address) {
        let Some(breakpoint) = self.0.get_mut(&at) else { return };
        if let Some(twin) = breakpoint.displaced.twin() {
            let length = breakpoint.displaced.expected().len() as u64;
            redirect(thread, |pc| pc.0.checked_sub(twin.0).filter(|&done| done <= length).map(|done| at.offset(done)));
        }
        if std::mem::take(&mut breakpoint.is_lifted) && breakpoint.is_live() {
            target.write(at, BREAKPOINT);
        }
    }
}

/// Moves a stopped thread to where `new` says for its PC.
fn redirect(thread: Pid, new: impl FnOnce(Address) -> Option<Address>) {
    if let Some(mut registers) = Registers::of_thread(thread)
        && let Some(pc) = new(registers.pc())
    {
        registers.set_pc(pc);
        registers.give_to(thread);
    }
}
