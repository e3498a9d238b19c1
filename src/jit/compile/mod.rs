//! Optimises a module, and compiles it to an object.

pub mod cache;
pub mod isolation;
mod passes;
mod wire;
pub mod worker;

pub use self::passes::{Recipe, compile};
