//! Starts the program, traced from before its first instruction.

#![expect(unsafe_code, reason = "std's `Command` does not return between fork and exec, which is when we attach")]

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, ptr};

use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{ForkResult, Pid, fork};

use super::Error;
use super::sys::Signals;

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
    let options = Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT
        | Options::PTRACE_O_TRACESYSGOOD;
    ptrace::seize(pid, options).map_err(|cause| Error::Refused { cause: cause.into(), remedy: remedy() })?;
    go.write_all(&[0]).map_err(Error::while_trying_to("start the program"))?;

    // It is quicker to keep a file open for each process. The program has its own limit by now.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    Ok(Child { pid, errors })
}

fn remedy() -> String {
    let tracer = procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.tracerpid);
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        _ if tracer != 0 => format!(
            "Process {tracer} is already tracing jitsan and its children, and a process can have one tracer only. \
             Run jitsan outside that debugger, strace or jitsan."
        ),
        "2" => "kernel.yama.ptrace_scope is 2. Allow tracing one's own children with: \
                sudo sysctl kernel.yama.ptrace_scope=1"
            .to_owned(),
        "3" => "kernel.yama.ptrace_scope is 3. Set it to 1 in /etc/sysctl.d and reboot.".to_owned(),
        _ => "A seccomp filter or a security module forbids it. In a container, start it with \
              --cap-add=SYS_PTRACE --security-opt seccomp=unconfined."
            .to_owned(),
    }
}
