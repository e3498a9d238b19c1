//! Compiles a program in LLVM's formats, and calls its entry point.

#![expect(unsafe_code, reason = "the user has asked for this code to be run")]

use std::io::{self, Write};
use std::sync::OnceLock;
use std::{fs, ptr};

use super::arch::{self, start_main};
use super::entry::{EntryType, ResultType, scientific};
use super::input::Input;
use super::options::{Error, Options};
use crate::jit::arguments::{self, Main};
use crate::jit::{Builder, Namespace};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How the entry point is called.
#[derive(Clone, Copy)]
enum Convention {
    /// With `argc`, `argv` and `envp`. What it returns, if anything, is the exit status.
    Main { returns: bool },
    /// With nothing. What it returns is printed.
    Print(ResultType),
}

/// The program that is running. It is never freed: threads, stream buffers and exit handlers may use it to the end.
static RUNNING: OnceLock<Namespace> = OnceLock::new();

pub fn run(options: Options, input: Input) -> std::result::Result<u8, Error> {
    let unknown = |name: &str| Error::Usage(format!("--entry-point-result is `{name}`, not f32, i32, i64 or void"));
    let asked = options.result_type.as_deref().map(|it| ResultType::named(it).ok_or_else(|| unknown(it)));
    if let Some(name) = options.foreign_architecture() {
        return Err(Error::Usage(format!("--march is `{name}`, and only {} code can run here", arch::NAME)));
    }
    // The words are lli's, which its tests match.
    if options.entry.is_empty() {
        return Err(Error::Failed("error: --entry-function name cannot be empty".to_owned()));
    }
    if options.pass_pipeline.is_some() || options.line_tables {
        return Err(Error::Usage(format!("--pass-pipeline and -g are for MLIR, and {} is not MLIR", input.name)));
    }
    let (asked, failed) = (asked.transpose()?, |why: Box<dyn std::error::Error>| Error::Failed(why.to_string()));
    let (builder, entry_type) = options.builder(options.levels.last()).map_err(|why| failed(why.into()))?;
    let program = start(builder, &options, input).map_err(failed)?;
    if let Some(extra) = options.add_extras(&program)?.first() {
        return Err(Error::Usage(format!("{} is MLIR, so it can only be an extra module of an MLIR file", extra.name)));
    }
    // Only IR says what type the entry point has. An object's is taken on trust.
    let trusted = asked.map_or(Convention::Main { returns: true }, Convention::Print);
    let convention = entry_type.get().map_or(Ok(trusted), |kind| convention(kind, asked));
    let convention =
        convention.map_err(|why| Error::Failed(format!("{}: `{}` {why}", options.file.display(), options.entry)))?;

    // The C library calls this once the main thread's objects and the program's own handlers are done.
    extern "C" fn finalize() {
        // SAFETY: the program is over, and no module is ever removed from it.
        RUNNING.get().inspect(|program| unsafe { program.shut_down() });
    }
    let program = RUNNING.get_or_init(|| program);
    // SAFETY: `finalize` may run at exit.
    unsafe { libc::atexit(finalize) };
    arguments::replace([options.file.into_os_string()].into_iter().chain(options.arguments));
    call(program, &options.entry, convention).map_err(failed)
}

/// A namespace that has the libraries and the main file.
fn start(builder: Builder, options: &Options, input: Input) -> Result<Namespace> {
    let jit = builder.build()?;
    for library in &options.libraries {
        // A bare name is looked for here first, and then where the dynamic linker looks.
        // SAFETY: the user has asked for this library.
        unsafe { jit.load_library(library.canonicalize().as_ref().unwrap_or(library))? };
    }
    let program = jit.namespace(&input.name);
    let module = options.add(&program, input)?;
    if let Some(path) = &options.object_file {
        fs::write(path, module.object()).map_err(|why| format!("cannot write {}: {why}", path.display()))?;
    }
    Ok(program)
}

fn convention(kind: &EntryType, asked: Option<ResultType>) -> std::result::Result<Convention, String> {
    let (returns, parameters) = kind.parts();
    let is_main = match &parameters[..] {
        [] => true,
        [count, rest @ ..] => count.starts_with('i') && rest.len() <= 2 && rest.iter().all(|it| it.starts_with("ptr")),
    };
    match (asked, returns) {
        (Some(asked), Some(returns)) if asked == returns && parameters.is_empty() => Ok(Convention::Print(asked)),
        // This is mlir-runner's default.
        (None, Some(ResultType::F32)) if parameters.is_empty() => Ok(Convention::Print(ResultType::F32)),
        (None, Some(returns)) if returns != ResultType::F32 && is_main => {
            Ok(Convention::Main { returns: returns != ResultType::Void })
        }
        _ => {
            let wanted = match asked.as_ref().and_then(clap::ValueEnum::to_possible_value) {
                Some(asked) => {
                    format!("--entry-point-result={0} needs no arguments and a result of {0}", asked.get_name())
                }
                None => "that is not a C-style main".to_owned(),
            };
            Err(format!("has type {}, and {wanted}", kind.0))
        }
    }
}

fn call(program: &Namespace, entry: &str, convention: Convention) -> Result<u8> {
    // SAFETY: the user has asked for this call, and its type has been checked as far as the file allows. A function
    // ignores the registers of arguments that it does not take.
    let result = unsafe {
        // An entry point that cannot be linked fails before any constructor has run.
        program.function::<Main>(entry)?;
        program.initialize()?;
        match convention {
            Convention::Main { returns } => {
                let (main, (count, words, environment)) = (program.function::<Main>(entry)?.as_raw(), arguments::get());
                let status = start_main(count, words, environment, main);
                return Ok(if returns { status as u8 } else { 0 });
            }
            Convention::Print(ResultType::Void) => {
                program.function::<unsafe extern "C" fn()>(entry)?.call();
                return Ok(0);
            }
            Convention::Print(ResultType::I32) => {
                program.function::<unsafe extern "C" fn() -> i32>(entry)?.call().to_string()
            }
            Convention::Print(ResultType::I64) => {
                program.function::<unsafe extern "C" fn() -> i64>(entry)?.call().to_string()
            }
            Convention::Print(ResultType::F32) => {
                scientific(program.function::<unsafe extern "C" fn() -> f32>(entry)?.call())
            }
        }
    };
    // SAFETY: null means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    writeln!(io::stdout(), "{result}")?;
    Ok(0)
}
