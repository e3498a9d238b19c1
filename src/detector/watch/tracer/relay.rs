//! Passes on the signals that are sent to jitsan but meant for the program.
//!
//! We share the program's process group. A signal to the group reaches it without our help, a signal to our process
//! alone does not, and the two look the same. So we wait a moment to see whether the program gets its own copy.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::detector::watch::ptrace::sys::{SignalInfo, Signals};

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
            pair(signal, &mut self.theirs, &mut self.ours);
        }
    }

    /// Whether we have a signal whose copy the program may yet get.
    pub fn awaits_copy(&self) -> bool {
        !self.ours.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.ours.first(), self.theirs.first()].into_iter().flatten().map(|&(_, due)| due).min()
    }

    /// Ends each grace that was over by `heard_until`, and gives the signals to pass on.
    ///
    /// All that either side had received by then must have been told. A grace does not end by the clock alone, since
    /// it may be we who were kept from running.
    pub fn settle(&mut self, heard_until: Instant) -> Vec<c_int> {
        self.theirs.retain(|&(_, due)| due > heard_until);
        self.ours.extract_if(.., |&mut (_, due)| due <= heard_until).map(|(signal, _)| signal.number).collect()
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
    match other.iter().position(|&(copy, _)| copy == signal) {
        Some(index) => drop(other.remove(index)),
        None => this.push((signal, Instant::now() + GRACE)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNAL: SignalInfo = SignalInfo { number: libc::SIGINT, code: libc::SI_USER, sender: 2 };
    const OURS: fn(&mut Relay) = |relay| relay.we_received(SIGNAL, false);
    const THEIRS: fn(&mut Relay) = |relay| relay.program_received(SIGNAL, Pid::from_raw(3));

    #[test]
    fn a_signal_to_the_group_is_not_repeated_however_late_we_hear_of_its_copy() {
        for (first, second) in [(OURS, THEIRS), (THEIRS, OURS)] {
            let mut relay = Relay::default();
            first(&mut relay);
            std::thread::sleep(GRACE);
            second(&mut relay);
            assert_eq!(relay.deadline(), None);
        }
    }

    #[test]
    fn an_earlier_signal_to_the_program_does_not_swallow_one_to_us() {
        let mut relay = Relay::default();
        THEIRS(&mut relay);
        assert!(relay.settle(relay.deadline().unwrap()).is_empty());
        OURS(&mut relay);
        assert_eq!(relay.settle(relay.deadline().unwrap()), [libc::SIGINT]);
    }
}
