//! `jitsan run`: its flags, which are those of mlir-runner and lli.

mod spelling;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use jitsan::runner;

pub use self::spelling::respell;
use crate::exit::{self, CliError};
use crate::output;
use crate::overwrite::Kind;

/// Compile and run MLIR, LLVM IR, bitcode or an object file, visibly to debuggers.
#[derive(Args)]
#[command(args_override_self = true)]
#[command(after_help = "\
Every long option also works with one dash, as in mlir-runner. LLVM's own options, such as
-matrix-default-layout=row-major, are handed on to LLVM.

Examples:
  mlir-opt in.mlir --convert-to-llvm | jitsan run -entry-point-result=void
  gdb --args jitsan run in.mlir -g --pass-pipeline=convert-to-llvm -entry-point-result=void
  jitsan run hello.ll -- first second
  jitsan run main.ll --lazy --extra-module util.ll --extra-archive libparser.a
  jitsan run kernel.bc -O3 -e kernel -entry-point-result=f32 -shared-libs=libm.so.6

Exit status: that of a C-style main, or 1 if the file could not be compiled or linked. After a crash, it
prints the stack and ends by that signal.")]
pub struct Arguments {
    /// A .mlir, .ll, .bc or .o file, or - for standard input.
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Arguments for main. Put -- before any that begin with a dash.
    arguments: Vec<OsString>,

    /// The function to call.
    #[arg(short = 'e', long = "e", alias = "entry-function", value_name = "NAME", default_value = "main")]
    entry: String,

    /// Call it with no arguments, and print its result of this type: f32, i32, i64 or void.
    #[arg(long, value_name = "TYPE", conflicts_with = "arguments")]
    entry_point_result: Option<String>,

    /// Libraries to link against, separated by commas.
    #[arg(long, value_name = "FILES", value_delimiter = ',', aliases = ["dlopen", "load"])]
    shared_libs: Vec<PathBuf>,

    /// Another module to link with the file, as a static linker would.
    #[arg(long, value_name = "FILE")]
    extra_module: Vec<PathBuf>,

    /// An object to link with the file.
    #[arg(long, value_name = "FILE")]
    extra_object: Vec<PathBuf>,

    /// A static library, whose members are linked if they are needed.
    #[arg(long, value_name = "FILE")]
    extra_archive: Vec<PathBuf>,

    /// Compile each function when it is first called.
    #[arg(long, conflicts_with = "dump_object_file")]
    lazy: bool,

    /// Start each function unoptimised, and optimise in the background what proves hot. The level is -O2 by default.
    #[arg(long, conflicts_with = "dump_object_file")]
    tiered: bool,

    /// As --tiered, but optimise a function or a loop at this visit and wait for that, so that runs are alike.
    #[arg(long, value_name = "VISITS", conflicts_with = "dump_object_file", value_parser = clap::value_parser!(u32).range(1..))]
    tier_after: Option<u32>,

    /// Compile in another process, for at most a minute and in 2 GiB.
    #[arg(long, conflicts_with = "llvm_option")]
    isolate: bool,

    /// Keep compiled objects in this folder, up to 1 GiB, and use them in later runs.
    #[arg(long, value_name = "FOLDER", conflicts_with = "llvm_option")]
    object_cache_dir: Option<PathBuf>,

    /// Do not look for symbols in the C library, or anywhere else in this process.
    #[arg(long)]
    no_process_syms: bool,

    /// An option of LLVM's own. They are recognised without this.
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    llvm_option: Vec<String>,

    /// lli's choice of engine. Only orc-lazy makes a difference, and means --lazy.
    #[arg(long, value_name = "KIND", value_parser = ["mcjit", "orc", "orc-lazy"])]
    jit_kind: Option<String>,

    /// Do not put a module around an MLIR file's operations.
    #[arg(long)]
    no_implicit_module: bool,

    /// How hard to optimise: -O0 to -O3.
    #[arg(short = 'O', value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=3))]
    levels: Vec<u8>,

