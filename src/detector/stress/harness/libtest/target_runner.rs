//! Cargo's target runner: the user's own, and ours, with which cargo or nextest says how it runs each test binary.

use crate::detector::stress::Error;
use crate::detector::stress::harness::{Launcher, capture};
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::Program;

/// A command of cargo's or nextest's, in the two parts between which further options go.
#[derive(Clone)]
pub(super) struct CargoCommand {
    pub own: Invocation,
    /// `--`, and what follows it.
    pub passed_on: Vec<String>,
}

impl CargoCommand {
    pub fn new(command: &Invocation) -> Self {
        let mut own = command.clone();
        let passed_on = own.words.split_off(command.words.iter().take_while(|&word| word != "--").count());
        Self { own, passed_on }
    }

    /// Drops options of its own. `with_value` has those among them that take a value.
    pub fn without(mut self, flags: &[&str], with_value: &[&str]) -> Self {
        let is_unwanted = |name: &str| flags.contains(&name) || with_value.contains(&name);
        self.own = Program::new(self.own).without(with_value, |argument| is_unwanted(argument.name)).command;
        self
    }

    pub fn with(&self, options: impl IntoIterator<Item = impl Into<String>>) -> Invocation {
        self.own.with(options).with(&self.passed_on)
    }

    /// How it would start each test binary, with no runner. `triples` has every target that it may build for.
    pub fn calls(&self, options: &[&str], triples: &[&str], launcher: &dyn Launcher) -> Result<Vec<Invocation>, Error> {
        let runner = capture::stand_in();
        let mut command = self.clone();
        command.own = triples.iter().fold(command.own.with(options.iter().copied()), |own, triple| {
            own.setting(&format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase().replace(['-', '.'], "_")), &runner)
        });
        let Some(first) = self.own.words.iter().position(|word| word.starts_with("--config")) else {
            return capture::calls(&command.own.with(&self.passed_on), launcher);
        };
        // `--config` beats a variable. Cargo obeys the last, nextest the first, and all must be strings or all lists.
        let configured = |value: String| {
            let settings = triples.iter().map(|triple| format!("--config=target.'{triple}'.runner={value}"));
            let mut configured = command.with(settings.clone());
            configured.words.splice(first..first, settings);
            capture::calls(&configured, launcher)
        };
        configured(format!("{runner:?}")).or_else(|_| configured(format!("{:?}", Vec::from_iter(runner.split(' ')))))
    }
}

/// The words between the backquotes that follow each `marker`, in what cargo or nextest has printed.
pub(super) fn quoted_commands(printed: &[u8], marker: &str) -> Vec<Vec<String>> {
    let printed = String::from_utf8_lossy(printed);
    let quoted = printed.lines().filter_map(|line| line.split_once(marker)?.1.strip_prefix(" `")?.split('`').next());
    quoted.filter_map(shlex::split).collect()
}

/// A test binary behind the user's runner, if there is one.
pub(super) fn behind(runner: &[String], mut binary: Invocation) -> Program {
    binary.words.splice(..0, runner.iter().cloned());
    Program { command: binary, index: runner.len() }
}
