//! Python's harnesses. Each is driven by a module of ours, which lists the tests or runs them in the order of a file.

mod collection;
mod pytest;
mod unittest;

pub use self::pytest::Pytest;
pub use self::unittest::Unittest;
