//! Finds out which suites a test command runs, and with which harness.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::Error;
use super::harness::{HARNESSES, Harness, Launcher, UNKNOWN};
use super::invocation::Invocation;
use super::suite::Suite;
use crate::detector::report::file_name;

struct Discovery<'a> {
    here: &'a Path,
    launcher: &'a dyn Launcher,
    suites: Vec<Suite>,
    notes: Vec<String>,
}

/// The suites that a command runs, and notes on what was left out. `wanted` is the harness that the user has named.
pub(super) fn discover(
    command: &[String],
    here: &Path,
    wanted: Option<&'static dyn Harness>,
    launcher: &dyn Launcher,
) -> Result<(Vec<Suite>, Vec<String>), Error> {
    let first = command.first().ok_or(Error::Command("there is no command".to_owned()))?;
    let command = Invocation { words: command.to_vec(), environment: Vec::new(), folder: here.to_owned() };
    let mut discovery = Discovery { here, launcher, suites: Vec::new(), notes: Vec::new() };
    let candidates = if wanted.is_some() { wanted.as_slice() } else { HARNESSES };
    match candidates.iter().find_map(|harness| harness.expand(&command, launcher).transpose()).transpose()? {
        Some(expansion) => {
            discovery.notes.push(expansion.note.to_owned());
            expansion.programs.iter().try_for_each(|(name, program)| discovery.add(name, program, None))?;
        }
        None => discovery.add(file_name(first), &command, wanted)?,
    }
    if discovery.suites.is_empty() {
        return Err(Error::Command("no test ran: the command has none, or none that its filters allow".to_owned()));
    }
    Ok((discovery.suites, discovery.notes))
}

impl Discovery<'_> {
    fn add(&mut self, name: &str, command: &Invocation, wanted: Option<&'static dyn Harness>) -> Result<(), Error> {
        let (first, read) = (command.program_index(), |index: usize| fs::read(command.locate(index)?).ok());
        // Behind a wrapper that the user has vouched for, any word may be the program.
        let mut words = (0..command.words.len()).filter(|&index| index == first || wanted.is_some());
        let found = words.find_map(|index| {
            let bytes = read(index).filter(|bytes| bytes.starts_with(&object::elf::ELFMAG))?;
            Some((HARNESSES.iter().copied().find(|harness| harness.is_built_into(&bytes))?, (index, bytes)))
        });
        let (built_in, program) = found.unzip();
        let (index, bytes) = program.unwrap_or_else(|| (first, read(first).unwrap_or_default()));
        let by_words = || HARNESSES.iter().copied().find(|harness| harness.is_started_by(&command.words));
        let harness = wanted.or(built_in).or_else(by_words).unwrap_or_else(|| {
            self.notes.push(format!("{name} has no harness that jitsan knows, so it was repeated whole"));
            UNKNOWN
        });

        let listing = harness.list(command, index, self.launcher)?;
        let mut hasher = Xxh3::new();
        if listing.files.is_empty() {
            hasher.update(&bytes);
        }
        for file in &listing.files {
            // A file that cannot be read counts as empty.
            let _ = File::open(file).and_then(|mut file| io::copy(&mut file, &mut hasher));
        }
        self.suites.extend(Suite::new(name, harness, listing, format!("{:016x}", hasher.digest()), self.here));
        Ok(())
    }
}
