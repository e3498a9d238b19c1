//! pytest, through a small plugin that takes any order from a file.

use std::path::Path;

use serde::Deserialize;

use super::collection::{Collection, Events, with_modules};
use crate::detector::report::file_name;
use crate::detector::stress::Error;
use crate::detector::stress::harness::{Driver, Harness, Inquiry, Listing, Reader, Request};
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::Program;

pub struct Pytest;

impl Harness for Pytest {
    fn name(&self) -> &'static str {
        "pytest"
    }

    fn description(&self) -> &'static str {
        "pytest"
    }

    fn is_started_by(&self, program: &Program) -> bool {
        let words = &program.command.words;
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

    fn list(&self, inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        let command = &inquiry.program.command;
        let collect = |folder: &Path| with_plugin(&with_options(command, ["--collect-only", "-q"]), folder);
        let (collection, details) = Collection::new::<Details>(inquiry.launcher, &collect)?;
        let note = details.forks.then_some("with --forked each test has a process, so none can harm another in memory");
        let session = |collection| Session { command: command.clone(), collection, details };
        Ok(Listing { note, ..collection.into_listing(self.name(), session) })
    }

    fn reader(&self) -> Option<Box<dyn Reader>> {
        Some(Box::new(Events))
    }
}

/// What the plugin has seen of the user's configuration.
#[derive(Deserialize)]
struct Details {
    /// The words of the command that say where to look for tests.
    paths: Vec<String>,
    /// Options that stop the plugins which would change an order, or hide a failure.
    plain_options: Vec<String>,
    has_cache: bool,
    forks: bool,
    randomly: Option<Randomly>,
}

/// pytest-randomly, which seeds each test's random numbers.
#[derive(Deserialize)]
struct Randomly {
    users_seed: Option<String>,
}

struct Session {
    command: Invocation,
    collection: Collection,
    details: Details,
}

fn with_plugin(command: &Invocation, folder: &Path) -> Result<Invocation, Error> {
    Ok(with_modules(with_options(command, ["-p", "jitsan_pytest"]), folder)?)
}

/// Adds options ahead of any `--`.
fn with_options(command: &Invocation, options: impl IntoIterator<Item = impl Into<String>>) -> Invocation {
    let (mut command, end) = (command.clone(), command.words.len());
    let start = command.words.iter().position(|word| word.contains("test")).unwrap_or(0);
    let place = (start..end).find(|&index| command.words[index] == "--").unwrap_or(end);
    command.words.splice(place..place, options.into_iter().map(Into::into));
    command
}

impl Session {
    fn seeded(&self, command: &Invocation, run: &Request<'_>) -> Invocation {
        let seed = |it: &Randomly| it.users_seed.clone().unwrap_or(run.settings.shuffle_seed.to_string());
        let options = |it| ["--randomly-dont-reorganize".to_owned(), format!("--randomly-seed={}", seed(it))];
        with_options(command, self.details.randomly.iter().flat_map(options))
    }
}

impl Driver for Session {
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        self.collection.write_plan(run, folder)?;
        // Runs must not see each other through `--last-failed`, nor change what the user's next run sees.
        let cache = ["-o".to_owned(), format!("cache_dir={}", folder.join("cache").display())];
        let command = with_options(&self.command, cache.into_iter().filter(|_| self.details.has_cache));
        with_plugin(&self.seeded(&command, run), folder)
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        let mut plain = self.command.clone();
        for path in &self.details.paths {
            // The same word may also be the value of an option.
            let may_be_value =
                |index: usize| plain.words[index - 1].starts_with('-') && !plain.words[index - 1].contains('=');
            let places = (1..plain.words.len()).filter(|&index| plain.words[index] == *path);
            places.max_by_key(|&index| !may_be_value(index)).map(|index| plain.words.remove(index));
        }
        let plain = self.seeded(&with_options(&plain, &self.details.plain_options), run);
        Some(plain.with(self.collection.arguments(run)?))
    }
}
