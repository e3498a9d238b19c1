//! Hands each event of a watched run to the parts that want it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};

use jitsan::detector::check::{Checker, Suppressions};
use jitsan::detector::protocol;
use jitsan::detector::report::{Finding, Listing, Report, Timeline, TimelineBuilder};
use jitsan::detector::stress::Attribution;
use jitsan::detector::symbolize::{Binaries, Symbolizer};
use jitsan::detector::trace::{Event, file};
use jitsan::detector::watch::{self, Observer};
use nix::unistd::Pid;

use crate::exit::{self, CliError};
use crate::output::Output;
use crate::streams::{self, Patient};

/// What to watch, and how.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Command(&'a [OsString], &'a watch::Options),
    Process(Pid, &'a watch::Options),
    Snapshot(watch::Snapshot<'a>),
}

#[derive(Default)]
pub struct Recorder {
    pub attribution: Option<Attribution>,
    /// Where to write the trace. The last trace stays until the program has started.
    pub trace_to: Option<Output>,
    /// After a failed write it holds the reason, and the run goes on without it.
    trace: Option<io::Result<file::Writer<Patient<File>>>>,
    pub timeline: Option<TimelineBuilder>,
    pub listing: Option<Listing>,
    pub checker: Checker,
    symbolizer: Symbolizer,
    command: Vec<String>,
}

pub struct Recording {
    pub report: Report,
    pub timeline: Timeline,
    pub listing: Listing,
    pub trace: io::Result<()>,
}

impl Observer for Recorder {
    fn event(&mut self, mut event: Event, binaries: &Binaries) {
        let names = &mut self.symbolizer.with(binaries);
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
        if let Some(listing) = &mut self.listing {
            listing.observe(&event);
        }
        self.checker.observe(event);
        for finding in self.checker.news(names) {
            // If nobody is reading standard error, the files and the status still count.
            let _ = Finding::new(&finding, false, names).write_as_news(&mut streams::stderr());
        }
    }

    fn started(&mut self) {
        let command = self.command.clone();
        self.trace = self.trace_to.take().map(|output| file::Writer::new(output.into_stream()?, command));
    }

    fn arrived(&mut self, command: &[String]) {
        self.command = command.into();
        self.started();
    }

    fn attached(&mut self, process: Pid) {
        let _ = writeln!(streams::stderr(), "jitsan: attached to process {process}; Ctrl-C detaches");
    }

    fn birth(&mut self, parent: u32, child: u32) {
        if let Some(attribution) = &mut self.attribution {
            attribution.birth(parent, child);
        }
    }
}

impl Recorder {
    pub fn record(mut self, subject: Subject<'_>, suppressions: Suppressions) -> Result<Recording, CliError> {
        let binaries = &mut Binaries::default();
        let run = match subject {
            Subject::Command(command, options) => {
                self.command = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
                watch::watch(command, options, protocol::all, binaries, &mut self)
            }
            Subject::Process(process, options) => watch::attach(process, options, protocol::all, binaries, &mut self),
            Subject::Snapshot(snapshot) => watch::inspect(snapshot, protocol::inspectable, binaries, &mut self),
        }?;
        let trace = self.trace.map_or(Ok(()), |trace| trace?.finish(&run));
        let names = &mut self.symbolizer.with(binaries);
        let report = Report::new(self.command, &self.checker.finish(suppressions, names), Ok(&run), names);
        let timeline = self.timeline.map(TimelineBuilder::finish).unwrap_or_default();
        Ok(Recording { report, timeline, listing: self.listing.unwrap_or_default(), trace })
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
