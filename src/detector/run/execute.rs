//! Compiles LLVM IR, bitcode or an object, and calls its entry point.

#![expect(unsafe_code, reason = "the user has asked for this code to be run")]

use std::ffi::{CString, OsString, c_int};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, OnceLock};
use std::{fs, ptr};

use crate::Registry;
use crate::jit::inkwell::values::FunctionValue;
use crate::jit::{Module, Source};

use super::entry::{ResultType, scientific};
use super::input::Input;
use super::options::{Error, Options};
use crate::detector::arch::{self, Main, Strings, start_main};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How the entry point is called.
#[derive(Clone, Copy)]
enum Convention {
    /// With `argc`, `argv` and `envp`. What it returns, if anything, is the exit status.
    Main { returns: bool },
    /// With nothing. What it returns is printed.
    Print(ResultType),
}

/// The module that is running. It is never freed: threads, stream buffers and exit handlers may use it to the very end.
static RUNNING: OnceLock<Module> = OnceLock::new();

pub fn run(options: Options, input: Input) -> std::result::Result<u8, Error> {
    let unknown = |name: &str| Error::Usage(format!("--entry-point-result is `{name}`, not f32, i32, i64 or void"));
    let asked = options.result_type.as_deref().map(|it| ResultType::named(it).ok_or_else(|| unknown(it)));
    if let Some(name) = options.foreign_architecture() {
        return Err(Error::Usage(format!("--march is `{name}`, and only {} code can run here", arch::NAME)));
    }
    if options.pass_pipeline.is_some() || options.line_tables {
        return Err(Error::Usage(format!("--pass-pipeline and -g are for MLIR, and {} is not MLIR", input.name)));
    }
    compile_and_run(asked.transpose()?, options, input).map_err(|why| Error::Failed(why.to_string()))
}

fn compile_and_run(asked: Option<ResultType>, options: Options, input: Input) -> Result<u8> {
    let (module, convention) = compile(asked, &options, input)?;
    if let Some(path) = &options.object_file {
        fs::write(path, module.object()).map_err(|why| format!("cannot write {}: {why}", path.display()))?;
    }

    // The C library calls this once the main thread's objects and the program's own handlers are done.
    extern "C" fn finalize() {
        if let Some(module) = RUNNING.get() {
            // SAFETY: the program is over.
            unsafe { module.finalize() };
            module.key().map(|key| Registry::global().unregister(key));
        }
    }
    let module = RUNNING.get_or_init(|| module);
    // SAFETY: `finalize` may run at exit, and a C program expects SIGPIPE to end it.
    unsafe {
        libc::atexit(finalize);
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
    let words = [options.file.into_os_string()].into_iter().chain(options.arguments);
    call(module, &options.entry, convention, words)
}

fn compile(asked: Option<ResultType>, options: &Options, input: Input) -> Result<(Module, Convention)> {
    // Only IR says what type the entry point has. An object's is taken on trust.
    let found = Arc::new(OnceLock::new());
    let (entry, slot) = (options.entry.clone(), Arc::clone(&found));
    let jit = options
        .builder(options.levels.last())
        .transform(move |module| {
            if let Some(function) = module.get_function(&entry) {
                slot.get_or_init(|| convention(function, asked).map_err(|why| format!("`{entry}` {why}")));
            }
            Ok(())
        })
        .build()?;
    for library in &options.libraries {
        // A bare name is looked for here first, and then where the dynamic linker looks.
        // SAFETY: the user has asked for this library.
        unsafe { jit.load_library(library.canonicalize().as_ref().unwrap_or(library))? };
    }
    let module = jit.add(Source::detect(input.name, input.bytes))?;
    let trusted = asked.map_or(Convention::Main { returns: true }, Convention::Print);
    Ok((module, found.get().cloned().unwrap_or(Ok(trusted))?))
}

fn convention(function: FunctionValue<'_>, asked: Option<ResultType>) -> std::result::Result<Convention, String> {
    let returns = ResultType::of(function);
    let parameters = function.get_type().get_param_types();
    let is_main = match &parameters[..] {
        [] => true,
        [count, rest @ ..] => count.is_int_type() && rest.len() <= 2 && rest.iter().all(|it| it.is_pointer_type()),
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
            Err(format!("has type {}, and {wanted}", function.get_type().print_to_string().to_string_lossy()))
        }
    }
}

fn call(module: &Module, entry: &str, convention: Convention, words: impl Iterator<Item = OsString>) -> Result<u8> {
    unsafe extern "C" {
        static environ: Strings;
    }

    // SAFETY: the user has asked for this call, and its type has been checked as far as the file allows. A function
    // ignores the registers of arguments that it does not take.
    let result = unsafe {
        match convention {
            Convention::Main { returns } => {
                // They last to the end of the process, as a C program expects.
                let words: std::result::Result<Vec<_>, _> = words.map(|word| CString::new(word.into_vec())).collect();
                let argv =
                    words?.into_iter().map(CString::into_raw).chain([ptr::null_mut()]).collect::<Vec<_>>().leak();
                let main = module.function::<Main>(entry)?.as_raw();
                let status = start_main(argv.len() as c_int - 1, argv.as_mut_ptr(), environ, main);
                return Ok(if returns { status as u8 } else { 0 });
            }
            Convention::Print(ResultType::Void) => {
                module.function::<unsafe extern "C" fn()>(entry)?.call();
                return Ok(0);
            }
            Convention::Print(ResultType::I32) => {
                module.function::<unsafe extern "C" fn() -> i32>(entry)?.call().to_string()
            }
            Convention::Print(ResultType::I64) => {
                module.function::<unsafe extern "C" fn() -> i64>(entry)?.call().to_string()
            }
            Convention::Print(ResultType::F32) => {
                scientific(module.function::<unsafe extern "C" fn() -> f32>(entry)?.call())
            }
        }
    };
    // SAFETY: null means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    writeln!(io::stdout(), "{result}")?;
    Ok(0)
}
