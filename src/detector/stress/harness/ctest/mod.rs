//! ctest. It only says which programs there are, and each is then run by its own harness.

mod entry;

use std::fs;
use std::process::Stdio;

use serde::Deserialize;

use self::entry::{Entry, in_order};
use super::{Expansion, Harness, Launcher, Member, capture, tool};
use crate::detector::report::some_of;
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::{Argument, Program};

/// With one of these, ctest does more than run the tests of a build folder.
const OTHER_MODES: [&str; 11] = [
    "-S",
    "--script",
    "-SP",
    "--script-new-process",
    "-D",
    "--dashboard",
    "-M",
    "--test-model",
    "-T",
    "--test-action",
    "--build-and-test",
];

const STEP: [&str; 2] = ["-T", "--test-action"];

/// The options that choose tests, retry them or write a report. A command for tests of our choosing has none of them.
const CHOOSING_FLAGS: [&str; 3] = ["-U", "--union", "--rerun-failed"];
const CHOOSING: [&str; 16] = [
    "-R",
    "--tests-regex",
    "-E",
    "--exclude-regex",
    "-L",
    "--label-regex",
    "-LE",
    "--label-exclude",
    "-I",
    "--tests-information",
    "--tests-from-file",
    "--exclude-from-file",
    "--repeat",
    "--output-junit",
    "-O",
    "--output-log",
];

/// A test with one of these properties may pass though its program fails.
const OWN_VERDICT: [&str; 2] = ["WILL_FAIL", "PASS_REGULAR_EXPRESSION"];
/// With one of these, a program's exit status is not the whole verdict, though a harness's results come close.
const FINER_VERDICT: [&str; 3] = ["FAIL_REGULAR_EXPRESSION", "SKIP_REGULAR_EXPRESSION", "SKIP_RETURN_CODE"];

/// With one of these, a test shares something with other tests.
const SHARING: [&str; 3] = ["DEPENDS", "RESOURCE_LOCK", "RUN_SERIAL"];

pub struct Ctest;

impl Harness for Ctest {
    fn name(&self) -> &'static str {
        "ctest"
    }

    fn description(&self) -> &'static str {
        "ctest, with each program's tests in one process"
    }

    fn is_started_by(&self, program: &Program) -> bool {
        program.name() == "ctest"
    }

    fn expand(&self, ctest: &Program, launcher: &dyn Launcher) -> Result<Option<Expansion>, Error> {
        // This dashboard step only adds a report to a plain run.
        let is_test_step = |it: &Argument<'_>| it.value.is_some_and(|step| step.eq_ignore_ascii_case("test"));
        let ctest = &ctest.without(&STEP, |it| STEP.contains(&it.name) && is_test_step(it));
        if ctest.arguments(&CHOOSING).iter().any(|argument| OTHER_MODES.contains(&argument.name)) {
            return Ok(None);
        }
        let (entries, environment) = (entries(ctest, launcher)?, environment(ctest, launcher)?);
        let (mut expansion, mut names) = (Expansion::default(), Names::default());
        for entry in in_order(entries).into_iter().filter(|entry| !entry.has("DISABLED")) {
            expansion.is_serial |= SHARING.iter().any(|property| entry.has(property));
            if entry.has("FIXTURES_SETUP") {
                names.set_up.push(entry.name);
            } else if entry.has("FIXTURES_CLEANUP") {
                names.clean_up.push(entry.name);
            } else {
                names.with_expression.extend(entry.has("FAIL_REGULAR_EXPRESSION").then(|| entry.name.clone()));
                expansion.members.push(member(entry, ctest, &environment)?);
            }
        }
        let through_ctest = |names: &[String]| (!names.is_empty()).then(|| only(ctest, names));
        (expansion.set_up, expansion.clean_up) = (through_ctest(&names.set_up), through_ctest(&names.clean_up));
        expansion.notes = names.notes();
        Ok(Some(expansion))
    }
}

