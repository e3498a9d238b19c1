//! Finds out which suites a test command runs.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use xxhash_rust::xxh3::Xxh3;

use super::Error;
use super::harness::tool::{self, Fixtures};
use super::harness::{Harness, Inquiry, LISTED, Launcher, Listing, Member, UNKNOWN};
use super::invocation::Invocation;
use super::program::Program;
use super::recognise::Recogniser;
use super::regroup::{Group, regroup};
use super::suite::Suite;
use crate::detector::report::{file_name, some_of};

/// What the user has said about the tests.
pub struct Target {
    pub command: Vec<String>,
    pub harness: Option<&'static dyn Harness>,
    /// A shell command that prints the tests' names.
    pub list: Option<String>,
}

#[derive(Default)]
pub(super) struct Discovered {
    pub suites: Vec<Suite>,
    /// They say what is left out, or is not done as the command would do it.
    pub notes: Vec<String>,
    pub fixtures: Fixtures,
    /// Only one round may run at a time.
    pub is_serial: bool,
}

struct Discovery<'a> {
    target: &'a Target,
    here: &'a Path,
    launcher: &'a dyn Launcher,
    recogniser: Recogniser,
    found: Discovered,
    /// How many suites have wanted each name.
    names: HashMap<String, u32>,
    /// The suites that have no harness.
    unknown: Vec<String>,
}

pub(super) fn discover(target: &Target, here: &Path, launcher: &dyn Launcher) -> Result<Discovered, Error> {
    let (recogniser, found, names, unknown) = Default::default();
    let mut discovery = Discovery { target, here, launcher, recogniser, found, names, unknown };
    discovery.add_all()?;
    let Discovery { mut found, unknown, .. } = discovery;
    found.notes.extend(match &unknown[..] {
        [] => None,
        [only] => Some(format!("{only} has no harness that jitsan knows, so it was repeated whole")),
        _ => Some(format!(
            "these have no harness that jitsan knows, and were repeated whole: {}",
            some_of(unknown.iter())
        )),
    });
    if found.suites.is_empty() {
        return Err(Error::Command("no test ran: the command has none, or none that its filters allow".to_owned()));
    }
    Ok(found)
}

impl Discovery<'_> {
    fn add_all(&mut self) -> Result<(), Error> {
        let words = self.target.command.clone();
        let name = file_name(words.first().ok_or(Error::Command("there is no command".to_owned()))?).to_owned();
        let mut program = Program::new(Invocation { words, environment: Vec::new(), folder: self.here.to_owned() });
        let wanted = self.target.harness.or(self.target.list.as_ref().map(|_| LISTED));
        if wanted.is_some() {
            self.recogniser.look_behind_wrapper(&mut program);
        }
        let harness = wanted.or_else(|| self.recogniser.harness(&program));
        let expanded = harness.map_or(Ok(None), |harness| harness.expand(&program, self.launcher));
        let Some(expansion) = expanded.map_err(before_any_test)? else {
            return self.add(Group::of_one(Member::new(name, program), harness), true);
        };

        (self.found.notes, self.found.fixtures.clean_up) = (expansion.notes, expansion.clean_up);
        self.found.is_serial = expansion.is_serial;
        if let Some(set_up) = &expansion.set_up {
            tool::run(set_up, Stdio::piped(), self.launcher).map_err(before_any_test)?;
        }
        let recognised = expansion.members.into_iter().map(|member| {
            let harness = self.recogniser.harness(&member.program);
            (member, harness)
        });
        regroup(recognised).into_iter().try_for_each(|group| self.add(group, false))
    }

    /// `is_users` says that the group is the user's own command, and not one that a build tool has given.
    fn add(&mut self, group: Group, is_users: bool) -> Result<(), Error> {
        let Member { name, program, .. } = &group.member;
        let inquiry = Inquiry { program, list: self.target.list.as_deref(), launcher: self.launcher };
        let (harness, listing) = match group.harness.map(|harness| (harness, group.list(harness, &inquiry))) {
            Some((_, Err(Error::NotListed(why)))) if !is_users || self.target.harness.is_none() => {
                self.found.notes.push(format!("{name} {why}, so it was repeated whole"));
                (UNKNOWN, self.list_whole(&group.member)?)
            }
            Some((harness, listing)) => (harness, listing?),
            None => {
                self.unknown.push(name.clone());
                (UNKNOWN, self.list_whole(&group.member)?)
            }
        };

        self.found.notes.extend(listing.note.map(str::to_owned));
        let name = listing.name.filter(|_| is_users).unwrap_or(name);
        let count = *self.names.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        let name = if count == 1 { name.to_owned() } else { format!("{name}#{count}") };
        let digest = if listing.files.is_empty() { self.recogniser.digest(program) } else { digest(&listing.files) };
        self.found.suites.extend(Suite::new(name, harness, listing, format!("{digest:016x}"), self.here));
        Ok(())
    }

    fn list_whole(&self, member: &Member) -> Result<Listing, Error> {
        let program = &member.if_unknown.clone().map_or_else(|| member.program.clone(), Program::new);
        UNKNOWN.list(&Inquiry { program, list: None, launcher: self.launcher })
    }
}

fn before_any_test(error: Error) -> Error {
    match error {
        Error::Command(why) => Error::Command(format!("no test ran: {why}")),
        other => other,
    }
}

/// A file that cannot be read counts as empty.
fn digest(files: &[PathBuf]) -> u64 {
    let mut hasher = Xxh3::new();
    for file in files {
        let _ = File::open(file).and_then(|mut file| io::copy(&mut file, &mut hasher));
    }
    hasher.digest()
}
