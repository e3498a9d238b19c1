//! The `jitsan` command: its arguments, and the wiring between the parts.

mod check;
mod doctor;
mod exit;
mod explain;
mod files;
mod gdb;
mod inspect;
mod output;
mod overwrite;
mod recorder;
mod report;
mod reporting;
mod requirements;
mod run;
mod saved;
mod signals;
mod spool;
mod streams;
mod stress;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::CliError;

/// Finds faults in the way JIT compilers tell debuggers about their code.
#[derive(Parser)]
#[command(name = "jitsan", version)]
#[command(after_help = "\
Examples:
  jitsan check -- ./backend_tests     watch one run
  jitsan check --pid 4242             watch a running server, and then detach
  jitsan inspect --core core          list and audit the JIT code in a core
  jitsan stress -- cargo test         find the tests that fail only together
  jitsan doctor ./backend_tests       why doesn't my debugger see my JIT code?
  jitsan explain key-reused           what a finding means, and how to fix it

`jitsan COMMAND --help` has more.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Arguments),
    Inspect(inspect::Arguments),
    Stress(stress::Arguments),
    Replay(stress::ReplayArguments),
    Report(report::Arguments),
    Run(run::Arguments),
    Gdb(gdb::Arguments),
    Doctor(doctor::Arguments),
    Explain(explain::Arguments),
    /// Print a script that makes a shell complete jitsan's commands and options.
    #[command(after_help = "\
Examples:
  jitsan completions bash > ~/.local/share/bash-completion/completions/jitsan
  jitsan completions fish > ~/.config/fish/completions/jitsan.fish")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// The ways in which jitsan starts itself. They are apart so that no shell offers them.
#[derive(Parser)]
enum Internal {
    #[command(name = "__run")]
    Run(stress::RunArguments),
    #[command(name = "__capture")]
    Capture { words: Vec<String> },
    #[command(name = "__probe")]
    Probe,
}

fn dispatch(mut words: Vec<OsString>) -> Result<Result<u8, CliError>, clap::Error> {
    if words.get(1).is_some_and(|command| command.as_encoded_bytes().starts_with(b"__")) {
        return Ok(match Internal::try_parse_from(words)? {
            Internal::Run(arguments) => stress::run_once(arguments),
            Internal::Capture { words } => jitsan::detector::stress::capture(words).map(|()| 0).map_err(CliError::own),
            Internal::Probe => Ok(doctor::probe()),
        });
    }
    if words.get(1).is_some_and(|command| command == "run") {
        let rest = words.split_off(2);
        match run::respell(rest) {
            Ok(rest) => words.extend(rest),
            Err(failure) => return Ok(Err(failure)),
        }
    }
    if words.get(1).is_some_and(|command| command == "gdb") {
        let rest = words.split_off(2);
        words.extend(gdb::respell(rest));
    }
    Ok(match Arguments::try_parse_from(words)?.command {
        Command::Check(arguments) => check::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Stress(arguments) => stress::run(arguments),
        Command::Replay(arguments) => stress::replay(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Gdb(arguments) => gdb::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "jitsan", &mut script);
            std::io::stdout().write_all(&script).map(|()| 0).map_err(CliError::own)
        }
    })
}

fn main() -> ExitCode {
    #[cfg(feature = "_jit")]
    jitsan::jit::serve_if_worker();
    ExitCode::from(match dispatch(std::env::args_os().collect()) {
        Ok(Ok(status)) => status,
        Ok(Err(failure)) => failure.report(),
        Err(error) => {
            let _ = error.print();
            // clap's own status, 2, could be taken for the program's.
            if error.use_stderr() { exit::OWN_FAILURE } else { 0 }
        }
    })
}
