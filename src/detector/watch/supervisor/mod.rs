//! The jitsan that the user has started only supervises a second one, which does the tracing.
//!
//! That way the tracer survives whatever is done to jitsan, and the reverse. The tracer can also stay behind for threads
//! that cannot be let go yet, and can tell a signal to the process group from one to jitsan alone.

mod host;
mod rescue;

use std::ffi::c_int;
use std::rc::Rc;

use nix::unistd::Pid;

pub use self::host::Host;
use super::breakpoints::Journal;
use super::error::Error;
use super::ptrace::launch;
use super::ptrace::signals::{self, JOB_CONTROL, SignalInfo, Signals};
use super::ptrace::sys::{self, Stop};
use super::tracer::link::{Link, Message};
use crate::detector::trace::{Exit, Manner};

/// The signals to jitsan at which it detaches from a process that it has not started.
const DETACH_SIGNALS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

pub enum Side {
    /// The tracer has finished with this exit status.
    Supervisor(u8),
    Tracer(Box<Host>),
}

/// Forks, and returns in the tracer at once. The calling process must have no other thread.
pub fn split(manner: Manner) -> Result<Side, Error> {
    let journal = (manner == Manner::Attached).then(Journal::new).transpose();
    let journal = journal.map_err(Error::while_trying_to("make a file in memory"))?.map(Rc::new);
    // Under `nohup`, a hang-up is no reason to detach.
    let ignores_hangup = sys::status(Pid::this()).is_some_and(|it| it.sigign & signals::bit(libc::SIGHUP) != 0);
    let awaited = match manner {
        Manner::Started => Vec::from_iter(signals::for_the_program()),
        _ => Vec::from_iter(DETACH_SIGNALS.into_iter().filter(|&signal| signal != libc::SIGHUP || !ignores_hangup)),
    };
    let signals = Signals::take_over(awaited.into_iter().chain([Link::signal()]));
    let (signals, supervisor) = (signals.map_err(Error::while_trying_to("block signals"))?, Pid::this());
    match launch::fork_alone()? {
        None => Host::under(supervisor, manner, signals, journal).map(|host| Side::Tracer(Box::new(host))),
        Some(tracer) => {
            let supervisor =
                Supervisor { link: Link(tracer), manner, signals, journal, stop: None, is_suspended: false };
            supervisor.run().map(Side::Supervisor)
        }
    }
}

struct Supervisor {
    link: Link,
    manner: Manner,
    signals: Signals,
    journal: Option<Rc<Journal>>,
    /// The job-control signal that we owe our parent a stop for, once the program `is_suspended`.
    stop: Option<c_int>,
    is_suspended: bool,
}

impl Supervisor {
    fn run(mut self) -> Result<u8, Error> {
        loop {
            let Some(signal) = self.signals.wait(None) else { continue };
            match self.link.read(signal) {
                Some(Message::Finished(status)) => return Ok(status),
                Some(Message::RunEnded) => self.signals.give_back([Link::signal()].into_iter()),
                Some(Message::Suspended { by_itself }) => {
                    self.is_suspended = true;
                    self.stop = self.stop.or(by_itself.then_some(libc::SIGTSTP));
                }
                Some(_) => self.is_suspended = false,
                None if signal.number != libc::SIGCHLD => self.pass_on(signal),
                None => {
                    if let Ok(Some(Stop::Gone(exit))) = sys::take(self.link.0) {
                        return self.on_end(exit);
                    }
                }
            }
            if let Some(signal) = self.stop.take_if(|_| self.is_suspended) {
                self.signals.suspend(signal);
            }
        }
    }

    fn pass_on(&mut self, signal: SignalInfo) {
        if self.manner != Manner::Started {
            return signals::kill(self.link.0, libc::SIGTERM);
        }
        if signal.number == libc::SIGCONT {
            (self.stop, self.is_suspended) = (None, false);
        } else if JOB_CONTROL.contains(&signal.number) {
            self.stop = Some(signal.number);
        }
        if signals::is_relayed(signal) {
            self.link.send(Message::Received { signal: signal.number, sender: signal.sender });
        }
    }

    fn on_end(self, exit: Exit) -> Result<u8, Error> {
        let has_cleaned_up = self.journal.as_ref().map_or(Ok(false), |it| rescue::take_traps_out(it, &self.signals))?;
        match exit {
            Exit::Code(status) => Ok(status as u8),
            Exit::Signal(signal) => Err(Error::TracerKilled { signal, has_cleaned_up }),
        }
    }
}
