//! What linked code needs while it runs: its part of the C runtime, thread-local variables, and a record of calls.

pub mod arguments;
pub mod caller;
mod construction;
pub mod epoch;
mod handlers;
pub mod lifetime;
pub mod support;
pub mod tls;
