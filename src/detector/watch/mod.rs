//! Runs a program under ptrace, and lets each [`Protocol`] turn what the program does into events.
//!
//! One thread does all of it. It stops a thread of the program only at a breakpoint or a watchpoint that this thread
//! ran into by itself, and never stops the others. It follows the dynamic linker, filters frees, and holds threads
//! to prove races, for all protocols alike.

mod breakpoints;
mod call;
mod departure;
mod errand;
mod frees;
mod holds;
mod launch;
mod loader;
mod loading;
mod module;
mod outlook;
mod program;
mod protocol;
mod races;
mod relay;
mod restart;
mod runtime;
mod session;
mod space;
mod stops;
mod sys;
mod syscalls;
mod thread;
mod tracer;
mod traps;

use std::ffi::OsString;
use std::io;
use std::time::Duration;

pub use self::call::Call;
pub use self::departure::{Departure, LastLook, is_crash};
pub use self::frees::{Freed, Opening, WATCHED_PATHS};
pub use self::module::LoadedModule;
pub use self::outlook::{Lookout, Outlook};
pub use self::protocol::{Closing, Context, Fork, NewProtocols, Protocol, Stopped};
pub use self::races::{Contender, TrapKind};
pub use self::session::{Observer, Session};
pub use self::space::Space;
pub use self::syscalls::endless_wait;
use crate::detector::symbolize::Binaries;
use crate::detector::trace::Run;

/// How to watch.
#[derive(Clone, Debug)]
pub struct Options {
    /// Kill the program after this long.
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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {cause}", program.display())]
    Exec { program: OsString, cause: io::Error },
    #[error("ptrace was refused: {cause}\n{remedy}")]
    Refused { cause: io::Error, remedy: String },
    #[error("cannot {doing}: {cause}")]
    System { doing: &'static str, cause: io::Error },
}

impl Error {
    fn while_trying_to<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { doing, cause: cause.into() }
    }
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
    let session = Session::new(binaries, observer, options.runs_tests);
    let run = tracer::Tracer::new(child.pid, options, protocols, session).run(&signals)?;
    match child.exec_error() {
        Some(cause) => Err(Error::Exec { program: command[0].clone(), cause }),
        None => Ok(run),
    }
}
