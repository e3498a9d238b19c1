//! GoogleTest. It ignores the order of a filter, but a seed orders any part of the tests as it orders them all.

mod reader;

use std::fs;
use std::path::Path;

use self::reader::{Console, RESULTS};
use super::{Driver, Harness, Inquiry, Listing, Order, Reader, Request, has_text};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::{NO_OPTIONS, Program};

/// The kernel allows 128 KiB for one argument. A longer filter goes in a file.
const FILTER_LIMIT: usize = 64 << 10;

/// Later flags win, so these undo whatever would hide or repeat tests.
const PLAIN_OUTPUT: [&str; 2] = ["--gtest_color=no", "--gtest_repeat=1"];

const SHARD_COUNT: &str = "GTEST_TOTAL_SHARDS";
const SHARD_INDEX: &str = "GTEST_SHARD_INDEX";

pub struct GoogleTest;

impl Harness for GoogleTest {
    fn name(&self) -> &'static str {
        "gtest"
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["googletest"]
    }

    fn description(&self) -> &'static str {
        "GoogleTest"
    }

    fn is_built_into(&self, program: &[u8]) -> bool {
        // A program that links it as a shared library has only the name of a constructor.
        has_text(program, "GTEST_ SHARD_INDEX") || has_text(program, "\0_ZN7testing 4TestC2Ev")
    }

    fn split_filter(&self, program: &Program) -> Option<(Program, String)> {
        let filter = program.arguments(NO_OPTIONS).into_iter().rfind(|it| it.name == "--gtest_filter")?.value?;
        let whole = program.without(NO_OPTIONS, |it| ["--gtest_filter", "--gtest_output"].contains(&it.name));
        Some((whole, filter.to_owned()))
    }

    fn list(&self, Inquiry { program, launcher, .. }: &Inquiry<'_>) -> Result<Listing, Error> {
        // A listing would overwrite the user's report.
        let mut command = program.without(NO_OPTIONS, |it| it.name == "--gtest_output").command;
        let listed = launcher.ask(&command.with(["--gtest_list_tests", "--gtest_color=no"]))?;
        let mut tests = names(&String::from_utf8_lossy(&listed));
        let wants_disabled = command.words.iter().any(|word| word.starts_with("--gtest_also_run_disabled_tests"))
            || command.variable("GTEST_ALSO_RUN_DISABLED_TESTS").is_some_and(|value| value != "0");
        tests.retain(|test| wants_disabled || !test.split(['.', '/']).any(|part| part.starts_with("DISABLED_")));

        // A listing ignores shards, and a run would shard our filter again. So the shard's tests are named instead.
        let shard = shard(&command);
        if let Some((index, count)) = shard {
            tests = tests.into_iter().skip(index).step_by(count).collect();
            command = command.setting(SHARD_COUNT, "1").setting(SHARD_INDEX, "0");
        }
        // The suites of death tests always come first.
        let has_death_tests = tests.iter().any(|test| test.contains("DeathTest"));
        let order = Order::BySeed { parts: 1 + usize::from(has_death_tests) };
        Ok(Listing { is_narrowed: shard.is_some(), ..Listing::new(TestProgram(command), Some(tests), order) })
    }

    fn reader(&self) -> Option<Box<dyn Reader>> {
        Some(Box::new(Console::default()))
    }
}

fn names(listing: &str) -> Vec<String> {
    let (mut tests, mut suite) = (Vec::new(), None);
    for line in listing.lines() {
        let without_parameter = line.split("  # ").next().unwrap_or(line);
        match without_parameter.strip_prefix("  ") {
            Some(test) => tests.extend(suite.map(|suite| format!("{suite}{test}"))),
            None => suite = Some(without_parameter).filter(|line| is_suite(line)),
        }
    }
    tests
}

/// A program may print sentences of its own, and they end in a full stop too. Only a type's name may have a space.
fn is_suite(line: &str) -> bool {
    line.strip_suffix('.').and_then(|name| name.split('/').next()).is_some_and(|name| !name.contains([' ', '.']))
}

/// The index of the user's shard, and how many there are. GoogleTest has refused any that make no sense by now.
fn shard(command: &Invocation) -> Option<(usize, usize)> {
    let [index, count] = [SHARD_INDEX, SHARD_COUNT].map(|name| command.variable(name)?.trim().parse().ok());
    index.zip(count).filter(|(index, count)| index < count)
}

struct TestProgram(Invocation);

/// A filter has no escapes, so a letter that it would misread becomes a wildcard.
fn filter(run: &Request<'_>) -> Option<String> {
    let patterns: Vec<_> = run.chosen()?.iter().map(|test| test.replace([':', '-', '*'], "?")).collect();
    Some(format!("--gtest_filter={}", patterns.join(":")))
}

fn shuffle(seed: u64) -> [String; 2] {
    ["--gtest_shuffle".to_owned(), format!("--gtest_random_seed={seed}")]
}

impl Driver for TestProgram {
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        let mut filter = filter(run);
        if let Some(long) = filter.take_if(|filter| filter.len() > FILTER_LIMIT) {
            fs::write(folder.join("flags"), long)?;
            filter = Some(format!("--gtest_flagfile={}", folder.join("flags").display()));
        }
        let results = format!("--gtest_output=xml:{}", folder.join(RESULTS).display());
        let order = run.settings.shuffle().map_or(vec!["--gtest_shuffle=0".to_owned()], |seed| shuffle(seed).into());
        let mut command = self.0.with(PLAIN_OUTPUT).with([results]).with(order).with(filter);
        // Older versions refuse the flag, but ignore the variable.
        command.words.retain(|word| !word.starts_with("--gtest_brief"));
        Ok(command.setting("GTEST_BRIEF", "0"))
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        let (mut command, filter) = (self.0.clone(), filter(run));
        command.words.retain(|word| filter.is_none() || !word.starts_with("--gtest_filter"));
        Some(command.with(filter).with(run.shuffle().into_iter().flat_map(shuffle)))
    }
}
