//! Any other command. It is repeated whole, and only its ending says how it went.

use std::path::Path;

use super::{Driver, Harness, Launcher, Listing, Request};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::progress::{Line, Progress};

pub struct WholeCommand;

impl Harness for WholeCommand {
    fn name(&self) -> &'static str {
        "command"
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["none"]
    }

    fn description(&self) -> &'static str {
        "Repeat the command whole"
    }

    fn list(&self, command: &Invocation, _: usize, _: &dyn Launcher) -> Result<Listing, Error> {
        Ok(Listing::new(Repeater(command.clone()), None))
    }

    fn progress_file(&self) -> Option<&'static str> {
        None
    }

    fn read_line(&self, _: &Line<'_>, _: &mut Progress) {}

    fn conclude(&self, progress: &mut Progress, _: &Path) {
        progress.finished = true;
    }
}

struct Repeater(Invocation);

impl Driver for Repeater {
    fn arrange(&self, _: &Request<'_>, _: &Path) -> Result<Invocation, Error> {
        Ok(self.0.clone())
    }

    fn plain(&self, _: &Request<'_>) -> Option<Invocation> {
        Some(self.0.clone())
    }
}
