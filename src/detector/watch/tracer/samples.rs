//! Interrupts running threads, and shows the protocols where they were.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::Tracer;
use super::state::{Phase, ThreadState};
use super::thread::{ProgramId, Thread};
use crate::detector::watch::clock;
use crate::detector::watch::program::Program;
use crate::detector::watch::protocol::{Sample, Stopped};
use crate::detector::watch::ptrace::sys;
use crate::detector::watch::sampling::{REST_AFTER_ROUND, SampleRate, THREADS_PER_PERIOD};

impl Tracer<'_> {
    pub(super) fn next_sample(&self) -> Option<Instant> {
        self.next_round.filter(|_| self.phase == Phase::Watching && self.options.sample_rate != SampleRate::Off)
    }

    pub(super) fn sample_if_due(&mut self, now: Instant) {
        if self.next_sample().is_none_or(|due| now < due) {
            return;
        }
        let spent = clock::spent();
        let mut threads = HashMap::<ProgramId, Vec<&mut Thread>>::new();
        for thread in self.threads.values_mut() {
            if let (Some(program), ThreadState::Running, false) = (thread.program, &thread.state, thread.is_released) {
                threads.entry(program).or_default().push(thread);
            }
        }
        for (id, program) in self.programs.iter_mut().filter(|(_, program)| !program.protocols.is_empty()) {
            if let Some(period) = program.sampling.tick(self.options.sample_rate, now) {
                self.session.run.samples += sample(program, threads.remove(id).unwrap_or_default(), period, now);
            }
        }
        let schedules = self.programs.values().filter(|it| !it.protocols.is_empty()).map(|it| it.sampling.due());
        let rest = clock::spent().saturating_sub(spent) * REST_AFTER_ROUND;
        self.next_round = schedules.min().map(|due| due.max(Instant::now() + rest));
    }

    /// A thread has stopped because we have interrupted it.
    pub(super) fn take_sample(&mut self, tid: Pid, period: Duration) {
        let Some(trap) = self.trap(tid) else { return };
        let Some(registers) = trap.program.space.target.registers(tid) else { return };
        let sample = Sample { period, is_in_jit_code: trap.program.space.is_jit_code(registers.pc()) };
        if sample.is_in_jit_code {
            trap.program.sampling.found_jit_code();
        }
        let stop = Stopped { thread: trap.thread.id, registers: &registers, races: None };
        trap.program.tell_all(trap.session, |protocol, context| protocol.sampled(sample, &stop, context));
    }
}

/// Interrupts those of a program's `threads` that may be in JIT code, and says how many were running.
fn sample(program: &mut Program, mut threads: Vec<&mut Thread>, period: Duration, now: Instant) -> u64 {
    let Program { space, sampling, .. } = program;
    // A child of vfork may be in another address space before we hear of it.
    threads.retain(|thread| thread.id.process == space.process && thread.sampled_for.is_none());
    if !sampling.has_run(space.process) && !threads.iter().any(|thread| thread.activity.is_running) {
        return 0;
    }
    threads.sort_unstable_by_key(|thread| thread.activity.rank());
    let mut running = 0;
    for thread in threads.into_iter().take(THREADS_PER_PERIOD) {
        thread.activity.look(thread.id, now);
        if !thread.activity.is_running {
            continue;
        }
        running += 1;
        if !space.memory_map.has_had_jit_memory() {
            sampling.look_if_due(|| space.look_at_mappings_of(thread.id.tid) && space.memory_map.has_had_jit_memory());
        } else if !thread.activity.is_mostly_in_kernel {
            thread.sampled_for = Some(period);
            sys::interrupt(thread.id.tid);
        }
    }
    running
}
