//! Sound debugger registration for JIT compilers.
//!
//! A JIT tells gdb and lldb about its code through a linked list and a hook, the [GDB JIT interface]. This crate keeps
//! that list correct.
//!
//! | Part | Feature | Use |
//! |---|---|---|
//! | [`describe`] | always | tell debuggers, the unwinder and perf of any JIT's code; needs no LLVM |
//! | [`Registry`] | always | tell debuggers alone, with an image of your own |
//! | [`symbolize()`] | always | name the JIT code at an address, in a panic hook or a crash handler |
//! | `jit` | one of `llvm19` to `llvm23` | an ORC JIT that registers what it compiles |
//! | `orc` | the same | debugger support for an ORC stack of your own |
//! | `mlir` | `mlir22` or `mlir23` | an execution engine for MLIR, which also takes the place of melior's |
//! | `model` | `loom` | the same registry inside your own `loom::model` |
//!
//! The default feature, `cli`, only builds the `jitsan` command. Libraries turn it off.
//!
//! [GDB JIT interface]: https://sourceware.org/gdb/current/onlinedocs/gdb.html/JIT-Interface.html

mod arch;
mod code_index;
pub mod describe;
mod dwarf;
mod elf;
pub mod image;
#[cfg(feature = "_jit")]
pub mod jit;
#[cfg(feature = "_mlir")]
pub mod mlir;
#[cfg(feature = "loom")]
pub mod model;
#[cfg(feature = "_jit")]
pub mod orc;
pub mod registry;
mod shared_library;
pub mod symbolize;
mod sync;
mod unwinder;

// These are public only for the `jitsan` command, the C library and the fuzz targets, and may change in any release.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod detector;
#[doc(hidden)]
pub mod ffi;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod runner;
#[cfg(any(feature = "cli", feature = "_jit"))]
#[doc(hidden)]
pub mod text;

pub use registry::{Key, KeyError, Registration, Registry};
pub use symbolize::symbolize;

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/registry.md")]
    struct Registry;
    #[doc = include_str!("../docs/describe.md")]
    struct Describe;
    #[cfg(feature = "_jit")]
    #[doc = include_str!("../docs/orc.md")]
    struct Orc;
    #[cfg(feature = "_jit")]
    #[doc = include_str!("../docs/jit.md")]
    struct Jit;
    #[cfg(feature = "_mlir")]
    #[doc = include_str!("../docs/mlir.md")]
    struct Mlir;
    #[cfg(feature = "loom")]
    #[doc = include_str!("../docs/loom.md")]
    struct Loom;
}
