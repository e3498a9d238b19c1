//! The system call that a stopped thread is in.

use std::ffi::{c_int, c_long};
use std::ptr;

use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::detector::arch::{EPOLL_CALLS, Registers, VFORK_CALLS};
use crate::detector::target;
use crate::detector::trace::Address;

/// The kernel's code for "run this call again, unless a signal handler runs first".
const ERESTARTNOHAND: i64 = 514;

/// The two codes of a futex wait that was woken by a signal or by us, and will go on waiting.
const WAIT_RESTARTS: [i64; 2] = [512, 513];

/// Calls that fail with `EINTR` whenever their thread is woken, instead of restarting, as the epoll calls do. The
/// socket calls do so if the socket has a timeout.
const NEVER_RESTARTED: &[c_long] = &[
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_accept,
    libc::SYS_accept4,
];

/// The call's number, or `None` if the thread was stopped in its own code.
pub fn current(tid: Pid) -> Option<c_long> {
    target::registers(tid)?.system_call()
}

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

/// The `CLONE_*` flags of the call with which a thread has just made a child.
pub fn clone_flags(tid: Pid, registers: &Registers) -> c_int {
    let [first, ..] = registers.system_call_arguments();
    match registers.system_call() {
        Some(libc::SYS_clone) => first as c_int,
        Some(libc::SYS_clone3) => ptrace::read(tid, ptr::without_provenance_mut(first as usize)).unwrap_or(0) as c_int,
        Some(call) if VFORK_CALLS.contains(&call) => libc::CLONE_VM | libc::CLONE_VFORK,
        _ => 0,
    }
}

/// A traced thread is woken even for signals that it ignores, such as SIGCHLD. This keeps it from seeing an `EINTR`
/// that it would not have seen alone.
///
/// Restarting a call also restarts its timeout, so a stream of signals could put that off for ever. `just_hidden`
/// therefore lets every second interruption through, unless the call is known to have no timeout.
pub fn hide_interruption(tid: Pid, just_hidden: &mut bool) {
    if let Some(mut registers) = target::registers(tid)
        && let Some(call) = registers.system_call()
        && (EPOLL_CALLS.contains(&call) || NEVER_RESTARTED.contains(&call))
        && registers.result().cast_signed() == -i64::from(libc::EINTR)
        && !std::mem::take(just_hidden)
    {
        let [_, _, _, timeout, ..] = registers.system_call_arguments();
        *just_hidden = !(EPOLL_CALLS.contains(&call) && (timeout as c_int) < 0);
        registers.set_result((-ERESTARTNOHAND).cast_unsigned());
        target::set_registers(tid, registers);
    }
}
