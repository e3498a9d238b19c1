//! The system call that a stopped thread is in.

use std::ffi::{c_int, c_long};
use std::ptr;

use nix::sys::ptrace;
use nix::unistd::Pid;

/// The kernel's code for "run this call again, unless a signal handler runs first".
const ERESTARTNOHAND: i64 = 514;

/// Calls that fail with `EINTR` whenever their thread is woken, instead of restarting. The socket calls do so if the
/// socket has a timeout.
const NEVER_RESTARTED: &[c_long] = &[
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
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
    ptrace::getregs(tid).ok().map(|registers| registers.orig_rax.cast_signed()).filter(|&number| number >= 0)
}

/// The `CLONE_*` flags of the call with which a thread has just made a child.
pub fn clone_flags(tid: Pid) -> c_int {
    let Ok(registers) = ptrace::getregs(tid) else { return 0 };
    match registers.orig_rax.cast_signed() {
        libc::SYS_clone => registers.rdi as c_int,
        libc::SYS_clone3 => {
            ptrace::read(tid, ptr::without_provenance_mut(registers.rdi as usize)).unwrap_or(0) as c_int
        }
        libc::SYS_vfork => libc::CLONE_VM | libc::CLONE_VFORK,
        _ => 0,
    }
}

/// A traced thread is woken even for signals that it ignores, such as SIGCHLD. This keeps it from seeing an `EINTR`
/// that it would not have seen alone.
///
/// Restarting a call also restarts its timeout, so a stream of signals could put that off for ever. `just_hidden`
/// therefore lets every second interruption through, unless the call is known to have no timeout.
pub fn hide_interruption(tid: Pid, just_hidden: &mut bool) {
    if let Ok(mut registers) = ptrace::getregs(tid)
        && NEVER_RESTARTED.contains(&registers.orig_rax.cast_signed())
        && registers.rax.cast_signed() == -i64::from(libc::EINTR)
        && !std::mem::take(just_hidden)
    {
        let is_epoll = matches!(registers.orig_rax.cast_signed(), libc::SYS_epoll_wait | libc::SYS_epoll_pwait);
        *just_hidden = !(is_epoll && (registers.r10 as c_int) < 0);
        registers.rax = (-ERESTARTNOHAND).cast_unsigned();
        let _ = ptrace::setregs(tid, registers);
    }
}
