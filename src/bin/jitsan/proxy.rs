//! Under `--pid`, the jitsan that the user has started only waits for a second one, which does the tracing.
//!
//! A tracer that is killed or suspended cannot take its traps out. This way, whatever is done to the first jitsan or
//! to its process group, the tracer lives on to detach.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use jitsan::detector::watch::DETACH_SIGNALS;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getppid, setsid};

use crate::{exit, signals};

/// Runs `jitsan __attach` with the arguments of `check`, and returns its exit status.
pub fn delegate(arguments: impl Iterator<Item = OsString>) -> io::Result<u8> {
    let is_wanted = |&signal: &i32| signal != libc::SIGHUP || !signals::is_ignored(signal);
    let farewells = DETACH_SIGNALS.into_iter().filter(is_wanted).flat_map(Signal::try_from);
    let awaited = SigSet::from_iter(farewells.chain([Signal::SIGCHLD]));
    // The tracer inherits this mask, so a signal that comes before it is ready waits for it.
    awaited.thread_block()?;
    // An ignored SIGCHLD would lose us its status.
    signal_hook::flag::register(libc::SIGCHLD, std::sync::Arc::default())?;
    let mut tracer = Command::new("/proc/self/exe");
    let mut tracer = tracer.arg0("jitsan").arg("__attach").arg(Pid::this().to_string()).args(arguments).spawn()?;
    loop {
        if awaited.wait()? != Signal::SIGCHLD {
            kill(Pid::from_raw(tracer.id().cast_signed()), Signal::SIGTERM)?;
        } else if let Some(status) = tracer.try_wait()? {
            return Ok(status.signal().map_or(status.code().unwrap_or(0) as u8, |signal| exit::SIGNAL + signal as u8));
        }
    }
}

/// Has this process, which is the tracer, get SIGTERM when `proxy` dies, and no signal that is sent to its group.
pub fn depend_on(proxy: Pid) -> io::Result<()> {
    setsid()?;
    // `pkill -9 jitsan` and `killall -9 jitsan` go by this name, and so spare the tracer.
    prctl::set_name(c"jit-tracer")?;
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() == proxy { Ok(()) } else { Err(io::Error::other("the jitsan that started this one is gone")) }
}
