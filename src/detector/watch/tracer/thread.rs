//! What the tracer remembers of one thread, and how stops move it from state to state.

use std::ffi::c_int;
use std::time::Duration;

use nix::unistd::Pid;

use super::state::ThreadState;
use crate::detector::arch::{DebugRegisters, FORGETS_SYSTEM_CALLS, Registers};
use crate::detector::target::Target;
use crate::detector::trace::Address;
use crate::detector::watch::filters::Resizing;
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::ptrace::restart::{self, Restart};
use crate::detector::watch::ptrace::sys::{self, Stop};
use crate::detector::watch::ptrace::transfer::{self, Transfer};
use crate::detector::watch::ptrace::{ThreadId, signals};
use crate::detector::watch::sampling::Activity;

/// Names an address space and its protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(pub u64);

/// A system call that a thread is expected to make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// If it returns, it has failed.
    Exec,
    /// It may change what SIGTRAP does.
    Sigaction,
    /// LeakSanitizer's `clone` of its tracer, while the thread is inside the check that had this stack pointer.
    LeakCheck(Address),
    /// The same inside `exit`.
    Exit,
    /// A handler's `rt_sigreturn` to the call that its signal has ended. Where the kernel does not say which call a
    /// thread is in, the thread then seems to be leaving that call once more, which must not be restarted or finished.
    Return { to: (Address, Address), stops_left: u32 },
    /// Any call, after such a return.
    NextCall,
}

/// A handler that has not returned after so many system call stops is taken to have jumped out.
const HANDLER_STOP_LIMIT: u32 = 2000;

/// The instruction and the stack pointer of the call that a thread is in.
pub fn place_of_call(registers: &Registers) -> (Address, Address) {
    (registers.system_call_instruction(), registers.sp())
}

impl Awaited {
    /// Whether it can still come, given a thread's registers at a system call stop.
    pub fn may_yet_come(&mut self, registers: &Registers) -> bool {
        match self {
            Self::LeakCheck(sp) => *sp >= registers.sp(),
            Self::Return { to, stops_left } => {
                *stops_left -= 1;
                *stops_left > 0 && !(registers.is_entering_call() && *to == place_of_call(registers))
            }
            _ => true,
        }
    }
}

pub struct Thread {
    pub id: ThreadId,
    pub state: ThreadState,
    /// Its latest stop.
    pub stop: Stop,
    /// `None` before the first `exec`, after one that comes as we detach, and once the thread is exiting.
    pub program: Option<ProgramId>,
    /// We are detaching from its process, whatever the run's phase is.
    pub is_released: bool,
    /// The thread that has forked it, if it is the first of its process.
    pub parent: Option<Pid>,
    /// What its process was started in.
    pub lineage: Lineage,
    pub watchpoints: DebugRegisters,
    /// The last of the program's own signals that it has had.
    pub last_signal: Option<c_int>,
    pub awaited: Vec<Awaited>,
    /// The breakpoint that it has yet to step over, and its stack pointer there. Hitting that again is no new event.
    pub reported: Option<(Address, Address)>,
    /// Its registers at its last breakpoint, and the PC and the stack pointer with which we sent it on from there.
    pub last_breakpoint: Option<(Registers, (Address, Address))>,
    /// Its calls of `realloc` on watched blocks, outermost first.
    pub resizing: Vec<Resizing>,
    pub activity: Activity,
    /// It has been interrupted for a sample that stands for this long, and has yet to stop.
    pub sampled_for: Option<Duration>,
}

impl Thread {
    pub fn new(id: ThreadId, program: Option<ProgramId>, lineage: Lineage) -> Self {
        Self {
            id,
            state: ThreadState::Running,
            stop: Stop::Paused,
            program,
            is_released: false,
            parent: None,
            lineage,
            watchpoints: DebugRegisters::default(),
            last_signal: None,
            awaited: Vec::new(),
            reported: None,
            last_breakpoint: None,
            resizing: Vec::new(),
            activity: Activity::default(),
            sampled_for: None,
        }
    }

    pub fn is_exiting(&self) -> bool {
        matches!(self.state, ThreadState::Exiting)
    }

    /// Puts the thread into the state in which it runs its own code, and gives the one that it was in.
    pub fn reset(&mut self) -> ThreadState {
        let running = if self.awaited.is_empty() { ThreadState::Running } else { ThreadState::FollowingCalls };
        std::mem::replace(&mut self.state, running)
    }

