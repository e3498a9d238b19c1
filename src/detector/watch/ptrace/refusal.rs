//! Says why the kernel has refused to let us trace, and what cures that.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};
use procfs::process::Process;

use super::sys::{self, status};
use crate::detector::watch::Error;

const AS_ROOT: &str = "Run jitsan with sudo, or in a container that was started with --cap-add=SYS_PTRACE.";
const SANDBOXED: &str = "A seccomp filter or a security module forbids it. In a container, start it with \
                         --cap-add=SYS_PTRACE --security-opt seccomp=unconfined.";

fn yama_scope() -> u32 {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().and_then(|it| it.trim().parse().ok()).unwrap_or(0)
}

fn by_yama(scope: u32, wanted: u32) -> String {
    match scope {
        3 => format!("kernel.yama.ptrace_scope is 3. Set it to {wanted} in /etc/sysctl.d and reboot."),
        _ => format!(
            "kernel.yama.ptrace_scope is {scope}. Run jitsan with sudo, or allow this with: \
             sudo sysctl kernel.yama.ptrace_scope={wanted}"
        ),
    }
}

/// The process that traces `thread`, by its id and its name.
fn tracer_of(thread: Pid) -> Option<String> {
    let tracer = status(thread).map(|it| it.tracerpid).filter(|&tracer| tracer != 0)?;
    let describe = || {
        let process = status(Pid::from_raw(tracer))?.tgid;
        let file = Process::new(process).ok()?;
        let file = file.exe().ok().or_else(|| Some(file.cmdline().ok()?.first()?.into()))?;
        Some(format!("{process} ({})", file.file_name()?.display()))
    };
    Some(describe().unwrap_or(tracer.to_string()))
}

pub fn of_own_child(cause: Errno) -> Error {
    let remedy = match (tracer_of(Pid::this()), yama_scope()) {
        (Some(tracer), _) => format!(
            "Process {tracer} is already tracing jitsan and its children, and a process can have one tracer only. \
             Run jitsan outside that debugger, strace or jitsan."
        ),
        (None, scope @ 2..) => by_yama(scope, 1),
        (None, _) => SANDBOXED.to_owned(),
    };
    Error::Refused { cause: cause.into(), remedy }
}

pub fn of_attaching(thread: Pid, cause: Errno) -> Error {
    let is_capable = sys::is_capable();
    let (user, scope) = (geteuid().as_raw(), yama_scope());
    let other_user = status(thread).and_then(|it| [it.ruid, it.euid, it.suid].into_iter().find(|&it| it != user));
    // The kernel gives the files of an undumpable process to root.
    let is_undumpable = fs::metadata(format!("/proc/{thread}/mem")).is_ok_and(|it| it.uid() != user);
    let remedy = match (tracer_of(thread), other_user) {
        (Some(tracer), _) => format!(
            "Process {tracer} is already tracing it, and a process can have one tracer only. Detach that one first."
        ),
        _ if scope == 3 => by_yama(scope, 0),
        _ if is_capable => SANDBOXED.to_owned(),
        (_, Some(owner)) => format!("It belongs to user {owner}, and jitsan lacks CAP_SYS_PTRACE. {AS_ROOT}"),
        _ if is_undumpable => format!("It is not dumpable, as after a change of user or PR_SET_DUMPABLE. {AS_ROOT}"),
        _ if scope > 0 => by_yama(scope, 0),
        _ => SANDBOXED.to_owned(),
    };
    Error::Refused { cause: cause.into(), remedy }
}
