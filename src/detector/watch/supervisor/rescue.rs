//! Takes out the traps that a killed tracer has left. A thread that runs into one before we have stopped it dies.

use crate::detector::symbolize::Binaries;
use crate::detector::target::LiveProcess;
use crate::detector::trace::Manner;
use crate::detector::watch::breakpoints::Journal;
use crate::detector::watch::error::Error;
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::options::Options;
use crate::detector::watch::program::Program;
use crate::detector::watch::program::arrival::Visit;
use crate::detector::watch::ptrace::freeze::Frozen;
use crate::detector::watch::ptrace::signals::Signals;
use crate::detector::watch::session::{NoObserver, Session};
use crate::detector::watch::space::Space;
use crate::detector::watch::tracer::Tracer;

/// It says whether there were any.
pub fn take_traps_out(journal: &Journal, signals: &Signals) -> Result<bool, Error> {
    let processes = journal.read().map_err(Error::while_trying_to("read where the breakpoints are"))?;
    // Writing is quicker than stopping. It does not reach the watchpoints, and some kernels allow it only to a tracer.
    for (process, breakpoints) in &processes {
        breakpoints.clone().retire(&LiveProcess::new(*process), |_, _| true);
    }
    let had_traps = !processes.is_empty();
    let (mut binaries, mut observer, options) = (Binaries::default(), NoObserver, Options::default());
    for (process, breakpoints) in processes {
        let frozen = match Frozen::new(process) {
            Err(Error::NoProcess(_)) => continue,
            frozen => frozen?,
        };
        let thread = frozen.threads()[0];
        let mut space = Space::new(process, Box::new(LiveProcess::new(thread)), Lineage::default(), true);
        space.breakpoints = breakpoints;
        let session = Session::new(&mut binaries, &mut observer, Manner::Inspected);
        let mut tracer = Tracer::new(&options, |_| Vec::new(), session, None);
        tracer.follow_visit(Visit::new(frozen, Program::with(space, Vec::new())));
        tracer.see_off(None, signals)?;
    }
    Ok(had_traps)
}
