//! What a run of the tests leaves behind.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::output::{LOG, tail_of_log};
use super::progress::Progress;
use crate::detector::report::{Report, Timeline};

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
    pub folder: TempDir,
}

impl Outcome {
    pub fn log(&self) -> io::Result<Vec<u8>> {
        fs::read(self.folder.path().join(LOG))
    }

    pub fn tail(&self, part: Range<u64>) -> String {
        tail_of_log(self.folder.path(), part)
    }
}
