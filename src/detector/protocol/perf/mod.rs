//! Perf maps: the lines that a JIT appends to `/tmp/perf-PID.map`.
//!
//! Few writes to a process's own map stop it. The map is read at samples, when it is about to lose lines, and at the end.

mod chains;
mod map_file;
mod rewrites;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use nix::unistd::Pid;

use self::chains::Chains;
pub use self::map_file::PATH_PREFIX;
use self::map_file::{Changes, Extent, MAP_LIMIT, MapFile};
use self::rewrites::Rewrites;
use super::description::NamedRanges;
use super::open_files::{OpenFile, Writers};
use super::samples::AnyProfile;
use crate::detector::trace::{Address, BlindSpot, Event, Manner, PerfEvent, PerfObservation, Site};
use crate::detector::watch::{
    Arrival, Closing, Context, Descriptors, FileUse, Fork, LastLook, LoadedModule, Opening, Protocol, Sample, Session,
    Stopped,
};

/// This many of the first writes to a process's own map stop it, for a look at code that may not run long enough for a sample.
const EARLY_WRITES: u32 = 64;

/// An event holds no more lines than this.
const LINES_PER_EVENT: usize = 10_000;

/// A line has its two numbers within this many bytes.
const LINE_START: usize = 48;

/// So much is remembered of the instruction at a sample.
const SAMPLED_BYTES: u64 = 2;

/// The maps that their own processes have opened in this run.
#[derive(Default)]
struct OpenedMaps(HashSet<u32>);

/// Which writes stop a process.
struct Interest {
    own: u32,
    early_writes: u32,
    /// Its own map has been opened more than once, so one descriptor's place may fall behind the end.
    is_reopened: bool,
    is_overwritten: bool,
    /// The maps of other processes that it has been seen to write to.
    foreign: BTreeSet<u32>,
}

impl Interest {
    fn includes(&self, file: &OpenFile) -> bool {
        match map_of(file) {
            Some(map) if map != self.own => !self.foreign.contains(&map),
            Some(_) if self.is_overwritten => false,
            Some(_) => self.early_writes > 0 || (self.is_reopened && file.position().is_some()),
            None => false,
        }
    }
}

fn map_of(file: &OpenFile) -> Option<u32> {
    map_file::id_in(file.path.as_os_str().as_encoded_bytes())
}

pub(super) struct PerfMaps {
    own: MapFile,
    is_opened: bool,
    has_events: bool,
    ranges: NamedRanges,
    chains: Chains,
    rewrites: Rewrites,
    /// The latest call that may have cost the map its lines.
    suspect: Option<Site>,
    interest: Interest,
    writers: Writers,
}

impl PerfMaps {
    pub fn new(process: Pid) -> Self {
        let own = process.as_raw().cast_unsigned();
        let foreign = BTreeSet::new();
        Self {
            own: MapFile::new(own),
            is_opened: false,
            has_events: false,
            ranges: NamedRanges::default(),
            chains: Chains::default(),
            rewrites: Rewrites::default(),
            suspect: None,
            interest: Interest { own, early_writes: EARLY_WRITES, is_reopened: false, is_overwritten: false, foreign },
            writers: Writers::default(),
        }
    }

    fn emit(&mut self, what: PerfObservation, session: &mut Session<'_>) {
        (self.has_events, session.shared::<AnyProfile>().0) = (true, true);
        session.emit(Event::Perf(PerfEvent { map: self.own.map, what }));
    }

    /// It returns false if there is no map to read.
    fn catch_up(&mut self, extent: Extent, session: &mut Session<'_>) -> bool {
        self.own.read(extent).map(|changes| self.take(changes, session)).is_some()
    }

    /// Keeps the events in step with the code that runs. A map that is being written over has torn lines meanwhile.
    fn follow(&mut self, context: &mut Context<'_, '_>) {
        if let Some(changes) = (!self.interest.is_overwritten).then(|| self.own.read(Extent::News)).flatten() {
            self.take(changes, context.session);
        }
    }

