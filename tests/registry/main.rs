//! The registry: against a reference model, in awkward processes, and under real debuggers.

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod cranelift;
mod debuggers;
mod descriptions;
mod host;
mod processes;
mod reference;
