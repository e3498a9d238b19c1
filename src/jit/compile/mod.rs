//! Optimises a module, and compiles it to an object.

pub mod cache;
pub mod isolation;
mod merge;
mod parallel;
mod partition;
mod passes;
pub mod split;
mod wire;
pub mod worker;

pub use self::parallel::compile;
pub use self::passes::Recipe;
