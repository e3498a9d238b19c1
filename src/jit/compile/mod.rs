//! Optimises a module, and compiles it to an object.

pub mod cache;
pub mod isolation;
mod merge;
mod parallel;
mod partition;
mod passes;
mod request;
pub mod split;
pub mod worker;

pub use self::parallel::compile;
pub use self::passes::Recipe;
pub use self::request::Product;
