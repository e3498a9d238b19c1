//! Any harness, given a command that prints its tests and one that runs those it is given, in that order.

use std::path::Path;

use super::{Driver, Harness, Inquiry, Listing, Order, Request};
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::order::{AnyOrder, OrderConstraints};
use crate::detector::stress::{Error, output};
use crate::text;

/// The word of the command that becomes the names.
const PLACEHOLDER: &str = "{}";

/// The kernel takes no more in a whole command line, with the usual size of the stack.
const LIST_LIMIT: u64 = 2 << 20;

/// In the listing's folder. The log has only the names.
const ERRORS: &str = "errors";

pub struct Listed;

impl Harness for Listed {
    fn name(&self) -> &'static str {
        "list"
    }

    fn description(&self) -> &'static str {
        "The command of --list"
    }

    fn list(&self, inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        let command = &inquiry.program.command;
        let place = match Vec::from_iter((0..command.words.len()).filter(|&it| command.words[it] == PLACEHOLDER))[..] {
            [place] if place > 0 => place,
            _ => return Err(Error::Command("with --list, one argument of the command must be just {}".to_owned())),
        };
        let tests = names(inquiry)?;
        let order = AnyOrder::new(tests.iter().map(|test| (test.clone(), OrderConstraints::default())));
        Ok(Listing::new(Template { command: command.clone(), place }, Some(tests), Order::Any(order)))
    }
}

fn names(Inquiry { program, list, launcher }: &Inquiry<'_>) -> Result<Vec<String>, Error> {
    let refuse = |why: &str| Error::Command(format!("no test ran, since the command of --list {why}"));
    let outcome = launcher.launch(&|folder| {
        let errors = folder.join(ERRORS).display().to_string();
        let shell = ["sh", "-c", r#"exec sh -c "$1" 2>"$0""#, &errors, list.unwrap_or_default()];
        Ok(Invocation { words: shell.map(String::from).into(), ..program.command.clone() })
    })?;
    if outcome.watched.report.exit_code != Some(0) {
        let said = output::tail(&outcome.file(ERRORS).unwrap_or_default());
        return Err(refuse(&format!("{}:\n{said}", outcome.stuck.as_deref().unwrap_or("failed"))));
    } else if outcome.log_length()? > LIST_LIMIT {
        return Err(refuse("printed more than 2 MiB, which no command line would hold"));
    }
    match String::from_utf8(text::decode(&outcome.log()?)) {
        Ok(text) if !text.contains('\0') => {
            Ok(text.split(['\n', '\r']).map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
        }
        _ => Err(refuse("printed something other than UTF-8 text")),
    }
}

struct Template {
    command: Invocation,
    /// The index of the placeholder.
    place: usize,
}

impl Template {
    fn fill(&self, run: &Request<'_>) -> Invocation {
        let mut command = self.command.clone();
        command.words.splice(self.place..=self.place, run.tests.iter().copied().cloned());
        command
    }
}

impl Driver for Template {
    fn arrange(&self, run: &Request<'_>, _: &Path) -> Result<Invocation, Error> {
        Ok(self.fill(run))
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        Some(self.fill(run))
    }
}
