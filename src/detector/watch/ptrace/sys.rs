//! Waiting for threads and letting them go. nix cannot do that for real-time signals.

#![expect(unsafe_code, reason = "system calls")]

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use nix::unistd::Pid;

use procfs::process::{Process, Status};

use super::signals::SignalInfo;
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

/// Why `waitid` has returned a thread.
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

/// The next stop of one thread or of any, which stays to be [taken](take). `ECHILD` says that there is no such thread.
pub fn peek(thread: Option<Pid>) -> io::Result<Option<(Pid, Stop)>> {
    wait(thread, libc::WNOWAIT)
}

/// The thread's next stop, if it has one. Taking its end is what tells its parent.
pub fn take(thread: Pid) -> io::Result<Option<Stop>> {
    Ok(wait(Some(thread), 0)?.map(|(_, stop)| stop))
}

fn wait(thread: Option<Pid>, flags: c_int) -> io::Result<Option<(Pid, Stop)>> {
    const SYSTEM_CALL_TRAP: c_int = libc::SIGTRAP | 0x80;
    let (kind, id) = thread.map_or((libc::P_ALL, 0), |thread| (libc::P_PID, thread.as_raw().cast_unsigned()));
    let flags = flags | libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the members that are read here or leaves them.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id, &raw mut info, flags))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let stop = match (code, status >> 8, status & 0xff) {
        _ if tid == 0 => return Ok(None),
        (libc::CLD_EXITED, ..) => Stop::Gone(Exit::Code(status)),
        (libc::CLD_KILLED | libc::CLD_DUMPED, ..) => Stop::Gone(Exit::Signal(status)),
        // It is our own child, and we no longer trace it.
        (libc::CLD_STOPPED, ..) => Stop::Suspended,
        (_, 0, SYSTEM_CALL_TRAP) => Stop::SystemCall,
        (_, 0, signal) => Stop::Signal(signal),
        (_, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
        (_, libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (_, libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (_, libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        _ => Stop::Spawned,
    };
    Ok(Some((Pid::from_raw(tid), stop)))
}

/// Waits for a thread that is about to stop, and leaves the stop to be taken. `None` says that it has been killed.
///
/// It polls, since the end of a first thread is not reported while the others live.
pub fn await_stop(thread: Pid) -> Option<Stop> {
    const SPINNING: Duration = Duration::from_micros(300);
    let start = Instant::now();
    loop {
        match peek(Some(thread)).ok()? {
            Some((_, Stop::Exiting | Stop::Gone(_) | Stop::Exec)) => return None,
            Some((_, stop)) => return Some(stop),
            None if start.elapsed() < SPINNING => std::thread::yield_now(),
            None if has_ended(thread) => return None,
            None => std::thread::sleep(SPINNING / 3),
        }
    }
}

pub fn has_ended(thread: Pid) -> bool {
    Process::new(thread.as_raw()).and_then(|it| it.stat()).ok().is_none_or(|it| matches!(it.state, 'Z' | 'X'))
}

/// With its id, this tells a process from any later one.
pub fn start_time(process: Pid) -> Option<u64> {
    Process::new(process.as_raw()).and_then(|it| it.stat()).ok().map(|stat| stat.starttime)
}

pub fn status(thread: Pid) -> Option<Status> {
    Process::new(thread.as_raw()).and_then(|it| it.status()).ok()
}

/// Whether jitsan has `CAP_SYS_PTRACE`.
pub fn is_capable() -> bool {
    const CAP_SYS_PTRACE: u32 = 19;
    status(Pid::this()).is_some_and(|it| it.capeff >> CAP_SYS_PTRACE & 1 != 0)
}

/// Makes a thread stop. This fails only if it has been killed, which waiting for it will show.
pub fn interrupt(thread: Pid) {
    let _ = ptrace::interrupt(thread);
}

/// Makes a file descriptor refer to `/dev/null`, unless it is closed on `exec`, as all are that Rust has opened.
pub fn point_at_nothing_if_inherited(descriptor: RawFd) {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    // SAFETY: nothing in this process owns such a descriptor, and it stays open.
    unsafe {
        if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
            libc::dup2(null.as_raw_fd(), descriptor);
        }
    }
}

/// An extended attribute of a file, if it has it and the value is short.
pub fn attribute(path: String, name: &CStr) -> Option<Vec<u8>> {
    let (path, mut value) = (CString::new(path).ok()?, [0_u8; 64]);
    // SAFETY: both strings end with a NUL, and the size is that of `value`.
    let length = unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), value.len()) };
    Some(value[..usize::try_from(length).ok()?].to_vec())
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
/// This fails only if the thread was killed while it was stopped. Waiting will say so, so the failure is dropped.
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

/// The signals that a stopped thread blocks. `None` says that it has been killed.
pub fn signal_mask(tid: Pid) -> Option<u64> {
    let mut mask = 0_u64;
    // SAFETY: the request is given the size of the word that it writes.
    let result = unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, tid.as_raw(), size_of_val(&mask), &raw mut mask) };
    (result == 0).then_some(mask)
}

pub fn set_signal_mask(tid: Pid, mask: u64) {
    // SAFETY: the request is given the size of the word that it reads. It fails only if the thread has been killed.
    unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, tid.as_raw(), size_of_val(&mask), &raw const mask) };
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
    peek(Some(tid)).is_ok()
}
