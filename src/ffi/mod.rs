//! What the C library is built from. It is public only for that library, and may change in any release.

pub mod boundary;
pub mod describe;
#[cfg(feature = "_mlir")]
pub mod mlir;
pub mod registry;
pub mod status;
pub mod symbolize;
