//! `jitsan run`: compiles one file on the JIT layer and calls its entry point, as lli and mlir-runner do.

#[cfg(feature = "_jit")]
mod entry;
#[cfg(feature = "_jit")]
mod execute;
#[cfg_attr(not(feature = "_jit"), expect(dead_code, reason = "without LLVM, nothing is compiled"))]
mod input;
#[cfg(feature = "mlir22")]
mod mlir;
mod options;

pub use self::input::is_mlir_file;
pub use self::options::{Error, Options};

/// Whether this build can run code on this machine.
pub fn is_supported() -> bool {
    #[cfg(feature = "_jit")]
    return crate::jit::Jit::new().is_ok();
    #[cfg(not(feature = "_jit"))]
    false
}

/// It returns the program's exit status.
#[cfg(feature = "_jit")]
pub fn run(options: Options) -> Result<u8, Error> {
    let input = input::Input::read(&options.file)?;
    if !input.is_mlir {
        return execute::run(options, input);
    }
    #[cfg(feature = "mlir22")]
    return mlir::run(&options, &input).map(|()| 0);
    #[cfg(not(feature = "mlir22"))]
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
         install jitsan again with `--features llvm22`. For LLVM 19 the feature is `llvm19`, and for MLIR `mlir22`."
            .to_owned(),
    ))
}
