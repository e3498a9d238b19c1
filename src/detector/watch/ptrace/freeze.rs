//! Stops every thread of a process that is already running, and changes nothing in it.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use procfs::process::Process;

use super::refusal;
use super::restart;
use super::sys::{self, Resume, Stop, has_ended};
use super::transfer;
use crate::detector::arch::Registers;
use crate::detector::watch::Error;

/// A thread stops at once, unless it is waiting for a device or for the child of a vfork.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const POLLING: Duration = Duration::from_micros(200);

/// The stopped threads, with why each has stopped. They are let go when this is dropped.
pub struct Frozen {
    process: Pid,
    stops: BTreeMap<Pid, Stop>,
}

/// The threads that have not ended. The first of them may have, while the others live on.
pub fn living_threads(process: Pid) -> Vec<Pid> {
    let tasks = Process::new(process.as_raw()).and_then(|it| it.tasks()).into_iter().flatten().flatten();
    tasks.map(|task| Pid::from_raw(task.tid)).filter(|&tid| tid != process || !has_ended(tid)).collect()
}

impl Frozen {
    pub fn new(process: Pid) -> Result<Self, Error> {
        let mut frozen = Self { process, stops: BTreeMap::new() };
        frozen.stop_all().map(|()| frozen)
    }

    /// Lets the process run for a while. A thread that we have taken out of a transfer stays, since that must be finished.
    pub fn pause(&mut self, duration: Duration) -> Result<(), Error> {
        let is_free = |&tid: &Pid, _: &mut Stop| !Registers::of_thread(tid).is_some_and(|it| transfer::may_be_cut(&it));
        self.stops.extract_if(.., is_free).for_each(release);
        sleep(duration);
        self.stop_all()
    }

    fn stop_all(&mut self) -> Result<(), Error> {
        let (process, deadline) = (self.process, Instant::now() + STOP_TIMEOUT);
        let too_late = |thread| Error::Unstoppable { thread, seconds: STOP_TIMEOUT.as_secs() };
        // Threads that still run may make more, and a listing may miss those. The kernel's count does not.
        while !self.has_all_of(process)? {
            let mut waiting = Vec::new();
            let mut new = living_threads(process).into_iter().filter(|tid| !self.stops.contains_key(tid));
            let seized = new.try_for_each(|tid| match ptrace::seize(tid, Options::empty()) {
                Err(cause) if cause != Errno::ESRCH && !has_ended(tid) => Err(refusal::of_attaching(tid, cause)),
                seized => {
                    waiting.extend(seized.and_then(|()| ptrace::interrupt(tid)).map(|()| tid));
                    Ok(())
                }
            });
            loop {
                waiting.retain(|&tid| !self.take_stop(tid));
                match waiting.first() {
                    _ if Instant::now() > deadline => return Err(too_late(*waiting.first().unwrap_or(&process))),
                    Some(_) => sleep(POLLING),
                    None => break,
                }
            }
            seized?;
        }
        Ok(())
    }

    fn has_all_of(&mut self, process: Pid) -> Result<bool, Error> {
        // A stopped thread can still be killed.
        self.stops.retain(|&tid, _| matches!(sys::take(tid), Ok(None)));
        let status =
            Process::new(process.as_raw()).and_then(|it| it.status()).map_err(|_| Error::NoProcess(process))?;
        match status.threads.saturating_sub(has_ended(process).into()) {
            0 => Err(Error::NoProcess(process)),
            living => Ok(living == self.stops.len() as u64),
        }
    }

    /// It returns false if the thread has neither stopped nor ended.
    fn take_stop(&mut self, tid: Pid) -> bool {
        match sys::take(tid) {
            // The end of a first thread is not reported while the others live.
            Ok(None) => return has_ended(tid),
            Ok(Some(Stop::Gone(_))) | Err(_) => {}
            Ok(Some(stop)) => drop(self.stops.insert(tid, stop)),
        }
        true
    }

    /// The first thread comes first, if it lives.
    pub fn threads(&self) -> Vec<Pid> {
        let mut threads = Vec::from_iter(self.stops.keys().copied());
        threads.sort_by_key(|&tid| tid != self.process);
        threads
    }

    /// Keeps the threads traced. Each stop is the caller's to deal with.
    pub fn keep(mut self) -> BTreeMap<Pid, Stop> {
        // This fails only for a thread that has been killed, which waiting for it will show.
        self.stops.keys().for_each(|&tid| _ = ptrace::setoptions(tid, sys::FOLLOWING));
        std::mem::take(&mut self.stops)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        std::mem::take(&mut self.stops).into_iter().for_each(release);
    }
}

fn release((tid, stop): (Pid, Stop)) {
    restart::hide_interruption(tid);
    sys::resume(tid, Resume::Detach, if let Stop::Signal(signal) = stop { signal } else { 0 });
}
