//! Traces, the HTML page, suppressions, `doctor`, and help.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod ci;
mod doctor;
mod habits;
mod html;
mod outputs;
mod suppressions;
mod symbols;
mod traces;
