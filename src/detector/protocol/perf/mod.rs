//! Perf maps: the lines that a JIT appends to `/tmp/perf-PID.map`.
//!
//! Writes to a process's own map do not stop it. The map is read when it is about to lose its lines, and at the end.

mod chains;
mod map_file;
mod placement;

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use nix::unistd::Pid;

use self::chains::Chains;
pub use self::map_file::PATH_PREFIX;
use self::map_file::{Changes, MAP_LIMIT, MapFile};
use self::placement::PlacedLines;
use crate::detector::trace::{Address, BlindSpot, Event, Manner, PerfEvent, PerfObservation, Site};
use crate::detector::watch::{
    Arrival, Closing, Context, Fork, LastLook, LoadedModule, Opening, Protocol, Sample, Session, Stopped,
};

/// A process that has another's map open stops at this many writes at most.
const WATCHED_WRITES: u32 = 1000;

/// An event holds no more lines than this.
const LINES_PER_EVENT: usize = 10_000;

/// What a function does to the file descriptor that is its first argument.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Function {
    Writes,
    Truncates,
}

const FUNCTIONS: [(&str, Function); 4] = [
    ("write", Function::Writes),
    ("writev", Function::Writes),
    ("pwrite", Function::Writes),
    ("ftruncate", Function::Truncates),
];

/// Some process of the run has opened its map, which others may since have inherited.
#[derive(Default)]
struct AnyMapOpened(bool);

pub(super) struct PerfMaps {
    own: MapFile,
    is_opened: bool,
    has_events: bool,
    /// The process has been forked from one that has a map.
    inherits: bool,
    lines: PlacedLines,
    chains: Chains,
    /// The latest call that may have cost the map its lines.
    suspect: Option<Site>,
    /// The maps of other processes that this one may have open for writing, and has not yet written to.
    foreign: BTreeSet<u32>,
    writes_left: u32,
    c_library: Option<Rc<LoadedModule>>,
    planted: Vec<(Address, Function)>,
}

impl PerfMaps {
    pub fn new(process: Pid) -> Self {
        Self {
            own: MapFile::new(process.as_raw().cast_unsigned()),
            is_opened: false,
            has_events: false,
            inherits: false,
            lines: PlacedLines::default(),
            chains: Chains::default(),
            suspect: None,
            foreign: BTreeSet::new(),
            writes_left: WATCHED_WRITES,
            c_library: None,
            planted: Vec::new(),
        }
    }

    fn emit(&mut self, what: PerfObservation, session: &mut Session<'_>) {
        self.has_events = true;
        session.emit(Event::Perf(PerfEvent { map: self.own.map, what }));
    }

    /// It returns false if there is no map to read.
    fn catch_up(&mut self, is_last: bool, session: &mut Session<'_>) -> bool {
        self.own.read(is_last).map(|changes| self.take(changes, session)).is_some()
    }

    fn take(&mut self, Changes { is_replaced, lines, unparsed, is_over_limit }: Changes, session: &mut Session<'_>) {
        if is_replaced && self.has_events {
            let site = self.suspect.take();
            self.replace(site, session);
        }
        self.lines.add(&lines);
        lines.chunks(LINES_PER_EVENT).for_each(|lines| self.emit(PerfObservation::Lines(lines.into()), session));
        if let Some((count, example)) = unparsed {
            self.emit(PerfObservation::Unparsed { count, example }, session);
        }
        let why = format!("only the first {} MiB are read", MAP_LIMIT >> 20);
        session.run.unchecked.add_because(BlindSpot::MapTooLarge, u64::from(is_over_limit), &why);
    }

    fn replace(&mut self, site: Option<Site>, session: &mut Session<'_>) {
        self.lines = PlacedLines::default();
        self.emit(PerfObservation::Replaced { site }, session);
    }

    fn compare_with_memory(&mut self, context: &mut Context<'_, '_>) {
        if let Some(placements) = self.lines.compare(context.space) {
            self.emit(PerfObservation::Placed(placements), context.session);
        }
    }

