//! `jitsan run`: compiles a program on the JIT layer and calls its entry point, as lli and mlir-runner do.

#[cfg(feature = "_jit")]
mod arch;
#[cfg(feature = "_jit")]
mod crash;
#[cfg(feature = "_jit")]
mod entry;
#[cfg(feature = "_jit")]
mod execute;
#[cfg_attr(not(feature = "_jit"), expect(dead_code, reason = "without LLVM, nothing is compiled"))]
mod input;
#[cfg(feature = "_jit")]
mod llvm_options;
#[cfg(feature = "_mlir")]
mod mlir;
mod options;
#[cfg(feature = "_jit")]
mod read_limits;

pub use self::input::is_mlir_file;
pub use self::options::{Error, Options};

/// Whether this build can run code on this machine.
pub fn is_supported() -> bool {
    #[cfg(feature = "_jit")]
    return crate::jit::Jit::new().is_ok();
    #[cfg(not(feature = "_jit"))]
    false
}

/// Whether LLVM's own option of this name needs a value, if there is such an option.
#[cfg_attr(not(feature = "_jit"), expect(unused_variables, reason = "without LLVM, there are none"))]
pub fn llvm_option_needs_value(name: &str) -> Option<bool> {
    #[cfg(feature = "_jit")]
    return llvm_options::needs_value(name);
    #[cfg(not(feature = "_jit"))]
    None
}

/// It returns the program's exit status.
#[cfg(feature = "_jit")]
pub fn run(options: Options) -> Result<u8, Error> {
    llvm_options::apply(&options.llvm_options)?;
    crash::install();
    let input = input::Input::read(&options.file)?;
    if !input.is_mlir {
        return execute::run(options, input);
    }
    #[cfg(feature = "_mlir")]
    return mlir::run(&options, &input).map(|()| 0);
    #[cfg(not(feature = "_mlir"))]
    Err(Error::Failed(format!(
        "{} is MLIR, and this build has no MLIR. Install it (on Debian: libmlir-22-dev), and then install jitsan again \
         with `--features mlir22`.",
        input.name
    )))
}

#[cfg(not(feature = "_jit"))]
pub fn run(_: Options) -> Result<u8, Error> {
    Err(Error::Usage(
        "this build has no LLVM, which `jitsan run` needs. Install LLVM 22 (on Debian: llvm-22-dev), and then \
         install jitsan again with `--features llvm22`. The features go from `llvm19` to `llvm23`, and for MLIR \
         they are `mlir22` and `mlir23`."
            .to_owned(),
    ))
}
