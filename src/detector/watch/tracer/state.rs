//! The states of a run and of a thread, and the ptrace request that follows from them. `docs/tracer.md` has the picture.

use std::time::Instant;

use crate::detector::trace::Address;
use crate::detector::watch::ptrace::restart::Restart;
use crate::detector::watch::ptrace::sys::Stop;
use crate::detector::watch::ptrace::transfer::Transfer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Watching,
    /// Every process has been sent SIGKILL, and so must any that is born now. We wait for their ends until the deadline.
    Killing {
        deadline: Instant,
    },
    /// Each thread is let go at its next stop. The processes go on.
    Detaching,
}

pub enum ThreadState {
    Running,
    /// It stops at each system call, until the one that we are waiting for.
    FollowingCalls,
    /// It stays stopped, to prove a race or until another process has been let go. Afterwards it is in that state.
    Held(Box<ThreadState>),
    /// It stands at a breakpoint whose instruction cannot be emulated.
    AtBreakpoint(Address),
    /// It runs that one instruction.
    Stepping(Address),
    /// Its watchpoints are off while it runs the instruction that has set one off.
    AtWatchpoint,
    /// It makes a call again that tracing has made fail with `EINTR`.
    Restarting(Restart),
    /// It transfers the rest of what tracing has cut short.
    Transferring(Transfer),
    /// Job control has stopped it.
    Suspended,
    /// It has run into a trap and has yet to take the signal, which would kill it if we were gone.
    TrapPending,
    /// It has had its exit stop.
    Exiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// None yet.
    Wait,
    Continue,
    Syscall,
    /// `PTRACE_INTERRUPT`, and then `PTRACE_SYSCALL`.
    InterruptAndSyscall,
    /// `PTRACE_SINGLESTEP`, past the breakpoint at this address.
    Step(Address),
    StepPastWatchpoint,
    Listen,
    Detach,
}

/// How to let a thread go on from `stop`.
pub fn next_request(phase: Phase, state: &ThreadState, stop: Stop) -> Request {
    match (phase, state) {
        (_, ThreadState::Held(_)) => Request::Wait,
        (_, ThreadState::Exiting | ThreadState::TrapPending) => Request::Continue,
        // Only a tracer can add up the parts of a transfer.
        (_, ThreadState::Transferring(_)) => Request::Syscall,
        // A call can be restarted or finished only from the stop on the way out of it.
        (Phase::Detaching, _) if stop == Stop::SystemCall => Request::InterruptAndSyscall,
        (Phase::Detaching, _) => Request::Detach,
        (_, ThreadState::Suspended) => Request::Listen,
        (_, &ThreadState::AtBreakpoint(at)) => Request::Step(at),
        (_, ThreadState::AtWatchpoint) => Request::StepPastWatchpoint,
        (_, ThreadState::FollowingCalls | ThreadState::Restarting(_)) => Request::Syscall,
        (_, ThreadState::Running | ThreadState::Stepping(_)) => Request::Continue,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::arch::Registers;

    #[test]
    fn each_state_has_its_request_in_each_phase() {
        use Request::*;
        use ThreadState::*;
        let (at, trap) = (Address(0x1000), Stop::Signal(libc::SIGTRAP));
        let transfer = || Transferring(Transfer::new(Registers::from_words(std::iter::repeat(0)).unwrap()));
        let table = [
            // State, stop,  and the requests while watching and while detaching.
            (Running, trap, Continue, Detach),
            (Running, Stop::Signal(libc::SIGTERM), Continue, Detach),
            (Running, Stop::Spawned, Continue, Detach),
            (Running, Stop::SystemCall, Continue, InterruptAndSyscall),
            (FollowingCalls, trap, Syscall, Detach),
            (FollowingCalls, Stop::SystemCall, Syscall, InterruptAndSyscall),
            (Held(Box::new(AtBreakpoint(at))), trap, Wait, Wait),
            (AtBreakpoint(at), trap, Step(at), Detach),
            (AtWatchpoint, trap, StepPastWatchpoint, Detach),
            (Restarting(Restart::new()), Stop::Paused, Syscall, Detach),
            (Restarting(Restart::new()), Stop::SystemCall, Syscall, InterruptAndSyscall),
            (transfer(), Stop::Paused, Syscall, Syscall),
            (transfer(), Stop::SystemCall, Syscall, Syscall),
            (Suspended, Stop::Suspended, Listen, Detach),
            (TrapPending, Stop::Paused, Continue, Continue),
            (Exiting, Stop::Exiting, Continue, Continue),
        ];
        for (row, (state, stop, watching, detaching)) in table.into_iter().enumerate() {
            let phases = [Phase::Watching, Phase::Killing { deadline: Instant::now() }, Phase::Detaching];
            let requests = phases.map(|phase| next_request(phase, &state, stop));
            assert_eq!(requests, [watching, watching, detaching], "row {row}");
        }
    }
}
