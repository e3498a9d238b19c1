//! What `stress` asks of a harness, and what it offers one.

use std::path::{Path, PathBuf};

use crate::detector::report::stress::{Selection, Settings};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::outcome::Outcome;
use crate::detector::stress::output::LOG;
use crate::detector::stress::progress::{Line, Progress};

/// A way of running tests.
pub trait Harness: Sync {
    /// What `--harness` and reports call it. It never changes.
    fn name(&self) -> &'static str;

    /// What `--harness` takes besides.
    fn aliases(&self) -> &'static [&'static str] {
        &[]
    }

    /// What `--help` says of it.
    fn description(&self) -> &'static str;

    /// Whether an ELF program with these bytes runs its tests with this harness.
    fn is_built_into(&self, _program: &[u8]) -> bool {
        false
    }

    /// Whether a command with these words starts this harness.
    fn is_started_by(&self, _words: &[String]) -> bool {
        false
    }

    /// The test programs that a command runs, if it is a build tool's command that runs several.
    fn expand(&self, _command: &Invocation, _launcher: &dyn Launcher) -> Result<Option<Expansion>, Error> {
        Ok(None)
    }

    /// Asks a command for its tests. `program` is the index of the test program among its words.
    fn list(&self, command: &Invocation, program: usize, launcher: &dyn Launcher) -> Result<Listing, Error>;

    /// The file in a run's folder whose lines say which tests start and end, if there is one.
    fn progress_file(&self) -> Option<&'static str> {
        Some(LOG)
    }

    /// Notes what one of those lines says.
    fn read_line(&self, line: &Line<'_>, progress: &mut Progress);

    /// The test that a stack is in, given its functions, innermost first. It serves where no progress is followed.
    fn test_on<'a>(&self, _functions: &[&'a str]) -> Option<&'a str> {
        None
    }

    /// Notes what is known only once the run in `folder` has ended.
    fn conclude(&self, _progress: &mut Progress, _folder: &Path) {}
}

/// The test programs behind one command.
pub struct Expansion {
    /// Each has a name for its suite.
    pub programs: Vec<(String, Invocation)>,
    /// Says what the command would run besides.
    pub note: &'static str,
}

/// A harness's answer to being asked for its tests.
pub struct Listing {
    pub driver: Box<dyn Driver>,
    /// `None` if the harness does not name its tests, so that the command can only be run whole.
    pub tests: Option<Vec<String>>,
    /// What to call the suite, and the files that its tests are in, if those are not the program's.
    pub name: Option<&'static str>,
    pub files: Vec<PathBuf>,
    pub abilities: Abilities,
}

impl Listing {
    pub fn new(driver: impl Driver + 'static, tests: Option<Vec<String>>) -> Self {
        Self { driver: Box::new(driver), tests, name: None, files: Vec::new(), abilities: Abilities::default() }
    }
}

/// What a harness can do with one suite, besides shuffling it by a seed.
#[derive(Clone, Copy, Default)]
pub struct Abilities {
    /// It can run a seed's order backwards.
    pub reverses: bool,
    /// It lets us choose how many tests run at once.
    pub threads: bool,
    /// Its plain command may not do just what our own run does, and so has to be tried before it is offered.
    pub plain_may_differ: bool,
}

/// Has one suite run chosen tests in a chosen order.
pub trait Driver: Sync {
    /// The command for one run. It may put files in `folder`.
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error>;

    /// The same for people, with nothing of jitsan's in it.
    fn plain(&self, run: &Request<'_>) -> Option<Invocation>;
}

/// One run of a suite.
pub struct Request<'a> {
    pub launcher: &'a dyn Launcher,
    /// All that the user's filters allow, as the harness lists them.
    pub tests: &'a [String],
    pub selection: &'a Selection,
    pub settings: &'a Settings,
}

impl Request<'_> {
    /// `None` if it is all that the user's filters allow.
    pub fn chosen(&self) -> Option<Vec<&String>> {
        (*self.selection != Selection::AllBut(Vec::new())).then(|| self.selection.of(self.tests))
    }
}

/// Gives the command for a run, and may put files in the run's folder first.
pub type Prepare<'a> = &'a dyn Fn(&Path) -> Result<Invocation, Error>;

/// Runs the commands with which a harness is asked something, under the user's time limit.
pub trait Launcher {
    /// The command must exit with 0 or with `status`.
    fn ask_allowing(&self, status: i32, prepare: Prepare<'_>) -> Result<Outcome, Error>;

    fn is_interrupted(&self) -> bool;

    /// The output of a command that must succeed.
    fn ask(&self, command: &Invocation) -> Result<Vec<u8>, Error> {
        Ok(self.ask_allowing(0, &|_| Ok(command.clone()))?.log()?)
    }
}
