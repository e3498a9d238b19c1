//! Learns how a build tool starts programs, by having it start `jitsan __capture` in their place.
//!
//! That notes how it was called and runs nothing. It gives the arguments, the environment and the folder just as the
//! tool has them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Stdio;
use std::{env, process};

use super::{Launcher, tool};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;

const CAPTURE_FILE: &str = "JITSAN_CAPTURE";

/// The words that the tool is to put before a program. This path has no space in it, wherever jitsan is installed.
pub(super) fn stand_in() -> String {
    format!("/proc/{}/exe __capture --", process::id())
}

/// What `jitsan __capture` does.
pub fn capture(words: Vec<String>) -> io::Result<()> {
    let text = |part: std::ffi::OsString| part.into_string().ok();
    let environment = env::vars_os().filter_map(|(name, value)| text(name).zip(text(value))).collect();
    let line = serde_json::to_string(&Invocation { words, environment, folder: env::current_dir()? })? + "\n";
    let path = env::var_os(CAPTURE_FILE).ok_or(io::ErrorKind::InvalidInput)?;
    // With one write, the lines of several processes do not mix.
    File::options().append(true).open(path)?.write_all(line.as_bytes())
}

/// Runs a tool that has been told of the stand-in. Each call has only the variables in which it differs from jitsan.
pub(super) fn calls(command: &Invocation, launcher: &dyn Launcher) -> Result<Vec<Invocation>, Error> {
    let captured = tempfile::NamedTempFile::new()?;
    tool::run(&command.clone().setting(CAPTURE_FILE, captured.path().to_string_lossy()), Stdio::piped(), launcher)?;
    let read = |line| {
        let mut call: Invocation = serde_json::from_str(line).map_err(io::Error::from)?;
        let is_ours = |name: &str, value: &str| name == CAPTURE_FILE || value == stand_in();
        call.environment.retain(|(name, value)| env::var(name).ok().as_ref() != Some(value) && !is_ours(name, value));
        Ok(call)
    };
    fs::read_to_string(captured.path())?.lines().map(read).collect()
}
