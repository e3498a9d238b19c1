//! What MLIR and LLVM programs share: the options for compiling them, and the results of their entry points.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use clap::ValueEnum;

use super::input::Input;
use super::options::{Error, Options};
use super::{arch, read_limits};
use crate::detector::report::Inert;
use crate::jit::{self, AfterFailure, Builder, Cache, Isolation, Jit, Namespace, OptLevel, Source};

/// The bytes that `--object-cache-dir` may come to hold.
const CACHE_LIMIT: u64 = 1 << 30;

/// Each thread needs a copy of the module.
const DEFAULT_THREAD_LIMIT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ResultType {
    F32,
    I32,
    I64,
    Void,
}

impl ResultType {
    pub fn named(name: &str) -> Option<Self> {
        Self::from_str(name, false).ok()
    }

    /// `None` for any other of LLVM's types.
    pub fn of(kind: &str) -> Option<Self> {
        Self::named(if kind == "float" { "f32" } else { kind })
    }
}

/// The type of the entry point, as LLVM prints it. inkwell panics on the types that it does not know.
#[derive(Clone)]
pub struct EntryType(pub String);

impl EntryType {
    /// What it returns, and its parameters. Only simple types come out whole.
    pub fn parts(&self) -> (Option<ResultType>, Vec<&str>) {
        let (result, parameters) = self.0.strip_suffix(')').and_then(|it| it.split_once(" (")).unwrap_or_default();
        (ResultType::of(result), parameters.split(", ").filter(|kind| !["", "..."].contains(kind)).collect())
    }
}

impl Options {
    /// `level` is one of those given, if any was. The entry point's type is filled in once IR has defined it.
    pub(super) fn builder(&self, level: Option<&u8>) -> Result<(Builder, Arc<OnceLock<EntryType>>), jit::Error> {
        let found = Arc::new(OnceLock::new());
        let (entry, slot) = (self.entry.clone(), Arc::clone(&found));
        let mut builder = Jit::builder()
            .opt_level(OptLevel::ALL[usize::from(level.copied().unwrap_or(if self.is_tiered { 2 } else { 0 }))])
            .tiered(self.is_tiered)
            .cpu(self.cpu.as_deref().unwrap_or("native"))
            .features(self.features.join(","))
            .threads(self.threads())
            .perf_map(self.perf_map)
            .jitdump(self.jitdump)
            .frame_pointers(self.frame_pointers)
            .search_process(self.searches_process)
            .on_lazy_failure(give_up)
            .inspect(move |module| {
                read_limits::lift();
                if let Some(function) = module.get_function(&entry).filter(|it| !it.as_global_value().is_declaration())
                {
                    slot.get_or_init(|| {
                        EntryType(function.get_type().print_to_string().to_string_lossy().into_owned())
                    });
                }
            });
        if let Some(level) = self.codegen_level {
            builder = builder.codegen_level(OptLevel::ALL[usize::from(level)]);
        }
        if let Some(visits) = self.tier_after {
            builder = builder.tier_after(visits);
        }
        if self.is_isolated {
            builder = builder.isolate(Isolation::new("/proc/self/exe"));
        }
        if let Some(folder) = &self.cache_folder {
            builder = builder.cache(Cache::on_disk(folder, 0, CACHE_LIMIT)?);
        }
        Ok((builder, found))
    }

    fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(DEFAULT_THREAD_LIMIT);
        // LLVM's own options may have it print or time what it does, which it expects to do on one thread.
        self.threads.unwrap_or_else(|| if self.llvm_options.is_empty() { cores() } else { 1 })
    }

    /// Adds a file in one of LLVM's formats.
    pub(super) fn add(&self, namespace: &Namespace, input: Input) -> Result<jit::Module, jit::Error> {
        #[expect(unsafe_code, reason = "the file is about to be run")]
        // SAFETY: the user has asked for its code to be run in this process, and a crash in LLVM is reported by its name.
        let trusted = |name, bytes| unsafe { Source::detect_unchecked(name, bytes) };
        let source = if self.is_isolated {
            Source::detect(input.name, input.bytes)
        } else {
            if jit::is_bitcode(&input.bytes) {
                read_limits::impose(input.bytes.len());
            }
            trusted(input.name, input.bytes)
        };
        let module = if self.is_lazy || self.is_tiered { namespace.add_lazy(source) } else { namespace.add(source) };
        read_limits::lift();
        module
    }

    /// Adds the extra objects and archives, and the extra modules that are not MLIR. It gives those that are.
    pub(super) fn add_extras(&self, namespace: &Namespace) -> Result<Vec<Input>, Error> {
        let (failed, mut mlir) = (|why: jit::Error| Error::Failed(why.to_string()), Vec::new());
        for file in &self.extra_modules {
            match Input::read(file)? {
                input if input.is_mlir => mlir.push(input),
                input => drop(self.add(namespace, input).map_err(failed)?),
            }
        }
        for file in &self.extra_objects {
            let Input { name, bytes, .. } = Input::read(file)?;
            // The words are LLVM's, which its tests match.
            if !bytes.starts_with(&object::elf::ELFMAG) {
                return Err(Error::Failed(format!("{name}: The file was not recognized as a valid object file")));
            }
            namespace.add(Source::object(name, bytes)).map_err(failed)?;
        }
        for file in &self.extra_archives {
            let Input { name, bytes, .. } = Input::read(file)?;
            namespace.add_archive(name, bytes).map_err(failed)?;
        }
        Ok(mlir)
    }

    pub(super) fn foreign_architecture(&self) -> Option<&str> {
        self.architecture.as_deref().filter(|name| !arch::LLVM_NAMES.contains(name))
    }
}

/// Ends the program as a failure before its start would have, but keeps what it has printed.
#[expect(unsafe_code, reason = "flushes C's streams, and exits")]
fn give_up(error: &jit::Error) -> AfterFailure {
    // SAFETY: null means every stream. The program is halfway through a call, so its exit handlers must not run.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        let _ = writeln!(io::stderr(), "jitsan: {}", Inert(&error.to_string()));
        libc::_exit(1)
    }
}

/// As LLVM prints a float: C's `%e`, with its own words for the special values.
pub fn scientific(value: f32) -> String {
    let text = format!("{:.6e}", f64::from(value));
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if value.is_nan() => "nan".to_owned(),
        None => text.to_uppercase(),
    }
}
