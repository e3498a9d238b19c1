//! What `run` is asked to do, and the ways in which it can fail.

use std::ffi::OsString;
use std::path::PathBuf;

pub struct Options {
    /// `-` stands for standard input.
    pub file: PathBuf,
    /// The arguments of a C-style `main`.
    pub arguments: Vec<OsString>,
    pub entry: String,
    /// The entry point's result type, as the user wrote it. mlir-runner checks it only after parsing the file.
    pub result_type: Option<String>,
    pub libraries: Vec<PathBuf>,
    /// Every optimisation level that was given, each from 0 to 3.
    pub levels: Vec<u8>,
    /// From 0 to 3.
    pub codegen_level: Option<u8>,
    pub threads: Option<usize>,
    pub architecture: Option<String>,
    pub cpu: Option<String>,
    /// Each is a list with commas.
    pub features: Vec<String>,
    /// Where to write the compiled object.
    pub object_file: Option<PathBuf>,
    pub link_nested_modules: bool,
    pub pass_pipeline: Option<String>,
    pub line_tables: bool,
    pub perf_map: bool,
    pub jitdump: bool,
    pub frame_pointers: bool,
    pub extra_modules: Vec<PathBuf>,
    pub extra_objects: Vec<PathBuf>,
    pub extra_archives: Vec<PathBuf>,
    pub cache_folder: Option<PathBuf>,
    pub is_lazy: bool,
    pub is_tiered: bool,
    /// The visit at which a function or a loop is optimised, if that is not left to the background.
    pub tier_after: Option<u32>,
    pub is_isolated: bool,
    pub searches_process: bool,
    pub adds_module: bool,
    /// Each is an option of LLVM's own, with its dash and any value.
    pub llvm_options: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options make no sense, or ask for what this build lacks.
    #[error("{0}")]
    Usage(String),
    /// The file could not be read, compiled or linked.
    #[error("{0}")]
    Failed(String),
    /// The same in mlir-runner's words, which tests match. Nothing may be added to them.
    #[error("{0}")]
    AsMlirRunner(String),
}
