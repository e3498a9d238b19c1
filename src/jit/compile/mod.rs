//! Optimises a module, and compiles it to an object.

pub mod cache;
mod frames;
pub mod isolation;
mod linkage;
mod merge;
mod parallel;
mod partition;
mod passes;
mod references;
mod request;
pub mod split;
pub mod tiers;
pub mod whole;
pub mod worker;

pub use self::parallel::compile;
pub use self::passes::{Recipe, inline_always};
pub use self::request::Product;
