//! Hands each event of a watched run to the parts that want it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use jitsan::detector::check::{Checker, Suppressions};
use jitsan::detector::protocol;
use jitsan::detector::report::{Finding, Listing, Report, Timeline, TimelineBuilder};
use jitsan::detector::stress::Attribution;
use jitsan::detector::symbolize::{Binaries, Symbolizer};
use jitsan::detector::trace::{Event, Manner, file};
use jitsan::detector::watch::{self, Host, Observer, Side};
use nix::unistd::Pid;

use crate::exit::{self, CliError};
use crate::output::Output;
use crate::spool::{Spool, Unblocked};
use crate::streams;

/// Does `work` in a second process, which traces while this one supervises it.
pub fn in_tracer(manner: Manner, work: impl FnOnce(&mut Host) -> Result<u8, CliError>) -> Result<u8, CliError> {
    match watch::split(manner)? {
        Side::Supervisor(status) => Ok(status),
        Side::Tracer(mut host) => {
            let status = work(&mut host).unwrap_or_else(CliError::report);
            host.exit(status)
        }
    }
}

/// What to watch, and how.
pub enum Subject<'a> {
    Command(&'a mut Host, &'a [OsString], &'a watch::Options),
    Process(&'a mut Host, Pid, &'a watch::Options),
    LookAtProcess(&'a mut Host, Pid),
    Core(&'a Path),
}

#[derive(Default)]
pub struct Recorder {
    pub attribution: Option<Attribution>,
    /// Where to write the trace. The last trace stays until the program has started.
    pub trace_to: Option<Output>,
    /// After a failed write it holds the reason, and the run goes on without it.
    trace: Option<io::Result<file::Writer<Unblocked>>>,
    /// What is said on standard error during the run.
    news: Option<Spool>,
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
            let mut text = Vec::new();
            if Finding::new(&finding, false, names).write_as_news(&mut text).is_ok() {
                say(&mut self.news, &text);
            }
        }
    }

    fn started(&mut self) {
        let command = self.command.clone();
        self.trace =
            self.trace_to.take().map(|output| file::Writer::new(Unblocked::new(output.into_stream()?)?, command));
    }

    fn arrived(&mut self, command: &[String]) {
        self.command = command.into();
        self.started();
    }

    fn attached(&mut self, process: Pid) {
        say(&mut self.news, format!("jitsan: attached to process {process}; Ctrl-C detaches\n").as_bytes());
    }

    fn birth(&mut self, parent: u32, child: u32) {
        if let Some(attribution) = &mut self.attribution {
            attribution.birth(parent, child);
        }
    }
}

/// If nobody is reading standard error, the files and the status still count.
fn say(news: &mut Option<Spool>, text: &[u8]) {
    if news.is_none() {
        *news = Spool::new(streams::stderr).ok();
    }
    if let Some(news) = news {
        let _ = news.write_all(text);
    }
}

impl Recorder {
    pub fn record(mut self, subject: Subject<'_>, suppressions: Suppressions) -> Result<Recording, CliError> {
        let binaries = &mut Binaries::default();
        let run = match subject {
            Subject::Command(host, command, options) => {
                self.command = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
                watch::watch(host, command, options, protocol::all, binaries, &mut self)
            }
            Subject::Process(host, process, options) => {
                watch::attach(host, process, options, protocol::all, binaries, &mut self)
            }
            Subject::LookAtProcess(host, process) => {
                watch::inspect_process(host, process, protocol::inspectable, binaries, &mut self)
            }
            Subject::Core(path) => watch::inspect_core(path, protocol::inspectable, binaries, &mut self),
        }?;
        let _ = self.news.map(Spool::finish);
        let trace = self.trace.map_or(Ok(()), |trace| trace?.finish(&run)?.finish());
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
            &watch::Error::TracerKilled { signal, .. } => exit::SIGNAL + signal as u8,
            _ => exit::OWN_FAILURE,
        };
        Self { status, message: error.to_string() }
    }
}
