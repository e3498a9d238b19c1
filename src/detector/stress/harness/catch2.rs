//! Catch2, versions 2 and 3. It sorts its tests by a hash of the name and the seed, so a seed orders any part of them
//! as it orders them all.

use std::path::Path;

use super::xml_events::{EVENTS, XmlEvents};
use super::{Driver, Harness, Inquiry, Launcher, Listing, Order, Reader, Request, has_text, xml};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::{Argument, Program};

const REPORTING: [&str; 6] = ["-r", "--reporter", "-o", "--out", "-v", "--verbosity"];
const ORDERING: [&str; 2] = ["--order", "--rng-seed"];
/// A shard is a part of the shuffled tests, so it would be another in every round.
const SHARDING: [&str; 2] = ["--shard-count", "--shard-index"];
/// The empty name is that of a word which is no option, and so a test's name or tags.
const CHOOSING: [&str; 3] = ["", "-f", "--input-file"];
/// Catch2 takes a tracer for a debugger.
const BREAKING: [&str; 2] = ["-b", "--break"];

/// Only version 2 has this option.
const NAMES_ONLY: &str = "--list-test-names-only";

pub struct Catch2;

impl Harness for Catch2 {
    fn name(&self) -> &'static str {
        "catch2"
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["catch"]
    }

    fn description(&self) -> &'static str {
        "Catch2"
    }

    fn is_built_into(&self, program: &[u8]) -> bool {
        // A program that links it as a shared library has only the name of the class that registers a test.
        has_text(program, "--lib identify") || has_text(program, "\0_ZN5Catch 7AutoReg")
    }

    /// CMake's `catch_discover_tests` puts the name first. It may add empty words, and an option and its value as one.
    fn split_filter(&self, program: &Program) -> Option<(Program, String)> {
        let mut whole = program.without(&REPORTING, |it| it.words == [""] || is_among(it, &REPORTING));
        let place = whole.index + 1;
        whole.command.words.get(place).filter(|first| !first.starts_with('-'))?;
        let filter = whole.command.words.remove(place);
        let name =
            ["[", "]", ",", "\\"].iter().fold(filter, |name, letter| name.replace(&format!("\\{letter}"), letter));
        // Further names or tags narrow the first, and could not be told from an option's value without asking.
        whole.command.words.get(place).is_none_or(|next| next.starts_with('-')).then_some((whole, name))
    }

    fn list(&self, Inquiry { program, launcher, .. }: &Inquiry<'_>) -> Result<Listing, Error> {
        let help = launcher.launch(&|_| Ok(program.command.with(["--help"])))?.log()?;
        let help = String::from_utf8_lossy(&help);
        if !help.contains("--rng-seed") {
            return Err(Error::NotListed("has Catch2 but does not list its tests when asked".to_owned()));
        }
        let with_value = options_with_values(&help);
        let without = |program: &Program, options: &[&str]| program.without(&with_value, |it| is_among(it, options));
        let program = without(program, &[&REPORTING[..], &ORDERING, &BREAKING].concat());
        let list = if help.contains(NAMES_ONLY) { list_version_2 } else { list_version_3 };
        let tests = list(&program.command.with(["--order", "decl"]), *launcher)?;

        let all = without(&program, &SHARDING);
        let is_narrowed = all != program;
        let driver = TestProgram { none: without(&all, &CHOOSING).command, all: all.command };
        Ok(Listing { is_narrowed, ..Listing::new(driver, Some(tests), Order::BySeed { parts: 1 }) })
    }

    fn reader(&self) -> Option<Box<dyn Reader>> {
        Some(Box::new(XmlEvents::default()))
    }
}

/// A space or a colon may join an option to its value too.
fn is_among(argument: &Argument<'_>, options: &[&str]) -> bool {
    argument.name.split([' ', ':']).next().is_some_and(|name| options.contains(&name))
}

/// The help has a program's own options too. Its left column has entries such as `-o, --out <filename>`, wrapped.
fn options_with_values(help: &str) -> Vec<String> {
    let left_column = help.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next());
    let (mut found, mut names) = (Vec::new(), Vec::new());
    let mut has_more_names = false;
    for word in left_column.flat_map(str::split_whitespace) {
        if word.starts_with('<') {
            found.append(&mut names);
        } else if !has_more_names {
            names.clear();
        }
        names.extend(word.starts_with('-').then(|| word.trim_end_matches(',').to_owned()));
        has_more_names = word.ends_with(',');
    }
    found
}

/// Its exit status is the number of tests. Their places in the source tell them from whatever else `main` prints.
fn list_version_2(command: &Invocation, launcher: &dyn Launcher) -> Result<Vec<String>, Error> {
    let listed = launcher.launch(&|_| Ok(command.with([NAMES_ONLY, "--verbosity", "high"])))?;
    let log = listed.log()?;
    let log = String::from_utf8_lossy(&log);
    let names = log.lines().filter_map(|line| Some(line.rsplit_once("\t@")?.0));
    // A name that starts with `#` is in quotes.
    let unquoted = names.map(|name| name.strip_prefix("\"#").map_or(name, |_| name.trim_matches('"')));
    let tests: Vec<_> = unquoted.map(|name| name.trim().to_owned()).collect();
    listed.require_status(&[0, tests.len().min(255) as i32, i32::from(tests.len() as u8)])?;
    Ok(tests)
}

fn list_version_3(command: &Invocation, launcher: &dyn Launcher) -> Result<Vec<String>, Error> {
    let listed = launcher.launch(&|folder| Ok(reporting(command, folder).with(["--list-tests"])))?;
    listed.require_status(&[0])?;
    let listing = listed.file(EVENTS).unwrap_or_default();
    Ok(xml::tags(&listing).filter(|tag| tag.name == "Name").map(|tag| tag.text).collect())
}

fn reporting(command: &Invocation, folder: &Path) -> Invocation {
    command.with(["--reporter", "xml", "--out", &folder.join(EVENTS).to_string_lossy()])
}

/// Between quotes, a name is not taken for an option, a tag or an exclusion.
fn specification(test: &str) -> String {
    if test.chars().all(|letter| letter.is_alphanumeric() || " _.".contains(letter)) {
        return test.to_owned();
    }
    format!("\"{}\"", test.replace('\\', "\\\\").replace('"', "\\\"").replace(',', "\\,"))
}

/// Neither command has the options that report or order.
struct TestProgram {
    all: Invocation,
    /// Without the user's filters, which would narrow ours.
    none: Invocation,
}

impl TestProgram {
    fn command(&self, run: &Request<'_>) -> Invocation {
        let command = run.chosen().map_or(self.all.clone(), |tests| {
            // With a comma between them, a test need only match one of the words.
            let comma = |place| if place < tests.len() { "," } else { "" };
            self.none.with(tests.iter().zip(1..).map(|(test, place)| specification(test) + comma(place)))
        });
        match run.settings.shuffle() {
            // The seed also feeds a test's random generators, and so matters to one test alone.
            Some(seed) => command.with(["--order", "rand", "--rng-seed", &seed.to_string()]),
            None => command.with(["--order", "decl"]),
        }
    }
}

impl Driver for TestProgram {
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        Ok(reporting(&self.command(run), folder))
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        Some(self.command(run))
    }
}
