//! Follows sampled stacks through JIT code by their frame pointers, as `perf record -g` does.

use std::collections::BTreeMap;

use crate::detector::trace::{Address, MAX_FRAMES, PerfObservation};
use crate::detector::watch::{Space, Stopped};

/// Every sample is followed until there have been this many, and after that one in so many.
const FIRST_SAMPLES: u64 = 256;
const LATER_SAMPLES: u64 = 16;

#[derive(Default)]
pub struct Chains {
    samples: u64,
    followed: u64,
    broken: BTreeMap<Address, u64>,
}

impl Chains {
    pub fn sampled(&mut self, stop: &Stopped<'_>, space: &mut Space) {
        self.samples += 1;
        if self.samples > FIRST_SAMPLES && !self.samples.is_multiple_of(LATER_SAMPLES) {
            return;
        }
        self.followed += 1;
        let (unwinder, memory) = space.unwinder();
        let points = unwinder.walk(stop.registers, memory);
        // A chain that is whole leads back into some file.
        let mut outside =
            points.iter().map(|point| point.inside()).rev().take_while(|&at| space.module_at(at).is_none());
        if let Some(last) = outside.find(|at| points.len() < MAX_FRAMES && space.memory_map.jit.contains(at)) {
            *self.broken.entry(last).or_default() += 1;
        }
    }

    /// There is none if no chain broke.
    pub fn into_observation(self) -> Option<PerfObservation> {
        let broken = Vec::from_iter(self.broken);
        (!broken.is_empty()).then_some(PerfObservation::Chains { followed: self.followed, broken })
    }
}
