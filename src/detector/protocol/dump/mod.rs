//! Jitdumps: the files `jit-PID.dump`, from which `perf inject --jit` makes an ELF file for each piece of code.
//!
//! perf learns of one from its executable mapping. Writes to a process's own dump do not stop it: the file is read when
//! it is about to lose records, and at the end.

mod discovery;
mod file;
mod pending_records;
mod probes;
pub mod reader;

use std::collections::HashSet;
use std::ffi::c_int;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use nix::unistd::Pid;

use self::discovery::{Candidate, full_path};
use self::file::{AllDumps, Dump, Ending, Identity, KnownThreads};
use self::probes::Probes;
use super::open_files::{OpenFile, Writers};
use super::samples::Pieces;
use crate::detector::target::path_of;
use crate::detector::trace::{DumpObservation, Manner};
use crate::detector::watch::{
    Arrival, Closing, Context, Descriptors, FileUse, Fork, LastLook, LoadedModule, Opening, Protocol, Sample, Session,
    Stopped, monotonic,
};

/// How the paths end that are opened under a protocol's eyes. A dump with another name is known by its mapping.
const PATH_END: &str = "dump\0";

#[derive(Default)]
pub(super) struct Jitdumps {
    since: u64,
    candidates: Vec<Candidate>,
    dumps: Vec<Dump>,
    /// The JIT memory with a dump's name that has been looked into.
    seen_mappings: HashSet<PathBuf>,
    pieces: Pieces,
    probes: Probes,
    writers: Writers,
    /// Its own dumps that it has opened again, so that one descriptor's position may fall behind the end.
    reopened: HashSet<u64>,
    /// The dumps of other processes that it has been seen to write to.
    reported: HashSet<u64>,
    ending: Ending,
}

impl Jitdumps {
    pub fn new() -> Self {
        Self { since: monotonic(), ..Self::default() }
    }

    fn may_write(&self) -> bool {
        !self.dumps.is_empty() || self.writers.mask() != 0 || !self.reported.is_empty()
    }

    fn matters(&self, file: &OpenFile, process: Pid, all: &AllDumps) -> bool {
        all.find(&file.path, || file.metadata()).is_some_and(|dump| {
            match dump.process == process.as_raw().cast_unsigned() {
                true => self.reopened.contains(&dump.id) && file.position().is_some(),
                false => !self.reported.contains(&dump.id),
            }
        })
    }

    fn find_writers(&mut self, context: &mut Context<'_, '_>) {
        let (process, all) = (context.space.process, &*context.session.shared::<AllDumps>());
        if !all.0.is_empty() {
            self.writers = Writers::of(process, |file| self.matters(file, process, all));
        }
    }

    /// A thread is about to write to a dump, or to truncate it. What it holds from `lost_from` on will be gone.
    fn changing(&mut self, known: Identity, lost_from: Option<u64>, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if known.process != context.space.process.as_raw().cast_unsigned() {
            self.reported.insert(known.id);
            self.parting(stop, context);
            return known.emit(DumpObservation::Foreign { site: stop.site(context.space) }, context.session);
        }
        let Some(lost_from) = lost_from else { return };
        let site = Some(stop.site(context.space));
        match self.dumps.iter_mut().find(|dump| dump.identity.id == known.id) {
            Some(dump) => {
                dump.catch_up(&mut self.probes, context.session);
                dump.truncate(lost_from, site, context.session);
            }
            // The process has written it before an `exec`.
            None => known.emit(DumpObservation::Truncated { site }, context.session),
        }
    }
}

