//! Runs MLIR as mlir-runner does. Tests match its messages, so they are kept to the letter where they say enough.

#![expect(unsafe_code, reason = "the user has asked for this code to be run")]

use std::io::{self, Write};

use super::entry::{EntryType, ResultType, scientific};
use super::input::Input;
use super::options::{self, Options};
use crate::jit::{Error, Jit, Namespace};
use crate::mlir::{ExecutionEngine, Module};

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
        return Err(Refusal(format!(
            "Failed to create a TargetMachine for the host\n`{name}` is not {}",
            super::arch::LLVM_NAMES[0]
        )));
    }
    let wanted = options.result_type.as_deref().unwrap_or("f32");
    let kind = ResultType::named(wanted).ok_or_else(|| refusal("unsupported function type"))?;
    let Program { engine, namespace, extras, entry } = compile(options, &module)?;
    match entry.ok_or_else(|| refusal("entry point not found"))?.parts() {
        (_, parameters) if !parameters.is_empty() => {
            return Err(refusal("JIT can't invoke a main function expecting arguments"));
        }
        (returns, _) if returns == Some(kind) => {}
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
    // SAFETY: the user has asked for this call, and its result fits.
    unsafe {
        namespace.iter().try_for_each(|namespace| namespace.initialize())?;
        engine.invoke_packed(&options.entry, &mut [(&raw mut result).cast()])?;
    }
    drop((engine, extras, namespace));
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

fn prepare(options: &Options, input: &Input) -> Result<Module, Refusal> {
    let mut module = Module::parse_top_level(input.name.clone(), &input.bytes, options.adds_module)?;
    if !module.is_symbol_table() {
        return Err(refusal("top-level op must be a symbol table.\ncould not parse the input IR"));
    }
    if let Some(pipeline) = &options.pass_pipeline {
        module = module.lower(pipeline)?;
    }
    if options.line_tables {
        module = module.with_line_tables()?;
    }
    Ok(if options.link_nested_modules { module.with_nested_module_linked() } else { module })
}

struct Program {
    engine: ExecutionEngine,
    /// Only a program of several files, or a lazy one, has a namespace.
    namespace: Option<Namespace>,
    extras: Vec<ExecutionEngine>,
    entry: Option<EntryType>,
}

fn compile(options: &Options, module: &Module) -> Result<Program, Refusal> {
    let features = options.features.iter().flat_map(|list| list.split(','));
    let (known, unknown): (Vec<_>, Vec<_>) = features.partition(|&it| Jit::builder().features(it).build().is_ok());
    for feature in unknown {
        warn(format!("'{feature}' is not a recognized feature for this target (ignoring feature)"));
    }

    // Of several levels, mlir-runner takes the lowest.
    let (builder, entry) = options.builder(options.levels.iter().min())?;
    let builder = builder.features(known.join(",")).jitdump(options.jitdump || crate::mlir::has_dump_folder());
    if !options.is_lazy
        && [&options.extra_modules, &options.extra_objects, &options.extra_archives].iter().all(|it| it.is_empty())
    {
        let engine = ExecutionEngine::with_options(module, builder)?;
        return Ok(Program { engine, namespace: None, extras: Vec::new(), entry: entry.get().cloned() });
    }
    let namespace = builder.build()?.namespace(options.file.display().to_string());
    let join = |module: &Module| Ok(ExecutionEngine::join(module, &namespace, options.is_lazy)?);
    let (engine, entry) = (join(module)?, entry.get().cloned());
    let extras = options.add_extras(&namespace).map_err(refusal)?;
    let extras = extras.iter().map(|input| join(&prepare(options, input)?)).collect::<Result<_, Refusal>>()?;
    Ok(Program { engine, namespace: Some(namespace), extras, entry })
}
