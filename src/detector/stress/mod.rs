//! Runs tests back to back in many orders, and shrinks a failure to the tests that cause it.
//!
//! Each run is a process of its own, `jitsan __run`, which watches the tests and leaves its result in a file.

mod attribution;
mod campaign;
mod discover;
mod follower;
mod harness;
mod investigate;
mod invocation;
mod outcome;
mod output;
mod progress;
mod replay;
mod rounds;
mod runner;
mod shrink;
mod suite;
mod symptom;
mod update;

use std::io;

pub use self::attribution::Attribution;
pub use self::campaign::{Plan, stress};
pub use self::harness::{HARNESSES, Harness, capture, harness_named, test_on};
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
    #[error("{0}")]
    Command(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}
