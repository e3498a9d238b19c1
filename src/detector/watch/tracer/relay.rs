//! Passes on the signals that are sent to jitsan but meant for the program.
//!
//! We share the program's process group. A signal to the group reaches it without our help, a signal to jitsan alone
//! does not, and the two look the same. So we wait a moment for a copy. The tracer gets one of each signal to the
//! group, and sees the program take its own, unless that uses `sigwait` or `signalfd`.

use std::ffi::c_int;
use std::time::{Duration, Instant};

/// Long enough for a busy machine to schedule the program, and too short for a person to notice.
const GRACE: Duration = Duration::from_millis(50);

/// The tracer's copy waits longer, since it is the supervisor that may have been kept from running.
const LONG_GRACE: Duration = Duration::from_secs(2);

/// Two of a standard signal that come within this time would have merged. `timeout` signals its child, and then its group.
const MERGING: Duration = Duration::from_millis(20);

/// A signal, and the process that has sent it.
pub type Sent = (c_int, c_int);

/// Who has had a copy of a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recipient {
    Tracer,
    Program,
}

#[derive(Default)]
pub struct Relay {
    /// Each of these has the end of its grace.
    received: Vec<(Sent, Instant)>,
    copies: Vec<(Sent, Recipient, Instant)>,
}

impl Relay {
    pub fn received(&mut self, signal: Sent, now: Instant) {
        let has_just_come = |&(other, due): &(Sent, Instant)| other == signal && now + GRACE < due + MERGING;
        if signal.0 >= libc::SIGRTMIN() || !self.received.iter().any(has_just_come) {
            self.received.push((signal, now + GRACE));
        }
    }

    pub fn copied(&mut self, signal: Sent, witness: Recipient, now: Instant) {
        self.copies.push((signal, witness, now + if witness == Recipient::Tracer { LONG_GRACE } else { GRACE }));
    }

    /// Whether we have a signal whose copy the program may yet get.
    pub fn awaits_copy(&self) -> bool {
        !self.received.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let copies = self.copies.iter().filter(|_| !self.awaits_copy()).map(|&(.., due)| due);
        self.received.iter().map(|&(_, due)| due).chain(copies).min()
    }

    /// Ends each grace that was over by `heard_until`, and gives the signals to pass on.
    ///
    /// All that any side had received by then must have been told. A grace does not end by the clock alone, since it
    /// may be we who were kept from running.
    pub fn settle(&mut self, heard_until: Instant) -> Vec<c_int> {
        let mut lone = Vec::new();
        for (signal, _) in self.received.extract_if(.., |&mut (_, due)| due <= heard_until) {
            let known = self.copies.len();
            for witness in [Recipient::Tracer, Recipient::Program] {
                if let Some(index) = self.copies.iter().position(|&(copy, by, _)| (copy, by) == (signal, witness)) {
                    self.copies.remove(index);
                }
            }
            if self.copies.len() == known {
                lone.push(signal.0);
            }
        }
        self.copies.retain(|&(copy, _, due)| due > heard_until || self.received.iter().any(|it| it.0 == copy));
        lone
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNAL: Sent = (libc::SIGINT, 2);

    /// The signals that are passed on. Each event is a time in milliseconds, and who gets the signal if not jitsan.
    fn relayed(events: &[(u64, Option<Recipient>)]) -> usize {
        let (mut relay, start, mut count) = (Relay::default(), Instant::now(), 0);
        for &(time, witness) in events {
            let now = start + Duration::from_millis(time);
            count += relay.settle(now).len();
            match witness {
                Some(witness) => relay.copied(SIGNAL, witness, now),
                None => relay.received(SIGNAL, now),
            }
        }
        count + relay.settle(start + Duration::from_secs(60)).len()
    }

    #[test]
    fn only_a_signal_that_has_no_copy_is_passed_on() {
        let (tracer, program) = (Some(Recipient::Tracer), Some(Recipient::Program));
        assert_eq!(relayed(&[(0, None)]), 1);
        assert_eq!(relayed(&[(0, None), (40, program)]), 0);
        assert_eq!(relayed(&[(0, tracer), (0, program), (1000, None)]), 0);
        assert_eq!(relayed(&[(0, None), (1, tracer), (1, None)]), 0);
        assert_eq!(relayed(&[(0, None), (0, tracer), (0, program), (30, None)]), 1);
        assert_eq!(relayed(&[(0, program), (60, None)]), 1);
    }
}
