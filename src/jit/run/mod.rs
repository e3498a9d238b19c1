//! What linked code needs while it runs: constructors, destructors, thread-local variables, and a record of calls.

pub mod epoch;
pub mod lifetime;
pub mod tls;
