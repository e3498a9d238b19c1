//! GoogleTest. It ignores the order of a filter, but a seed orders any part of the tests as it orders them all.

use std::fs;
use std::path::Path;

use super::{Driver, Listing, Request};
use crate::detector::stress::Error;
use crate::detector::stress::progress::GTEST_RUNNING;
use crate::detector::stress::runner::{Invocation, Runner};

/// The kernel allows 128 KiB for one argument. A longer filter goes in a file.
const FILTER_LIMIT: usize = 64 << 10;

/// Later flags win, so these undo whatever would hide or repeat tests.
const PLAIN_OUTPUT: [&str; 3] = ["--gtest_color=no", "--gtest_repeat=1", "--gtest_shuffle"];

struct Gtest(Invocation);

pub(super) fn list(command: &Invocation, runner: &Runner) -> Result<Listing, Error> {
    let listed = runner.ask(|_| Ok(command.with(["--gtest_list_tests", "--gtest_color=no"])))?.log()?;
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
    Ok(Listing { driver: Box::new(Gtest(command.clone())), tests, files: Vec::new() })
}

/// A filter has no escapes, so a letter that it would misread becomes a wildcard.
fn filter(run: &Request<'_>) -> Option<String> {
    let patterns: Vec<_> = run.chosen()?.into_iter().map(|test| test.replace([':', '-', '*'], "?")).collect();
    Some(format!("--gtest_filter={}", patterns.join(":")))
}

impl Driver for Gtest {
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
        let running = folder.join(GTEST_RUNNING).display().to_string();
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