    /// Reads the map before a call that may cost it its lines.
    fn before_loss(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        self.catch_up(false, context.session);
        self.suspect = Some(stop.site(context.space));
    }

    /// Has breakpoints in the functions that could matter now, and in no others.
    fn place_breakpoints(&mut self, context: &mut Context<'_, '_>) {
        let is_wanted = |function| !self.foreign.is_empty() || (function == Function::Truncates && self.is_opened);
        self.planted.extract_if(.., |&mut (_, function)| !is_wanted(function)).for_each(|(at, _)| context.retire(at));
        let Some(module) = &self.c_library else { return };
        for (name, function) in FUNCTIONS.into_iter().filter(|&(_, function)| is_wanted(function)) {
            let Some(at) = module.binary.address_of(name).map(|address| module.at(address)) else { continue };
            if !self.planted.contains(&(at, function)) {
                match context.plant(at) {
                    Ok(()) => self.planted.push((at, function)),
                    Err(why) => context.session.run.unchecked.add_because(BlindSpot::MapWrites, 1, &why.to_string()),
                }
            }
        }
    }

    fn report_foreign(&mut self, map: u32, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let what = PerfObservation::Foreign { site: stop.site(context.space) };
        context.session.emit(Event::Perf(PerfEvent { map, what }));
        self.foreign.remove(&map);
    }

    fn writing(&mut self, descriptor: c_int, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if let Some(map) = self.foreign.iter().copied().find(|&map| is_open_as(map, stop.thread.tid, descriptor)) {
            self.report_foreign(map, stop, context);
        }
        self.writes_left = self.writes_left.saturating_sub(1);
        if self.writes_left == 0 {
            let is_held = !std::mem::take(&mut self.foreign).is_disjoint(&open_maps(stop.thread.tid));
            let why = format!("each had another's map open, and only its first {WATCHED_WRITES} writes were watched");
            context.session.run.unchecked.add_because(BlindSpot::LaterMapWrites, u64::from(is_held), &why);
        }
        self.place_breakpoints(context);
    }
}

fn is_open_as(map: u32, thread: Pid, descriptor: c_int) -> bool {
    is_one_file(format!("/proc/{thread}/fd/{descriptor}"), map_file::path(map))
}

fn is_one_file(one: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
    identity(one.as_ref()).is_some_and(|one| Some(one) == identity(other.as_ref()))
}

/// The maps that a thread has open.
fn open_maps(thread: Pid) -> BTreeSet<u32> {
    let descriptors = fs::read_dir(format!("/proc/{thread}/fd")).into_iter().flatten().flatten();
    let paths = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path()));
    paths.filter_map(|path| map_file::id_in(path.as_os_str().as_encoded_bytes())).collect()
}

/// Whether the thread has our `/tmp`, and the process id that we know it by.
fn shares_our_names(thread: Pid) -> bool {
    let is_shared = |part| is_one_file(format!("/proc/{thread}/{part}"), format!("/proc/self/{part}"));
    ["root/tmp", "ns/pid"].into_iter().all(is_shared)
}

