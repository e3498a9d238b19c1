//! Compares the code in a jitdump's loads with the code that was seen to run.
//!
//! JITs patch their code, so only a load that is mostly unlike it counts, and only if many are.

use std::collections::BTreeMap;

use crate::detector::target::Memory;
use crate::detector::trace::{Address, DumpFlaw, Load};

/// So many bytes are kept of the code at a sample, and fewer than the second number say nothing.
const WINDOW: u64 = 256;
const FEWEST: usize = 6;

/// One load in this many must be unlike its code.
const SHARE: usize = 4;

enum Match {
    Unknown,
    Found,
    /// Only this load has been compared with it.
    Unlike(String),
}

struct Probe {
    time: u64,
    bytes: Vec<u8>,
    outcome: Match,
}

/// They are known by the addresses of their samples.
#[derive(Default)]
pub struct Probes(BTreeMap<Address, Probe>);

fn window_of(at: Address) -> Address {
    Address(at.0 / WINDOW * WINDOW)
}

impl Probes {
    pub fn add(&mut self, at: Address, time: u64, memory: &dyn Memory) {
        self.0.extend(
            memory.bytes(window_of(at), WINDOW).map(|bytes| (at, Probe { time, bytes, outcome: Match::Unknown })),
        );
    }

    pub fn compare(&mut self, load: &Load, code: &[u8]) {
        for (&at, probe) in self.0.range_mut(load.code.clone()).filter(|(_, it)| !matches!(it.outcome, Match::Found)) {
            let start = window_of(at).max(load.code.start).0;
            let seen = &probe.bytes[(start - window_of(at).0) as usize..];
            let pairs =
                seen.iter().zip(code.iter().skip((start - load.code.start.0) as usize)).filter(|&(&seen, _)| seen != 0);
            let (all, unlike) = (pairs.clone().count(), pairs.filter(|(seen, said)| seen != said).count());
            if all < FEWEST || 2 * unlike <= all {
                probe.outcome = Match::Found;
            } else if load.time <= probe.time {
                probe.outcome = Match::Unlike(load.name.clone().unwrap_or_default());
            }
        }
    }

    /// It is given once.
    pub fn take_flaw(&mut self) -> Option<DumpFlaw> {
        let outcomes = std::mem::take(&mut self.0).into_values().map(|probe| probe.outcome);
        let (mut found, mut unlike) = (0, Vec::new());
        for outcome in outcomes {
            match outcome {
                Match::Unknown => {}
                Match::Found => found += 1,
                Match::Unlike(name) => unlike.push(name),
            }
        }
        let is_common = SHARE * unlike.len() >= found + unlike.len();
        unlike.pop().filter(|_| is_common).map(|name| DumpFlaw::OtherBytes { name })
    }
}
