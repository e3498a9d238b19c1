//! The system call that a stopped thread is in.

use std::ffi::c_int;
use std::{fs, ptr};

use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::detector::arch::{POLL_CALLS, Registers, SPAWNING_CALLS, VFORK_CALLS};
use crate::detector::target::Target;
use crate::detector::trace::Address;

/// The codes of a futex wait that was woken by a signal or by us, and will go on waiting.
const WAIT_RESTARTS: [i64; 3] = [512, 513, 514];

/// The word that a thread was waiting on when it was stopped, if only its own process can end that wait.
pub fn endless_wait(registers: &Registers) -> Option<Address> {
    let [word, operation, _, timeout, ..] = registers.system_call_arguments();
    let waits =
        [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_LOCK_PI].map(|it| it | libc::FUTEX_PRIVATE_FLAG);
    let is_endless = registers.system_call() == Some(libc::SYS_futex)
        && waits.contains(&(operation as c_int & !libc::FUTEX_CLOCK_REALTIME))
        && timeout == 0
        && WAIT_RESTARTS.contains(&registers.result().cast_signed().wrapping_neg());
    is_endless.then_some(Address(word))
}

/// Whether a running thread is asleep in a call that may return early if it is woken for nothing.
pub fn is_in_fragile_call(tid: Pid) -> bool {
    use libc::{SYS_clock_nanosleep, SYS_futex, SYS_pselect6, SYS_wait4, SYS_waitid};
    let robust =
        [&[SYS_wait4, SYS_waitid, SYS_futex, SYS_pselect6, SYS_clock_nanosleep], POLL_CALLS, SPAWNING_CALLS].concat();
    let state = fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap_or_default();
    let call = state.split(' ').next().and_then(|number| number.parse().ok());
    call.is_some_and(|call| call >= 0 && !robust.contains(&call))
}

/// The process that a thread has made, if it has stopped on its way back from making one.
pub fn process_made(tid: Pid, registers: &Registers) -> Option<Pid> {
    let child = i32::try_from(registers.result()).ok().filter(|&child| child > 0)?;
    let has_spawned = SPAWNING_CALLS.contains(&registers.system_call()?);
    (has_spawned && clone_flags(tid, registers, None) & libc::CLONE_THREAD == 0).then_some(Pid::from_raw(child))
}

/// The `CLONE_*` flags of the call with which a thread has just made a child.
///
/// Once a process is undumpable, ptrace refuses to read it, and only `memory` that was opened before can.
pub fn clone_flags(tid: Pid, registers: &Registers, memory: Option<&dyn Target>) -> c_int {
    let [first, ..] = registers.system_call_arguments();
    match registers.system_call() {
        Some(libc::SYS_clone) => first as c_int,
        Some(libc::SYS_clone3) => match memory.and_then(|memory| memory.pointer(Address(first))) {
            Some(flags) => flags.0 as c_int,
            None => ptrace::read(tid, ptr::without_provenance_mut(first as usize)).unwrap_or(0) as c_int,
        },
        Some(call) if VFORK_CALLS.contains(&call) => libc::CLONE_VM | libc::CLONE_VFORK,
        _ => 0,
    }
}
