//! `python -m unittest`, through a module that takes its place and its arguments.

use std::path::Path;

use serde::Deserialize;

use super::collection::{Collection, Events, with_modules};
use crate::detector::stress::Error;
use crate::detector::stress::harness::{Driver, Harness, Inquiry, Listing, Reader, Request};
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::Program;

pub struct Unittest;

impl Harness for Unittest {
    fn name(&self) -> &'static str {
        "unittest"
    }

    fn description(&self) -> &'static str {
        "`python -m unittest`"
    }

    fn is_started_by(&self, program: &Program) -> bool {
        module_index(&program.command.words).is_some()
    }

    fn list(&self, inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        let command = &inquiry.program.command;
        let module = module_index(&command.words).ok_or(Error::NotListed("does not have `-m unittest`".to_owned()))?;
        let mut ours = command.clone();
        ours.words[module] = ours.words[module].replace("unittest", "jitsan_unittest");
        let (collection, Details { options, paths }) = match Collection::new(inquiry.launcher, &|folder| {
            Ok(with_modules(ours.clone(), folder)?)
        }) {
            Err(Error::Command(why)) if why.contains("No module named jitsan_unittest") => {
                return Err(Error::NotListed("ignores PYTHONPATH, which jitsan needs to order its tests".to_owned()));
            }
            listed => listed?,
        };

        let plain = Invocation { words: command.words[..=module].to_vec(), ..command.clone() }.with(options);
        let plain = paths.iter().fold(plain, |plain, path| plain.extending("PYTHONPATH", path));
        Ok(collection.into_listing(self.name(), |collection| TestProgram { ours, plain, collection }))
    }

    fn reader(&self) -> Option<Box<dyn Reader>> {
        Some(Box::new(Events))
    }
}

/// The index of the word that names the module. `-m` may be joined to it, or follow other letters, as in `-Bm`.
fn module_index(words: &[String]) -> Option<usize> {
    let ends_in_m = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.ends_with('m');
    (1..words.len()).find(|&index| match words[index].strip_suffix("unittest") {
        Some("") => ends_in_m(&words[index - 1]),
        start => start.is_some_and(ends_in_m),
    })
}

/// What a command that names its tests needs, in order to run them as the user's would.
#[derive(Deserialize)]
struct Details {
    options: Vec<String>,
    /// The folders from which discovery imports them.
    paths: Vec<String>,
}

struct TestProgram {
    ours: Invocation,
    plain: Invocation,
    collection: Collection,
}

impl Driver for TestProgram {
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        self.collection.write_plan(run, folder)?;
        Ok(with_modules(self.ours.clone(), folder)?)
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        Some(self.plain.with(self.collection.arguments(run)?))
    }
}
