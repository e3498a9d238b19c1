//! What linked code needs while it runs: constructors, destructors and thread-local variables.

pub mod lifetime;
pub mod tls;
