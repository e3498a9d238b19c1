//! The system calls that nix lacks or cannot make for real-time signals.

#![expect(unsafe_code, reason = "system calls")]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::detector::trace::Exit;

/// The options with which every thread is traced.
pub const FOLLOWING: Options = Options::PTRACE_O_TRACECLONE
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACEEXIT)
    .union(Options::PTRACE_O_TRACESYSGOOD);

/// It is quicker to keep a file open for each process.
pub fn allow_many_files() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// Why `waitpid` returned a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is dead.
    Gone(Exit),
    /// It is about to receive this signal.
    Signal(c_int),
    /// Job control has stopped it.
    Suspended,
    /// It is new, was interrupted by us, or was continued.
    Paused,
    /// It has made a thread or a process.
    Spawned,
    Exec,
    /// It is entering or leaving a system call, after [`Resume::ToSystemCall`].
    SystemCall,
    /// It is dying, and its memory is still there.
    Exiting,
}

/// The next stop of one thread or of any, without waiting. `ECHILD` says that there is no such thread.
pub fn poll(thread: Option<Pid>) -> io::Result<Option<(Pid, Stop)>> {
    const SYSTEM_CALL_TRAP: c_int = libc::SIGTRAP | 0x80;
    let mut status = 0;
    // SAFETY: `status` is a valid place to write.
    let tid =
        check(unsafe { libc::waitpid(thread.map_or(-1, Pid::as_raw), &raw mut status, libc::__WALL | libc::WNOHANG) })?;
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if tid == 0 => return Ok(None),
        _ if libc::WIFEXITED(status) => Stop::Gone(Exit::Code(libc::WEXITSTATUS(status))),
        _ if libc::WIFSIGNALED(status) => Stop::Gone(Exit::Signal(libc::WTERMSIG(status))),
        (0, SYSTEM_CALL_TRAP) => Stop::SystemCall,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        _ => Stop::Spawned,
    };
    Ok(Some((Pid::from_raw(tid), stop)))
}

/// The ways to let a stopped thread go.
#[derive(Clone, Copy)]
pub enum Resume {
    Continue,
    Step,
    ToSystemCall,
    /// Stay suspended, and report when continued.
    Listen,
    Detach,
}

/// Lets a thread go, delivering `signal` unless it is 0.
///
/// This fails only if the thread was killed while it was stopped. `poll` will say so, so the failure is dropped.
pub fn resume(tid: Pid, how: Resume, signal: c_int) {
    let request = match how {
        Resume::Continue => libc::PTRACE_CONT,
        Resume::Step => libc::PTRACE_SINGLESTEP,
        Resume::ToSystemCall => libc::PTRACE_SYSCALL,
        Resume::Listen => libc::PTRACE_LISTEN,
        Resume::Detach => libc::PTRACE_DETACH,
    };
    // SAFETY: none of these requests touches our memory.
    unsafe { libc::ptrace(request, tid.as_raw(), ptr::null_mut::<c_void>(), signal as usize) };
}

/// Sets the signals that a stopped thread blocks, and returns those that it did. `None` says that it has been killed.
pub fn replace_signal_mask(tid: Pid, mask: u64) -> Option<u64> {
    let mut old = 0_u64;
    // SAFETY: each request is given the size of the word that it writes or reads.
    let failed = unsafe {
        libc::ptrace(libc::PTRACE_GETSIGMASK, tid.as_raw(), size_of_val(&old), &raw mut old) != 0
            || libc::ptrace(libc::PTRACE_SETSIGMASK, tid.as_raw(), size_of_val(&mask), &raw const mask) != 0
    };
    (!failed).then_some(old)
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
}

impl From<libc::siginfo_t> for SignalInfo {
    fn from(info: libc::siginfo_t) -> Self {
        // SAFETY: the kernel fills the whole structure in, and these signals have this member.
        let sender = if info.si_code <= 0 || info.si_signo == libc::SIGCHLD { unsafe { info.si_pid() } } else { 0 };
        Self { number: info.si_signo, code: info.si_code, sender }
    }
}

/// The signal that a thread is stopped for.
pub fn signal_info(tid: Pid) -> Option<SignalInfo> {
    ptrace::getsiginfo(tid).ok().map(SignalInfo::from)
}

/// The new thread at a [`Stop::Spawned`], or a thread's former id at a [`Stop::Exec`].
///
/// A thread that is killed moves on to its exit stop by itself, where the same request gives its status.
pub fn thread_named_by_event(tid: Pid) -> Option<Pid> {
    let named = Pid::from_raw(ptrace::getevent(tid).ok()? as i32);
    (signal_info(tid)?.code >> 8 != libc::PTRACE_EVENT_EXIT).then_some(named)
}

/// Whether we trace this thread, and have yet to hear of its end.
pub fn is_traced(tid: Pid) -> bool {
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    waitid(Id::Pid(tid), only_look) != Err(Errno::ECHILD)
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
            check(libc::sigprocmask(libc::SIG_BLOCK, &raw const blocked, &raw mut old_mask))?;
            libc::signal(libc::SIGCHLD, libc::SIG_DFL)
        };
        Ok(Self { blocked, old_mask, old_sigchld })
    }

    /// Puts back what `take_over` found. It is safe between `fork` and `exec`.
    pub fn restore(&self) {
        // SAFETY: the handler and the mask are the ones that were in force before.
        unsafe {
            libc::signal(libc::SIGCHLD, self.old_sigchld);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const self.old_mask, ptr::null_mut());
        }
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
        // Whatever is still pending was meant for the program, and must not cost the user the report.
        while self.wait(Some(Duration::ZERO)).is_some() {}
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

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