    fn take(&mut self, Changes { is_replaced, lines, unparsed, is_over_limit }: Changes, session: &mut Session<'_>) {
        if is_replaced && self.has_events {
            let site = self.suspect.take();
            self.replace(site, session);
        }
        lines.iter().for_each(|line| self.ranges.add(line.start.span(line.size)));
        lines.chunks(LINES_PER_EVENT).for_each(|lines| self.emit(PerfObservation::Lines(lines.into()), session));
        if let Some((count, example)) = unparsed {
            self.emit(PerfObservation::Unparsed { count, example }, session);
        }
        if is_over_limit {
            let why = format!("only the first {} MiB are read", MAP_LIMIT >> 20);
            session.run.unchecked.within(&self.own).add_because(BlindSpot::MapTooLarge, 1, &why);
        }
    }

    fn replace(&mut self, site: Option<Site>, session: &mut Session<'_>) {
        self.ranges = NamedRanges::default();
        self.emit(PerfObservation::Replaced { site }, session);
    }

    fn compare_with_memory(&mut self, context: &mut Context<'_, '_>) {
        if let Some(placements) = self.ranges.compare(context.space) {
            self.emit(PerfObservation::Placed(placements), context.session);
        }
        let rewritten = self.rewrites.find(&*context.space.target);
        if !rewritten.is_empty() && !context.space.target.is_gone() {
            self.emit(PerfObservation::Rewritten(rewritten), context.session);
        }
    }

    /// Reads the map before a call that may cost it its lines.
    fn before_loss(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        self.catch_up(Extent::All, context.session);
        self.suspect = Some(stop.site(context.space));
    }

    fn report_foreign(&mut self, map: u32, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let what = PerfObservation::Foreign { site: stop.site(context.space) };
        context.session.emit(Event::Perf(PerfEvent { map, what }));
        self.interest.foreign.insert(map);
    }

    /// perf cannot tell the lines that the process has written before an `exec` from those that it goes on to write.
    fn begin(&mut self, keeps_lines: bool, site: Option<Site>, session: &mut Session<'_>) {
        let has_had_map = !session.shared::<OpenedMaps>().0.insert(self.own.map);
        self.is_opened = true;
        if let Some(site) = site {
            self.emit(PerfObservation::Opened { site }, session);
        }
        if has_had_map && keeps_lines {
            self.own.start_again();
            self.catch_up(Extent::All, session);
            self.ranges = NamedRanges::default();
            self.emit(PerfObservation::Outdated, session);
        }
    }

    fn writing(
        &mut self,
        file: &OpenFile,
        bytes: Address,
        has_offset: bool,
        stop: &Stopped<'_>,
        context: &mut Context<'_, '_>,
    ) {
        match map_of(file) {
            Some(map) if map != self.own.map => self.report_foreign(map, stop, context),
            _ if !has_offset && file.overwritten_from().is_some() => {
                self.before_loss(stop, context);
                self.interest.is_overwritten = true;
            }
            _ => {
                self.interest.early_writes = self.interest.early_writes.saturating_sub(1);
                let (mut start, memory) = ([0; LINE_START], &*context.space.target);
                memory.read_some(bytes, &mut start);
                map_file::parse(&start).inspect(|line| self.rewrites.remember(&line.start.span(line.size), memory));
            }
        }
    }
}

/// Whether the thread has our `/tmp`, and the process id that we know it by.
fn shares_our_names(thread: Pid) -> bool {
    let identity = |path: String| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
    let is_shared = |part| {
        identity(format!("/proc/{thread}/{part}"))
            .is_some_and(|its| Some(its) == identity(format!("/proc/self/{part}")))
    };
    ["root/tmp", "ns/pid"].into_iter().all(is_shared)
}

