//! Records the samples that fall in JIT code. It is no way of registering code, but what the others are held against.

use std::collections::HashSet;

use crate::detector::trace::{Event, SampleEvent, SampleObservation};
use crate::detector::watch::{Closing, Context, Fork, Protocol, Sample, Session, Stopped};

/// A stack is taken for the first sample in each piece of code of this size, for this many pieces.
const PIECE: u64 = 256;
const PIECES: usize = 1024;

#[derive(Default)]
pub(super) struct JitSamples {
    /// It is known once there has been a sample.
    process: Option<u32>,
    pieces: HashSet<u64>,
}

impl Protocol for JitSamples {
    fn sampled(&mut self, sample: Sample, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        if !sample.is_in_jit_code {
            return;
        }
        let (at, process) = (stop.registers.pc(), *self.process.insert(context.space.process.as_raw().cast_unsigned()));
        let site = (self.pieces.len() < PIECES && self.pieces.insert(at.0 / PIECE)).then(|| stop.site(context.space));
        let what = SampleObservation::Ran { at, microseconds: sample.period.as_micros() as u64, site };
        context.session.emit(Event::Sample(SampleEvent { process, what }));
    }

    fn fork(&mut self, _: &Fork<'_>, _: &mut Context<'_, '_>) -> Box<dyn Protocol> {
        Box::<Self>::default()
    }

    fn close(self: Box<Self>, _: Closing, session: &mut Session<'_>) {
        if let Some(process) = self.process {
            session.emit(Event::Sample(SampleEvent { process, what: SampleObservation::Closed }));
        }
    }
}
