//! Perf maps: the lines that a JIT appends to `/tmp/perf-PID.map`.
//!
//! Writes to a process's own map do not stop it. The map is read when it is about to lose its lines, and at the end.

mod map_file;

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use nix::unistd::Pid;

use self::map_file::{Changes, MAP_LIMIT, MapFile};
use crate::detector::trace::{Address, Event, PerfEvent, PerfObservation, Site};
use crate::detector::watch::{Closing, Context, Fork, LoadedModule, Opening, Protocol, Session, Stopped};

/// A process that has another's map open stops at this many writes at most.
const WATCHED_WRITES: u32 = 1000;

/// An event holds no more lines than this.
const LINES_PER_EVENT: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Function {
    /// Its first argument is a file descriptor.
    Writes,
    Truncates,
    /// Its first argument is a path.
    EmptiesPath,
}

const FUNCTIONS: [(&str, Function); 6] = [
    ("write", Function::Writes),
    ("writev", Function::Writes),
    ("pwrite", Function::Writes),
    ("ftruncate", Function::Truncates),
    ("truncate", Function::EmptiesPath),
    ("unlink", Function::EmptiesPath),
];

pub(super) struct PerfMaps {
    own: MapFile,
    is_opened: bool,
    has_events: bool,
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
        let (is_opened, has_events, suspect, foreign, c_library, planted) = Default::default();
        let own = MapFile::new(process.as_raw().cast_unsigned());
        Self { own, is_opened, has_events, suspect, foreign, writes_left: WATCHED_WRITES, c_library, planted }
    }

    fn emit(&mut self, what: PerfObservation, session: &mut Session<'_>) {
        self.has_events = true;
        session.emit(Event::Perf(PerfEvent { map: self.own.map, what }));
    }

    fn catch_up(&mut self, session: &mut Session<'_>) {
        let Some(Changes { is_replaced, lines, is_over_limit }) = self.own.read() else { return };
        if is_replaced && self.has_events {
            let site = self.suspect.take();
            self.emit(PerfObservation::Replaced { site }, session);
        }
        lines.chunks(LINES_PER_EVENT).for_each(|lines| self.emit(PerfObservation::Lines(lines.into()), session));
        let why = format!("only the first {} MiB are read", MAP_LIMIT >> 20);
        session.run.unchecked.add("the end of a perf map", is_over_limit.into(), &why);
    }

    /// Has breakpoints in the functions that could matter now, and in no others.
    fn place_breakpoints(&mut self, context: &mut Context<'_, '_>) {
        let is_wanted = |function| if function == Function::Writes { !self.foreign.is_empty() } else { self.is_opened };
        self.planted.extract_if(.., |&mut (_, function)| !is_wanted(function)).for_each(|(at, _)| context.retire(at));
        let Some(module) = &self.c_library else { return };
        for (name, function) in FUNCTIONS.into_iter().filter(|&(_, function)| is_wanted(function)) {
            let Some(at) = module.binary.address_of(name).map(|address| module.at(address)) else { continue };
            if !self.planted.contains(&(at, function)) {
                match context.plant(at) {
                    Ok(()) => self.planted.push((at, function)),
                    Err(why) => context.session.run.unchecked.add("writes to perf maps", 1, &why.to_string()),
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
            let held =
                std::mem::take(&mut self.foreign).into_iter().filter(|&map| is_open(map, stop.thread.tid)).count();
            let why = format!("each had another's map open, and only its first {WATCHED_WRITES} writes were watched");
            context.session.run.unchecked.add("later writes of some processes to perf maps", held.min(1) as u64, &why);
        }
        self.place_breakpoints(context);
    }
}

fn is_open_as(map: u32, thread: Pid, descriptor: impl std::fmt::Display) -> bool {
    let [open, map] = [format!("/proc/{thread}/fd/{descriptor}").into(), map_file::path(map)].map(fs::metadata);
    open.ok().zip(map.ok()).is_some_and(|(open, map)| map_file::identity(&open) == map_file::identity(&map))
}

fn is_open(map: u32, thread: Pid) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{thread}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| is_open_as(map, thread, descriptor.file_name().display()))
}

