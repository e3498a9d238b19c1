//! One jitdump of one process. jitsan holds the file open, and never changes it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::mem::take;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;

use super::probes::Probes;
use super::reader::{MAGICS, RECORD_LIMIT, Reader};
use crate::detector::protocol::description::NamedRanges;
use crate::detector::protocol::samples::AnyProfile;
use crate::detector::target::path_of;
use crate::detector::trace::{BlindSpot, Clock, DumpEvent, DumpFlaw, DumpObservation, Event, Load, Site};
use crate::detector::watch::{Context, Session, monotonic};

/// An event holds no more loads than this.
const LOADS_PER_EVENT: usize = 4096;

/// A dump that has not changed for this long has no thread in the middle of a record.
const QUIET: Duration = Duration::from_millis(50);

const BUFFER: usize = 256 << 10;

/// The process id in a path that has the form which perf looks for.
pub fn id_in(path: &Path) -> Option<u32> {
    let digits = path.file_name()?.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump")?;
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// `None` if the file is still too short to tell.
pub fn has_magic(file: &File) -> Option<bool> {
    let mut start = [0; 4];
    file.read_exact_at(&mut start, 0).ok().map(|()| MAGICS.contains(&&start))
}

/// The processes of the threads whose ids may be in a dump.
#[derive(Default)]
pub struct KnownThreads(HashMap<u32, u32>);

impl KnownThreads {
    /// Adds the threads that a process has now.
    pub fn add_all_of(&mut self, process: Pid) {
        let tasks = procfs::process::Process::new(process.as_raw()).and_then(|process| process.tasks());
        tasks.into_iter().flatten().flatten().for_each(|task| self.add(Pid::from_raw(task.tid), process));
    }

    pub fn add(&mut self, thread: Pid, process: Pid) {
        self.0.insert(thread.as_raw().cast_unsigned(), process.as_raw().cast_unsigned());
    }
}

/// How the process has ended, as far as that bears on the end of its dump.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    /// It was killed, or lives on, so its buffer may hold more.
    #[default]
    Open,
    /// It has exited while other threads ran, which may have been writing.
    AmongThreads,
    Alone,
}

/// What all the processes of a run know of a dump.
#[derive(Clone, Copy)]
pub struct Identity {
    pub id: u64,
    pub inode: (u64, u64),
    pub process: u32,
    /// When that process began, by the clock of jitdumps.
    pub since: u64,
}

