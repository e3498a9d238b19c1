//! Reads a harness's lines as they are written, and has the harness say what they mean.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::harness::{Harness, Reader};
use super::output::{LOG, Output};
use super::progress::{Line, Progress};

/// Of a longer line, only the end is kept. Markers follow what a test has printed without ending its line.
const LINE_LIMIT: usize = 64 << 20;

/// How much is read at a time.
const CHUNK: u64 = 1 << 20;

pub(super) struct OutputReader {
    /// `None` if the harness does not say how it is getting on.
    source: Option<(Box<dyn Reader>, File)>,
    /// The start of a line that has not ended yet, and where in the file that is.
    partial: Vec<u8>,
    offset: u64,
    pub progress: Progress,
}

impl OutputReader {
    /// `folder` is the run's own.
    pub fn open(harness: &'static dyn Harness, folder: &Path) -> io::Result<Self> {
        let open = |name: &str| File::options().read(true).append(true).create(true).open(folder.join(name));
        let source = harness.reader().map(|reader| open(reader.file()).map(|file| (reader, file))).transpose()?;
        Ok(Self { source, partial: Vec::new(), offset: 0, progress: Progress::default() })
    }

    /// Reads what has been written since the last call. A program that writes on meanwhile does not keep it here.
    pub fn catch_up(&mut self, output: &Output) -> io::Result<()> {
        output.drain()?;
        let Some((reader, file)) = &mut self.source else { return Ok(()) };
        let (length, is_log) = (file.metadata()?.len(), reader.file() == LOG);
        while self.offset + (self.partial.len() as u64) < length {
            let (known, mut done) = (self.partial.len(), 0);
            let read = file.take(CHUNK).read_to_end(&mut self.partial)?;
            for end in memchr::memchr_iter(b'\n', &self.partial[known..]).map(|at| known + at + 1) {
                let in_log = is_log.then_some(self.offset + done as u64..self.offset + end as u64);
                reader.read_line(&Line { text: self.partial[done..end].trim_ascii_end(), in_log }, &mut self.progress);
                done = end;
            }
            done = if self.partial.len() - done > LINE_LIMIT { self.partial.len() - LINE_LIMIT / 2 } else { done };
            self.partial.drain(..done);
            self.offset += done as u64;
            if read == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Call this once the run has ended.
    pub fn finish(mut self, output: &Output, folder: &Path) -> io::Result<Progress> {
        self.catch_up(output)?;
        match &mut self.source {
            Some((reader, _)) => reader.conclude(&mut self.progress, folder),
            None => self.progress.finished = true,
        }
        Ok(self.progress)
    }
}
