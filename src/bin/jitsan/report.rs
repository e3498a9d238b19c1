//! `jitsan report`, and the outputs that it shares with `stress`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use jitsan::detector::check::{Checker, Suppressions};
use jitsan::detector::report::stress::{SCHEMA, StressReport};
use jitsan::detector::report::{Inert, Report, TimelineBuilder, html};
use jitsan::detector::stress::test_on;
use jitsan::detector::trace::file::{self, Damage};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::exit::{self, CliError};
use crate::files::{self, cannot_read};
use crate::output::{self, Output};
use crate::streams;

/// A stress report is read whole. This keeps a wrong file from filling memory.
const REPORT_LIMIT: u64 = 256 << 20;

/// Show saved traces, or merge stress reports.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan report run.trace --html run.html
  jitsan report shard-*.json --json stress.json --junit stress.xml

Exit status: 66 with an error finding or a failing order, 125 if a file cannot be read or its
run could not finish, and otherwise 0.")]
pub struct Arguments {
    /// Files from `jitsan check --trace`, or from `jitsan stress --json`.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Leave out the findings of a trace that a RULE:PATTERN line of FILE matches.
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
pub struct Outputs {
    /// Also write the report to FILE as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also write it to FILE as a web page, with timelines.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Also write a stress report to FILE as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Exit with 66 on warnings too.
    #[arg(long)]
    deny_warnings: bool,
}

pub struct OpenOutputs {
    json: Option<Output>,
    html: Option<Output>,
    junit: Option<Output>,
    deny_warnings: bool,
}

impl Outputs {
    pub fn create<'a>(&'a self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<OpenOutputs, CliError> {
        let [json, html, junit] = output::open([&self.json, &self.html, &self.junit], inputs)?;
        Ok(OpenOutputs { json, html, junit, deny_warnings: self.deny_warnings })
    }
}

impl OpenOutputs {
    /// Returns the exit status.
    pub fn write_stress(self, report: &StressReport) -> Result<u8, CliError> {
        // If nobody is reading standard error, the files and the status still count.
        let _ = report.write_text(&mut streams::stderr());
        let written = [
            output::write_json(self.json, report),
            output::write(self.html, |out| report.write_html(out)),
            output::write(self.junit, |out| report.write_junit(out)),
        ];
        written.into_iter().try_for_each(|result| result)?;
        Ok(exit::of_stress(report, self.deny_warnings))
    }
}

/// The file as UTF-8 without a byte-order mark, and whether it is a trace.
fn open(path: &Path) -> Result<(impl BufRead, bool), CliError> {
    let look = || {
        let mut file = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?);
        let mut start = Vec::new();
        (&mut file).take(file::MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_trace = start.starts_with(file::MAGIC);
        io::Result::Ok((BufReader::new(io::Cursor::new(start).chain(file)), is_trace))
    };
    look().map_err(|why| cannot_read(path, why))
}

pub fn read_stress(path: &Path) -> Result<StressReport, CliError> {
    match open(path)? {
        (_, true) => Err(cannot_read(path, "it is a trace, not a stress report")),
        (input, false) => parse_stress(input).map_err(|why| cannot_read(path, why)),
    }
}

/// What says that a file is a stress report. Reading it builds nothing, however large the rest is.
#[derive(Deserialize)]
struct Outline {
    schema: u64,
    failures: Option<IgnoredAny>,
}

fn parse_stress(input: impl BufRead) -> Result<StressReport, String> {
    let neither = format!(
        "it is not a trace from `check --trace`, nor a report from `stress --json`, which is a JSON object within the \
         limit of {} MiB",
        REPORT_LIMIT >> 20
    );
    let mut bytes = Vec::new();
    if input.take(REPORT_LIMIT).read_to_end(&mut bytes).map_err(|why| why.to_string())? as u64 == REPORT_LIMIT
        || !bytes.trim_ascii_start().starts_with(b"{")
    {
        return Err(neither);
    }
    match serde_json::from_slice(&bytes).map_err(|why| format!("{neither}: {why}"))? {
        Outline { schema: newer, .. } if newer > SCHEMA.into() => Err(format!(
            "it is a version {newer} report, and this jitsan reads up to version {SCHEMA}; install a newer one"
        )),
        Outline { schema: 1.., failures: Some(_) } => {
            serde_json::from_slice(&bytes).map_err(|why| format!("the stress report is damaged: {why}"))
        }
        _ => Err(neither),
    }
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let Arguments { files, suppressions, outputs } = &arguments;
    let mut opened = Vec::new();
    let mut merged: Option<StressReport> = None;
    for path in files {
        match open(path)? {
            (input, true) => opened.push((path, input)),
            (input, false) => {
                let report = parse_stress(input).map_err(|why| cannot_read(path, why))?;
                match &mut merged {
                    Some(merged) => merged.merge(report),
                    None => merged = Some(report),
                }
            }
        }
    }
    let refusal = match &merged {
        Some(_) if !opened.is_empty() => "traces and stress reports cannot be shown together",
        Some(_) if suppressions.is_some() => {
            "a stress report takes no --suppressions; give them to `stress` or `replay`"
        }
        Some(report) => {
            let status = outputs.create(files)?.write_stress(report)?;
            let is_denied = status == 0 && outputs.deny_warnings && report.partial_shards().is_some();
            return Ok(if is_denied { exit::FINDINGS } else { status });
        }
        None if outputs.junit.is_some() => "--junit is for stress reports, and a trace has no tests",
        None if opened.len() > 1 && (outputs.json.is_some() || outputs.html.is_some()) => {
            "--json and --html take one trace at a time"
        }
        None => {
            let (suppressions, mut status) = (files::suppressions(suppressions.as_ref())?, 0);
            for (path, input) in opened {
                status = status.max(show_trace(path, input, &arguments, suppressions.clone())?);
            }
            return Ok(status);
        }
    };
    Err(CliError::own(refusal))
}

fn show_trace(
    path: &Path,
    input: impl BufRead,
    arguments: &Arguments,
    suppressions: Suppressions,
) -> Result<u8, CliError> {
    let mut checker = Checker::default();
    let mut timeline = arguments.outputs.html.is_some().then(|| TimelineBuilder::new(html::ENTRY_LIMIT, test_on));
    let read = file::read(input, |event, names| {
        timeline.iter_mut().for_each(|timeline| timeline.observe(&event, names));
        checker.observe(event);
    });
    let file::Contents { command, mut names, run, damage, skipped } = read.map_err(|why| cannot_read(path, why))?;
    let mut report = Report::new(&checker.finish(suppressions, &mut names), run.as_ref(), &mut names);
    report.note_skipped(&skipped);

    let outputs = arguments.outputs.create(arguments.files.iter().chain(&arguments.suppressions))?;
    let mut stderr = streams::stderr();
    if arguments.files.len() > 1 {
        let _ = writeln!(stderr, "\n{}:", Inert(&path.display().to_string()));
    }
    let _ = report.write_text(&mut stderr);
    let timeline = timeline.map(TimelineBuilder::finish).unwrap_or_default();
    let page = output::write(outputs.html, |out| report.write_html(&command, &timeline, out));
    output::write_json(outputs.json, &report).and(page)?;
    Ok(match damage {
        Some(Damage::OverLimit) => exit::OWN_FAILURE,
        _ if exit::has_findings(&report, outputs.deny_warnings) => exit::FINDINGS,
        Some(Damage::BadLine) => exit::OWN_FAILURE,
        None => 0,
    })
}
