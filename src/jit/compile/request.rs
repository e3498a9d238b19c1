//! What a JIT asks of a compiler, and what it says to one that is in another process.

use serde::{Deserialize, Serialize};

use super::parallel;
use super::passes::{self, Recipe};
use crate::jit::error::Error;
use crate::jit::llvm;
use crate::jit::source::ir::{self, Ir};
use crate::jit::source::parse::Format;

/// A process that has this in its environment is a worker, and its standard input is a socket to the JIT.
pub const WORKER_VARIABLE: &str = "JITSAN_COMPILE_WORKER";

/// A worker says this first. Its objects go into the JIT's cache, so both must be of the same versions.
pub fn greeting() -> String {
    let [major, minor, patch] = llvm::version();
    format!("jitsan {} on LLVM {major}.{minor}.{patch}", env!("CARGO_PKG_VERSION"))
}

/// What is to be made of a module.
#[derive(Serialize, Deserialize)]
pub enum Product {
    Bitcode,
    OptimisedText(Recipe),
    Object(Recipe),
}

impl Product {
    pub fn make(&self, ir: Ir) -> Result<Vec<u8>, Error> {
        match self {
            Self::Bitcode => ir::verified_bitcode(&ir.module()).map_err(|message| Error::invalid(&ir.name, message)),
            Self::OptimisedText(recipe) => passes::optimised_text(ir, recipe),
            Self::Object(recipe) => parallel::compile(ir, recipe),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request<'a> {
    pub name: &'a str,
    pub format: Format,
    pub bytes: &'a [u8],
    pub product: Product,
    /// The bytes that the worker may take for this.
    pub memory: u64,
}

/// It follows the greeting, unless the worker crashes.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done(Vec<u8>),
    Unparsed { line: u32, column: u32, message: String },
    Invalid(String),
    Failed(String),
    OutOfMemory,
}
