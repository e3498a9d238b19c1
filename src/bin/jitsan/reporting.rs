//! The options that ask for a report in some form, which every command that reports has.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jitsan::detector::report::stress::StressReport;
use jitsan::detector::report::{Report, Repository, Timeline, TimelineBuilder, html};
use nix::unistd::Pid;
use serde::Serialize;

use crate::exit::{self, CliError};
use crate::output::{self, Output};
use crate::overwrite::{self, Kind};
use crate::requirements::Refusal;
use crate::streams;

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Outputs {
    /// Also write the report to FILE as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also write it to FILE as a web page, with a timeline.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Also write it to FILE as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Also write it to FILE as SARIF, with paths from the root of the repository.
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,

    /// Write the narrowest suppressions for this run's findings to FILE.
    #[arg(long, value_name = "FILE")]
    write_suppressions: Option<PathBuf>,

    /// In the names of all outputs, replace %p by a process id, %e by the program's name, and %% by %.
    #[arg(long)]
    expand: bool,

    /// Exit with 66 on warnings too.
    #[arg(long)]
    pub deny_warnings: bool,
}

/// What `--expand` puts into names.
pub struct Naming<'a> {
    process: Pid,
    program: &'a OsStr,
}

impl<'a> Naming<'a> {
    /// The program's own id is not known when its outputs are tried, so ours stands for it.
    pub fn of(program: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self { process: Pid::this(), program: Path::new(program).file_name().unwrap_or_default() }
    }

    pub fn with_process(self, process: Option<Pid>) -> Self {
        Self { process: process.unwrap_or(self.process), ..self }
    }

    fn expand(&self, pattern: &Path) -> Result<PathBuf, CliError> {
        let (mut name, mut bytes) = (Vec::new(), pattern.as_os_str().as_bytes().iter());
        while let Some(&byte) = bytes.next() {
            match (byte == b'%').then(|| bytes.next()) {
                None | Some(Some(b'%')) => name.push(byte),
                Some(Some(b'p')) => name.extend(self.process.to_string().bytes()),
                Some(Some(b'e')) => name.extend(self.program.as_bytes()),
                Some(_) => return Err(CliError::own(format!("{}: --expand knows %p, %e and %%", pattern.display()))),
            }
        }
        Ok(OsString::from_vec(name).into())
    }
}

pub struct OpenOutputs {
    json: Option<Output>,
    html: Option<Output>,
    junit: Option<Output>,
    sarif: Option<Output>,
    suppressions: Option<Output>,
    pub trace: Option<Output>,
    repository: Repository,
    deny_warnings: bool,
}

impl Outputs {
    /// Only the page needs a timeline.
    pub fn timeline(&self) -> Option<TimelineBuilder> {
        self.html.is_some().then(|| TimelineBuilder::new(html::ENTRY_LIMIT))
    }

    /// Tries every path, and `trace` with them.
    pub fn open<'a>(
        &self,
        trace: &Option<PathBuf>,
        naming: &Naming<'_>,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<OpenOutputs, CliError> {
        let mut paths = [
            (self.json.clone(), Kind::JsonReport),
            (self.html.clone(), Kind::Other),
            (self.junit.clone(), Kind::Other),
            (self.sarif.clone(), Kind::Other),
            (self.write_suppressions.clone(), Kind::Other),
            (trace.clone(), Kind::Trace),
        ];
        for path in paths.iter_mut().flat_map(|(path, _)| path).filter(|_| self.expand) {
            *path = naming.expand(path)?;
        }
        let inputs = Vec::from_iter(inputs);
        if let Some(json) = &self.json {
            overwrite::refuse_first_of_glob(json, &inputs)?;
        }
        let [json, html, junit, sarif, suppressions, trace] = output::open(paths, inputs)?;
        let repository = Repository::around(std::env::current_dir().unwrap_or_default());
        Ok(OpenOutputs { json, html, junit, sarif, suppressions, trace, repository, deny_warnings: self.deny_warnings })
    }
}

impl OpenOutputs {
    /// Writes the files, and no text. `json` is the report, with whatever the command adds to it.
    pub fn write_run(
        self,
        report: &Report,
        json: &impl Serialize,
        timeline: &Timeline,
        refusal: Option<&Refusal>,
    ) -> Result<(), CliError> {
        let written = [
            output::write_json(self.json, json),
            output::write(self.html, |out| report.write_html(&report.command, timeline, out)),
            output::write(self.junit, |out| report.write_junit(self.deny_warnings, refusal.map(|it| &*it.why), out)),
            output::write(self.sarif, |out| report.write_sarif(&self.repository, out)),
            output::write(self.suppressions, |out| report.write_suppressions(out)),
        ];
        written.into_iter().collect()
    }

    /// Writes the text and the files, and returns the exit status.
    pub fn write_stress(self, report: &StressReport) -> Result<u8, CliError> {
        // If nobody is reading standard error, the files and the status still count.
        let _ = report.write_text(&mut streams::stderr());
        let written = [
            output::write_json(self.json, report),
            output::write(self.html, |out| report.write_html(out)),
            output::write(self.junit, |out| report.write_junit(out)),
            output::write(self.sarif, |out| report.write_sarif(&self.repository, out)),
            output::write(self.suppressions, |out| report.write_suppressions(out)),
        ];
        written.into_iter().collect::<Result<(), _>>().map(|()| exit::of_stress(report, self.deny_warnings))
    }
}
