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

mod builder;
mod cache;
mod elf;
mod engine;
mod error;
mod frontend;
#[cfg(feature = "mlir22")]
pub(crate) mod generated;
mod host;
mod ir;
mod isolation;
mod lifetime;
mod linked;
pub(crate) mod llvm;
mod module;
pub(crate) mod nesting;
mod orc;
mod outputs;
mod source;
mod target;
mod tls;
mod unwind_tables;

/// The inkwell that this JIT takes modules from, set up for the same LLVM.
pub use inkwell;

pub use self::builder::Builder;
pub use self::cache::{Cache, CacheStats};
pub use self::error::Error;
pub use self::frontend::Jit;
pub use self::module::{Function, Module, Signature};
pub use self::source::Source;
pub use self::target::OptLevel;

const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<(Jit, Builder, Source, Module, Function<unsafe extern "C" fn(*mut u8)>, Error)>();
};
