//! What the tests print: a pipe that they write to, and the log that it is copied into.
//!
//! They cannot be given the log itself, since a test that opens `/dev/stderr` would then empty it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;

/// In a run's folder.
const PIPE: &str = "pipe";
pub(super) const LOG: &str = "log";

/// Room for a burst from a test whose output does not block. The usual quota allows a user 256 such pipes.
const PIPE_BYTES: i32 = 256 << 10;
/// The most that a test can make the pipe hold without privileges.
const DRAIN_BYTES: u64 = 1 << 20;

/// How much of a failure's output is kept.
const TAIL_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 20;

/// Both `stress` and the process that watches the tests have one, so that neither waits for the other.
pub(super) struct Output {
    pipe: File,
    log: File,
}

impl Output {
    pub fn create(folder: &Path) -> io::Result<Self> {
        nix::unistd::mkfifo(&folder.join(PIPE), Mode::S_IRUSR | Mode::S_IWUSR)?;
        let output = Self::open(folder)?;
        // Past the user's quota, the usual size has to do.
        let _ = fcntl(&output.pipe, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
        Ok(output)
    }

    pub fn open(folder: &Path) -> io::Result<Self> {
        // As a writer too, it never sees the pipe's end.
        let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(folder.join(PIPE))?;
        Ok(Self { pipe, log: File::options().append(true).create(true).open(folder.join(LOG))? })
    }

    /// The end for the tests. An `Output` must be open.
    pub fn inlet(folder: &Path) -> io::Result<File> {
        File::options().write(true).open(folder.join(PIPE))
    }

    /// Returns after `limit`, or sooner if something is printed or a signal comes.
    pub fn wait(&self, limit: Duration) {
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)], limit);
    }

    /// Afterwards the log has all that was printed before the call, in order.
    pub fn drain(&self) -> io::Result<()> {
        self.log.lock()?;
        let mut bytes = Vec::new();
        let copied = match (&self.pipe).take(DRAIN_BYTES).read_to_end(&mut bytes) {
            Err(why) if why.kind() != io::ErrorKind::WouldBlock => Err(why),
            _ => (&self.log).write_all(&bytes),
        };
        self.log.unlock().and(copied)
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.log.metadata()?.len())
    }
}

pub(super) fn tail_of_log(folder: &Path, part: Range<u64>) -> String {
    let read = || {
        let log = File::open(folder.join(LOG))?;
        let end = part.end.min(log.metadata()?.len());
        let mut bytes = vec![0; end.saturating_sub(part.start).min(TAIL_BYTES) as usize];
        let start = end - bytes.len() as u64;
        log.read_exact_at(&mut bytes, start).map(|()| bytes)
    };
    tail(&String::from_utf8_lossy(&read().unwrap_or_default()))
}

/// The last lines, less the frames of any Rust backtrace, which would crowd out the message above them.
pub(super) fn tail(text: &str) -> String {
    let mut in_backtrace = false;
    let lines = text.trim_matches('\n').lines().filter(|&line| {
        in_backtrace = line == "stack backtrace:" || (in_backtrace && line.starts_with(' '));
        !in_backtrace
    });
    let lines: Vec<_> = lines.collect();
    let text = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
    text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES as usize))..].to_owned()
}

#[test]
fn the_frames_of_a_backtrace_do_not_crowd_out_its_message() {
    let frames = "   0: some::function\n             at ./file.rs:1:1\n".repeat(TAIL_LINES);
    let printed = format!("it panicked\nstack backtrace:\n{frames}note: the end\n  indented\n");
    assert_eq!(tail(&printed), "it panicked\nnote: the end\n  indented");
}
