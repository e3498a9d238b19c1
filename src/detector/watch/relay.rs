//! Passes on the signals that are sent to jitsan but meant for the program.
//!
//! We share the program's process group. A signal to the group reaches it without our help, a signal to our process
//! alone does not, and the two look the same. So we wait a moment to see whether the program gets its own copy.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::sys::{self, SignalInfo, Signals};

/// Long enough for a busy machine to schedule the program, and too short for a person to notice.
const GRACE: Duration = Duration::from_millis(50);

const JOB_CONTROL: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub fn signals() -> impl Iterator<Item = c_int> {
    use libc::{SIGABRT, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let plain = [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGWINCH];
    plain.into_iter().chain(JOB_CONTROL).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

#[derive(Default)]
pub struct Relay {
    /// Signals that only we have had so far, and those that only the program has, each with the end of its grace.
    ours: Vec<(SignalInfo, Instant)>,
    theirs: Vec<(SignalInfo, Instant)>,
    /// The job-control signal that we owe our parent a stop for.
    stop: Option<c_int>,
}

impl Relay {
    /// A signal `from_inside` the program was sent to its whole group, or was meant for its parent.
    pub fn we_received(&mut self, signal: SignalInfo, from_inside: bool) {
        match signal.number {
            libc::SIGCONT => self.stop = None,
            number if JOB_CONTROL.contains(&number) => self.stop = Some(number),
            _ => {}
        }
        // The terminal signals whole groups, except that a hang-up may go to the session's leader alone.
        if !from_inside && (signal.code != libc::SI_KERNEL || signal.number == libc::SIGHUP) {
            pair(signal, &mut self.ours, &mut self.theirs);
        }
    }

    pub fn program_received(&mut self, signal: SignalInfo, program: Pid) {
        // A program that reads Ctrl-Z as a key suspends itself, and expects its shell to notice.
        if signal.number == libc::SIGTSTP && signal.sender == program.as_raw() {
            self.stop = Some(signal.number);
        }
        if signal.code <= 0 || signal.code == libc::SI_KERNEL {
            let now = Instant::now();
            self.theirs.retain(|&(_, due)| due > now);
            pair(signal, &mut self.theirs, &mut self.ours);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.ours.first().map(|&(_, due)| due)
    }

    /// Sends the signals whose grace is over to each of `processes`.
    pub fn forward(&mut self, now: Instant, processes: &[Pid]) {
        for (signal, _) in self.ours.extract_if(.., |&mut (_, due)| due <= now) {
            processes.iter().for_each(|&process| sys::kill(process, signal.number));
        }
    }

    /// Call this while the program is suspended. If we were told to stop as well, we do, so that the shell sees it.
    /// It returns whether we did.
    pub fn join_suspension(&mut self, signals: &Signals) -> bool {
        let Some(signal) = self.stop.take() else { return false };
        self.ours.retain(|(pending, _)| pending.number != signal);
        signals.suspend(signal);
        true
    }
}

/// Cancels `signal` against its copy on the other side, or leaves it to wait for one.
fn pair(signal: SignalInfo, this: &mut Vec<(SignalInfo, Instant)>, other: &mut Vec<(SignalInfo, Instant)>) {
    let now = Instant::now();
    match other.iter().position(|&(copy, due)| copy == signal && due > now) {
        Some(index) => drop(other.remove(index)),
        None => this.push((signal, now + GRACE)),
    }
}
