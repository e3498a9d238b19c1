//! The registry: against a reference model, in awkward processes, and under real debuggers.

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod debuggers;
mod host;
mod processes;
mod reference;
