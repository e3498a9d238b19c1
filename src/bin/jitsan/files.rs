//! The files that options name.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jitsan::detector::check::Suppressions;
use serde::Serialize;

use crate::exit::CliError;

/// A suppressions file is a few lines. This keeps a wrong path, such as a device's, from filling memory.
const SUPPRESSIONS_LIMIT: u64 = 16 << 20;

pub fn cannot_write(path: &Path, why: io::Error) -> CliError {
    CliError::own(format!("cannot write {}: {why}", path.display()))
}

pub fn cannot_read(path: &Path, why: impl std::fmt::Display) -> CliError {
    CliError::own(format!("cannot read {}: {why}", path.display()))
}

/// A file that is made at once, so that a wrong path does not cost a long run, and written at the end.
pub struct Output(Option<(File, PathBuf)>);

impl Output {
    pub fn create(path: Option<&PathBuf>) -> Result<Self, CliError> {
        let create = |path: &PathBuf| Ok((File::create(path).map_err(|why| cannot_write(path, why))?, path.clone()));
        path.map(create).transpose().map(Self)
    }

    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), CliError> {
        let Some((file, path)) = self.0 else { return Ok(()) };
        let mut out = BufWriter::new(file);
        contents(&mut out).and_then(|()| out.flush()).map_err(|why| cannot_write(&path, why))
    }

    pub fn write_json(self, value: &impl Serialize) -> Result<(), CliError> {
        self.write(|out| {
            serde_json::to_writer_pretty(&mut *out, value)?;
            writeln!(out)
        })
    }
}

/// The file that a command runs, if it names one by its path.
pub fn program(command: &[impl AsRef<Path>]) -> Option<PathBuf> {
    command.first().map(|word| word.as_ref().to_owned()).filter(|path| path.components().count() > 1)
}

/// Refuses an output that would destroy an input or another output. Call it before any is made.
pub fn keep_apart<'a>(
    inputs: impl IntoIterator<Item = &'a PathBuf>,
    outputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), CliError> {
    let identity = |path: &PathBuf| match fs::metadata(path) {
        Ok(meta) => meta.is_file().then_some(Ok((meta.dev(), meta.ino()))),
        Err(_) => std::path::absolute(path).ok().map(Err),
    };
    let mut taken: Vec<_> = inputs.into_iter().filter_map(identity).collect();
    for (path, identity) in outputs.into_iter().filter_map(|path| Some((path, identity(path)?))) {
        if taken.contains(&identity) {
            return Err(CliError::own(format!("{} is named twice, and would be overwritten", path.display())));
        }
        taken.push(identity);
    }
    Ok(())
}

pub fn suppressions(path: Option<&PathBuf>) -> Result<Suppressions, CliError> {
    let Some(path) = path else { return Ok(Suppressions::default()) };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| io::copy(&mut io::Read::take(file, SUPPRESSIONS_LIMIT), &mut bytes));
    if read.map_err(|why| cannot_read(path, why))? == SUPPRESSIONS_LIMIT {
        return Err(cannot_read(path, "a suppressions file is under 16 MiB"));
    }
    // A byte-order mark says if it is UTF-16, as Windows' shells write. Bytes of any other encoding can only matter in
    // a comment.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Suppressions::parse(&text).map_err(|bad| CliError::own(format!("{}: {bad}", path.display())))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let number = units.iter().find_map(|(unit, length)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * length));
    let duration = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds above 0, such as 30, 0.5 or 10m")
}
