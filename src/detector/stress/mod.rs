//! Runs tests back to back in many orders, and shrinks a failure to the tests that cause it.
//!
//! Each run is a process of its own, `jitsan __run`, which watches the tests and leaves its result in a file.

mod attribution;
mod audit;
mod campaign;
mod discover;
mod excuse;
mod follower;
mod harness;
mod history;
mod interference;
mod investigate;
mod invocation;
mod needs;
mod order;
mod outcome;
mod output;
mod program;
mod progress;
mod recognise;
mod regroup;
mod replay;
mod rounds;
mod runner;
mod shrink;
mod suite;
mod symptom;
mod triage;
mod update;

use std::io;

pub use self::attribution::Attribution;
pub use self::campaign::{Plan, stress};
pub use self::discover::Target;
pub use self::harness::{HARNESSES, Harness, capture, harness_named};
pub use self::outcome::Watched;
pub use self::replay::replay;
pub use self::runner::Runner;
pub use self::update::Update;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("interrupted")]
    Interrupted,
    #[error("the order does not fit on a command line")]
    TooLong,
    /// It says why a program has not listed its tests, as what follows the program's name in a sentence.
    #[error("no test ran: the command {0}")]
    NotListed(String),
    #[error("{0}")]
    Command(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}
