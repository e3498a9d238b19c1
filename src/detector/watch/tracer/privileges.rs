//! What a tracer without `CAP_SYS_PTRACE` must do for processes that guard their privileges.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::unistd::Pid;

use crate::detector::arch::Registers;
use crate::detector::target::{LiveProcess, Target};
use crate::detector::watch::ptrace::remote_syscall::RemoteSyscall;
use crate::detector::watch::ptrace::sys;
use crate::detector::watch::space::Space;

/// A new process that is dumpable until this is dropped.
///
/// The child of an undumpable process has our breakpoints, and memory that we may not open. It lets us in itself, before
/// it has run an instruction of its own.
pub struct Opened(RemoteSyscall);

impl Opened {
    pub fn if_undumpable(child: Pid, parent: &Space) -> Option<Self> {
        if !parent.breakpoints.any_is_live() || LiveProcess::new(child).refusal().is_none() {
            return None;
        }
        let remote = parent.remote(child).ok()?;
        let is_dumpable = remote.call(libc::SYS_prctl, [libc::PR_GET_DUMPABLE as u64, 0, 0, 0, 0, 0])? == 1;
        (!is_dumpable && set_dumpable(remote, true)).then(|| Self(remote))
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        set_dumpable(self.0, false);
    }
}

fn set_dumpable(remote: RemoteSyscall, is_dumpable: bool) -> bool {
    remote.call(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as u64, is_dumpable.into(), 0, 0, 0, 0]).is_some()
}

/// Whether the program that a thread has just started lacks privileges that it would have had alone. The kernel ignores
/// its set-user-id bit, set-group-id bit and capabilities if the tracer is not capable.
pub fn are_withheld(tid: Pid) -> bool {
    let link = format!("/proc/{tid}/exe");
    let Ok(file) = fs::metadata(&link) else { return false };
    let (sets_user, sets_group) = (file.mode() & libc::S_ISUID != 0, file.mode() & libc::S_ISGID != 0);
    let has_capabilities = sys::attribute(link, c"security.capability").is_some();
    if !(sets_user || sets_group || has_capabilities) || sys::is_capable() {
        return false;
    }
    sys::status(tid).filter(|status| status.nonewprivs != Some(1)).is_some_and(|status| {
        (sets_user && status.euid != file.uid())
            || (sets_group && status.egid != file.gid())
            || (has_capabilities && status.capprm == 0)
    })
}

/// Has a thread that has just started such a program start it again once it is let go, and gives the program's path.
pub fn exec_again_if_withheld(tid: Pid, space: &Space) -> Option<PathBuf> {
    let file = are_withheld(tid).then(|| fs::metadata(format!("/proc/{tid}/exe")))?.ok()?;
    let (name, path) = space.target.path_given_to_exec(tid)?;
    // The arguments of a script's interpreter are no longer those that the script was given.
    let named = space.target.open_named(tid, &path).and_then(|named| named.metadata()).ok()?;
    let stack = Registers::of_thread(tid).filter(|_| (named.dev(), named.ino()) == (file.dev(), file.ino()))?.sp();
    let (arguments, count) = (stack.offset(8), space.target.pointer(stack)?.0);
    let environment = arguments.offset(8 * (count + 1));
    space.remote(tid).ok()?.start(libc::SYS_execve, [name.0, arguments.0, environment.0, 0, 0, 0]);
    Some(path)
}
