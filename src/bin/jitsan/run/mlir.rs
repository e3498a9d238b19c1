//! Runs MLIR as mlir-runner does. Tests match its messages, so they are kept to the letter where they say enough.

#![expect(unsafe_code, reason = "the user has asked for this code to be run")]

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use jitsan::jit::{Error, Jit};
use jitsan::mlir::{ExecutionEngine, Module};

use super::Arguments;
use super::entry::{ResultType, scientific};
use super::input::Input;
use crate::exit;

/// All that is printed of a failure.
struct Refusal(String);

fn refusal(reason: impl std::fmt::Display) -> Refusal {
    Refusal(format!("Error: {reason}"))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(match &error {
            Error::Parse { file, line, column, message, .. } => {
                format!("loc(\"{file}\":{line}:{column}): error: {message}\ncould not parse the input IR")
            }
            Error::Unlowered { .. } => {
                format!("error: {error}; --pass-pipeline can lower it\nError: could not convert to LLVM IR")
            }
            Error::Invalid { .. } | Error::Compile { .. } => {
                format!("error: {error}\nError: could not convert to LLVM IR")
            }
            Error::Unresolved { missing, .. } => format!(
                "JIT session error: Symbols not found: [ {} ]\nError: Failed to materialize symbols: {error}",
                missing.join(", ")
            ),
            _ => return refusal(error),
        })
    }
}

fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn run(arguments: &Arguments, input: &Input) -> u8 {
    compile_and_run(arguments, input).map(|()| 0).unwrap_or_else(|Refusal(message)| {
        warn(message);
        exit::RUN_FAILED
    })
}

fn compile_and_run(arguments: &Arguments, input: &Input) -> Result<(), Refusal> {
    if !arguments.arguments.is_empty() {
        return Err(refusal("an MLIR entry point takes no arguments, so only one file may be named"));
    }
    let module = prepare(arguments, input)?;
    if let Some(name) = arguments.foreign_architecture() {
        return Err(Refusal(format!("Failed to create a TargetMachine for the host\n`{name}` is not x86_64")));
    }
    let wanted = arguments.entry_point_result.as_deref().unwrap_or("f32");
    let kind = ResultType::named(wanted).ok_or_else(|| refusal("unsupported function type"))?;
    let (engine, entry) = compile(arguments, &module)?;
    match entry.ok_or_else(|| refusal("entry point not found"))? {
        (1.., _) => return Err(refusal("JIT can't invoke a main function expecting arguments")),
        (_, returns) if returns == Some(kind) => {}
        _ if kind == ResultType::Void => return Err(refusal("expected void function")),
        _ => return Err(refusal(format!("only single {wanted} function result supported"))),
    }
    for library in arguments.libraries() {
        // SAFETY: the user has asked for this library.
        if let Err(error) = unsafe { engine.load_library(library) } {
            warn(format!("warning: {error}"));
        }
    }
    engine.lookup_packed(&arguments.entry)?;
    if let Some(path) = arguments.object_file() {
        let to_stdout = || io::stdout().write_all(engine.object()).and_then(|()| io::stdout().flush());
        if let Err(why) = if path.as_os_str() == "-" { to_stdout() } else { std::fs::write(&path, engine.object()) } {
            warn(format!("warning: cannot write {}: {why}", path.display()));
        }
    }

    let mut result = 0_u64;
    // SAFETY: the user has asked for this call, and its result fits. The signals that Rust takes over get their
    // usual effects back.
    unsafe {
        for signal in [libc::SIGPIPE, libc::SIGSEGV, libc::SIGBUS] {
            libc::signal(signal, libc::SIG_DFL);
        }
        engine.invoke_packed(&arguments.entry, &mut [(&raw mut result).cast()])?;
    }
    drop(engine);
    let line = match kind {
        ResultType::Void => return Ok(()),
        ResultType::I32 => (result as i32).to_string(),
        ResultType::I64 => result.cast_signed().to_string(),
        ResultType::F32 => scientific(f32::from_bits(result as u32)),
    };
    // What the program has left in C's buffer comes out after this, as it does under mlir-runner.
    let written = writeln!(io::stdout(), "{line}");
    written.map_err(|why| refusal(format!("cannot write the result: {why}")))
}

fn prepare(arguments: &Arguments, input: &Input) -> Result<Module, Error> {
    let mut module = Module::parse(&input.name, &input.bytes)?;
    if let Some(pipeline) = &arguments.pass_pipeline {
        module = module.lower(pipeline)?;
    }
    if arguments.line_tables {
        module = module.with_line_tables()?;
    }
    Ok(if arguments.link_nested_modules { module.with_nested_module_linked() } else { module })
}

/// How many parameters the entry point has, and what it returns.
type Entry = (u32, Option<ResultType>);

fn compile(arguments: &Arguments, module: &Module) -> Result<(ExecutionEngine, Option<Entry>), Error> {
    let features = arguments.mattr.iter().flat_map(|list| list.split(','));
    let (known, unknown): (Vec<_>, Vec<_>) = features.partition(|&it| Jit::builder().features(it).build().is_ok());
    for feature in unknown {
        warn(format!("'{feature}' is not a recognized feature for this target (ignoring feature)"));
    }

    let found = Arc::new(OnceLock::new());
    let (name, slot) = (arguments.entry.clone(), Arc::clone(&found));
    // Of several levels, mlir-runner takes the lowest.
    let options = arguments.options(arguments.levels.iter().min()).features(known.join(",")).transform(move |ir| {
        if let Some(entry) = ir.get_function(&name).filter(|entry| entry.count_basic_blocks() > 0) {
            slot.get_or_init(|| (entry.count_params(), ResultType::of(entry)));
        }
        Ok(())
    });
    Ok((ExecutionEngine::with_options(module, options)?, found.get().copied()))
}
