//! Hands each event of a watched run to the parts that want it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use jitsan::detector::check::{Checker, Suppressions};
use jitsan::detector::protocol;
use jitsan::detector::report::{Report, Timeline, TimelineBuilder};
use jitsan::detector::stress::Attribution;
use jitsan::detector::symbolize::{Binaries, Symbolizer};
use jitsan::detector::trace::{Event, file};
use jitsan::detector::watch::{self, Observer};

use crate::exit::{self, CliError};
use crate::output::Output;
use crate::streams::Patient;

#[derive(Default)]
pub struct Recorder {
    pub attribution: Option<Attribution>,
    /// Where to write the trace, and the command for its header. The last trace stays until the program has started.
    pub trace_to: Option<(Output, Vec<String>)>,
    /// After a failed write it holds the reason, and the run goes on without it.
    trace: Option<io::Result<file::Writer<Patient<File>>>>,
    pub timeline: Option<TimelineBuilder>,
    /// How long the program has waited for these. Naming frames is slow, and would show as gaps in a timeline.
    delay: Duration,
    checker: Checker,
    symbolizer: Symbolizer,
}

pub struct Recording {
    pub report: Report,
    pub timeline: Timeline,
    pub trace: io::Result<()>,
}

impl Observer for Recorder {
    fn event(&mut self, mut event: Event, binaries: &Binaries) {
        let (start, names) = (Instant::now(), &mut self.symbolizer.with(binaries));
        event.sites().for_each(|site| site.time = site.time.saturating_sub(self.delay.as_nanos() as u64));
        if let Some(attribution) = &mut self.attribution {
            attribution.attribute(&mut event);
        }
        if let Some(Ok(trace)) = &mut self.trace
            && let Err(why) = trace.event(event.clone(), names)
        {
            self.trace = Some(Err(why));
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.observe(&event, names);
        }
        self.checker.observe(event);
        self.delay += start.elapsed();
    }

    fn started(&mut self) {
        self.trace = self.trace_to.take().map(|(output, command)| file::Writer::new(output.into_stream()?, command));
    }

    fn birth(&mut self, parent: u32, child: u32) {
        if let Some(attribution) = &mut self.attribution {
            attribution.birth(parent, child);
        }
    }
}

impl Recorder {
    pub fn record(
        mut self,
        command: &[OsString],
        options: &watch::Options,
        suppressions: Suppressions,
    ) -> Result<Recording, CliError> {
        let mut binaries = Binaries::default();
        let run = watch::watch(command, options, protocol::all, &mut binaries, &mut self)?;
        let trace = self.trace.map_or(Ok(()), |trace| trace?.finish(&run));
        let names = &mut self.symbolizer.with(&binaries);
        let verdict = self.checker.finish(suppressions, names);
        let timeline = self.timeline.map(TimelineBuilder::finish).unwrap_or_default();
        Ok(Recording { report: Report::new(&verdict, Ok(&run), names), timeline, trace })
    }
}

impl From<watch::Error> for CliError {
    fn from(error: watch::Error) -> Self {
        let status = match &error {
            watch::Error::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => exit::NOT_FOUND,
            watch::Error::Exec { .. } => exit::CANNOT_RUN,
            _ => exit::OWN_FAILURE,
        };
        Self { status, message: error.to_string() }
    }
}
