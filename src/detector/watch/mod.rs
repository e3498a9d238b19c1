//! Runs a program under ptrace, and lets each [`Protocol`] turn what the program does into events.
//!
//! One thread does all of it. It stops a thread of the program at a trap that this thread ran into by itself, and
//! leaves the others running. It follows the dynamic linker, filters frees, holds threads to prove races and
//! samples them, for all protocols alike.

mod breakpoints;
mod clock;
mod error;
mod exit;
mod filters;
mod harness;
mod loader;
mod memory_map;
mod options;
mod program;
mod protocol;
mod ptrace;
mod races;
mod sampling;
mod session;
mod space;
mod supervisor;
mod tracer;

use std::ffi::OsString;
use std::path::Path;

use nix::unistd::Pid;

pub use self::breakpoints::Call;
pub use self::clock::monotonic;
pub use self::error::Error;
pub use self::exit::{Departure, LastLook, Reachability, ReachabilitySearch, is_crash};
pub use self::filters::{Descriptors, FileUse, Freed, Opening};
pub use self::loader::LoadedModule;
pub use self::options::{Options, Skips};
use self::program::arrival;
pub use self::protocol::{Arrival, Closing, Context, Fork, NewProtocols, Protocol, Sample, Stopped};
pub use self::ptrace::syscalls::endless_wait;
use self::ptrace::{launch, sys};
pub use self::races::{Contender, TrapKind};
pub use self::sampling::SampleRate;
pub use self::session::{NoObserver, Observer, Session};
pub use self::space::Space;
pub use self::supervisor::{Host, Side, split};
use self::tracer::Tracer;
pub use crate::detector::arch::Watch;
use crate::detector::symbolize::Binaries;
use crate::detector::trace::{Manner, Run};

/// Runs `command` to its end. The files that its stacks refer to are left open in `binaries`.
pub fn watch(
    host: &mut Host,
    command: &[OsString],
    options: &Options,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    let child = launch::launch(command, &host.signals)?;
    let mut session = Session::new(binaries, observer, Manner::Started);
    session.runs_tests = options.runs_tests;
    let mut tracer = Tracer::new(options, protocols, session, host.link);
    tracer.follow_child(child.pid);
    let run = host.run(tracer)?;
    match child.exec_error() {
        Some(cause) => Err(Error::Exec { program: command[0].clone(), cause }),
        None => Ok(run),
    }
}

/// As [`watch`], for a process that is already running. That process goes on afterwards.
pub fn attach(
    host: &mut Host,
    process: Pid,
    options: &Options,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    sys::allow_many_files();
    let mut session = Session::new(binaries, observer, Manner::Attached);
    session.journal.clone_from(&host.journal);
    let visit = arrival::at_process(process, false, protocols, &mut session)?;
    let mut tracer = Tracer::new(options, protocols, session, host.link);
    tracer.follow_visit(visit);
    host.run(tracer)
}

/// Has the protocols read a process once. It is stopped meanwhile, and nothing in it is changed.
pub fn inspect_process(
    host: &mut Host,
    process: Pid,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    let (mut session, options) = (Session::new(binaries, observer, Manner::Inspected), Options::default());
    let mut visit = arrival::at_process(process, true, protocols, &mut session)?;
    visit.program.close(Closing::Abandoned, &mut session);
    let mut tracer = Tracer::new(&options, protocols, session, host.link);
    tracer.follow_visit(visit);
    host.run(tracer)
}

/// The same for a core file.
pub fn inspect_core(
    path: &Path,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    let mut session = Session::new(binaries, observer, Manner::Inspected);
    arrival::at_core(path, protocols, &mut session)?;
    Ok(session.run)
}
