//! The `jitsan` command: its arguments, and the wiring between the parts.

mod check;
mod exit;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Finds faults in the way JIT compilers tell debuggers about their code.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Arguments),
    Run(run::Arguments),
}

fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|command| command == "run") {
        run::respell(&mut words[2..]);
    }
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            // clap's own status, 2, could be taken for the program's.
            return if error.use_stderr() { exit::OWN_FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let result = match arguments.command {
        Command::Check(arguments) => check::run(arguments),
        Command::Run(arguments) => run::run(arguments),
    };
    ExitCode::from(result.unwrap_or_else(|failure| {
        // With standard error gone, the status is all that can be said.
        let _ = writeln!(std::io::stderr(), "jitsan: {}", failure.message);
        failure.status
    }))
}
