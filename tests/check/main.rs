//! `jitsan check` on real programs.

#[path = "../support/mod.rs"]
mod support;

mod command_line;
mod real_programs;
mod stock_llvm;
