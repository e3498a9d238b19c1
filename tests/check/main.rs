//! `jitsan check` on real programs.

#[path = "../support/mod.rs"]
mod support;

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod attach;
mod command_line;
mod crowds;
mod dumps;
mod endings;
mod forks;
mod frames;
mod frees;
mod harm;
mod images;
mod inspect;
mod invisible;
mod libraries;
mod perf_maps;
mod profiles;
mod protocol;
mod races;
mod real_dumps;
mod real_programs;
mod runtimes;
mod servers;
mod stock_llvm;
mod summary;
mod throws;
mod unchecked;
mod who;
