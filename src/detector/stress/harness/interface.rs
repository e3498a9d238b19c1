//! What `stress` asks of a harness, and what it offers one.

use std::path::{Path, PathBuf};

use crate::detector::report::stress::{Selection, Settings};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::order::AnyOrder;
use crate::detector::stress::outcome::Outcome;
use crate::detector::stress::output::LOG;
use crate::detector::stress::program::Program;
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

    /// Whether the words of a command show that it starts this harness.
    fn is_started_by(&self, _program: &Program) -> bool {
        false
    }

    /// The test programs that a command runs, if it is a build tool's command that runs several.
    fn expand(&self, _tool: &Program, _launcher: &dyn Launcher) -> Result<Option<Expansion>, Error> {
        Ok(None)
    }

    /// Splits a command that a build tool has for one test into the command for all tests, and that test's name. The
    /// name may turn out to be a pattern.
    fn split_filter(&self, _program: &Program) -> Option<(Program, String)> {
        None
    }

    /// Asks a program for its tests.
    fn list(&self, _inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        Err(Error::NotListed(format!("is not a command that has {} run its tests", self.name())))
    }

    /// Without a reader, only the exit status says how a run went.
    fn reader(&self) -> Option<Box<dyn Reader>> {
        None
    }
}

/// Follows one run.
pub trait Reader {
    /// The file in the run's folder whose lines say which tests start and end.
    fn file(&self) -> &'static str {
        LOG
    }

    /// Notes what one of those lines says.
    fn read_line(&mut self, line: &Line<'_>, progress: &mut Progress);

    /// Notes what is known only once the run in `folder` has ended.
    fn conclude(&mut self, _progress: &mut Progress, _folder: &Path) {}
}

/// The test programs behind one command.
#[derive(Default)]
pub struct Expansion {
    pub members: Vec<Member>,
    /// They say what the command would do besides.
    pub notes: Vec<String>,
    /// Commands to run once, before the first round and after the last.
    pub set_up: Option<Invocation>,
    pub clean_up: Option<Invocation>,
    /// Some member must not run beside another, or beside itself in another round.
    pub is_serial: bool,
}

pub struct Member {
    /// A name for its suite.
    pub name: String,
    pub program: Program,
    /// The tests that the tool's filters leave, if the program's own arguments do not say so.
    pub tests: Option<Vec<String>>,
    /// What to repeat in its place if it has no harness, because its exit status would not be the whole verdict.
    pub if_unknown: Option<Invocation>,
}

impl Member {
    pub fn new(name: String, program: Program) -> Self {
        Self { name, program, tests: None, if_unknown: None }
    }
}

/// A request for a program's tests.
pub struct Inquiry<'a> {
    pub program: &'a Program,
    /// The user's own shell command for listing them.
    pub list: Option<&'a str>,
    pub launcher: &'a dyn Launcher,
}

/// A harness's answer to being asked for its tests.
pub struct Listing {
    pub driver: Box<dyn Driver>,
    /// `None` if the harness does not name its tests, so that the command can only be run whole.
    pub tests: Option<Vec<String>>,
    /// The driver's command has more tests than those, so that every run must name the ones that it is to have.
    pub is_narrowed: bool,
    /// What to call the suite, and the files that its tests are in, if those are not the program's.
    pub name: Option<&'static str>,
    pub files: Vec<PathBuf>,
    /// It says why the rounds can show less than the user may think.
    pub note: Option<&'static str>,
    pub abilities: Abilities,
}

impl Listing {
    pub fn new(driver: impl Driver + 'static, tests: Option<Vec<String>>, order: Order) -> Self {
        let abilities = Abilities { order, threads: false, plain_may_differ: false };
        let driver = Box::new(driver);
        Self { driver, tests, is_narrowed: false, name: None, files: Vec::new(), note: None, abilities }
    }
}

/// What a harness can do with one suite.
pub struct Abilities {
    pub order: Order,
    /// It lets us choose how many tests run at once.
    pub threads: bool,
    /// Its plain command may not do just what our own run does, and so has to be tried before it is offered.
    pub plain_may_differ: bool,
}

/// How a harness can be made to order its tests.
pub enum Order {
    /// It runs them in whichever order it is given.
    Any(AnyOrder),
    /// It shuffles them by a seed, within this many parts that always come in one order.
    BySeed {
        parts: usize,
    },
    Fixed,
}

/// Has one suite run chosen tests in a chosen order.
pub trait Driver: Sync {
    /// The command for one run. It may put files in `folder`.
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error>;

    /// The same for people, with nothing of jitsan's in it.
    fn plain(&self, run: &Request<'_>) -> Option<Invocation>;

    /// If `arrange` sets a variable that a test may mind: its name, and a command that runs one test without it.
    fn without_our_variable(&self, _run: &Request<'_>) -> Option<(&'static str, Invocation)> {
        None
    }
}

/// One run of a suite.
pub struct Request<'a> {
    pub launcher: &'a dyn Launcher,
    /// The tests to run. They are in their order, unless that is left to the harness's shuffle.
    pub tests: Vec<&'a String>,
    /// They are just those that the driver's command runs when it is given no names.
    pub is_all: bool,
    pub selection: &'a Selection,
    pub settings: &'a Settings,
}

impl Request<'_> {
    /// The tests, if they have to be named.
    pub fn chosen(&self) -> Option<&[&String]> {
        (!self.is_all).then_some(&self.tests)
    }

    /// The seed, unless there is nothing to shuffle.
    pub fn shuffle(&self) -> Option<u64> {
        self.settings.shuffle().filter(|_| self.tests.len() > 1)
    }
}

/// Gives the command for a run, and may put files in the run's folder first.
pub type Prepare<'a> = &'a dyn Fn(&Path) -> Result<Invocation, Error>;

/// Runs the commands with which a harness is asked something, under the user's time limit.
pub trait Launcher {
    fn launch(&self, prepare: Prepare<'_>) -> Result<Outcome, Error>;

    fn is_interrupted(&self) -> bool;

    /// The output of a command that must succeed.
    fn ask(&self, command: &Invocation) -> Result<Vec<u8>, Error> {
        let outcome = self.launch(&|_| Ok(command.clone()))?;
        outcome.require_status(&[0])?;
        Ok(outcome.log()?)
    }
}
