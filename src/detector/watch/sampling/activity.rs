//! What a thread is doing, as far as `/proc` tells without stopping it.

use std::fs::File;
use std::io::Read;
use std::time::Instant;

use procfs::FromRead;
use procfs::process::Stat;

use crate::detector::watch::ptrace::ThreadId;

/// A thread's time is split between the kernel and user mode anew after this many clock ticks.
const TICKS: u64 = 2;

#[derive(Default)]
pub struct Activity {
    /// These two are as of the latest look.
    pub is_running: bool,
    pub is_mostly_in_kernel: bool,
    looked_at: Option<Instant>,
    user_ticks: u64,
    kernel_ticks: u64,
}

impl Activity {
    /// Threads are looked at in this order: those that were running, and then those that have waited longest.
    pub fn rank(&self) -> (bool, Option<Instant>) {
        (!self.is_running, self.looked_at)
    }

    pub fn look(&mut self, ThreadId { tid, process, .. }: ThreadId, now: Instant) {
        let mut line = [0; 1024];
        let length = File::open(format!("/proc/{process}/task/{tid}/stat")).and_then(|mut file| file.read(&mut line));
        let stat = length.ok().and_then(|length| Stat::from_read(&line[..length]).ok());
        (self.is_running, self.looked_at) = (stat.as_ref().is_some_and(|stat| stat.state == 'R'), Some(now));
        let Some(Stat { utime, stime, .. }) = stat else { return };
        let (user, kernel) = (utime.saturating_sub(self.user_ticks), stime.saturating_sub(self.kernel_ticks));
        if user + kernel >= TICKS {
            (self.is_mostly_in_kernel, self.user_ticks, self.kernel_ticks) = (kernel > user, utime, stime);
        }
    }
}
