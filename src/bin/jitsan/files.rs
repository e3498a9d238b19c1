//! The files, processes and times that options name.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jitsan::detector::check::Suppressions;
use jitsan::text;
use nix::unistd::Pid;

use crate::exit::CliError;

/// A suppressions file is a few lines. This keeps a wrong path, such as a device's, from filling memory.
const SUPPRESSIONS_LIMIT: u64 = 16 << 20;

pub fn cannot_read(path: &Path, why: impl std::fmt::Display) -> CliError {
    CliError::own(format!("cannot read {}: {why}", path.display()))
}

/// The files that a command may need: its program, and whatever its words name, also as `@FILE` or `--option=FILE`.
pub fn named_by(command: &[impl AsRef<OsStr>]) -> Vec<PathBuf> {
    let words = command.iter().map(|word| word.as_ref().as_bytes());
    let parts = words.clone().filter_map(|word| word.splitn(2, |byte| b"@=".contains(byte)).nth(1));
    // The program may come after a wrapper, such as `env`.
    let programs = command.iter().flat_map(which::which);
    words.chain(parts).map(|name| OsStr::from_bytes(name).into()).chain(programs).collect()
}

pub fn suppressions(path: Option<&PathBuf>) -> Result<Suppressions, CliError> {
    let Some(path) = path else { return Ok(Suppressions::default()) };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| io::copy(&mut io::Read::take(file, SUPPRESSIONS_LIMIT), &mut bytes));
    if read.map_err(|why| cannot_read(path, why))? == SUPPRESSIONS_LIMIT {
        return Err(cannot_read(path, "a suppressions file is under 16 MiB"));
    }
    Suppressions::parse(&text::decode_lossy(&bytes)).map_err(|bad| CliError::own(format!("{}: {bad}", path.display())))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let number = units.iter().find_map(|(unit, length)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * length));
    let duration = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds above 0, such as 30, 0.5 or 10m")
}

pub fn process_id(text: &str) -> Result<Pid, &'static str> {
    text.trim().parse().ok().filter(|&id| id > 0).map(Pid::from_raw).ok_or("expected the id of a process, such as 4242")
}

/// The path of a running process's executable. If that cannot be read, attaching will say why.
pub fn program_of(process: Pid) -> OsString {
    std::fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default().into()
}
