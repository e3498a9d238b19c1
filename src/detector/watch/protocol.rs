//! What the watcher asks of a protocol, and what it offers one.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::Pid;

use super::breakpoints::Owner;
use super::exit::{Departure, LastLook};
use super::filters::{Descriptors, FileUse, Freed, Opening};
use super::loader::LoadedModule;
use super::ptrace::ThreadId;
use super::races::Races;
use super::session::Session;
use super::space::Space;
use crate::detector::arch::{Registers, Watch};
use crate::detector::trace::{Address, Site};

/// Makes the protocols of a new address space.
pub type NewProtocols = fn(process: Pid) -> Vec<Box<dyn Protocol>>;

/// One way in which JITs register their code, as it stands in one address space.
///
/// A protocol plants its breakpoints as files are loaded, and turns the stops at them into events.
pub trait Protocol {
    /// A file has been mapped, and none of its code has run. An error says why the file cannot be watched.
    fn loaded(&mut self, _module: &Rc<LoadedModule>, _context: &mut Context<'_, '_>) -> io::Result<()> {
        Ok(())
    }

    /// jitsan has come to a process that it did not start. Its files have been loaded, and its threads are stopped.
    fn arrived(&mut self, _arrival: &Arrival<'_>, _context: &mut Context<'_, '_>) {}

    /// The dynamic linker is about to unload some file, and does not say which.
    fn before_unloading(&mut self, _context: &mut Context<'_, '_>) {}

    /// The file that occupied `span` is gone, and so are the breakpoints in it.
    fn unloaded(&mut self, _span: &Range<Address>, _context: &mut Context<'_, '_>) {}

    /// A thread has stopped at one of this protocol's breakpoints.
    fn breakpoint(&mut self, _stop: &mut Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// What should stop a thread, the most useful first. The hardware has room for only the first few.
    fn watches(&self, _space: &Space) -> Vec<Watch> {
        Vec::new()
    }

    /// One of those has stopped a thread.
    fn watchpoint(&mut self, _watch: Watch, _stop: &mut Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// A thread is about to get a signal that is the program's own.
    fn signal(&mut self, _signal: c_int, _stop: &mut Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// A thread has been interrupted as it ran.
    fn sampled(&mut self, _sample: Sample, _stop: &Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// A thread is giving back addresses that some protocol has asked [`Space::filters`] to watch.
    fn freed(&mut self, _freed: &Freed, _stop: &mut Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// A part of the paths whose opening the protocol wants to see, in at most 16 bytes. It may end with their NUL.
    fn path_mark(&self) -> Option<&'static str> {
        None
    }

    /// A thread is opening or removing a path that has that mark, or another protocol's.
    fn opening(&mut self, _opening: &Opening, _stop: &Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// The file descriptors whose uses the protocol wants to see. It is asked again after each file's event.
    fn descriptors(&self) -> Descriptors {
        Descriptors::default()
    }

    /// A thread is using one of those, or some other.
    fn using(&mut self, _how: FileUse, _stop: &Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// A thread is about to end, or to be let go.
    fn parting(&mut self, _stop: &Stopped<'_>, _context: &mut Context<'_, '_>) {}

    /// The process has just forked, and the child's state is about to be asked for.
    fn before_fork(&mut self, _context: &mut Context<'_, '_>) {}

    /// The state for the child that has just been made.
    fn fork(&mut self, fork: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol>;

    /// Thread number `thread` no longer runs in this address space. If it `is_cut_short`, it is in the last look.
    fn thread_left(&mut self, _thread: u32, _is_cut_short: bool) {}

    /// Whether the protocol has anything to look at before an `exec`, which costs a breakpoint.
    fn wants_last_look(&self) -> bool {
        false
    }

    /// The process is ending, or is trying to `exec`, and memory can still be read. A later look replaces this one.
    fn last_look(&mut self, _look: &LastLook<'_>, _context: &mut Context<'_, '_>) {}

    /// The `exec` has failed, so that look was not the last.
    fn goes_on(&mut self) {}

    /// The address space is out of sight from now on.
    fn close(self: Box<Self>, closing: Closing, session: &mut Session<'_>);
}

pub struct Arrival<'a> {
    pub threads: &'a [Stopped<'a>],
    /// The same threads, for a [`ReachabilitySearch`](super::ReachabilitySearch).
    pub departures: &'a [Departure],
}

#[derive(Clone, Copy)]
pub struct Sample {
    /// The time that it stands for.
    pub period: Duration,
    pub is_in_jit_code: bool,
}

pub struct Fork<'a> {
    /// `None` if that thread has been killed since.
    pub forker: Option<Stopped<'a>>,
    /// The parent has other threads, which may have been anywhere when its memory was copied.
    pub has_other_threads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// The address space is gone, or jitsan has had its last look and detached.
    Ended,
    /// It lives on, and the report says why it is not watched.
    Abandoned,
}

/// The address space and the run that a protocol is working in.
pub struct Context<'a, 'session> {
    pub space: &'a mut Space,
    pub session: &'a mut Session<'session>,
    /// The protocol's place in the list.
    pub(super) index: usize,
}

impl Context<'_, '_> {
    /// Plants a breakpoint for this protocol in a loaded file's code.
    pub fn plant(&mut self, at: Address) -> io::Result<()> {
        self.space.plant(at, Owner::Protocol(self.index))
    }

    /// The same where threads share no lock, so that none may ever pass while the breakpoint is lifted for another.
    pub fn plant_for_all_threads(&mut self, at: Address) -> io::Result<()> {
        self.plant(at)?;
        if self.space.is_read_only || self.space.breakpoints.needs_no_step(at) || self.space.target.is_gone() {
            return Ok(());
        }
        self.retire(at);
        Err(io::Error::other("a function in it begins with an instruction that jitsan cannot emulate"))
    }

    /// Takes out this protocol's breakpoint at `address`.
    pub fn retire(&mut self, address: Address) {
        let own = (address, Owner::Protocol(self.index));
        self.space.breakpoints.retire(&*self.space.target, |at, owner| (at, owner) == own);
    }
}

/// A thread that has stopped. It runs on afterwards, unless the protocol has `races` hold it.
pub struct Stopped<'a> {
    pub thread: ThreadId,
    pub registers: &'a Registers,
    /// `None` if races are not being looked for, or the process has no other thread.
    pub races: Option<&'a mut Races>,
}

impl Stopped<'_> {
    pub fn site(&self, space: &mut Space) -> Site {
        space.site(self.thread, self.registers)
    }
}
