//! What a run of the tests leaves behind.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Error;
use super::output::{LOG, tail_of_log};
use super::progress::{End, Progress};
use crate::detector::report::{Report, Timeline};
use crate::text;

const RESULT: &str = "result.json";

/// What `jitsan __run` leaves behind.
#[derive(Serialize, Deserialize)]
pub struct Watched {
    pub report: Report,
    pub timeline: Timeline,
}

impl Watched {
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join(RESULT), serde_json::to_vec(self)?)
    }

    /// `None` if none was saved.
    pub(super) fn load(folder: &Path) -> io::Result<Option<Self>> {
        let read = |file: File| Ok(serde_json::from_reader(BufReader::new(file))?);
        File::open(folder.join(RESULT)).ok().map(read).transpose()
    }
}

/// A run that has ended.
pub struct Outcome {
    pub watched: Watched,
    pub progress: Progress,
    /// Why it was ended for making no progress, if it was.
    pub stuck: Option<String>,
    /// How the tests that ran differ from those that were asked for, if no failure explains that.
    pub discrepancy: Option<String>,
    pub folder: TempDir,
}

impl Outcome {
    /// Requires that a command which lists tests has exited with one of these statuses.
    pub fn require_status(&self, allowed: &[i32]) -> Result<(), Error> {
        if self.watched.report.exit_code.is_some_and(|code| allowed.contains(&code)) {
            return Ok(());
        }
        let how = self.stuck.as_deref().unwrap_or("failed");
        Err(Error::Command(format!("no test ran, since listing the tests {how}:\n{}", self.tail(0..u64::MAX))))
    }

    pub fn has_passed(&self, test: &str) -> bool {
        let mut ends = self.progress.tests.iter().filter(|it| *it.name == *test).map(|it| it.end).peekable();
        ends.peek().is_some() && ends.all(|end| end == Some(End::Passed))
    }

    /// A file that the command has left in the run's folder, as text.
    pub fn file(&self, name: &str) -> Option<String> {
        fs::read(self.folder.path().join(name)).ok().map(|bytes| text::decode_lossy(&bytes))
    }

    pub fn log(&self) -> io::Result<Vec<u8>> {
        fs::read(self.folder.path().join(LOG))
    }

    pub fn log_length(&self) -> io::Result<u64> {
        Ok(fs::metadata(self.folder.path().join(LOG))?.len())
    }

    pub fn tail(&self, part: Range<u64>) -> String {
        tail_of_log(self.folder.path(), part)
    }
}
