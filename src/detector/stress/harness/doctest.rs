//! doctest. It shuffles all its tests before it filters them, so a seed orders any part as it orders them all.

use std::collections::HashSet;
use std::path::Path;

use super::xml_events::{EVENTS, XmlEvents};
use super::{Driver, Harness, Inquiry, Listing, Order, Reader, Request, has_text, xml};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::{Argument, NO_OPTIONS, Program};

/// Options, each in its long and its short form. A program may take them only with the prefix `dt-`.
const REPORTING: [&str; 6] = ["reporters", "r", "out", "o", "quiet", "q"];
const ORDERING: [&str; 4] = ["order-by", "ob", "rand-seed", "rs"];
const BY_NAME: [&str; 2] = ["test-case", "tc"];
const BY_PLACE: [&str; 4] = ["first", "f", "last", "l"];

/// doctest takes a tracer for a debugger, and would then end the process with a trap at the first failed check.
const WHEN_WATCHED: [&str; 3] = ["--dt-no-breaks=true", "--dt-no-skipped-summary=true", "--dt-reporters=xml"];

pub struct Doctest;

impl Harness for Doctest {
    fn name(&self) -> &'static str {
        "doctest"
    }

    fn description(&self) -> &'static str {
        "doctest, for C++"
    }

    fn is_built_into(&self, program: &[u8]) -> bool {
        // A program whose runner is in a shared library has only the name of the function that registers a test.
        has_text(program, "dt-list- test-cases") || has_text(program, "\0_ZN7doctest 6detail7regTest")
    }

    fn split_filter(&self, program: &Program) -> Option<(Program, String)> {
        let filter = value_of(program, &BY_NAME)?.replace("\\,", ",");
        Some((without(program, &[&BY_NAME, &REPORTING]), filter))
    }

    fn list(&self, Inquiry { program, launcher, .. }: &Inquiry<'_>) -> Result<Listing, Error> {
        let program = without(program, &[&REPORTING]);
        let listed =
            launcher.launch(&|folder| Ok(reporting(&program.command, folder).with(["--dt-list-test-cases"])))?;
        let Some(listing) = listed.file(EVENTS) else {
            return Err(Error::NotListed("has doctest but does not list its tests when asked".to_owned()));
        };
        let cases = xml::tags(&listing).filter(|tag| tag.name == "TestCase");
        let tests: Vec<String> = cases.map(|tag| tag.get("name").to_owned()).collect();

        let count = |fold: fn(&String) -> String| tests.iter().map(fold).collect::<HashSet<_>>().len();
        let minds_case = count(|test| test.to_ascii_lowercase()) < count(String::clone);
        let is_narrowed = value_of(&program, &BY_PLACE).is_some();
        let driver = TestProgram { program: without(&program, &[&ORDERING, &BY_PLACE]), minds_case };
        Ok(Listing { is_narrowed, ..Listing::new(driver, Some(tests), Order::BySeed { parts: 1 }) })
    }

    fn reader(&self) -> Option<Box<dyn Reader>> {
        Some(Box::new(XmlEvents::default()))
    }
}

fn is_among(argument: &Argument<'_>, options: &[&str]) -> bool {
    let name = argument.name.trim_start_matches('-');
    options.contains(&name.strip_prefix("dt-").unwrap_or(name))
}

fn value_of<'a>(program: &'a Program, options: &[&str]) -> Option<&'a str> {
    program.arguments(NO_OPTIONS).into_iter().rfind(|argument| is_among(argument, options))?.value
}

/// CMake's `doctest_discover_tests` passes an empty word too, which goes as well.
fn without(program: &Program, options: &[&[&str]]) -> Program {
    program.without(NO_OPTIONS, |argument| argument.words == [""] || is_among(argument, &options.concat()))
}

fn reporting(command: &Invocation, folder: &Path) -> Invocation {
    command.with(WHEN_WATCHED).with([format!("--dt-out={}", folder.join(EVENTS).display())])
}

/// A `*` cannot be escaped, so it becomes the wildcard that matches less.
fn patterns(tests: &[&String]) -> String {
    let escape = |test: &&String| test.replace('\\', "\\\\").replace(',', "\\,").replace('*', "?");
    Vec::from_iter(tests.iter().map(escape)).join(",")
}

struct TestProgram {
    /// Without the options that report or order.
    program: Program,
    /// Some of its tests' names differ only in case.
    minds_case: bool,
}

impl TestProgram {
    fn command(&self, run: &Request<'_>) -> Invocation {
        let command = match run.chosen() {
            None => self.program.command.clone(),
            Some(tests) => {
                let filter = format!("--dt-test-case={}", patterns(tests));
                let command = without(&self.program, &[&BY_NAME]).command.with([filter]);
                command.with(self.minds_case.then_some("--dt-case-sensitive"))
            }
        };
        let shuffle = |seed| ["--dt-order-by=rand".to_owned(), format!("--dt-rand-seed={seed}")];
        command.with(run.shuffle().into_iter().flat_map(shuffle))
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
