//! The two promises: what a release offered keeps working, and what it stored keeps opening.
//!
//! The lists beside this file say what was released. Lines are added to them at a release, and never removed.
//! `tests/capi` checks `symbols.txt` and the headers, since it has the libraries installed.

#[path = "../support/mod.rs"]
mod support;

mod command;
mod files;
mod rust;
