//! One address space with its protocols. It tells them all of what happens to the space as a whole.

pub mod arrival;
mod loading;

use nix::unistd::Pid;

use crate::detector::arch::Watch;
use crate::detector::target::LiveProcess;
use crate::detector::trace::{Address, BlindSpot};
use crate::detector::watch::breakpoints::Owner;
use crate::detector::watch::exit::{Departure, ExitStop, LastLook};
use crate::detector::watch::filters::Descriptors;
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::loader::LinkMaps;
use crate::detector::watch::protocol::{Closing, Context, Fork, Protocol, Stopped};
use crate::detector::watch::sampling::Schedule;
use crate::detector::watch::session::Session;
use crate::detector::watch::space::Space;

pub struct Program {
    pub space: Space,
    /// There are none once we have lost sight of the program.
    pub protocols: Vec<Box<dyn Protocol>>,
    pub sampling: Schedule,
    pub link_maps: LinkMaps,
    pub r_debug: Option<Address>,
    /// Some modules were loaded before jitsan came, so `link_maps` would not notice them go.
    pub has_unlisted_modules: bool,
    /// The places of `execve` that have no breakpoint yet.
    pub execs: Vec<Address>,
    /// The places of `exit`, which get breakpoints once the program `has_leak_sanitizer`.
    exits: Vec<Address>,
    has_leak_sanitizer: bool,
    /// It is a dynamic linker for another CPU, which has been run as a program.
    is_foreign_linker: bool,
    pub is_write_refused: bool,
    /// It has breakpoints that cannot be taken out, so it needs a tracer for as long as it lives.
    pub is_stuck: bool,
    /// How its protocols are closed once its last thread has gone.
    pub closing: Closing,
    /// The threads that have been cut short.
    departures: Vec<Departure>,
    /// The thread that is inside `execve`, and what it would leave undone.
    exec_caller: Option<(u32, Option<Departure>)>,
    is_ending: bool,
    by_signal: bool,
}

impl Program {
    /// `thread` is any of the space's living threads.
    pub fn new(space: Space, thread: Pid, protocols: Vec<Box<dyn Protocol>>, session: &mut Session<'_>) -> Self {
        let mut program = Self::with(space, protocols);
        if program.is_in_reach(session) {
            program.rescan(thread, session);
            program.install_filters(thread, session);
        }
        program
    }

    /// One whose files have not been looked at.
    pub fn with(space: Space, protocols: Vec<Box<dyn Protocol>>) -> Self {
        Self {
            space,
            protocols,
            sampling: Schedule::new(),
            link_maps: LinkMaps::default(),
            r_debug: None,
            has_unlisted_modules: false,
            execs: Vec::new(),
            exits: Vec::new(),
            has_leak_sanitizer: false,
            is_foreign_linker: false,
            is_write_refused: false,
            is_stuck: false,
            closing: Closing::Ended,
            departures: Vec::new(),
            exec_caller: None,
            is_ending: false,
            by_signal: false,
        }
    }

    /// The copy that `forker` has just made for `child`. If we cannot look into it, we can still take its traps out.
    pub fn fork(
        &mut self,
        forker: Option<Stopped<'_>>,
        child: Pid,
        lineage: Lineage,
        session: &mut Session<'_>,
    ) -> Self {
        self.check_traps(None, session);
        self.tell_all(session, |protocol, context| protocol.before_fork(context));
        let mut space = self.space.fork(child, Box::new(LiveProcess::new(child)), lineage);
        let fork = Fork { forker, has_other_threads: self.space.threads > 1 };
        let protocols = self.protocols.iter_mut().enumerate();
        let protocols = protocols.map(|(index, it)| it.fork(&fork, &mut Context { space: &mut space, session, index }));
        let (protocols, link_maps, execs) = (protocols.collect(), self.link_maps.fork(), self.execs.clone());
        let mut copy = Self {
            link_maps,
            has_unlisted_modules: self.has_unlisted_modules,
            execs,
            exits: self.exits.clone(),
            closing: self.closing,
            ..Self::with(space, protocols)
        };
        if !copy.is_in_reach(session) {
            copy.space.disarm();
        } else if !copy.watch_descriptors() {
            session.run.unchecked.within(&copy.space).add(BlindSpot::MapWrites, 1);
        }
        copy
    }

    /// Lets the protocol at `index` in the list work.
    pub fn tell(
        &mut self,
        index: usize,
        session: &mut Session<'_>,
        work: impl FnOnce(&mut dyn Protocol, &mut Context<'_, '_>),
    ) {
        if let Some(protocol) = self.protocols.get_mut(index) {
            work(protocol.as_mut(), &mut Context { space: &mut self.space, session, index });
        }
    }

    pub fn tell_all(
        &mut self,
        session: &mut Session<'_>,
        mut work: impl FnMut(&mut dyn Protocol, &mut Context<'_, '_>),
    ) {
        (0..self.protocols.len()).for_each(|index| self.tell(index, session, &mut work));
    }

    /// What the protocols want watched, each with the protocol's index.
    pub fn watches(&self) -> impl Iterator<Item = (Watch, usize)> {
        let protocols = self.protocols.iter().enumerate();
        protocols.flat_map(|(index, it)| it.watches(&self.space).into_iter().map(move |watch| (watch, index)))
    }

