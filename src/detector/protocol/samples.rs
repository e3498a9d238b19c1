//! Records the samples that fall in JIT code. It is no way of registering code, but what the others are held against.

use std::collections::HashSet;

use nix::unistd::Pid;

use crate::detector::trace::{Event, SampleEvent, SampleObservation};
use crate::detector::watch::{Closing, Context, Fork, Protocol, Sample, Session, Stopped, monotonic};

/// The first sample in each piece of code of this size gets a closer look, for this many pieces.
const PIECE: u64 = 256;
const PIECES: usize = 1024;

/// The pieces of code that have had a sample.
#[derive(Default)]
pub(super) struct Pieces(HashSet<u64>);

impl Pieces {
    pub fn is_new(&mut self, stop: &Stopped<'_>) -> bool {
        self.0.len() < PIECES && self.0.insert(stop.registers.pc().0 / PIECE)
    }
}

/// Some process of the run has a file for perf. From then on, forks and ends matter even where there is no sample.
#[derive(Default)]
pub(super) struct AnyProfile(pub bool);

pub(super) struct JitSamples {
    process: u32,
    pieces: Pieces,
}

impl JitSamples {
    pub fn new(process: Pid) -> Self {
        Self { process: process.as_raw().cast_unsigned(), pieces: Pieces::default() }
    }

    fn emit(&self, what: SampleObservation, session: &mut Session<'_>) {
        session.emit(Event::Sample(SampleEvent { process: self.process, what }));
    }
}

impl Protocol for JitSamples {
    fn sampled(&mut self, sample: Sample, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if sample.is_in_jit_code {
            let (at, microseconds) = (stop.registers.pc(), sample.period.as_micros() as u64);
            let site = self.pieces.is_new(stop).then(|| stop.site(context.space));
            self.emit(SampleObservation::Ran { at, time: monotonic(), microseconds, site }, context.session);
        }
    }

    fn fork(&mut self, _: &Fork<'_>, child: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        let copy = Self::new(child.space.process);
        if child.session.shared::<AnyProfile>().0 {
            copy.emit(SampleObservation::Forked { parent: self.process, time: monotonic() }, child.session);
        }
        Box::new(copy)
    }

    fn close(self: Box<Self>, _: Closing, session: &mut Session<'_>) {
        if !self.pieces.0.is_empty() || session.shared::<AnyProfile>().0 {
            self.emit(SampleObservation::Closed, session);
        }
    }
}