pub fn inode(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl Identity {
    pub fn emit(&self, what: DumpObservation, session: &mut Session<'_>) {
        session.shared::<AnyProfile>().0 = true;
        session.emit(Event::Dump(DumpEvent { dump: self.id, what }));
    }

    fn emit_read(&self, loads: Vec<Load>, records: u64, is_counter: bool, session: &mut Session<'_>) {
        let clock = Clock { is_counter, lifetime: self.since..monotonic() };
        self.emit(DumpObservation::Read { records, loads, clock }, session);
    }
}

/// The dumps of the whole run, by their paths.
#[derive(Default)]
pub struct AllDumps(pub HashMap<PathBuf, Identity>);

impl AllDumps {
    pub fn find(&self, path: &Path, file: impl FnOnce() -> Option<Metadata>) -> Option<Identity> {
        self.0.get(path).copied().filter(|known| file().is_some_and(|file| inode(&file) == known.inode))
    }
}

pub struct Dump {
    pub identity: Identity,
    pub path: PathBuf,
    file: File,
    /// The id that its process has in its own namespace.
    own_id: u32,
    pub is_mapped: bool,
    /// The mappings have been looked at while it was in use.
    pub was_looked_for: bool,
    /// The latest call that may have shortened it.
    pub suspect: Option<Site>,
    reader: Reader,
    has_loads: bool,
    ranges: NamedRanges,
}

impl Dump {
    pub fn new(identity: Identity, path: PathBuf, file: File, own_id: u32) -> Self {
        let (reader, ranges) = Default::default();
        Self {
            identity,
            path,
            file,
            own_id,
            is_mapped: false,
            was_looked_for: false,
            suspect: None,
            reader,
            has_loads: false,
            ranges,
        }
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// Any other file merely has such a name, or is a copy of another process's dump.
    fn is_meant_for_perf(&self) -> bool {
        const PID_OFFSET: u64 = 20;
        let says_own = || {
            let mut said = [0; 4];
            self.file.read_exact_at(&mut said, PID_OFFSET).is_ok() && u32::from_ne_bytes(said) == self.own_id
        };
        self.is_mapped
            || (has_magic(&self.file) == Some(true) && (id_in(&self.path) == Some(self.own_id) || says_own()))
    }

    /// Says that perf will read it, which the checker otherwise hears of only with its records.
    pub fn announce(&self, session: &mut Session<'_>) {
        if self.is_meant_for_perf() {
            self.identity.emit_read(Vec::new(), 0, false, session);
        }
    }

    /// Reads the records that have been added.
    pub fn catch_up(&mut self, probes: &mut Probes, session: &mut Session<'_>) {
        let length = self.length();
        if length < self.reader.offset {
            let site = self.suspect.take();
            self.truncate(0, site, session);
        }
        if !self.is_meant_for_perf() {
            return;
        }
        let Self { identity, reader, ranges, .. } = self;
        let (mut loads, mut file) = (Vec::new(), &self.file);
        let outcome = file.seek(SeekFrom::Start(reader.offset)).and_then(|start| {
            let input = BufReader::with_capacity(BUFFER, file.take(length - start));
            reader.read(input, length, |mut load, code, is_counter| {
                // In a namespace, perf gives every load to the process that has mapped the file.
                if self.own_id != identity.process {
                    load.process = identity.process;
                } else if let Some(&process) = session.shared::<KnownThreads>().0.get(&load.tid) {
                    load.process = process;
                }
                if load.process == identity.process && load.name.is_some() {
                    ranges.add(load.code.clone());
                    probes.compare(&load, code);
                }
                self.has_loads = true;
                loads.push(load);
                if loads.len() == LOADS_PER_EVENT {
                    identity.emit_read(take(&mut loads), 0, is_counter, session);
                }
            })
        });
        identity.emit_read(loads, take(&mut reader.records), reader.is_counter, session);
        for (flaw, count) in take(&mut reader.flaws) {
            identity.emit(DumpObservation::Flawed { flaw, count }, session);
        }
        let why = outcome.as_ref().map_or_else(
            |why| format!("it could not be read: {why}"),
            |()| format!("they are records of over {} MiB", RECORD_LIMIT >> 20),
        );
        session.run.unchecked.within(&self.path.display()).add_because(
            BlindSpot::DumpParts,
            take(&mut reader.oversized) + u64::from(outcome.is_err()),
            &why,
        );
    }

    /// Everything from `length` on is about to be lost.
    pub fn truncate(&mut self, length: u64, site: Option<Site>, session: &mut Session<'_>) {
        if length < self.reader.offset || length == 0 {
            (self.reader, self.ranges) = Default::default();
            self.identity.emit(DumpObservation::Truncated { site }, session);
        }
    }

    pub fn compare_with_memory(&self, context: &mut Context<'_, '_>) {
        if let Some(mut placements) = self.ranges.compare(context.space) {
            // perf maps a load over whatever was there, a file too.
            placements.files.clear();
            self.identity.emit(DumpObservation::Placed(placements), context.session);
        }
    }

    /// Call it after the last reading.
    pub fn close(self, ending: Ending, probes: &mut Probes, session: &mut Session<'_>) {
        let age = self.file.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_whole = ending == Ending::Alone || (ending == Ending::AmongThreads && age > Some(QUIET));
        let (mut flaws, path) = (Vec::new(), self.path.display());
        let mut unchecked = session.run.unchecked.within(&path);
        match self.reader.flaw_at_end(self.length()).filter(|_| self.is_meant_for_perf()) {
            // No thread is cut short in the middle of so long a record.
            Some(flaw @ DumpFlaw::CutShort { left, .. }) if left > BUFFER as u64 => flaws.push(flaw),
            Some(_) if !is_whole => unchecked.add(BlindSpot::DumpEnd, 1),
            flaw => flaws.extend(flaw),
        }
        if self.has_loads && id_in(&self.path) != Some(self.own_id) {
            flaws.push(DumpFlaw::Misnamed { expected: format!("jit-{}.dump", self.own_id) });
        }
        match self.has_loads && !self.is_mapped {
            true if self.was_looked_for => flaws.push(DumpFlaw::NeverMapped),
            is_unknown => unchecked.add(BlindSpot::DumpMapping, u64::from(is_unknown)),
        }
        let is_unlinked = self.file.metadata().is_ok_and(|file| file.nlink() == 0);
        if self.is_mapped && (is_unlinked || path_of(&self.file).is_ok_and(|path| path != self.path)) {
            self.identity.emit(DumpObservation::Removed, session);
        }
        for flaw in flaws.into_iter().chain(probes.take_flaw()) {
            self.identity.emit(DumpObservation::Flawed { flaw, count: 1 }, session);
        }
        self.identity.emit(DumpObservation::Closed, session);
    }
}
