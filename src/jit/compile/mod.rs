//! Optimises a module, and compiles it to an object.

pub mod cache;
pub mod isolation;
mod passes;
pub mod split;
mod wire;
pub mod worker;

pub use self::passes::{Recipe, compile};
