//! What can go wrong between a source and a callable function.

use std::io;
use std::path::PathBuf;

/// An error of the JIT layer. After any of them, nothing of the failed step is left loaded or registered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// IR text does not parse.
    #[error("{file}:{line}:{column}: {message}")]
    #[non_exhaustive]
    Parse { file: String, line: u32, column: u32, message: String },

    /// The input is damaged, breaks LLVM's rules, or is for another machine.
    #[error("{file} is not valid input: {message}")]
    #[non_exhaustive]
    Invalid { file: String, message: String },

    /// An MLIR pass pipeline does not parse, or one of its passes has failed.
    #[error("cannot lower {file}: {message}")]
    #[non_exhaustive]
    Pipeline { file: String, message: String },

    /// An MLIR operation has no translation to LLVM IR. The line is 0 if the operation has none.
    #[error("{file}:{line}:{column}: `{operation}` has not been lowered to the LLVM dialect")]
    #[non_exhaustive]
    Unlowered { file: String, line: u32, column: u32, operation: String },

    /// An MLIR function cannot be invoked with typed arguments.
    #[error("{file} defines no function `{name}` with the attribute llvm.emit_c_interface")]
    #[non_exhaustive]
    NoInterface { file: String, name: String },

    /// An MLIR function was invoked with other types than its own. Both are given as they are after lowering.
    #[error("`{name}` has type {expected}, and was invoked as {given}")]
    #[non_exhaustive]
    Signature { name: String, expected: String, given: String },

    /// The IR transform returned an error.
    #[error("the transform failed on {file}: {message}")]
    #[non_exhaustive]
    Transform { file: String, message: String },

    /// LLVM could not make machine code of it.
    #[error("cannot compile {file}: {message}")]
    #[non_exhaustive]
    Compile { file: String, message: String },

    /// The module uses symbols that nothing defines. Supply them and try again.
    #[error("cannot link {file}: missing {} (looked in {})", missing.join(", "), searched.join(", "))]
    #[non_exhaustive]
    Unresolved { file: String, missing: Vec<String>, searched: Vec<String> },

    /// Linking failed for another reason.
    #[error("cannot link {file}: {message}")]
    #[non_exhaustive]
    Link { file: String, message: String },

    /// Two modules of a namespace have strong definitions of one name. The second has not been added.
    #[error("`{name}` is defined in both {first} and {second}")]
    #[non_exhaustive]
    Duplicate { name: String, first: String, second: String },

    /// A [prepared](super::Namespace::prepare) version has been overtaken. Nothing of it has been committed.
    #[error("{file} is out of date, since `{name}` has the newer version in {newer}")]
    #[non_exhaustive]
    Superseded { file: String, name: String, newer: String },

    /// [`Module::import`](super::Module::import) came too late.
    #[error("{file} is already linked, so it can import nothing more")]
    #[non_exhaustive]
    AlreadyLinked { file: String },

    /// The module has no such symbol, or keeps it internal.
    #[error("{file} does not export `{name}`")]
    #[non_exhaustive]
    NotFound { file: String, name: String },

    /// The symbol is data.
    #[error("`{name}` in {file} is not a function")]
    #[non_exhaustive]
    NotAFunction { file: String, name: String },

    /// The CPU or one of its features is unknown to LLVM.
    #[error("{message}")]
    #[non_exhaustive]
    Target { message: String },

    /// A shared library could not be loaded.
    #[error("cannot load {}: {message}", path.display())]
    #[non_exhaustive]
    Library { path: PathBuf, message: String },

    /// A file or folder that was asked for could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn invalid(file: &str, message: impl ToString) -> Self {
        Self::Invalid { file: file.to_owned(), message: message.to_string() }
    }

    pub(crate) fn compile(file: &str, message: impl ToString) -> Self {
        Self::Compile { file: file.to_owned(), message: message.to_string() }
    }

    pub(crate) fn link(file: &str, message: impl ToString) -> Self {
        Self::Link { file: file.to_owned(), message: message.to_string() }
    }
}

/// What is to happen when the handler that was given to [`on_lazy_failure`](super::Builder::on_lazy_failure) returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AfterFailure {
    /// The function is compiled or linked again, and the call goes on if that succeeds.
    Retry,
    /// The error is printed, and the process is aborted.
    Abort,
}
