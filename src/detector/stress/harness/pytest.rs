//! pytest, through a small plugin that takes any order from a file.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Abilities, Driver, Harness, Launcher, Listing, Request, json_events};
use crate::detector::report::file_name;
use crate::detector::report::stress::Selection;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::progress::{Line, Progress};
use crate::detector::stress::{Error, rounds};

const PLUGIN: &str = "jitsan_pytest";

/// pytest's status when it has collected nothing.
const NO_TESTS: i32 = 5;

pub struct Pytest;

impl Harness for Pytest {
    fn name(&self) -> &'static str {
        "pytest"
    }

    fn description(&self) -> &'static str {
        "pytest"
    }

    fn is_started_by(&self, words: &[String]) -> bool {
        let is_pytest =
            |word: &str| ["pytest", "py.test", "pytest-3", "py.test-3", "-mpytest"].contains(&file_name(word));
        // It may come after `python -m`, `uv run`, `env NAME=VALUE` and their like, but not as any program's argument.
        let leads_to_program = |word: &str| ["-m", "run", "env", "exec"].contains(&word) || word.contains('=');
        let is_wrapped =
            words.first().is_some_and(|first| ["nice", "taskset", "timeout", "xvfb-run"].contains(&file_name(first)));
        words.iter().enumerate().any(|(index, word)| {
            is_pytest(word)
                && (index == 0 || is_wrapped || word.starts_with('-') || leads_to_program(&words[index - 1]))
        })
    }

    fn list(&self, command: &Invocation, _: usize, launcher: &dyn Launcher) -> Result<Listing, Error> {
        list(command, launcher)
    }

    /// The plugin's events have a file to themselves, so no test can garble them.
    fn progress_file(&self) -> Option<&'static str> {
        Some("events")
    }

    fn read_line(&self, line: &Line<'_>, progress: &mut Progress) {
        json_events::read_line(line, progress);
    }
}

/// What the plugin writes when it is given no order.
#[derive(Deserialize)]
struct Collected {
    /// Each test's id, its name as an argument in this folder, and its file.
    tests: Vec<(String, String, PathBuf)>,
    /// The words of the command that say where to look for tests.
    paths: Vec<String>,
    /// Options that turn off the plugins which would change an order.
    in_order: Vec<String>,
    has_cache: bool,
}

struct Collection {
    command: Invocation,
    plain: Invocation,
    arguments: HashMap<String, String>,
    has_cache: bool,
}

fn with_plugin(command: &Invocation, folder: &Path) -> Result<Invocation, Error> {
    fs::write(folder.join(format!("{PLUGIN}.py")), include_str!("jitsan_pytest.py"))?;
    let mut command = command.clone().extending("PYTHONPATH", &folder.to_string_lossy());
    // An `env` in the command would override that.
    let own_paths = command.words.iter_mut().filter(|word| word.starts_with("PYTHONPATH="));
    own_paths.for_each(|word| *word += &format!(":{}", folder.display()));
    Ok(with_options(&command, ["-p".to_owned(), PLUGIN.to_owned()]))
}

/// Adds options ahead of any `--`.
fn with_options(command: &Invocation, options: impl IntoIterator<Item = String>) -> Invocation {
    let (mut command, end) = (command.clone(), command.words.len());
    let start = command.words.iter().position(|word| word.contains("test")).unwrap_or(0);
    let place = (start..end).find(|&index| command.words[index] == "--").unwrap_or(end);
    command.words.splice(place..place, options);
    command
}

fn list(command: &Invocation, launcher: &dyn Launcher) -> Result<Listing, Error> {
    let collect =
        |folder: &Path| Ok(with_options(&with_plugin(command, folder)?, ["--collect-only", "-q"].map(String::from)));
    let outcome = launcher.ask_allowing(NO_TESTS, &collect)?;
    let collected = fs::read(outcome.folder.path().join("collected.json")).ok();
    let collected = collected.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let refusal =
        || Error::Command(format!("no test ran: pytest did not load our plugin:\n{}", outcome.tail(0..u64::MAX)));
    let Collected { tests, paths, in_order, has_cache } = collected.ok_or_else(refusal)?;

    let mut plain = command.clone();
    for path in paths {
        // The same word may also be the value of an option.
        let may_be_value =
            |index: usize| plain.words[index - 1].starts_with('-') && !plain.words[index - 1].contains('=');
        let places = (1..plain.words.len()).filter(|&index| plain.words[index] == path);
        places.max_by_key(|&index| !may_be_value(index)).map(|index| plain.words.remove(index));
    }
    let plain = with_options(&plain, in_order);
    let files = tests.iter().map(|(.., file)| file.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    let arguments: HashMap<_, _> = tests.into_iter().map(|(id, argument, _)| (id, argument)).collect();
    let mut tests: Vec<_> = arguments.keys().cloned().collect();
    tests.sort();
    // The plain command imports fewer files, and fixtures may reorder its tests.
    let abilities = Abilities { reverses: true, plain_may_differ: true, ..Abilities::default() };
    let driver = Collection { command: command.clone(), plain, arguments, has_cache };
    Ok(Listing { name: Some("pytest"), files, abilities, ..Listing::new(driver, Some(tests)) })
}

fn order<'a>(run: &'a Request<'_>) -> Vec<&'a String> {
    let mut order = run.chosen().unwrap_or_else(|| run.tests.iter().collect());
    if matches!(run.selection, Selection::AllBut(_)) {
        rounds::shuffle(&mut order, run.settings);
    }
    order
}

impl Driver for Collection {
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        // A round also runs any test that was not listed, such as one whose id is random.
        let listed = matches!(run.selection, Selection::AllBut(_)).then_some(run.tests);
        fs::write(folder.join("order.json"), serde_json::to_vec(&(order(run), listed)).map_err(std::io::Error::from)?)?;
        // Runs must not see each other through `--last-failed`, nor change what the user's next run sees.
        let cache = ["-o".to_owned(), format!("cache_dir={}", folder.join("cache").display())];
        Ok(with_options(&with_plugin(&self.command, folder)?, cache.into_iter().filter(|_| self.has_cache)))
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        let arguments: Option<Vec<_>> = order(run).into_iter().map(|test| self.arguments.get(test)).collect();
        Some(self.plain.with(arguments?))
    }
}