impl Protocol for PerfMaps {
    fn path_mark(&self) -> Option<&'static str> {
        Some(PATH_PREFIX)
    }

    fn descriptors(&self) -> Descriptors {
        let written = self.writers.mask();
        Descriptors { written, truncated: if self.is_opened { u64::MAX } else { written } }
    }

    fn loaded(&mut self, module: &Rc<LoadedModule>, context: &mut Context<'_, '_>) -> io::Result<()> {
        let process = context.space.process;
        if module.is_executable && !context.session.shared::<OpenedMaps>().0.is_empty() {
            self.writers = Writers::of(process, |file| self.interest.includes(file));
            if self.writers.mask() != 0 && OpenFile::all(process).any(|file| map_of(&file) == Some(self.own.map)) {
                self.begin(true, None, context.session);
            }
        }
        Ok(())
    }

    /// A map that names none of the process's JIT memory has been left by another process with the same id.
    fn arrived(&mut self, _: &Arrival<'_>, context: &mut Context<'_, '_>) {
        let (mut whole, jit) = (MapFile::unread(self.own.map), &context.space.memory_map.jit);
        let Some(changes) = whole.read(Extent::All).filter(|it| it.lines.iter().any(|line| jit.contains(&line.start)))
        else {
            return;
        };
        (self.own, self.is_opened) = (whole, true);
        self.take(changes, context.session);
        if context.session.run.manner == Manner::Inspected {
            self.compare_with_memory(context);
        }
    }

    fn sampled(&mut self, sample: Sample, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if self.is_opened {
            self.chains.sampled(stop, context.space);
        }
        if self.is_opened && sample.is_in_jit_code {
            self.follow(context);
            self.rewrites.remember(&stop.registers.pc().span(SAMPLED_BYTES), &*context.space.target);
        }
    }

    fn wants_last_look(&self) -> bool {
        self.is_opened
    }

    fn last_look(&mut self, _: &LastLook<'_>, context: &mut Context<'_, '_>) {
        self.catch_up(Extent::All, context.session);
        self.compare_with_memory(context);
    }

    fn opening(&mut self, &Opening { path, flags, .. }: &Opening, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let Some(map) = map_file::id_in(&context.space.target.c_string(path)) else { return };
        let flags = match flags {
            Some(flags) if flags & libc::O_ACCMODE != libc::O_RDONLY => flags,
            None if map == self.own.map => return self.before_loss(stop, context),
            _ => return,
        };
        let truncates = flags & libc::O_TRUNC != 0;
        if !self.is_opened && !shares_our_names(stop.thread.tid) {
            return context.session.run.unchecked.within(context.space).add(BlindSpot::MapElsewhere, 1);
        }
        self.writers.await_opening(stop.thread.tid);
        if map != self.own.map {
            return if truncates {
                self.report_foreign(map, stop, context)
            };
        }
        self.interest.is_reopened = self.is_opened;
        if !self.is_opened {
            self.begin(!truncates, Some(stop.site(context.space)), context.session);
        }
        if truncates {
            self.catch_up(Extent::All, context.session);
            self.own.start_again();
            self.replace(Some(stop.site(context.space)), context.session);
        }
    }

    fn using(&mut self, how: FileUse, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        match how {
            FileUse::Write { descriptor, bytes, has_offset } => {
                if let Some(file) = self.writers.used(stop.thread.tid, descriptor, |file| self.interest.includes(file))
                {
                    self.writing(&file, bytes, has_offset, stop, context);
                }
            }
            FileUse::Truncate(descriptor, _) => {
                match OpenFile::of(stop.thread.tid, descriptor).as_ref().and_then(map_of) {
                    Some(map) if map != self.own.map => self.report_foreign(map, stop, context),
                    Some(_) => {
                        self.before_loss(stop, context);
                        self.interest.is_overwritten = true;
                    }
                    None => {}
                }
            }
            FileUse::MapAsCode(_) => {}
        }
    }

    fn fork(&mut self, _: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        let mut copy = Self::new(child.space.process);
        if self.is_opened || self.writers.mask() != 0 || !self.interest.foreign.is_empty() {
            copy.writers = Writers::of(child.space.process, |file| copy.interest.includes(file));
        }
        Box::new(copy)
    }

    fn close(mut self: Box<Self>, _: Closing, session: &mut Session<'_>) {
        let is_unread = !self.catch_up(Extent::Last, session) && self.is_opened && self.suspect.is_none();
        session.run.unchecked.within(&self.own).add(BlindSpot::MapGone, u64::from(is_unread));
        session
            .run
            .unchecked
            .within(&self.own)
            .add(BlindSpot::MapOpenedUnseen, u64::from(self.has_events && !self.is_opened));
        if let Some(chains) = std::mem::take(&mut self.chains).into_observation() {
            self.emit(chains, session);
        }
        if self.has_events {
            self.emit(PerfObservation::Closed, session);
        }
    }
}