impl Protocol for PerfMaps {
    fn path_prefix(&self) -> Option<&'static str> {
        Some(PATH_PREFIX)
    }

    fn loaded(&mut self, module: &Rc<LoadedModule>, context: &mut Context<'_, '_>) -> io::Result<()> {
        if module.is_executable && context.session.shared::<AnyMapOpened>().0 {
            self.foreign = open_maps(context.space.process);
            self.is_opened = self.foreign.remove(&self.own.map);
        }
        // A static executable is its own C library.
        if (module.is_c_library || module.is_executable) && self.c_library.as_ref().is_none_or(|it| it.is_executable) {
            self.c_library = Some(Rc::clone(module));
            self.place_breakpoints(context);
        }
        Ok(())
    }

    /// A map that names none of the process's JIT memory has been left by another process with the same id.
    fn arrived(&mut self, _: &Arrival<'_>, context: &mut Context<'_, '_>) {
        let (mut whole, jit) = (MapFile::new(self.own.map), &context.space.memory_map.jit);
        whole.start_again();
        let Some(changes) = whole.read(false).filter(|it| it.lines.iter().any(|line| jit.contains(&line.start))) else {
            return;
        };
        (self.own, self.is_opened) = (whole, true);
        self.take(changes, context.session);
        if context.session.run.manner == Manner::Inspected {
            self.compare_with_memory(context);
        }
    }

    fn sampled(&mut self, _: Sample, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if self.is_opened {
            self.chains.sampled(stop, context.space);
        }
    }

    fn wants_last_look(&self) -> bool {
        self.is_opened
    }

    fn last_look(&mut self, _: &LastLook<'_>, context: &mut Context<'_, '_>) {
        self.catch_up(false, context.session);
        self.compare_with_memory(context);
    }

    fn unloaded(&mut self, span: &Range<Address>, _: &mut Context<'_, '_>) {
        self.c_library.take_if(|module| module.span == *span);
        self.planted.retain(|(at, _)| !span.contains(at));
    }

    fn opening(&mut self, &Opening { path, flags }: &Opening, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let Some(map) = map_file::id_in(&context.space.target.c_string(path)) else { return };
        let flags = match flags {
            Some(flags) if flags & libc::O_ACCMODE != libc::O_RDONLY => flags,
            None if map == self.own.map => return self.before_loss(stop, context),
            _ => return,
        };
        let truncates = flags & libc::O_TRUNC != 0;
        if !self.is_opened && !shares_our_names(stop.thread.tid) {
            return context.session.run.unchecked.add(BlindSpot::MapElsewhere, 1);
        }
        if map != self.own.map {
            self.foreign.insert(map);
            if truncates {
                self.report_foreign(map, stop, context);
            }
            return self.place_breakpoints(context);
        }
        if !std::mem::replace(&mut self.is_opened, true) {
            context.session.shared::<AnyMapOpened>().0 = true;
            self.emit(PerfObservation::Opened { site: stop.site(context.space) }, context.session);
            self.place_breakpoints(context);
        } else if flags & libc::O_APPEND == 0 && open_maps(stop.thread.tid).contains(&map) {
            context.session.run.unchecked.add(BlindSpot::MapOpenedTwice, 1);
        }
        if truncates {
            self.catch_up(false, context.session);
            self.own.start_again();
            self.replace(Some(stop.site(context.space)), context.session);
        } else if flags & libc::O_APPEND == 0 {
            self.before_loss(stop, context);
        }
    }

    fn breakpoint(&mut self, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        let descriptor = stop.registers.arguments()[0] as c_int;
        let truncates = self.planted.contains(&(stop.registers.pc(), Function::Truncates));
        if truncates && is_open_as(self.own.map, stop.thread.tid, descriptor) {
            self.before_loss(stop, context);
        } else if !self.foreign.is_empty() {
            self.writing(descriptor, stop, context);
        }
    }

    fn fork(&mut self, _: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        let process = child.space.process;
        let foreign = if self.is_opened || !self.foreign.is_empty() { open_maps(process) } else { BTreeSet::new() };
        let mut copy =
            Self { foreign, c_library: self.c_library.clone(), planted: self.planted.clone(), ..Self::new(process) };
        copy.place_breakpoints(child);
        copy.inherits = self.is_opened || self.inherits;
        if copy.inherits {
            let what = PerfObservation::Inherited { parent: self.own.map };
            child.session.emit(Event::Perf(PerfEvent { map: copy.own.map, what }));
        }
        Box::new(copy)
    }

    fn close(mut self: Box<Self>, _: Closing, session: &mut Session<'_>) {
        let is_unread = !self.catch_up(true, session) && self.is_opened && self.suspect.is_none();
        session.run.unchecked.add(BlindSpot::MapGone, u64::from(is_unread));
        session.run.unchecked.add(BlindSpot::MapOpenedUnseen, u64::from(self.has_events && !self.is_opened));
        if let Some(chains) = std::mem::take(&mut self.chains).into_observation() {
            self.emit(chains, session);
        }
        if self.has_events || self.inherits {
            self.emit(PerfObservation::Closed, session);
        }
    }
}