    /// If several come at once, the last counts. `NextCall` comes with any other, and needs nothing done.
    pub fn await_call(&mut self, call: Awaited) {
        if !self.awaited.contains(&call) {
            self.awaited.insert(if call == Awaited::NextCall { 0 } else { self.awaited.len() }, call);
        }
    }

    pub fn hold(&mut self) {
        self.state = ThreadState::Held(Box::new(self.reset()));
    }

    /// It returns false if the thread was not being held.
    pub fn end_hold(&mut self) -> bool {
        let was_held;
        (self.state, was_held) = match self.reset() {
            ThreadState::Held(state) => (*state, true),
            state => (state, false),
        };
        was_held
    }

    /// The thread has stopped to take one of the program's signals.
    pub fn signalled(&mut self, info: signals::SignalInfo, memory: Option<&dyn Target>) {
        let signal = info.number;
        self.last_signal = Some(signal);
        // The thread's own fault has come in no system call. A JVM has one for each null pointer.
        let is_own_fault = signal == libc::SIGSEGV && info.code > 0;
        let was_woken = match self.state {
            ThreadState::Restarting(_) | ThreadState::Transferring(_) => true,
            _ if is_own_fault => false,
            _ => Registers::of_thread(self.id.tid)
                .is_some_and(|it| restart::has_failed(&it) || transfer::may_be_cut(&it)),
        };
        // The call itself raises these two as it ends, and would raise them again.
        let is_its_own = [libc::SIGPIPE, libc::SIGXFSZ].contains(&signal);
        if was_woken && !is_its_own && is_ignored(self.id.tid, signal) {
            self.woken(memory);
            if let ThreadState::Restarting(restart) = &mut self.state {
                restart.woken_by(signal);
            }
        } else {
            self.let_call_end();
            if FORGETS_SYSTEM_CALLS && !is_own_fault {
                self.await_return_from(signal);
            }
        }
    }

    fn await_return_from(&mut self, signal: c_int) {
        let is_caught = || sys::status(self.id.tid).is_some_and(|status| status.sigcgt & signals::bit(signal) != 0);
        if let Some(call) = Registers::of_thread(self.id.tid).filter(|it| it.system_call().is_some() && is_caught()) {
            self.await_call(Awaited::Return { to: place_of_call(&call), stops_left: HANDLER_STOP_LIMIT });
            self.reset();
        }
    }

    /// The thread has stopped for something that would not have woken it, had it not been traced.
    pub fn woken(&mut self, memory: Option<&dyn Target>) {
        let tid = self.id.tid;
        match self.state {
            // The debugger that is about to attach cuts it short too.
            ThreadState::Transferring(_) if self.is_released => self.let_call_end(),
            ThreadState::Running | ThreadState::FollowingCalls if !self.awaited.contains(&Awaited::NextCall) => {
                if let Some(restart) = Restart::begin(tid) {
                    self.state = ThreadState::Restarting(restart);
                } else if !self.is_released
                    && let Some(transfer) = Transfer::begin(tid, memory)
                {
                    self.state = ThreadState::Transferring(transfer);
                }
            }
            _ => {}
        }
    }

    /// Something has come that ends the thread's call without a tracer too.
    pub fn let_call_end(&mut self) {
        match self.reset() {
            ThreadState::Restarting(restart) => restart.give_up(self.id.tid),
            ThreadState::Transferring(transfer) => transfer.finish(self.id.tid),
            _ => {}
        }
    }

    /// The thread has stopped as it enters or leaves a system call.
    pub fn advance_call(&mut self, memory: Option<&dyn Target>) {
        let next = match self.reset() {
            ThreadState::Restarting(restart) => restart.system_call(self.id.tid, memory).map(ThreadState::Restarting),
            ThreadState::Transferring(it) => it.system_call(self.id.tid, memory).map(ThreadState::Transferring),
            _ => None,
        };
        if let Some(state) = next {
            self.state = state;
        }
    }

    /// Whether it has a call to make again, and will stop as it enters that.
    pub fn is_about_to_call(&self) -> bool {
        match &self.state {
            ThreadState::Restarting(restart) => !restart.is_running(),
            ThreadState::Transferring(transfer) => !transfer.is_running,
            _ => false,
        }
    }
}

/// Whether the signal would have been dropped, and woken nobody, had the thread not been traced.
pub fn is_ignored(tid: Pid, signal: c_int) -> bool {
    let is_by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(&signal);
    let ignored = sys::status(tid).map(|status| status.sigign | if is_by_default { !status.sigcgt } else { 0 });
    ignored.is_some_and(|ignored| ignored & signals::bit(signal) != 0)
}
