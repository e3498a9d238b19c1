//! The signals that jitsan itself gets, and what it tells its supervisor of the program.

use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid, getpgrp};

use super::link::Message;
use super::relay::{Recipient, Sent};
use super::{Root, Tracer};
use crate::detector::trace::Manner;
use crate::detector::watch::ptrace::signals::{self, SignalInfo, Signals, is_relayed, would_terminate};
use crate::detector::watch::ptrace::sys::Stop;

impl Tracer<'_> {
    pub(super) fn on_own_signal(&mut self, signal: SignalInfo) {
        if signal.number == libc::SIGCHLD {
            return self.stops.expect(Pid::from_raw(signal.sender));
        }
        if self.session.run.manner != Manner::Started {
            // These two come from our own writes, which then fail.
            if would_terminate(signal.number) && ![libc::SIGPIPE, libc::SIGXFSZ].contains(&signal.number) {
                self.time_limit = Some(Instant::now());
            }
            return;
        }
        match self.link.map(|link| link.read(signal)) {
            Some(Some(Message::Received { signal, sender })) => self.received((signal, sender)),
            // The program may have left the group.
            Some(_) if self.root_state != Root::Gone && getpgid(Some(self.root)) != Ok(getpgrp()) => {}
            Some(_) => self.relay.copied((signal.number, signal.sender), Recipient::Tracer, Instant::now()),
            None if is_relayed(signal) => self.received((signal.number, signal.sender)),
            None => {}
        }
    }

    fn received(&mut self, signal @ (number, sender): Sent) {
        // A signal from inside the program was sent to its whole group, or was meant for its parent.
        if sender == self.root.as_raw() || self.has_threads_of(Pid::from_raw(sender)) {
            return;
        }
        if self.options.runs_tests && number == libc::SIGTERM {
            self.time_limit = Some(Instant::now());
        } else {
            self.relay.received(signal, Instant::now());
        }
    }

    /// A thread of `process` has stopped to take a signal.
    pub(super) fn program_received(&mut self, process: Pid, signal: SignalInfo) {
        if process != self.root {
            return;
        }
        if [libc::SIGTSTP, libc::SIGSTOP].contains(&signal.number) && signal.sender == process.as_raw() {
            self.root_state = Root::SuspendingItself;
        }
        if (signal.code <= 0 || signal.code == libc::SI_KERNEL) && signal.sender != process.as_raw() {
            self.relay.copied((signal.number, signal.sender), Recipient::Program, Instant::now());
        }
    }

    /// Passes on the signals that the program had not got by itself when we began to look at its stops.
    pub(super) fn relay_signals(&mut self, signals: &Signals, turn_began: Instant) {
        while let Some(signal) = signals.wait(Some(Duration::ZERO)) {
            self.on_own_signal(signal);
        }
        for signal in self.relay.settle(turn_began) {
            let is_gone = self.root_state == Root::Gone;
            for process in if is_gone { self.processes(|thread| !thread.is_exiting()) } else { [self.root].into() } {
                signals::kill(process, signal);
            }
        }
    }

    /// The shell waits for the supervisor, which must stop when the program does.
    pub(super) fn note_root(&mut self, tid: Pid, stop: Stop) {
        let Some(link) = self.link.filter(|_| self.session.run.manner == Manner::Started) else { return };
        if self.threads.get(&tid).map_or(tid, |thread| thread.id.process) != self.root {
            return;
        }
        match (self.root_state, stop) {
            (Root::Running | Root::SuspendingItself, Stop::Suspended) => {
                link.send(Message::Suspended { by_itself: self.root_state == Root::SuspendingItself });
                // Nothing tells us when a child that we no longer trace is continued.
                self.root_state = if self.threads.contains_key(&tid) { Root::Suspended } else { Root::Running };
            }
            (Root::Suspended, Stop::Paused) => {
                link.send(Message::Resumed);
                self.root_state = Root::Running;
            }
            _ => {}
        }
    }
}