    /// How hard code generation tries, from 0 to 3, in place of the -O level. lli's is 2.
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=3))]
    codegen_level: Option<u8>,

    /// How many threads may compile one large module. The default is one for each core, up to four.
    #[arg(long, value_name = "N")]
    compile_threads: Option<usize>,

    /// The architecture, which must be this machine's.
    #[arg(long)]
    march: Option<String>,

    /// The CPU to generate code for, in place of this machine's.
    #[arg(long, value_name = "CPU")]
    mcpu: Option<String>,

    /// Changes to the CPU's features, such as +avx2,-fma.
    #[arg(long, value_name = "FEATURES", allow_hyphen_values = true)]
    mattr: Vec<String>,

    /// Write the compiled object to a file.
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_default_value = true)]
    dump_object_file: bool,

    /// That file's name, in place of FILE.o.
    #[arg(long, value_name = "FILE")]
    object_filename: Option<PathBuf>,

    /// Print whether code can be run here, and stop.
    #[arg(long)]
    host_supports_jit: bool,

    /// Compile the one MLIR module that is nested in the file's along with it.
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_default_value = true)]
    link_nested_modules: bool,

    /// Accepted for mlir-runner's sake. Matrix intrinsics always work.
    #[arg(long)]
    enable_matrix: bool,

    /// Lower MLIR with these passes first, written as for mlir-opt.
    #[arg(long, value_name = "PASSES")]
    pass_pipeline: Option<String>,

    /// Let debuggers see the lines of an MLIR file.
    #[arg(short = 'g')]
    line_tables: bool,

    /// Let `perf report` name the functions.
    #[arg(long)]
    perf_map: bool,

    /// Write jit-PID.dump, from which `perf inject --jit` gets the code, its lines and its frame rules.
    #[arg(long)]
    jitdump: bool,

    /// Have every function keep a frame pointer, for `perf record -g`.
    #[arg(long)]
    frame_pointers: bool,
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    if arguments.host_supports_jit {
        let _ = writeln!(io::stdout(), "{}", runner::is_supported());
        return Ok(0);
    }
    let object_file = arguments.object_filename.unwrap_or_else(|| arguments.file.with_added_extension("o"));
    if arguments.dump_object_file {
        let extras = arguments.extra_module.iter().chain(&arguments.extra_object).chain(&arguments.extra_archive);
        output::check(&object_file, Kind::Object, extras.chain([&arguments.file]))?;
    }
    let options = runner::Options {
        file: arguments.file,
        arguments: arguments.arguments,
        entry: arguments.entry,
        result_type: arguments.entry_point_result,
        libraries: arguments.shared_libs.into_iter().filter(|path| !path.as_os_str().is_empty()).collect(),
        levels: arguments.levels,
        codegen_level: arguments.codegen_level,
        threads: arguments.compile_threads,
        architecture: arguments.march,
        cpu: arguments.mcpu,
        features: arguments.mattr,
        object_file: arguments.dump_object_file.then_some(object_file),
        link_nested_modules: arguments.link_nested_modules,
        pass_pipeline: arguments.pass_pipeline,
        line_tables: arguments.line_tables,
        perf_map: arguments.perf_map,
        jitdump: arguments.jitdump,
        frame_pointers: arguments.frame_pointers,
        extra_modules: arguments.extra_module,
        extra_objects: arguments.extra_object,
        extra_archives: arguments.extra_archive,
        cache_folder: arguments.object_cache_dir,
        is_lazy: arguments.lazy || arguments.jit_kind.is_some_and(|kind| kind == "orc-lazy"),
        is_tiered: arguments.tiered || arguments.tier_after.is_some(),
        tier_after: arguments.tier_after,
        is_isolated: arguments.isolate,
        searches_process: !arguments.no_process_syms,
        adds_module: !arguments.no_implicit_module,
        llvm_options: arguments.llvm_option,
    };
    match runner::run(options) {
        Ok(status) => Ok(status),
        Err(runner::Error::Usage(message)) => Err(CliError::own(message)),
        Err(runner::Error::Failed(message)) => Err(CliError { status: exit::RUN_FAILED, message }),
        Err(runner::Error::AsMlirRunner(message)) => {
            let _ = writeln!(io::stderr(), "{message}");
            Ok(exit::RUN_FAILED)
        }
    }
}
