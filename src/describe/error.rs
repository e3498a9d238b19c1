//! Why code could not be described.

use std::io;
use std::path::PathBuf;

use crate::registry::RegistryFull;

/// Why a description was refused. Neither debuggers nor the unwinder are left knowing of its code.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// The description contradicts itself, or its object or its frame rules cannot be read.
    #[error("cannot describe {module}: {message}")]
    #[non_exhaustive]
    Invalid { module: String, message: String },

    /// The registry has no room.
    #[error(transparent)]
    Full(#[from] RegistryFull),

    /// The perf map could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
}
