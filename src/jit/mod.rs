//! An ORC JIT whose code debuggers see for exactly as long as it is loaded.
//!
//! ```
//! use jitsan::jit::{Jit, Source};
//!
//! let jit = Jit::new()?;
//! let module = jit.add(Source::ir("add.ll", "
//!     define i32 @add(i32 %a, i32 %b) {
//!       %sum = add i32 %a, %b
//!       ret i32 %sum
//!     }"))?;
//! let add = module.function::<unsafe extern "C" fn(i32, i32) -> i32>("add")?;
//! // SAFETY: that is the function's type, and it only adds.
//! assert_eq!(unsafe { add.call(2, 3) }, 5);
//! # Ok::<(), jitsan::jit::Error>(())
//! ```

mod address_space;
mod builder;
mod collectors;
mod compile;
mod dylib;
mod engine;
mod error;
mod exit;
mod frontend;
mod function;
#[cfg(feature = "_mlir")]
pub(crate) mod generated;
mod hot;
mod intake;
mod link;
pub(crate) mod llvm;
mod module;
mod namespace;
mod outputs;
mod run;
mod source;
pub(crate) mod stack;
mod target;

/// The inkwell that this JIT takes modules from, set up for the same LLVM.
pub use inkwell;

pub use self::builder::Builder;
pub use self::compile::cache::{Cache, CacheStats};
pub use self::compile::isolation::Isolation;
pub use self::compile::worker::serve_if_worker;
pub use self::error::{AfterFailure, Error};
pub use self::frontend::Jit;
pub use self::function::{Function, Signature};
pub use self::module::{Module, SectionInfo};
pub use self::namespace::{Namespace, Pending, SymbolInfo};
#[cfg(feature = "cli")]
pub(crate) use self::run::arguments;
pub use self::source::Source;
#[cfg(feature = "cli")]
pub(crate) use self::source::bitcode::has_magic as is_bitcode;
#[cfg(any(feature = "cli", feature = "_mlir"))]
pub(crate) use self::source::untrusted;
#[cfg(feature = "_mlir")]
pub(crate) use self::source::{globals, nesting};
pub use self::target::OptLevel;

const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<(Jit, Builder, Source, Module, Namespace, Pending, Function<unsafe extern "C" fn(*mut u8)>, Error)>(
    );
};
