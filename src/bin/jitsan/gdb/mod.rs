//! `jitsan gdb`: starts gdb with the extension that reads JIT code on demand.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::exit::{self, CliError};

const EXTENSION: &str = include_str!("extension.py");

/// Debug a program that has much JIT code in jitsan's registry, with gdb reading only what it needs.
#[derive(Args)]
#[command(override_usage = "jitsan gdb [GDB OPTIONS] -- PROGRAM [ARG...]")]
#[command(after_help = "\
Examples:
  jitsan gdb -- ./server --port 8080
  jitsan gdb -batch -ex run -ex backtrace -- ./backend_tests
  jitsan gdb --print-extension > jitsan-gdb.py      for gdb's `source` command

Exit status: that of gdb, which is looked for in PATH.")]
pub struct Arguments {
    /// Print the extension, and stop.
    #[arg(long, exclusive = true)]
    print_extension: bool,

    /// Options for gdb, and after -- the program with its arguments.
    #[arg(last = true, value_name = "WORDS", required = true)]
    words: Vec<OsString>,
}

/// Puts what is meant for gdb behind a `--`, where clap leaves it alone.
pub fn respell(words: Vec<OsString>) -> impl Iterator<Item = OsString> {
    let is_ours = words.first().is_none_or(|word| ["--print-extension", "--help", "-h"].iter().any(|it| word == it));
    (!is_ours).then(|| "--".into()).into_iter().chain(words)
}

pub fn run(Arguments { print_extension, mut words }: Arguments) -> Result<u8, CliError> {
    if print_extension {
        return io::stdout().write_all(EXTENSION.as_bytes()).map(|()| 0).map_err(CliError::own);
    }
    let end = words.iter().position(|word| word == "--").filter(|end| end + 1 < words.len());
    let end = end.ok_or_else(|| CliError::own("name the program after --, as in: jitsan gdb -- ./program"))?;
    words[end] = "--args".into();

    let script = inherited_script().map_err(|why| CliError::own(format!("cannot write gdb's extension: {why}")))?;
    // Python closes the file once it has read it, so the program does not inherit it.
    let load = format!("python exec(compile(open({}).read(), 'jitsan-gdb.py', 'exec'), {{}})", script.as_raw_fd());
    let why = Command::new("gdb").args(["-iex", &load]).args(words).exec();
    let status = if why.kind() == io::ErrorKind::NotFound { exit::NOT_FOUND } else { exit::CANNOT_RUN };
    Err(CliError { status, message: format!("cannot run gdb: {why}") })
}

fn inherited_script() -> io::Result<std::fs::File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(EXTENSION.as_bytes())?;
    file.rewind()?;
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(file)
}
