//! Tells our traps from the program's signals, and handles ours.

use std::ffi::c_int;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::breakpoints::{Hit, Role};
use super::hook::Visit;
use super::races::Races;
use super::session::Session;
use super::space::Space;
use super::structures::JitDescriptor;
use super::sys::SignalInfo;
use super::thread::Thread;
use crate::detector::arch::{BREAKPOINT_SIGNAL_CODE, Registers};
use crate::detector::target::{self, Memory, Target};
use crate::detector::trace::{Address, Point, Site, Watchpoints};

/// `r_state` before libraries are added or removed. The dynamic linker calls its hook again afterwards.
const RT_ADD: u8 = 1;
const RT_DELETE: u8 = 2;

/// What to do with a thread once its signal has been looked at.
pub enum Verdict {
    /// Resume it with this signal, or 0 for none.
    Resume(c_int),
    /// `Races` has it.
    Held,
}

/// A thread that has stopped for a signal, in an address space that we watch.
pub struct Trap<'a, 'session> {
    pub tid: Pid,
    pub thread: &'a mut Thread,
    pub space: &'a mut Space,
    pub session: &'a mut Session<'session>,
    /// `None` if races are not being looked for.
    pub races: Option<&'a mut Races>,
}

impl<'session> Trap<'_, 'session> {
    pub fn handle(mut self, signal: SignalInfo) -> Verdict {
        let ours = match (signal.number, signal.code) {
            (libc::SIGTRAP, BREAKPOINT_SIGNAL_CODE) => self.breakpoint(),
            (libc::SIGTRAP, libc::TRAP_TRACE) => self.thread.passing.take().map(|_| Verdict::Resume(0)),
            (libc::SIGTRAP, libc::TRAP_HWBKPT) => Some(self.watchpoint().unwrap_or(Verdict::Resume(0))),
            (libc::SIGABRT, _) => {
                if let Some(registers) = self.space.memory.registers(self.tid) {
                    self.visit(&registers).abort();
                }
                None
            }
            _ => None,
        };
        ours.unwrap_or(Verdict::Resume(signal.number))
    }

    fn visit<'v>(&'v mut self, registers: &'v Registers) -> Visit<'v, 'session> {
        Visit { thread: self.thread, registers, space: self.space, session: self.session }
    }

    /// `None` if the breakpoint is the program's own.
    fn breakpoint(&mut self) -> Option<Verdict> {
        let mut registers = self.space.memory.registers(self.tid)?;
        registers.rewind_to_breakpoint();
        let here = (registers.pc(), registers.sp());
        let hit = self.space.breakpoints.hit(&self.space.memory, here.0)?;

        let mut at_hook = None;
        if let Hit::Live(role) = hit
            && self.thread.passing.take() != Some(here)
        {
            at_hook = self.arrive(role, &registers);
        }
        self.thread.passing = (!self.space.breakpoints.emulate(&self.space.memory, &mut registers)).then_some(here);
        target::set_registers(self.tid, registers);
        Some(at_hook.and_then(|(at, site)| self.offer_hold(at, Point::Hook, site)).unwrap_or(Verdict::Resume(0)))
    }

    fn arrive(&mut self, role: Role, registers: &Registers) -> Option<(Address, Site)> {
        match role {
            Role::Hook => {
                let races = self.races.as_deref();
                let lists = self.space.lists.iter();
                let torn: Vec<Address> =
                    lists.filter(|(_, list)| races.is_some_and(|r| r.is_torn(list.id))).map(|(&at, _)| at).collect();
                let found = self.visit(registers).hook(|at| torn.contains(&at));
                self.arm();
                return found;
            }
            Role::Loader { state } => match state.and_then(|state| self.space.memory.byte(state)) {
                Some(RT_ADD) => {}
                Some(RT_DELETE) => self.space.audit_before_unloading(self.session),
                _ => self.space.rescan(self.tid, self.session),
            },
            Role::Factory => self.visit(registers).factory(),
            Role::FactoryReturn => self.visit(registers).factory_return(),
            Role::Load => self.visit(registers).load(),
            Role::Free => self.visit(registers).free(),
            Role::Unmap => self.space.unmapping(Address(registers.arguments()[0]), registers.arguments()[1]),
        }
        None
    }

    fn watchpoint(&mut self) -> Option<Verdict> {
        let word = self.thread.watchpoints.fired(self.tid)?;
        self.session.run.races.watchpoints = Watchpoints::Working;
        // The library may have been unloaded since this thread was armed, and its memory reused.
        if !self.space.words_to_watch().contains(&word) {
            self.arm();
            return None;
        }
        let at = Address(word.0 - JitDescriptor::FIRST_ENTRY_OFFSET);
        self.space.list(at, self.session)?.note_user(self.thread.number);
        self.thread.uses_jit = true;
        let site = self.space.site(self.thread, &self.space.memory.registers(self.tid)?);
        self.offer_hold(at, Point::Write, site)
    }

    fn offer_hold(&mut self, descriptor: Address, point: Point, site: Site) -> Option<Verdict> {
        let races = self.races.as_mut().filter(|_| self.space.threads > 1)?;
        races.arrive(self.tid, point, site, self.space.lists.get_mut(&descriptor)?, self.session);
        Some(Verdict::Held)
    }

    /// Gives the thread the watchpoints that it should have.
    ///
    /// This is done only when it has stopped anyway, so one that was running when a JIT was loaded gets its
    /// watchpoints at its first call of the hook.
    pub fn arm(&mut self) {
        let state = &mut self.session.run.races.watchpoints;
        let wanted = self.races.is_some() && self.space.threads > 1 && *state != Watchpoints::TurnedOff;
        let words = if wanted && *state != Watchpoints::Refused { self.space.words_to_watch() } else { Vec::new() };
        if self.thread.watchpoints.set(self.tid, words).is_err_and(|error| error != Errno::ESRCH) {
            *state = Watchpoints::Refused;
        }
    }
}
