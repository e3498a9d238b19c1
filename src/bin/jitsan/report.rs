//! `jitsan report`.

use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use jitsan::detector::check::{Checker, Suppressions};
use jitsan::detector::report::stress::StressReport;
use jitsan::detector::report::{Inert, Report, Timeline, TimelineBuilder};
use jitsan::detector::trace::file::{self, Damage};
use serde::Serialize;

use crate::exit::{self, CliError};
use crate::files::{self, cannot_read};
use crate::reporting::{Naming, OpenOutputs, Outputs};
use crate::saved::{self, Saved};
use crate::streams;

/// Show saved traces, or merge the reports of several runs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan report run.trace --html run.html
  jitsan report reports/*.json --sarif jitsan.sarif --junit jitsan.xml
  jitsan report shard-*.json --json stress.json --junit stress.xml

Exit status: 66 with an error finding or a failing order, 125 if a file cannot be read or its
run could not finish, and otherwise 0.")]
pub struct Arguments {
    /// Files from `jitsan check --trace` and `jitsan check --json`, or from `jitsan stress --json`.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Leave out the findings of a trace that a RULE:PATTERN line of FILE matches.
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,
}

/// What the files add up to.
#[derive(Default)]
struct Sum {
    runs: Option<Report>,
    /// Some of the runs came as reports, and so have not been shown by themselves.
    has_reports: bool,
    /// That of the latest trace.
    timeline: Timeline,
    /// The worst that has happened to any trace.
    damage: Option<Damage>,
    stress: Option<StressReport>,
}

/// The JSON of one run or of several.
#[derive(Serialize)]
struct RunsJson<'a> {
    #[serde(flatten)]
    report: &'a Report,
    /// How many files it is the sum of, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    merged_from: Option<usize>,
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let Arguments { files, suppressions: suppressions_file, outputs } = &arguments;
    let suppressions = files::suppressions(suppressions_file.as_ref())?;
    let open = outputs.open(&None, &Naming::of(&files[0]), files.iter().chain(suppressions_file))?;
    let mut sum = Sum::default();
    for path in files {
        match saved::open(path)? {
            Saved::Trace { input, is_version_1 } => {
                sum.show_trace(path, input, is_version_1, &arguments, suppressions.clone())?
            }
            _ if suppressions_file.is_some() => {
                let cure = "give them to the command that wrote it, or have that write a trace";
                return Err(CliError::own(format!(
                    "{} is a report, and takes no --suppressions; {cure}",
                    path.display()
                )));
            }
            Saved::Run(report) => {
                sum.has_reports = true;
                sum.add_run(*report);
            }
            Saved::Stress(report) => match &mut sum.stress {
                Some(merged) => merged.merge(*report),
                None => sum.stress = Some(*report),
            },
        }
    }
    sum.write(open, &arguments)
}

impl Sum {
    fn add_run(&mut self, report: Report) {
        match &mut self.runs {
            Some(merged) => merged.merge(report),
            None => self.runs = Some(report),
        }
    }

    fn show_trace(
        &mut self,
        path: &Path,
        input: impl BufRead,
        is_version_1: bool,
        arguments: &Arguments,
        suppressions: Suppressions,
    ) -> Result<(), CliError> {
        let (mut checker, is_alone) = (Checker::default(), arguments.files.len() == 1);
        let mut timeline = arguments.outputs.timeline().filter(|_| is_alone);
        if is_version_1 && let Some(timeline) = &mut timeline {
            timeline.take_tests_from_stacks();
        }
        let read = file::read(input, |event, names| {
            timeline.iter_mut().for_each(|timeline| timeline.observe(&event, names));
            checker.observe(event);
        });
        let file::Contents { command, mut names, run, damage, skipped } = read.map_err(|why| cannot_read(path, why))?;
        let mut report = Report::new(command, &checker.finish(suppressions, &mut names), run.as_ref(), &mut names);
        report.note_skipped(&skipped);

        // If nobody is reading standard error, the files and the status still count.
        let mut stderr = streams::stderr();
        if !is_alone {
            let _ = writeln!(stderr, "\n{}:", Inert(&path.display().to_string()));
        }
        let _ = report.write_text(&mut stderr);
        (self.timeline, self.damage) =
            (timeline.map(TimelineBuilder::finish).unwrap_or_default(), self.damage.max(damage));
        self.add_run(report);
        Ok(())
    }

    fn write(self, outputs: OpenOutputs, arguments: &Arguments) -> Result<u8, CliError> {
        let deny_warnings = arguments.outputs.deny_warnings;
        match (self.runs, self.stress) {
            (Some(report), None) => {
                if self.has_reports {
                    let _ = report.write_text(&mut streams::stderr());
                }
                let merged_from = Some(arguments.files.len()).filter(|&files| files > 1);
                outputs.write_run(&report, &RunsJson { report: &report, merged_from }, &self.timeline, None)?;
                Ok(match self.damage {
                    Some(Damage::OverLimit) => exit::OWN_FAILURE,
                    _ if exit::has_findings(&report, deny_warnings) => exit::FINDINGS,
                    Some(Damage::BadLine) => exit::OWN_FAILURE,
                    None => 0,
                })
            }
            (None, Some(report)) => {
                let status = outputs.write_stress(&report)?;
                Ok(if status == 0 && deny_warnings && report.partial_shards().is_some() {
                    exit::FINDINGS
                } else {
                    status
                })
            }
            _ => {
                Err(CliError::own("stress reports cannot be shown together with traces or the reports of single runs"))
            }
        }
    }
}
