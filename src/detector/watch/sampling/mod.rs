//! Decides when to sample an address space, and which of its threads to interrupt.
//!
//! An interruption can disturb a system call, so it is kept for the threads that may well be in JIT code: those that are
//! running, that spend their time in user mode, and whose process has JIT memory. Other samples are only counted.

mod activity;

use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use nix::unistd::Pid;

pub use self::activity::Activity;
use super::clock;

/// By default, samples come this often at first, so that a short run gets a verdict, and in the end this rarely.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_millis(10);

/// In between, the period is the time so far divided by this.
const BACK_OFF: u32 = 500;

/// While no sample falls in JIT code, the period is also at least the time since the last did, divided by this, up to so long.
const IDLE_BACK_OFF: u32 = 10;
const LONGEST_IDLE_PERIOD: Duration = Duration::from_millis(5);

/// After reading a process's mappings, we rest for this many times the CPU time that it took.
const REST_AFTER_LOOK: u32 = 50;

/// The same after a round of samples, so that sampling any number of processes takes at most a tenth of a core.
pub const REST_AFTER_ROUND: u32 = 9;

/// A process without JIT memory is looked at again after an eighth of its age, and at the latest after this long.
const LONGEST_REST: Duration = Duration::from_millis(50);

/// No more threads than this are looked at in one period. Those that were running last time come first.
pub const THREADS_PER_PERIOD: usize = 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SampleRate {
    #[default]
    Off,
    /// Fast at first, and then ever more slowly.
    Adaptive,
    Every(Duration),
}

/// The times at which one address space is sampled.
pub struct Schedule {
    /// When the process began, or first had JIT memory.
    since: Instant,
    /// That time, or when a sample last fell in JIT code.
    last_in_jit_code: Instant,
    due: Instant,
    next_look: Instant,
    cpu_time: Option<TimeSpec>,
}

impl Schedule {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { since: now, last_in_jit_code: now, due: now + SHORTEST_PERIOD, next_look: now, cpu_time: None }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// If a sample is due, sets the time of the next, and gives the period that this one stands for.
    pub fn tick(&mut self, rate: SampleRate, now: Instant) -> Option<Duration> {
        let period = match rate {
            _ if now < self.due => return None,
            SampleRate::Off => return None,
            SampleRate::Adaptive => {
                let idle =
                    (now.saturating_duration_since(self.last_in_jit_code) / IDLE_BACK_OFF).min(LONGEST_IDLE_PERIOD);
                ((now - self.since) / BACK_OFF).max(idle).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
            }
            SampleRate::Every(period) => period,
        };
        let next = (self.due + period).max(now + period / 2);
        // One that comes late stands for those that were left out too.
        Some((next - std::mem::replace(&mut self.due, next)).min(4 * period))
    }

    pub fn found_jit_code(&mut self) {
        self.last_in_jit_code = Instant::now();
    }

    /// Whether the process has run since this was last asked. That is far quicker than to ask each of its threads.
    pub fn has_run(&mut self, process: Pid) -> bool {
        let cpu_time = ClockId::pid_cpu_clock_id(process).and_then(ClockId::now).ok();
        std::mem::replace(&mut self.cpu_time, cpu_time) != cpu_time || cpu_time.is_none()
    }

    /// Has `look` read the mappings, if that can be afforded. It says whether it has found the first JIT memory.
    pub fn look_if_due(&mut self, look: impl FnOnce() -> bool) {
        let start = Instant::now();
        if start >= self.next_look {
            let spent = clock::spent();
            if look() {
                (self.since, self.last_in_jit_code) = (start, start);
            }
            let rest = clock::spent().saturating_sub(spent) * REST_AFTER_LOOK;
            self.next_look = Instant::now() + rest.max(LONGEST_REST.min((start - self.since) / 8));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest_after(look: impl FnOnce()) -> Duration {
        let (mut schedule, mut end) = (Schedule::new(), Instant::now());
        schedule.look_if_due(|| {
            look();
            end = Instant::now();
            false
        });
        schedule.next_look - end
    }

    #[test]
    fn the_rest_after_a_look_goes_by_its_work_and_not_by_its_waiting() {
        let (wait, work) = (Duration::from_millis(100), Duration::from_millis(2));
        let after_waiting = rest_after(|| std::thread::sleep(wait));
        assert!(!after_waiting.is_zero() && after_waiting < wait * REST_AFTER_LOOK, "{after_waiting:?}");

        let after_working = rest_after(|| {
            let done = clock::spent() + work;
            while clock::spent() < done {}
        });
        assert!(after_working >= work * REST_AFTER_LOOK, "{after_working:?}");
    }
}
