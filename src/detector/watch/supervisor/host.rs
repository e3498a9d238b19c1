//! The process that traces. It has taken over its own signals and children, so it has no other thread that wants them.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid, setsid};
use procfs::process::Process;

use crate::detector::symbolize::Binaries;
use crate::detector::trace::{Manner, Run};
use crate::detector::watch::breakpoints::Journal;
use crate::detector::watch::error::Error;
use crate::detector::watch::options::Options;
use crate::detector::watch::ptrace::signals::{self, Signals};
use crate::detector::watch::ptrace::sys;
use crate::detector::watch::session::{NoObserver, Session};
use crate::detector::watch::tracer::link::{Link, Message};
use crate::detector::watch::tracer::{Tracer, UndetachedThreads};

/// `pkill jitsan` and `pkill -f jitsan` miss this name, and so reach only the supervisor.
const NAME: &std::ffi::CStr = c"jit-tracer";

pub struct Host {
    pub(in crate::detector::watch) signals: Signals,
    pub(in crate::detector::watch) link: Option<Link>,
    pub(in crate::detector::watch) journal: Option<Rc<Journal>>,
    stragglers: Option<UndetachedThreads>,
}

impl Host {
    /// This process, with no supervisor. That will do for a program of which nothing is left running.
    pub fn alone() -> Result<Self, Error> {
        let signals =
            Signals::take_over(signals::for_the_program()).map_err(Error::while_trying_to("block signals"))?;
        Ok(Self { signals, link: None, journal: None, stragglers: None })
    }

    pub(super) fn under(
        supervisor: Pid,
        manner: Manner,
        mut signals: Signals,
        journal: Option<Rc<Journal>>,
    ) -> Result<Self, Error> {
        let mut prepare = || {
            // A program that we have started dies with us. One that we have not must see us detach.
            if manner == Manner::Started {
                prctl::set_pdeathsig(Signal::SIGKILL)?;
            } else {
                signals.take_over_all()?;
                prctl::set_pdeathsig(Signal::SIGTERM)?;
                setsid()?;
            }
            prctl::set_name(NAME)?;
            if getppid() == supervisor { Ok(()) } else { Err(io::Error::other("the jitsan that started it is gone")) }
        };
        prepare().map_err(Error::while_trying_to("start the tracer"))?;
        replace_command_line();
        Ok(Self { signals, link: Some(Link(supervisor)), journal, stragglers: None })
    }

    pub(in crate::detector::watch) fn run(&mut self, tracer: Tracer<'_>) -> Result<Run, Error> {
        let run;
        (run, self.stragglers) = tracer.run(&self.signals)?;
        if let Some(link) = self.link {
            link.send(Message::RunEnded);
        }
        Ok(run)
    }

    /// Ends jitsan with `status`. If some threads could not be let go yet, this process stays behind until they can.
    pub fn exit(mut self, status: u8) -> ! {
        if let Some((link, stragglers)) = self.link.zip(self.stragglers.take()) {
            // Without these two, it would end with its supervisor or with its terminal.
            let _ = (prctl::set_pdeathsig(None), setsid());
            give_up_inherited_files();
            link.send(Message::Finished(status));
            let (mut binaries, mut observer, options) = (Binaries::default(), NoObserver, Options::default());
            let session = Session::new(&mut binaries, &mut observer, Manner::Inspected);
            // Nobody is left to hear of a failure.
            let _ = Tracer::new(&options, |_| Vec::new(), session, None).see_off(Some(stragglers), &self.signals);
        }
        std::process::exit(status.into())
    }
}

fn replace_command_line() -> Option<()> {
    let stat = Process::myself().and_then(|it| it.stat()).ok()?;
    let mut line = NAME.to_bytes().to_vec();
    line.resize(stat.arg_end?.checked_sub(stat.arg_start? + 1)? as usize, 0);
    File::options().write(true).open("/proc/self/mem").ok()?.write_all_at(&line, stat.arg_start?).ok()
}

/// Whoever reads our output, or waits for any other file that we were started with, must see it closed.
fn give_up_inherited_files() {
    let _ = std::env::set_current_dir("/");
    let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
    for descriptor in Vec::from_iter(names.filter_map(|name| name.to_str()?.parse::<RawFd>().ok())) {
        sys::point_at_nothing_if_inherited(descriptor);
    }
}
