//! `jitsan check` on real programs.

#[path = "../support/mod.rs"]
mod support;

mod command_line;
mod endings;
mod forks;
mod frames;
mod frees;
mod harnesses;
mod invisible;
mod libraries;
mod perf_maps;
mod protocol;
mod races;
mod real_programs;
mod stock_llvm;
mod unchecked;
