//! GoogleTest. It ignores the order of a filter, but a seed orders any part of the tests as it orders them all.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::{Driver, Harness, Launcher, Listing, Request, has_text};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::progress::{End, Line, Progress};

/// The kernel allows 128 KiB for one argument. A longer filter goes in a file.
const FILTER_LIMIT: usize = 64 << 10;

/// Later flags win, so these undo whatever would hide or repeat tests.
const PLAIN_OUTPUT: [&str; 3] = ["--gtest_color=no", "--gtest_repeat=1", "--gtest_shuffle"];

/// GoogleTest makes this file as it starts, and deletes it if it gets to its end.
const RUNNING: &str = "running";

const ENDINGS: [(&str, End); 3] =
    [("[       OK ] ", End::Passed), ("[  FAILED  ] ", End::Failed), ("[  SKIPPED ] ", End::Skipped)];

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

    fn list(&self, command: &Invocation, _: usize, launcher: &dyn Launcher) -> Result<Listing, Error> {
        let listed = launcher.ask(&command.with(["--gtest_list_tests", "--gtest_color=no"]))?;
        let wants_disabled = command.words.iter().any(|word| word.starts_with("--gtest_also_run_disabled_tests"))
            || std::env::var("GTEST_ALSO_RUN_DISABLED_TESTS").is_ok_and(|value| value != "0");
        let (mut tests, mut suite) = (Vec::new(), None);
        for line in String::from_utf8_lossy(&listed).lines() {
            let without_parameter = |text: &str| text.split("  # ").next().unwrap_or(text).to_owned();
            match line.strip_prefix("  ") {
                Some(test) => tests.extend(suite.as_ref().map(|suite| format!("{suite}{}", without_parameter(test)))),
                None => suite = Some(without_parameter(line)).filter(|name| name.ends_with('.')),
            }
        }
        tests.retain(|test| wants_disabled || !test.split(['.', '/']).any(|part| part.starts_with("DISABLED_")));
        Ok(Listing::new(TestProgram(command.clone()), Some(tests)))
    }

    fn read_line(&self, line: &Line<'_>, progress: &mut Progress) {
        // GoogleTest runs one test at a time, so other markers meanwhile are from some program that the test has run.
        if let Some(name) = progress.running.first().map(|&index| Arc::clone(&progress.tests[index].name)) {
            for (marker, end) in ENDINGS {
                let rest = line.after(marker).and_then(|rest| rest.strip_prefix(name.as_bytes()));
                if matches!(rest, Some([] | [b' ' | b',', ..])) {
                    progress.end(&name, end, String::new(), line);
                }
            }
        } else if let Some(name) = line.after("[ RUN      ] ") {
            progress.start(&String::from_utf8_lossy(name), line);
        } else if let Some(failure) = line.after("[  FAILED  ] ")
            && let Some(suite) = failure.strip_suffix(b": SetUpTestSuite or TearDownTestSuite")
        {
            let suite = String::from_utf8_lossy(suite);
            progress.other_failures.push(format!("SetUpTestSuite or TearDownTestSuite of {suite} failed"));
        }
    }

    fn test_on<'a>(&self, functions: &[&'a str]) -> Option<&'a str> {
        functions.iter().find_map(|name| name.strip_suffix("_Test::TestBody()"))
    }

    fn conclude(&self, progress: &mut Progress, folder: &Path) {
        progress.finished = !folder.join(RUNNING).exists();
        progress.excuse_lost_output();
    }
}

struct TestProgram(Invocation);

/// A filter has no escapes, so a letter that it would misread becomes a wildcard.
fn filter(run: &Request<'_>) -> Option<String> {
    let patterns: Vec<_> = run.chosen()?.into_iter().map(|test| test.replace([':', '-', '*'], "?")).collect();
    Some(format!("--gtest_filter={}", patterns.join(":")))
}

impl Driver for TestProgram {
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        let mut filter = filter(run);
        if let Some(long) = filter.take_if(|filter| filter.len() > FILTER_LIMIT) {
            fs::write(folder.join("flags"), long)?;
            filter = Some(format!("--gtest_flagfile={}", folder.join("flags").display()));
        }
        let mut command =
            self.0.with(PLAIN_OUTPUT).with([format!("--gtest_random_seed={}", run.settings.shuffle_seed)]);
        // Older versions refuse the flag, but ignore the variable.
        command.words.retain(|word| !word.starts_with("--gtest_brief"));
        let running = folder.join(RUNNING).display().to_string();
        Ok(command.setting("GTEST_BRIEF", "0").setting("TEST_PREMATURE_EXIT_FILE", running).with(filter))
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        let (mut command, filter) = (self.0.clone(), filter(run));
        command.words.retain(|word| filter.is_none() || !word.starts_with("--gtest_filter"));
        let shuffle = ["--gtest_shuffle".to_owned(), format!("--gtest_random_seed={}", run.settings.shuffle_seed)];
        let is_one = run.chosen().is_some_and(|tests| tests.len() == 1);
        Some(command.with(filter).with(shuffle.into_iter().filter(|_| !is_one)))
    }
}
