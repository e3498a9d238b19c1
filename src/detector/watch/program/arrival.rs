//! Comes to a process that jitsan did not start, or to its core, and has the protocols read what is there.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::unistd::Pid;
use procfs::process::Process;

use super::Program;
use crate::detector::target::{CoreFile, LiveProcess, Target};
use crate::detector::watch::Error;
use crate::detector::watch::exit::{Departure, Manner};
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::loader;
use crate::detector::watch::protocol::{Arrival, Closing, NewProtocols, Stopped};
use crate::detector::watch::ptrace::ThreadId;
use crate::detector::watch::ptrace::freeze::{self, Frozen};
use crate::detector::watch::session::Session;
use crate::detector::watch::space::Space;

/// While the dynamic linker is at work, the process runs on for this long, this many times at most.
const LOADER_WAIT: Duration = Duration::from_millis(10);
const LOADER_WAITS: u32 = 50;

/// A process whose threads are all stopped, and whose protocols have read it.
pub struct Visit {
    pub frozen: Frozen,
    pub threads: Vec<ThreadId>,
    pub program: Program,
}

impl Visit {
    pub fn new(frozen: Frozen, mut program: Program) -> Self {
        let threads = numbered(program.space.process, frozen.threads());
        program.space.threads = threads.len();
        Self { frozen, threads, program }
    }
}

/// `id` may be that of any of the process's threads. Traps are planted unless the visit `is_read_only`.
pub fn at_process(
    id: Pid,
    is_read_only: bool,
    protocols: NewProtocols,
    session: &mut Session<'_>,
) -> Result<Visit, Error> {
    let status = Process::new(id.as_raw()).and_then(|it| it.status()).map_err(|_| Error::NoProcess(id))?;
    let process = Pid::from_raw(status.tgid);
    let read = |thread: Pid, is_read_only: bool, session: &mut Session<'_>| {
        let target = LiveProcess::new(thread);
        let lineage = Lineage::ours().after_exec(thread, &target);
        let space = Space::new(process, Box::new(target), lineage, is_read_only);
        let space = space.journalled_in(session.journal.as_ref().filter(|_| !is_read_only));
        Program::new(space, thread, protocols(process), session)
    };
    // Searching the files takes long, and may need a server. It is done while the process still runs.
    let run = session.run.clone();
    let rehearsal = read(*freeze::living_threads(process).first().ok_or(Error::NoProcess(id))?, true, session);
    session.run = run;

    let mut frozen = Frozen::new(process)?;
    for _ in 0..LOADER_WAITS {
        if !rehearsal.r_debug.is_some_and(|r_debug| loader::is_at_work(&*rehearsal.space.target, r_debug)) {
            break;
        }
        frozen.pause(LOADER_WAIT)?;
    }
    let program = read(frozen.threads()[0], is_read_only, session);
    let mut visit = Visit::new(frozen, program);
    arrive(&mut visit.program, &visit.threads, None, session);
    Ok(visit)
}

pub fn at_core(path: &Path, protocols: NewProtocols, session: &mut Session<'_>) -> Result<(), Error> {
    let open = || match path.metadata()?.is_file() {
        true => CoreFile::open(File::open(path)?, path.parent().unwrap_or(path)),
        false => Err(io::Error::other("it is not a regular file")),
    };
    let core = open().map_err(|cause| Error::Core { path: path.to_owned(), cause })?;
    let (process, signal) = (core.process(), core.threads()[0].signal);
    let threads = numbered(process, core.threads().iter().map(|thread| thread.tid).collect());
    session.run.incomplete.clone_from(&core.cut);
    let space = Space::new(process, Box::new(core), Lineage::default(), true);
    let mut program = Program::new(space, threads[0].tid, protocols(process), session);
    arrive(&mut program, &threads, signal, session);
    program.close(Closing::Abandoned, session);
    Ok(())
}

fn numbered(process: Pid, threads: Vec<Pid>) -> Vec<ThreadId> {
    threads.into_iter().zip(1..).map(|(tid, number)| ThreadId { tid, process, number }).collect()
}

/// `signal` is the one that the first thread has taken.
fn arrive(program: &mut Program, threads: &[ThreadId], signal: Option<c_int>, session: &mut Session<'_>) {
    let target: &dyn Target = &*program.space.target;
    session.observer.arrived(&target.command(threads[0].tid));
    let registers = Vec::from_iter(threads.iter().filter_map(|&thread| Some((thread, target.registers(thread.tid)?))));
    let depart = |&(ThreadId { number, .. }, registers): &_| {
        Departure::new(number, Manner::Killed, Some(registers), signal.filter(|_| number == 1))
    };
    let departures = Vec::from_iter(registers.iter().filter_map(depart));
    let stops = registers.iter().map(|(thread, registers)| Stopped { thread: *thread, registers, races: None });
    let arrival = Arrival { threads: &Vec::from_iter(stops), departures: &departures };
    (program.space.threads, program.has_unlisted_modules) = (threads.len(), true);
    program.space.look_at_mappings_of(threads[0].tid);
    program.tell_all(session, |protocol, context| protocol.arrived(&arrival, context));
}
