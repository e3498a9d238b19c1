//! Runs a program under ptrace, and lets each [`Protocol`] turn what the program does into events.
//!
//! One thread does all of it. It stops a thread of the program only at a breakpoint or a watchpoint that this thread
//! ran into by itself, and never stops the others. It follows the dynamic linker, filters frees, and holds threads
//! to prove races, for all protocols alike.

mod breakpoints;
mod clock;
mod error;
mod exit;
mod filters;
mod harness;
mod loader;
mod program;
mod protocol;
mod ptrace;
mod races;
mod session;
mod space;
mod tracer;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use nix::unistd::Pid;

pub use self::breakpoints::Call;
pub use self::error::Error;
pub use self::exit::{Departure, LastLook, is_crash};
pub use self::exit::{Reachability, ReachabilitySearch};
pub use self::filters::{Freed, Opening, WATCHED_PATHS};
pub use self::loader::LoadedModule;
use self::program::arrival;
pub use self::protocol::{Arrival, Closing, Context, Fork, NewProtocols, Protocol, Stopped};
pub use self::ptrace::syscalls::endless_wait;
use self::ptrace::{launch, sys};
pub use self::races::{Contender, TrapKind};
pub use self::session::{Observer, Session};
pub use self::space::Space;
use self::tracer::relay;
use crate::detector::symbolize::Binaries;
use crate::detector::trace::{Manner, Run};

/// How to watch.
#[derive(Clone, Debug)]
pub struct Options {
    /// Kill the program after this long, or detach from it if it was attached to.
    pub timeout: Option<Duration>,
    /// How long threads may be held in all, on top of a tenth of the run. Zero turns race hunting off.
    pub race_budget: Duration,
    pub watchpoints: bool,
    /// Go on until every process has ended, instead of letting the rest go when the first does.
    pub wait_for_children: bool,
    /// The program is one run of tests. SIGTERM then ends it as the timeout does, whatever outlives it is killed, and
    /// entries that have lost their code are looked for.
    pub runs_tests: bool,
}

/// Runs `command` to its end. The files that its stacks refer to are left open in `binaries`.
///
/// While it runs, this takes over the calling process's children and signals, so it must be the only thread.
pub fn watch(
    command: &[OsString],
    options: &Options,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    let signals = sys::Signals::take_over(relay::signals()).map_err(Error::while_trying_to("block signals"))?;
    let child = launch::launch(command, &signals)?;
    let mut session = Session::new(binaries, observer, Manner::Started);
    session.runs_tests = options.runs_tests;
    let run = tracer::Tracer::of_child(child.pid, options, protocols, session).run(&signals)?;
    match child.exec_error() {
        Some(cause) => Err(Error::Exec { program: command[0].clone(), cause }),
        None => Ok(run),
    }
}

/// The signals at which [`attach`] detaches.
pub const DETACH_SIGNALS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// As [`watch`], for a process that is already running. That process goes on afterwards.
pub fn attach(
    process: Pid,
    options: &Options,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    let signals =
        sys::Signals::take_over(DETACH_SIGNALS.into_iter()).map_err(Error::while_trying_to("block signals"))?;
    sys::allow_many_files();
    let mut session = Session::new(binaries, observer, Manner::Attached);
    let visit = arrival::at_process(process, false, protocols, &mut session)?;
    tracer::Tracer::of_visit(visit, options, protocols, session).run(&signals)
}

/// What [`inspect`] reads.
#[derive(Clone, Copy)]
pub enum Snapshot<'a> {
    Process(Pid),
    Core(&'a Path),
}

/// Has the protocols read a process once. A living one is stopped meanwhile, and nothing in it is changed.
pub fn inspect(
    snapshot: Snapshot<'_>,
    protocols: NewProtocols,
    binaries: &mut Binaries,
    observer: &mut dyn Observer,
) -> Result<Run, Error> {
    let mut session = Session::new(binaries, observer, Manner::Inspected);
    match snapshot {
        Snapshot::Core(path) => arrival::at_core(path, protocols, &mut session)?,
        Snapshot::Process(process) => {
            let arrival::Visit { frozen, mut program, .. } =
                arrival::at_process(process, true, protocols, &mut session)?;
            drop(frozen);
            program.close(Closing::Abandoned, &mut session);
        }
    }
    Ok(session.run)
}