/// Whether the thread has our `/tmp`, and the process id that we know it by.
fn shares_our_names(thread: Pid) -> bool {
    ["root/tmp", "ns/pid"].into_iter().all(|part| {
        let identity = |process: &dyn std::fmt::Display| {
            fs::metadata(format!("/proc/{process}/{part}")).ok().map(|it| map_file::identity(&it))
        };
        identity(&thread) == identity(&"self")
    })
}

impl Protocol for PerfMaps {
    fn loaded(&mut self, module: &Rc<LoadedModule>, _: &mut Context<'_, '_>) -> io::Result<()> {
        // A static executable is its own C library.
        if module.is_c_library && self.c_library.as_ref().is_none_or(|known| known.is_executable)
            || module.is_executable
        {
            self.c_library = Some(Rc::clone(module));
        }
        Ok(())
    }

    fn unloaded(&mut self, span: &Range<Address>, _: &mut Context<'_, '_>) {
        self.c_library.take_if(|module| module.span == *span);
        self.planted.retain(|(at, _)| !span.contains(at));
    }

    fn opening(&mut self, &Opening { path, flags }: &Opening, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let map = map_file::id_in(&context.space.target.c_string(path));
        let Some(map) = map.filter(|_| flags & libc::O_ACCMODE != libc::O_RDONLY) else { return };
        let truncates = flags & libc::O_TRUNC != 0;
        if !self.is_opened && !shares_our_names(stop.thread.tid) {
            let why = "their processes have a /tmp or process ids of their own";
            return context.session.run.unchecked.add("some perf maps", 1, why);
        }
        if map != self.own.map {
            self.foreign.insert(map);
            if truncates {
                self.report_foreign(map, stop, context);
            }
            return self.place_breakpoints(context);
        }
        if !std::mem::replace(&mut self.is_opened, true) {
            self.emit(PerfObservation::Opened { site: stop.site(context.space) }, context.session);
            self.place_breakpoints(context);
        } else if flags & libc::O_APPEND == 0 && is_open(map, stop.thread.tid) {
            let why = "it was opened again without O_APPEND, so the two writers may have overwritten each other";
            context.session.run.unchecked.add("lines of a perf map", 1, why);
        }
        if truncates {
            self.catch_up(context.session);
            self.own.start_again();
            self.emit(PerfObservation::Replaced { site: Some(stop.site(context.space)) }, context.session);
        }
    }

    fn breakpoint(&mut self, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        let [first, ..] = stop.registers.arguments();
        let is_at_risk = match self.planted.iter().find(|&&(at, _)| at == stop.registers.pc()) {
            Some((_, Function::Writes)) => return self.writing(first as c_int, stop, context),
            Some((_, Function::Truncates)) => is_open_as(self.own.map, stop.thread.tid, first as c_int),
            Some(_) => map_file::id_in(&context.space.target.c_string(Address(first))) == Some(self.own.map),
            None => false,
        };
        if is_at_risk {
            self.catch_up(context.session);
            self.suspect = Some(stop.site(context.space));
        }
    }

    fn fork(&mut self, _: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        let process = child.space.process;
        let inherited = self.foreign.iter().copied().chain(self.is_opened.then_some(self.own.map));
        let foreign = inherited.filter(|&map| is_open(map, process)).collect();
        let mut copy =
            Self { foreign, c_library: self.c_library.clone(), planted: self.planted.clone(), ..Self::new(process) };
        copy.place_breakpoints(child);
        Box::new(copy)
    }

    fn close(mut self: Box<Self>, _: Closing, session: &mut Session<'_>) {
        self.catch_up(session);
        if self.has_events {
            let why = "it was not opened through the C library by its usual path";
            session.run.unchecked.add("whether a perf map was truncated or shared", u64::from(!self.is_opened), why);
            self.emit(PerfObservation::Closed, session);
        }
    }
}
