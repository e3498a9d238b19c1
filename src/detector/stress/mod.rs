//! Runs tests back to back in many orders, and shrinks a failure to the tests that cause it.
//!
//! Each run is a process of its own, `jitsan __run`, which watches the tests and leaves its result in a file.

mod campaign;
mod harness;
mod investigate;
mod output;
mod progress;
mod replay;
mod rounds;
mod runner;
mod shrink;
mod symptom;

use std::io;

pub use self::campaign::{Plan, Update, stress};
pub use self::harness::cargo::capture;
pub use self::progress::Attribution;
pub use self::replay::replay;
pub use self::runner::{Runner, Watched};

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
