//! Runs a build tool. That is not watched and has no time limit, since it may have to build the tests.

use std::process::{Output, Stdio};

use super::interface::Launcher;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::Program;
use crate::detector::stress::{Error, output};

/// The output of a command that must succeed. Its errors go to `stderr`.
pub fn run(command: &Invocation, stderr: Stdio, launcher: &dyn Launcher) -> Result<Output, Error> {
    let result = attempt(command, stderr);
    if launcher.is_interrupted() { Err(Error::Interrupted) } else { result }
}

fn attempt(command: &Invocation, stderr: Stdio) -> Result<Output, Error> {
    let tool = Program::new(command.clone()).name().to_owned();
    match command.to_command().stdin(Stdio::null()).stderr(stderr).output() {
        Ok(output) if output.status.success() => Ok(output),
        Ok(Output { stdout, stderr, .. }) => {
            let said = output::tail(&String::from_utf8_lossy(&[stdout, stderr].concat()));
            Err(Error::Command(format!("{tool} failed\n{said}")))
        }
        Err(why) => Err(Error::Command(format!("cannot run {tool}: {why}"))),
    }
}

/// What a build tool has set up for its tests. It is cleaned up however the rounds end.
#[derive(Default)]
pub struct Fixtures {
    pub clean_up: Option<Invocation>,
}

impl Fixtures {
    pub fn clean_up(mut self) -> Result<(), Error> {
        let failure = self.clean_up.take().and_then(|command| attempt(&command, Stdio::piped()).err());
        failure.map_or(Ok(()), |why| Err(Error::Command(format!("the fixtures were not cleaned up: {why}"))))
    }
}

impl Drop for Fixtures {
    fn drop(&mut self) {
        // An error is on its way to the user already.
        let _ = self.clean_up.take().map(|command| attempt(&command, Stdio::null()));
    }
}
