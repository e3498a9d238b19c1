//! Why a program cannot be watched.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use nix::unistd::Pid;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {cause}", program.display())]
    Exec { program: OsString, cause: io::Error },
    #[error("ptrace was refused: {cause}\n{remedy}")]
    Refused { cause: io::Error, remedy: String },
    #[error("there is no process {0}, or it has ended")]
    NoProcess(Pid),
    #[error("thread {thread} did not stop within {seconds} seconds, so its process was left as it was")]
    Unstoppable { thread: Pid, seconds: u64 },
    #[error("cannot read {}: {cause}", path.display())]
    Core { path: PathBuf, cause: io::Error },
    #[error("the tracer was killed by signal {signal}{}", if *has_cleaned_up { ", and its breakpoints have been taken out" } else { "" })]
    TracerKilled { signal: i32, has_cleaned_up: bool },
    #[error("cannot {doing}: {cause}")]
    System { doing: &'static str, cause: io::Error },
}

impl Error {
    pub(super) fn while_trying_to<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { doing, cause: cause.into() }
    }
}
