//! Opens the files that jitsan has written, and tells their kinds apart.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use jitsan::detector::report::Report;
use jitsan::detector::report::stress::{SCHEMA, StressReport};
use jitsan::detector::trace::file;
use jitsan::text;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::exit::CliError;
use crate::files::cannot_read;

/// A report is read whole. This keeps a wrong file from filling memory.
const REPORT_LIMIT: u64 = 256 << 20;

pub enum Saved {
    /// It is UTF-8 without a byte-order mark, whatever the file is.
    Trace {
        input: Box<dyn BufRead>,
        is_version_1: bool,
    },
    Run(Box<Report>),
    Stress(Box<StressReport>),
}

pub fn open(path: &Path) -> Result<Saved, CliError> {
    let look = || {
        let mut file = text::reader(File::open(path)?);
        let (mut start, version_1) = (Vec::new(), [file::MAGIC, b"1,"].concat());
        (&mut file).take(version_1.len() as u64).read_to_end(&mut start)?;
        let (is_trace, is_version_1) = (start.starts_with(file::MAGIC), start == version_1);
        let input = Box::new(BufReader::new(io::Cursor::new(start).chain(file)));
        if is_trace { Ok(Saved::Trace { input, is_version_1 }) } else { parse_report(input).map_err(io::Error::other) }
    };
    look().map_err(|why| cannot_read(path, why))
}

pub fn read_stress(path: &Path) -> Result<StressReport, CliError> {
    match open(path)? {
        Saved::Stress(report) => Ok(*report),
        Saved::Trace { .. } => Err(cannot_read(path, "it is a trace, not a stress report")),
        Saved::Run(_) => Err(cannot_read(path, "it is the report of one run, not a stress report")),
    }
}

/// What says which kind of report a file is. Reading it builds nothing, however large the rest is.
#[derive(Deserialize)]
pub struct Outline {
    schema: u64,
    failures: Option<IgnoredAny>,
    findings: Option<IgnoredAny>,
    merged_from: Option<IgnoredAny>,
    #[serde(default)]
    shards: Vec<IgnoredAny>,
    #[serde(default)]
    replayed: bool,
}

impl Outline {
    pub fn is_report(&self) -> bool {
        self.failures.is_some() || self.findings.is_some()
    }

    /// Whether it was made from other reports, and so can be made again.
    pub fn is_derived(&self) -> bool {
        self.merged_from.is_some() || self.shards.len() > 1 || self.replayed
    }
}

fn parse_report(input: impl BufRead) -> Result<Saved, String> {
    let neither = format!(
        "it is not a trace from `check --trace`, nor a report from `--json`, which is a JSON object within the \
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
        Outline { schema: 1.., failures: Some(_), .. } => serde_json::from_slice(&bytes)
            .map(|report: StressReport| Saved::Stress(Box::new(report.migrated())))
            .map_err(|why| format!("the stress report is damaged: {why}")),
        Outline { schema: 1.., findings: Some(_), .. } => {
            serde_json::from_slice(&bytes).map(Saved::Run).map_err(|why| format!("the report is damaged: {why}"))
        }
        _ => Err(neither),
    }
}