impl Protocol for Jitdumps {
    fn path_mark(&self) -> Option<&'static str> {
        Some(PATH_END)
    }

    fn descriptors(&self) -> Descriptors {
        let (written, has_dump) = (self.writers.mask(), !self.dumps.is_empty());
        Descriptors { written, truncated: if has_dump { u64::MAX } else { written } }
    }

    fn loaded(&mut self, module: &Rc<LoadedModule>, context: &mut Context<'_, '_>) -> io::Result<()> {
        if module.is_executable {
            self.find_writers(context);
        }
        Ok(())
    }

    fn arrived(&mut self, _: &Arrival<'_>, context: &mut Context<'_, '_>) {
        self.since = 0;
        self.examine_mappings(context);
        if context.session.run.manner == Manner::Inspected {
            self.dumps.iter_mut().for_each(|dump| dump.catch_up(&mut self.probes, context.session));
        }
    }

    fn sampled(&mut self, sample: Sample, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if sample.is_in_jit_code && self.pieces.is_new(stop) {
            self.look_around(true, context);
            if !self.dumps.is_empty() {
                self.probes.add(stop.registers.pc(), monotonic(), &*context.space.target);
            }
        }
    }

    fn opening(&mut self, opening: &Opening, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let is_for_reading = opening.flags.is_some_and(|flags| flags & libc::O_ACCMODE == libc::O_RDONLY);
        let Some(path) = full_path(opening, stop, context).filter(|_| !is_for_reading) else { return };
        self.examine_candidates(context);
        let file = context.space.target.open_named(stop.thread.tid, &path).ok();
        let all = context.session.shared::<AllDumps>();
        let known = file.and_then(|file| all.find(&path_of(&file).ok()?, || file.metadata().ok()));
        let site = Some(stop.site(context.space));
        let Some(flags): Option<c_int> = opening.flags else {
            if let Some(dump) = self.dumps.iter_mut().find(|dump| known.is_some_and(|it| it.id == dump.identity.id)) {
                dump.catch_up(&mut self.probes, context.session);
                dump.suspect = site;
            }
            return;
        };
        if let Some(known) = known {
            self.reopened.insert(known.id);
            self.writers.await_opening(stop.thread.tid);
            if flags & libc::O_TRUNC != 0 {
                self.changing(known, Some(0), stop, context);
            }
        }
        self.propose(Candidate { path, site, is_mapped: false });
    }

    fn using(&mut self, how: FileUse, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let (thread, process) = (stop.thread.tid, context.space.process);
        let (file, lost_from) = match how {
            FileUse::MapAsCode(descriptor) => {
                return OpenFile::of(thread, descriptor).iter().for_each(|file| self.mapping(file, stop, context));
            }
            FileUse::Truncate(descriptor, length) => (OpenFile::of(thread, descriptor), Some(length)),
            FileUse::Write { descriptor, has_offset, .. } => {
                let (mut writers, all) = (std::mem::take(&mut self.writers), &*context.session.shared::<AllDumps>());
                let file = writers.used(thread, descriptor, |file| self.matters(file, process, all));
                self.writers = writers;
                let lost_from = file.as_ref().filter(|_| !has_offset).and_then(OpenFile::overwritten_from);
                (file, lost_from)
            }
        };
        if let Some(known) =
            file.and_then(|file| context.session.shared::<AllDumps>().find(&file.path, || file.metadata()))
        {
            self.changing(known, lost_from, stop, context);
            // Once is enough, and each time costs a reading of the whole file.
            if lost_from.is_some() {
                self.reopened.remove(&known.id);
            }
        }
    }

    fn parting(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if self.may_write() {
            context.session.shared::<KnownThreads>().add(stop.thread.tid, stop.thread.process);
        }
    }

    fn wants_last_look(&self) -> bool {
        !self.dumps.is_empty() || !self.candidates.is_empty()
    }

    fn last_look(&mut self, look: &LastLook<'_>, context: &mut Context<'_, '_>) {
        self.ending = match look.has_running_threads || !look.departures.is_empty() {
            _ if look.by_signal || look.is_detaching => Ending::Open,
            true => Ending::AmongThreads,
            false => Ending::Alone,
        };
        self.look_around(false, context);
        if self.may_write() {
            context.session.shared::<KnownThreads>().add_all_of(context.space.process);
        }
        for dump in &mut self.dumps {
            dump.catch_up(&mut self.probes, context.session);
            dump.compare_with_memory(context);
        }
    }

    fn before_fork(&mut self, context: &mut Context<'_, '_>) {
        self.examine_candidates(context);
        self.dumps.iter().for_each(|dump| dump.announce(context.session));
    }

    fn fork(&mut self, fork: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        let mut copy = Self::new();
        if self.may_write() {
            fork.forker.iter().for_each(|forker| self.parting(forker, child));
            copy.find_writers(child);
        }
        Box::new(copy)
    }

    fn close(mut self: Box<Self>, _: Closing, session: &mut Session<'_>) {
        self.dumps.iter_mut().for_each(|dump| dump.catch_up(&mut self.probes, session));
        for dump in self.dumps.drain(..) {
            dump.close(self.ending, &mut self.probes, session);
        }
    }
}
