//! `cargo test`, which is several test binaries.

use std::path::Path;
use std::process::Stdio;

use super::target_runner::{CargoCommand, behind, quoted_commands};
use crate::detector::arch;
use crate::detector::report::file_name;
use crate::detector::stress::Error;
use crate::detector::stress::harness::{Launcher, Member, tool};
use crate::detector::stress::invocation::Invocation;

/// Without one of these cargo would go on to the doctests.
const TARGET_OPTIONS: [&str; 6] = ["--lib", "--bin", "--test", "--example", "--bench", "--all-targets"];

/// These would keep cargo from saying how it runs a binary, or change how it says so.
const VERBOSITY: [&str; 5] = ["-q", "--quiet", "-v", "-vv", "--verbose"];
const FORMAT: [&str; 2] = ["--color", "--message-format"];

pub(super) fn is_test_command(words: &[String]) -> bool {
    let mut words = words.iter().take_while(|&word| word != "--");
    words.any(|word| file_name(word) == "cargo")
        && words.clone().all(|word| word != "--doc")
        && words
            .find(|word| ["test", "t", "run", "r", "nextest", "bench", "miri"].contains(&word.as_str()))
            .is_some_and(|it| it.starts_with('t'))
}

/// Builds the tests, and gives each binary as cargo would run it.
pub(super) fn test_binaries(command: &Invocation, launcher: &dyn Launcher) -> Result<Vec<Member>, Error> {
    let cargo = CargoCommand::new(command);
    // This builds the examples too, which tests may need.
    tool::run(&cargo.with(["--no-run"]), Stdio::inherit(), launcher)?;
    let chooses_targets = cargo.own.words.iter().any(|word| TARGET_OPTIONS.iter().any(|it| word.starts_with(it)));
    let targets: &[&str] = if chooses_targets { &[] } else { &["--tests"] };

    // Only cargo knows which runner its settings come to, and it says so only in these lines.
    let describe =
        cargo.clone().without(&VERBOSITY, &FORMAT).with([targets, &["--no-run", "-v", "--color=never"]].concat());
    let described = quoted_commands(&tool::run(&describe, Stdio::piped(), launcher)?.stderr, "Executable");
    // A binary for another target is in a folder that is named after that target.
    let folders = described.iter().flatten().flat_map(|word| word.rsplit('/').skip(1));
    let mut triples: Vec<&str> = folders.filter(|name| is_like_a_triple(name)).chain([arch::TRIPLE]).collect();
    triples.sort_unstable();
    triples.dedup();

    let member = |binary: Invocation| {
        let runner = described.iter().find_map(|words| words.strip_suffix(&binary.words[..]));
        Member::new(name_of(&binary), behind(runner.unwrap_or_default(), binary))
    };
    let members = Vec::from_iter(cargo.calls(targets, &triples, launcher)?.into_iter().map(member));
    if members.len() < described.len() {
        return Err(Error::Command(
            "cargo ran a test binary itself, through a runner that jitsan cannot replace".into(),
        ));
    }
    Ok(members)
}

fn is_like_a_triple(name: &str) -> bool {
    name.contains('-') && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

/// The package and the target, without the hash that changes from build to build.
fn name_of(binary: &Invocation) -> String {
    let package = binary.variable("CARGO_PKG_NAME").unwrap_or_default();
    let file = binary.words.first().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default();
    format!("{package}/{}", file.rsplit_once('-').map_or(file, |(target, _)| target))
}
