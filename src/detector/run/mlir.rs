//! Runs MLIR as mlir-runner does. Tests match its messages, so they are kept to the letter where they say enough.

#![expect(unsafe_code, reason = "the user has asked for this code to be run")]

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use crate::jit::{Error, Jit};
use crate::mlir::{ExecutionEngine, Module};

use super::entry::{ResultType, scientific};
use super::input::Input;
use super::options::{self, Options};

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

pub fn run(options: &Options, input: &Input) -> Result<(), options::Error> {
    compile_and_run(options, input).map_err(|Refusal(message)| options::Error::AsMlirRunner(message))
}

fn compile_and_run(options: &Options, input: &Input) -> Result<(), Refusal> {
    if !options.arguments.is_empty() {
        return Err(refusal("an MLIR entry point takes no arguments, so only one file may be named"));
    }
    let module = prepare(options, input)?;
    if let Some(name) = options.foreign_architecture() {
        return Err(Refusal(format!("Failed to create a TargetMachine for the host\n`{name}` is not x86_64")));
    }
    let wanted = options.result_type.as_deref().unwrap_or("f32");
    let kind = ResultType::named(wanted).ok_or_else(|| refusal("unsupported function type"))?;
    let (engine, entry) = compile(options, &module)?;
    match entry.ok_or_else(|| refusal("entry point not found"))? {
        (1.., _) => return Err(refusal("JIT can't invoke a main function expecting arguments")),
        (_, returns) if returns == Some(kind) => {}
        _ if kind == ResultType::Void => return Err(refusal("expected void function")),
        _ => return Err(refusal(format!("only single {wanted} function result supported"))),
    }
    for library in &options.libraries {
        // SAFETY: the user has asked for this library.
        if let Err(error) = unsafe { engine.load_library(library) } {
            warn(format!("warning: {error}"));
        }
    }
    engine.lookup_packed(&options.entry)?;
    if let Some(path) = &options.object_file {
        let to_stdout = || io::stdout().write_all(engine.object()).and_then(|()| io::stdout().flush());
        if let Err(why) = if path.as_os_str() == "-" { to_stdout() } else { std::fs::write(path, engine.object()) } {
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
        engine.invoke_packed(&options.entry, &mut [(&raw mut result).cast()])?;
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

fn prepare(options: &Options, input: &Input) -> Result<Module, Error> {
    let mut module = Module::parse(&input.name, &input.bytes)?;
    if let Some(pipeline) = &options.pass_pipeline {
        module = module.lower(pipeline)?;
    }
    if options.line_tables {
        module = module.with_line_tables()?;
    }
    Ok(if options.link_nested_modules { module.with_nested_module_linked() } else { module })
}

/// How many parameters the entry point has, and what it returns.
type EntryType = (u32, Option<ResultType>);

fn compile(options: &Options, module: &Module) -> Result<(ExecutionEngine, Option<EntryType>), Error> {
    let features = options.features.iter().flat_map(|list| list.split(','));
    let (known, unknown): (Vec<_>, Vec<_>) = features.partition(|&it| Jit::builder().features(it).build().is_ok());
    for feature in unknown {
        warn(format!("'{feature}' is not a recognized feature for this target (ignoring feature)"));
    }

    let found = Arc::new(OnceLock::new());
    let (name, slot) = (options.entry.clone(), Arc::clone(&found));
    // Of several levels, mlir-runner takes the lowest.
    let builder = options.builder(options.levels.iter().min()).features(known.join(",")).transform(move |ir| {
        if let Some(entry) = ir.get_function(&name).filter(|entry| entry.count_basic_blocks() > 0) {
            slot.get_or_init(|| (entry.count_params(), ResultType::of(entry)));
        }
        Ok(())
    });
    Ok((ExecutionEngine::with_options(module, builder)?, found.get().copied()))
}
