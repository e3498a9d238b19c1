//! Our own signals, and sending any signal. nix cannot do that for real-time signals.

#![expect(unsafe_code, reason = "system calls")]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{io, ptr};

use nix::errno::Errno;
use nix::unistd::Pid;

pub const JOB_CONTROL: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// The signals that are meant for the program if they are sent to jitsan.
pub fn for_the_program() -> impl Iterator<Item = c_int> {
    use libc::{SIGABRT, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let plain = [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGWINCH];
    plain.into_iter().chain(JOB_CONTROL).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Whether one of those may have reached jitsan alone. The terminal signals whole groups, except that a hang-up may go
/// to the session's leader.
pub fn is_relayed(signal: SignalInfo) -> bool {
    signal.code != libc::SI_KERNEL || signal.number == libc::SIGHUP
}

/// Whether the signal's default action is to end a process.
pub fn would_terminate(signal: c_int) -> bool {
    ![libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(&signal) && !JOB_CONTROL.contains(&signal)
}

/// A signal's place in a mask.
pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Sends a signal that carries a value.
pub fn queue(process: Pid, signal: c_int, value: usize) {
    // SAFETY: it touches no memory, and the pointer is only a number.
    unsafe { libc::sigqueue(process.as_raw(), signal, libc::sigval { sival_ptr: ptr::without_provenance_mut(value) }) };
}

pub fn kill(process: Pid, signal: c_int) {
    // SAFETY: it touches no memory. It fails only if the process is gone, and then there is nothing to do.
    unsafe { libc::kill(process.as_raw(), signal) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalInfo {
    pub number: c_int,
    pub code: c_int,
    /// The process that sent it, or 0 for the kernel. For SIGCHLD, it is the thread that has stopped.
    pub sender: c_int,
    /// What `sigqueue` was given.
    pub value: usize,
    /// What a hardware watchpoint has fired for.
    pub address: u64,
}

impl From<libc::siginfo_t> for SignalInfo {
    fn from(info: libc::siginfo_t) -> Self {
        // SAFETY: the kernel fills the whole structure in, and these signals have this member.
        let sender = if info.si_code <= 0 || info.si_signo == libc::SIGCHLD { unsafe { info.si_pid() } } else { 0 };
        // SAFETY: as above.
        let value = if info.si_code == libc::SI_QUEUE { unsafe { info.si_value() }.sival_ptr.addr() } else { 0 };
        let is_watchpoint = (info.si_signo, info.si_code) == (libc::SIGTRAP, libc::TRAP_HWBKPT);
        // SAFETY: as above.
        let address = if is_watchpoint { unsafe { info.si_addr() }.addr() as u64 } else { 0 };
        Self { number: info.si_signo, code: info.si_code, sender, value, address }
    }
}

/// Signals that we block and then wait for. No handler runs, so none can slip in just before we sleep.
pub struct Signals {
    blocked: libc::sigset_t,
    old_mask: libc::sigset_t,
    old_sigchld: libc::sighandler_t,
}

impl Signals {
    pub fn take_over(signals: impl Iterator<Item = c_int>) -> io::Result<Self> {
        let blocked = set_of(signals.chain([libc::SIGCHLD]));
        let mut old_mask = set_of([]);
        // SAFETY: both sets are valid. The default action is always safe to install; an ignored SIGCHLD would keep
        // the kernel from telling us of stops.
        let old_sigchld = unsafe {
            Errno::result(libc::sigprocmask(libc::SIG_BLOCK, &raw const blocked, &raw mut old_mask))?;
            libc::signal(libc::SIGCHLD, libc::SIG_DFL)
        };
        Ok(Self { blocked, old_mask, old_sigchld })
    }

    /// Blocks and waits for every other signal too.
    pub fn take_over_all(&mut self) -> io::Result<()> {
        self.blocked = set_of(1..=libc::SIGRTMAX());
        // SAFETY: the set is valid.
        Errno::result(unsafe { libc::sigprocmask(libc::SIG_BLOCK, &raw const self.blocked, ptr::null_mut()) })?;
        Ok(())
    }

    /// Puts back what `take_over` found. It is safe between `fork` and `exec`.
    pub fn restore(&self) {
        // SAFETY: the handler and the mask are the ones that were in force before.
        unsafe {
            libc::signal(libc::SIGCHLD, self.old_sigchld);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const self.old_mask, ptr::null_mut());
        }
    }

    /// Lets signals have their usual effect again, other than those `kept`, which are still waited for.
    pub fn give_back(&mut self, kept: impl Iterator<Item = c_int>) {
        let kept = Vec::from_iter(kept.chain([libc::SIGCHLD]));
        let (mut mask, mut dropped) = (self.old_mask, self.blocked);
        // SAFETY: the sets are valid.
        unsafe {
            for &signal in &kept {
                libc::sigaddset(&raw mut mask, signal);
                libc::sigdelset(&raw mut dropped, signal);
            }
        }
        self.blocked = dropped;
        self.discard_pending();
        self.blocked = set_of(kept);
        // SAFETY: the set is valid.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &raw const mask, ptr::null_mut()) };
    }

    /// Whatever is still pending was meant for the program, and must not cost the user the report.
    fn discard_pending(&self) {
        while self.wait(Some(Duration::ZERO)).is_some() {}
    }

    /// Sleeps until one of the signals comes, for `timeout` at most.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<SignalInfo> {
        let timeout = timeout.map(nix::sys::time::TimeSpec::from_duration);
        let timeout = timeout.as_ref().map_or(ptr::null(), |timeout| ptr::from_ref(timeout.as_ref()));
        let mut info = MaybeUninit::uninit();
        // SAFETY: the pointers are valid, and `info` is filled in on success.
        unsafe {
            (libc::sigtimedwait(&raw const self.blocked, info.as_mut_ptr(), timeout) > 0)
                .then(|| info.assume_init().into())
        }
    }

    /// Lets a job-control signal stop this process, and returns once it has been continued.
    pub fn suspend(&self, signal: c_int) {
        let set = set_of([signal]);
        // SAFETY: the set is valid.
        unsafe {
            libc::raise(signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &raw const set, ptr::null_mut());
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.discard_pending();
        self.restore();
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
