//! `jitsan run`: its flags, which are mlir-runner's.

#[cfg(feature = "_jit")]
mod execute;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Command, ValueEnum};

#[cfg(feature = "_jit")]
pub use self::execute::run;

/// Compile and run LLVM IR, bitcode or an object file, visibly to debuggers.
#[derive(Args)]
#[command(args_override_self = true)]
#[command(after_help = "\
Every long option also works with one dash, as in mlir-runner.

Examples:
  jitsan run hello.ll -- first second
  jitsan run kernel.bc -O3 -e kernel -entry-point-result=f32 -shared-libs=libm.so.6

Exit status: that of a C-style main, or 1 if the file could not be compiled or linked.")]
pub struct Arguments {
    /// A .ll, .bc or .o file, or - for standard input.
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Arguments for main. Put -- before any that begin with a dash.
    arguments: Vec<OsString>,

    /// The function to call.
    #[arg(short = 'e', long = "e", value_name = "NAME", default_value = "main")]
    entry: String,

    /// Call it with no arguments, and print its result of this type.
    #[arg(long, value_name = "TYPE", conflicts_with = "arguments")]
    entry_point_result: Option<ResultType>,

    /// Libraries to link against, separated by commas.
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    shared_libs: Vec<PathBuf>,

    /// How hard to optimise: -O0 to -O3.
    #[arg(short = 'O', value_name = "LEVEL", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=3))]
    level: u8,

    /// The architecture, which must be this machine's.
    #[arg(long, value_parser = ["x86-64", "x86_64"])]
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

    /// Accepted for mlir-runner's sake. LLVM IR has no nested modules.
    #[arg(long)]
    link_nested_modules: bool,

    /// Let `perf report` name the functions.
    #[arg(long)]
    perf_map: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum ResultType {
    F32,
    I32,
    I64,
    Void,
}

/// Rewrites LLVM's spellings of options as clap's: `-shared-libs` gains a dash, and `--O2` loses one.
pub fn respell(words: &mut [OsString]) {
    let command = Arguments::augment_args(Command::new("run"));
    let is_long = |name: &[u8]| {
        command.get_arguments().filter_map(|it| it.get_long()).chain(["help"]).any(|long| long.as_bytes() == name)
    };
    for word in words.iter_mut().take_while(|word| *word != "--") {
        match word.as_encoded_bytes() {
            &[b'-', b'-', b'O', level] => *word = format!("-O{}", char::from(level)).into(),
            [b'-', rest @ ..] if rest.split(|&byte| byte == b'=').next().is_some_and(is_long) => {
                *word = [OsString::from("-"), word.clone()].into_iter().collect();
            }
            _ => {}
        }
    }
}

#[cfg(not(feature = "_jit"))]
pub fn run(arguments: Arguments) -> Result<u8, crate::exit::Failure> {
    if arguments.host_supports_jit {
        let _ = std::io::Write::write_all(&mut std::io::stdout(), b"false\n");
        return Ok(0);
    }
    Err(crate::exit::Failure::own(
        "this build has no LLVM, which `jitsan run` needs. Install LLVM 22 (on Debian: llvm-22-dev), and then \
         install jitsan again with `--features llvm22`. For LLVM 19 the feature is `llvm19`.",
    ))
}