    /// Tells the filters which file descriptors the protocols want watched, and says whether writes to those are seen.
    pub fn watch_descriptors(&mut self) -> bool {
        let wanted = self.protocols.iter().map(|it| it.descriptors()).fold(Descriptors::default(), Descriptors::union);
        self.space.filters.watch_descriptors(wanted, &*self.space.target) || wanted.written == 0
    }

    /// Gives the program up if its memory has been closed to us.
    fn is_in_reach(&mut self, session: &mut Session<'_>) -> bool {
        let refusal = self.space.target.refusal();
        if let Some(why) = refusal.as_ref().filter(|_| !self.protocols.is_empty()) {
            session.note_unreadable(self.space.process, why);
            self.close(Closing::Abandoned, session);
        }
        refusal.is_none()
    }

    /// Gives the program up if the protocols may have missed an event, which they would blame on the program.
    ///
    /// Call it before they judge anything. If a thread has just `hit` a protocol's breakpoint, only that protocol's
    /// others matter.
    pub fn check_traps(&mut self, hit: Option<(usize, Address)>, session: &mut Session<'_>) {
        let Space { breakpoints, target, .. } = &self.space;
        let matters =
            |at, owner| matches!(owner, Owner::Protocol(owner) if hit.is_none_or(|hit| hit.0 == owner && hit.1 != at));
        if !self.protocols.is_empty() && breakpoints.any_is_lost(&**target, matters) {
            session.run.unchecked.within(&self.space).add(BlindSpot::BreakpointsLost, 1);
            self.close(Closing::Abandoned, session);
            self.space.disarm();
        }
        self.is_in_reach(session);
    }

    /// Plants the breakpoint in `execve` once some protocol wants it. Without it, that one has no last look.
    pub fn watch_execs(&mut self) {
        if !self.execs.is_empty() && self.protocols.iter().any(|protocol| protocol.wants_last_look()) {
            self.execs.drain(..).for_each(|execve| _ = self.space.plant(execve, Owner::Exec));
        }
    }

    /// Thread number `thread` is entering `execve`, which may yet fail.
    pub fn exec_called(&mut self, thread: u32, departure: Option<Departure>, session: &mut Session<'_>) {
        self.exec_caller = Some((thread, departure));
        self.last_look(session);
    }

    pub fn exec_failed(&mut self) {
        self.exec_caller = None;
        self.protocols.iter_mut().for_each(|protocol| protocol.goes_on());
    }

    /// `stop` is there if the thread is at its exit stop, where the memory can still be read.
    pub fn thread_left(
        &mut self,
        thread: u32,
        departure: Option<Departure>,
        stop: Option<ExitStop>,
        session: &mut Session<'_>,
    ) {
        self.protocols.iter_mut().for_each(|protocol| protocol.thread_left(thread, departure.is_some()));
        self.space.threads -= 1;
        self.space.harnesses.thread_left(thread);
        self.departures.extend(departure);
        self.exec_caller.take_if(|&mut (caller, _)| caller == thread);
        let Some(ExitStop { ends_all, by_signal }) = stop else { return };
        self.by_signal |= by_signal;
        // The first to go may be the last that we see stopped, since a thread that is killed as it exits has no stop.
        let is_first = ends_all && !std::mem::replace(&mut self.is_ending, true);
        // `exec` waits for the other threads to die before it replaces the memory.
        let has_made_way = ends_all && self.space.threads == 1 && self.exec_caller.is_some();
        if is_first || has_made_way || self.space.threads == 0 {
            self.last_look(session);
        }
    }

    fn last_look(&mut self, session: &mut Session<'_>) {
        let has_running_threads = self.space.threads > usize::from(self.exec_caller.is_some());
        self.look(has_running_threads, false, session);
    }

    /// The last look at a process that goes on without us. If it `is_exiting`, one of its threads has finished its work.
    pub fn look_before_detaching(&mut self, is_exiting: bool, session: &mut Session<'_>) {
        self.look(self.space.threads > usize::from(is_exiting), !is_exiting, session);
    }

    fn look(&mut self, has_running_threads: bool, is_detaching: bool, session: &mut Session<'_>) {
        if self.is_foreign_linker {
            self.rescan(self.space.process, session);
        }
        self.check_traps(None, session);
        let Space { breakpoints, filters, target, .. } = &self.space;
        let has_lost_loader = breakpoints.any_is_lost(&**target, |_, owner| matches!(owner, Owner::Loader { .. }));
        if has_lost_loader
            || (self.protocols.iter().any(|it| it.wants_last_look()) && filters.has_lost_a_filter(&**target))
        {
            session.run.unchecked.within(&self.space).add(BlindSpot::FiltersLost, 1);
        }
        let caller = self.exec_caller.and_then(|(_, departure)| departure);
        let departures: Vec<_> = self.departures.iter().copied().chain(caller).collect();

        let look = LastLook { departures: &departures, has_running_threads, is_detaching, by_signal: self.by_signal };
        self.tell_all(session, |protocol, context| protocol.last_look(&look, context));
    }

    pub fn close(&mut self, closing: Closing, session: &mut Session<'_>) {
        self.protocols.drain(..).for_each(|protocol| protocol.close(closing, session));
        session.run.loaded_with_jit.extend(self.space.files_if_it_has_a_jit());
    }
}