/// The tests that are not run just as ctest would run them.
#[derive(Default)]
struct Names {
    set_up: Vec<String>,
    clean_up: Vec<String>,
    with_expression: Vec<String>,
}

impl Names {
    fn notes(self) -> Vec<String> {
        let fixtures = [self.set_up, self.clean_up].concat();
        let notes = [
            ("these fixtures ran once, around all rounds", fixtures),
            ("FAIL_REGULAR_EXPRESSION is not applied where a program's own harness runs these", self.with_expression),
        ];
        let notes = notes.into_iter().filter(|(_, names)| !names.is_empty());
        notes.map(|(note, names)| format!("{note}: {}", some_of(names.iter()))).collect()
    }
}

fn entries(ctest: &Program, launcher: &dyn Launcher) -> Result<Vec<Entry>, Error> {
    #[derive(Deserialize)]
    struct Shown {
        tests: Vec<Entry>,
    }
    // With these, ctest would print its progress among the JSON.
    let quiet =
        ctest.without(&CHOOSING, |it| ["-V", "-VV", "--verbose", "--extra-verbose", "--debug"].contains(&it.name));
    let printed = tool::run(&quiet.command.with(["--show-only=json-v1"]), Stdio::piped(), launcher)?.stdout;
    // A test's own CMake code may print lines ahead of it.
    let start = memchr::memmem::find(&printed, b"{\n").unwrap_or(0);
    let shown = serde_json::Deserializer::from_slice(&printed[start..]).into_iter::<Shown>().next().transpose();
    let refuse = |why| Error::Command(format!("ctest's list of tests is not in the form that jitsan knows: {why}"));
    Ok(shown.map_err(refuse)?.map_or(Vec::new(), |shown| shown.tests))
}

/// The folder and the variables that every test starts from. The list lacks a preset's or a wrapper's, but a script
/// inherits them.
fn environment(ctest: &Program, launcher: &dyn Launcher) -> Result<Invocation, Error> {
    let script = tempfile::NamedTempFile::new()?;
    fs::write(&script, format!("set(CTEST_RUN_CURRENT_SCRIPT 0)\nexecute_process(COMMAND {})\n", capture::stand_in()))?;
    let command = ctest.without(&CHOOSING, |it| CHOOSING.contains(&it.name)).command;
    let call = capture::calls(&command.with(["-S", &script.path().to_string_lossy()]), launcher)?.pop();
    let environment = call.map_or(Vec::new(), |call| call.environment);
    Ok(Invocation { words: Vec::new(), environment, folder: ctest.command.folder.clone() })
}

fn member(entry: Entry, ctest: &Program, environment: &Invocation) -> Result<Member, Error> {
    let through_ctest = only(ctest, std::slice::from_ref(&entry.name));
    let has_any = |properties: &[&str]| properties.iter().any(|property| entry.has(property));
    let program = entry.program(environment)?;
    Ok(match (has_any(&OWN_VERDICT), has_any(&FINER_VERDICT)) {
        (true, _) => Member::new(entry.name, Program::new(through_ctest)),
        (false, is_finer) => {
            Member { if_unknown: is_finer.then_some(through_ctest), ..Member::new(entry.name, program) }
        }
    })
}

/// Has ctest itself run just these tests, without their fixtures.
fn only(ctest: &Program, names: &[String]) -> Invocation {
    let escape = |letter: char| letter.is_ascii_punctuation().then_some('\\').into_iter().chain([letter]);
    let names = Vec::from_iter(names.iter().map(|name| String::from_iter(name.chars().flat_map(escape))));
    let command =
        ctest.without(&CHOOSING, |it| CHOOSING.contains(&it.name) || CHOOSING_FLAGS.contains(&it.name)).command;
    command.with(["-R", &format!("^({})$", names.join("|")), "-FA", ".*", "--no-tests=error", "--output-on-failure"])
}
