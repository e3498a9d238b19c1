//! An execution engine for MLIR, on the [JIT layer](crate::jit).
//!
//! ```
//! use jitsan::mlir::{ExecutionEngine, Module};
//!
//! let module = Module::parse("add.mlir", "
//!     func.func @add(%a: i32, %b: i32) -> i32 attributes { llvm.emit_c_interface } {
//!       %sum = arith.addi %a, %b : i32
//!       return %sum : i32
//!     }")?;
//! let engine = ExecutionEngine::new(&module.lower("convert-to-llvm")?)?;
//! // SAFETY: it only adds.
//! assert_eq!(unsafe { engine.invoke::<i32>("add", (2, 3))? }, 5);
//! # Ok::<(), jitsan::jit::Error>(())
//! ```
//!
//! Linking this crate also puts this engine behind the functions of `mlir-c/ExecutionEngine.h`, which is what melior
//! calls. `use jitsan as _;` is all that such a program needs, and [`engines_created`] shows that it has worked.

mod arguments;
mod bytecode;
mod census;
mod context;
mod diagnostics;
mod engine;
mod library;
mod memref;
mod module;
pub(crate) mod sys;
mod text;
mod translate;
mod wrappers;

pub use self::arguments::{Argument, Arguments, Bf16, F16, Output};
pub(crate) use self::census::count_engine;
pub use self::census::engines_created;
pub use self::engine::{ExecutionEngine, PackedFunction};
pub use self::memref::{MemRef, MemRefView, OwnedMemRef, OwnedUnrankedMemRef, ShapeError, UnrankedMemRef};
pub use self::module::Module;
pub(crate) use self::wrappers::C_INTERFACE;

const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<ExecutionEngine>();
};

/// Whether the drop-ins are to write a jitdump. MLIR's engine always does, and its users choose the place with this.
pub(crate) fn has_dump_folder() -> bool {
    std::env::var_os("JITDUMPDIR").is_some_and(|folder| std::path::Path::new(&folder).is_dir())
}
