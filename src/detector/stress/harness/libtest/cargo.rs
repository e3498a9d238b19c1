//! `cargo test`, which is several test binaries.
//!
//! Cargo is told to start each through `jitsan __capture`, which notes how it was called and runs nothing. That gives
//! the arguments, the environment and the folder just as cargo has them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, process};

use crate::detector::arch;
use crate::detector::report::file_name;
use crate::detector::stress::Error;
use crate::detector::stress::harness::Launcher;
use crate::detector::stress::invocation::Invocation;

const CAPTURE_FILE: &str = "JITSAN_CAPTURE";

/// Without one of these cargo would go on to the doctests.
const TARGET_OPTIONS: [&str; 6] = ["--lib", "--bin", "--test", "--example", "--bench", "--all-targets"];

pub(super) fn is_test_command(words: &[String]) -> bool {
    let mut words = words.iter().take_while(|&word| word != "--");
    words.any(|word| file_name(word) == "cargo")
        && words.clone().all(|word| word != "--doc")
        && words
            .find(|word| ["test", "t", "run", "r", "nextest", "bench", "miri"].contains(&word.as_str()))
            .is_some_and(|it| it.starts_with('t'))
}

/// What `jitsan __capture` does.
pub fn capture(words: Vec<String>) -> io::Result<()> {
    let text = |part: std::ffi::OsString| part.into_string().ok();
    let environment = env::vars_os().filter_map(|(name, value)| text(name).zip(text(value))).collect();
    let line = serde_json::to_string(&Invocation { words, environment, folder: env::current_dir()? })?;
    let path = env::var_os(CAPTURE_FILE).ok_or(io::ErrorKind::InvalidInput)?;
    writeln!(File::options().append(true).open(path)?, "{line}")
}

/// Builds the tests, and gives each binary with a name for it.
pub(super) fn test_binaries(cargo: &Invocation, launcher: &dyn Launcher) -> Result<Vec<(String, Invocation)>, Error> {
    let (own, passed_on) = cargo.words.split_at(cargo.words.iter().take_while(|&word| word != "--").count());
    let runner_setting = format!("CARGO_TARGET_{}_RUNNER", arch::TRIPLE.to_uppercase().replace('-', "_"));
    let captured = tempfile::NamedTempFile::new()?;
    let run = |extra: &[&str], stderr: Stdio| {
        let mut command = Command::new(&own[0]);
        command.args(&own[1..]).args(extra).args(passed_on).current_dir(&cargo.folder).stdin(Stdio::null());
        command
            .env(&runner_setting, format!("/proc/{}/exe __capture --", process::id()))
            .env(CAPTURE_FILE, captured.path());
        match command.stdout(Stdio::null()).stderr(stderr).output() {
            _ if launcher.is_interrupted() => Err(Error::Interrupted),
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => {
                Err(Error::Command(format!("no test ran: cargo failed\n{}", String::from_utf8_lossy(&output.stderr))))
            }
            Err(why) => Err(Error::Command(format!("cannot run {}: {why}", own[0]))),
        }
    };
    // This builds the examples too, which tests may need.
    run(&["--no-run"], Stdio::inherit())?;
    let chooses_targets = own.iter().any(|word| TARGET_OPTIONS.iter().any(|option| word.starts_with(option)));
    run(if chooses_targets { &[] } else { &["--tests"] }, Stdio::piped())?;

    let (mut binaries, mut names) = (Vec::new(), HashMap::<String, u32>::new());
    for line in fs::read_to_string(captured.path())?.lines() {
        let mut binary: Invocation = serde_json::from_str(line).map_err(io::Error::from)?;
        let is_cargos = |name: &str, value: &str| env::var(name).ok().as_deref() != Some(value);
        binary
            .environment
            .retain(|(name, value)| is_cargos(name, value) && *name != runner_setting && name != CAPTURE_FILE);
        let name = name_of(&binary);
        let count = names.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        binaries.push((if *count == 1 { name } else { format!("{name}#{count}") }, binary));
    }
    Ok(binaries)
}

/// The package and the target, without the hash that changes from build to build.
fn name_of(binary: &Invocation) -> String {
    let package = binary.environment.iter().find(|(name, _)| name == "CARGO_PKG_NAME").map(|(_, value)| value.clone());
    let package = package.or(env::var("CARGO_PKG_NAME").ok()).unwrap_or_default();
    let file = binary.words.first().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default();
    format!("{package}/{}", file.rsplit_once('-').map_or(file, |(target, _)| target))
}
