//! `jitsan doctor`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use jitsan::detector::doctor::{self, Level, Remark};
use jitsan::detector::report::Inert;
use jitsan::detector::symbolize::Binaries;

use jitsan::detector::{protocol, watch};
use jitsan::{Registry, image};
use serde_json::json;

use crate::exit::{self, CliError};
use crate::overwrite::Kind;
use crate::{files, output};

/// Say what works on this machine, and what debuggers will see of a program's JIT code.
#[derive(clap::Args)]
#[command(after_help = "\
The program is not run.

Examples:
  jitsan doctor
  jitsan doctor ./backend_tests
  jitsan doctor python3 venv/lib/python3.11/site-packages/llvmlite/binding/libllvmlite.so

Exit status: 1 if there is a problem, 125 if a file cannot be read, and otherwise 0.")]
pub struct Arguments {
    /// An executable or a library. The libraries that it is linked with are looked at too.
    program: Option<PathBuf>,

    /// Libraries that it loads with dlopen.
    libraries: Vec<PathBuf>,

    /// Also write the remarks to FILE as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// `jitsan __probe`: writes a descriptor while there is a second thread, which is when watchpoints are set.
pub fn probe() -> u8 {
    let registry = Registry::global();
    let register = move || registry.register(image::for_function("probe", 0..0)).is_ok();
    u8::from(!std::thread::spawn(register).join().unwrap_or(false))
}

fn write_section(out: &mut impl Write, heading: &str, remarks: &[Remark]) -> io::Result<()> {
    const BOLD: Style = Style::new().bold();
    writeln!(out, "{BOLD}{}{BOLD:#}", Inert(heading))?;
    for Remark { level, text, fix } in remarks {
        let (word, colour) = match level {
            Level::Fine => ("ok", AnsiColor::Green),
            Level::Note => ("note", AnsiColor::Yellow),
            Level::Problem => ("problem", AnsiColor::Red),
        };
        writeln!(out, "  {0}{word:7}{0:#} {1}", colour.on_default().bold(), Inert(text))?;
        fix.iter().try_for_each(|fix| writeln!(out, "          {BOLD}fix:{BOLD:#} {}", Inert(fix)))?;
    }
    Ok(())
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let named = Vec::from_iter(arguments.program.iter().chain(&arguments.libraries));
    let [json] = output::open([(arguments.json.clone(), Kind::JsonReport)], &files::named_by(&named))?;
    let options = watch::Options {
        timeout: Some(Duration::from_secs(30)),
        race_budget: Duration::from_millis(1),
        watchpoints: true,
        ..watch::Options::default()
    };
    let command = ["/proc/self/exe".into(), "__probe".into()];
    let probe = watch::Host::alone().and_then(|mut host| {
        watch::watch(&mut host, &command, &options, protocol::all, &mut Binaries::default(), &mut watch::NoObserver)
    });
    let debuggers = doctor::Debuggers::find();
    let mut sections =
        vec![("This machine".to_owned(), doctor::machine(probe.map_err(|why| why.to_string()), &debuggers))];
    if let Some(program) = &arguments.program {
        let remarks = doctor::program(program, &arguments.libraries, &debuggers).map_err(CliError::own)?;
        sections.push((program.display().to_string(), remarks));
    }
    let mut out = anstream::stdout().lock();
    // If nobody is reading, the status still counts.
    let _ = sections.iter().try_for_each(|(heading, remarks)| write_section(&mut out, heading, remarks));
    let unwell = sections.iter().flat_map(|(_, remarks)| remarks).any(|remark| remark.level == Level::Problem);
    let program = sections.get(1).map(|(path, remarks)| json!({ "path": path, "remarks": remarks }));
    output::write_json(json, &json!({ "schema": 1, "ok": !unwell, "machine": sections[0].1, "program": program }))?;
    Ok(if unwell { exit::UNWELL } else { 0 })
}
