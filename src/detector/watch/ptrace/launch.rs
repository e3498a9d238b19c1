//! Starts the program, traced from before its first instruction.

#![expect(unsafe_code, reason = "std's `Command` does not return between fork and exec, which is when we attach")]

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::ptrace::{self, Options};
use nix::unistd::{ForkResult, Pid, fork};

use super::refusal;
use super::signals::Signals;
use super::sys;
use crate::detector::watch::Error;

/// What SIGPIPE was set to when we were started. Rust's runtime replaces that before `main`.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        // SAFETY: all zeros is a valid `sigaction`, and a null new action changes nothing.
        let old = unsafe {
            let mut old: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &raw mut old);
            old
        };
        if old.sa_sigaction == libc::SIG_IGN {
            INHERITED_SIGPIPE.store(libc::SIG_IGN, Ordering::Relaxed);
        }
    }
    note_sigpipe
};

pub struct Child {
    pub pid: Pid,
    errors: PipeReader,
}

impl Child {
    /// Why the program could not be started, if it could not. Ask once it has ended.
    pub fn exec_error(mut self) -> Option<io::Error> {
        let mut errno = [0; 4];
        self.errors.read_exact(&mut errno).ok().map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
    }
}

/// Forks a process that goes on running this program, and gives its id in the parent.
pub fn fork_alone() -> Result<Option<Pid>, Error> {
    if sys::status(Pid::this()).is_some_and(|status| status.threads > 1) {
        return Err(Error::while_trying_to("fork")(io::Error::other("jitsan has been given a second thread")));
    }
    // SAFETY: there is no other thread, so the child finds no lock held.
    Ok(match unsafe { fork() }.map_err(Error::while_trying_to("fork"))? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

pub fn launch(command: &[OsString], signals: &Signals) -> Result<Child, Error> {
    let words: Result<Vec<CString>, _> = command.iter().map(|word| CString::new(word.as_bytes())).collect();
    let words = words.map_err(Error::while_trying_to("pass the arguments on"))?;
    let program = words.first().ok_or(io::ErrorKind::InvalidInput).map_err(Error::while_trying_to("run nothing"))?;
    let argv: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    let (mut wait, mut go) = io::pipe().map_err(Error::while_trying_to("make a pipe"))?;
    let (errors, mut report) = io::pipe().map_err(Error::while_trying_to("make a pipe"))?;

    // SAFETY: the child neither allocates nor takes a lock before it execs or exits.
    let pid = match unsafe { fork() }.map_err(Error::while_trying_to("fork"))? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            drop(go);
            if wait.read_exact(&mut [0]).is_ok() {
                signals.restore();
                // SAFETY: the action is SIG_DFL or SIG_IGN, and `argv` is a null-terminated list of C strings.
                unsafe {
                    libc::signal(libc::SIGPIPE, INHERITED_SIGPIPE.load(Ordering::Relaxed));
                    libc::execvp(program.as_ptr(), argv.as_ptr());
                }
                let _ = report.write_all(&nix::errno::Errno::last_raw().to_ne_bytes());
            }
            // SAFETY: it runs none of the parent's exit handlers.
            unsafe { libc::_exit(127) }
        }
    };

    // EXITKILL: if we die, the program would otherwise run into breakpoints with nobody there.
    ptrace::seize(pid, sys::FOLLOWING | Options::PTRACE_O_EXITKILL).map_err(refusal::of_own_child)?;
    go.write_all(&[0]).map_err(Error::while_trying_to("start the program"))?;

    // The program has its own limit by now.
    sys::allow_many_files();
    Ok(Child { pid, errors })
}
