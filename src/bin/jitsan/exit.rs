//! Exit statuses. Scripts rely on them, so they never change.

use std::fmt::Display;
use std::io::Write;

use jitsan::detector::check::Severity;
use jitsan::detector::report::stress::StressReport;
use jitsan::detector::report::{Inert, Report};

use crate::streams;

/// `run` could not compile or link its file. lli and mlir-runner use this status too.
pub const RUN_FAILED: u8 = 1;
/// `doctor` has found something to mend.
pub const UNWELL: u8 = 1;
/// There is an error finding, a warning under `--deny-warnings`, or a failing order.
pub const FINDINGS: u8 = 66;
/// Something that `--require` or `--require-jit` asks for was not seen.
pub const NO_JIT: u8 = 67;
/// There is no error and something was not checked, under `--deny-unchecked`.
pub const UNCHECKED: u8 = 68;
/// jitsan itself failed, or was used wrongly.
pub const OWN_FAILURE: u8 = 125;
/// The program was found but could not be run, or was not found, as in a shell.
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;
/// Added to the number of the signal that killed the program.
pub const SIGNAL: u8 = 128;
pub const INTERRUPTED: u8 = SIGNAL + libc::SIGINT as u8;

pub fn has_findings(report: &Report, deny_warnings: bool) -> bool {
    report.count(Severity::Error) > 0
        || (deny_warnings && (report.count(Severity::Warning) > 0 || report.incomplete.is_some()))
}

/// A search that was interrupted has not shown that there is nothing to find.
pub fn of_stress(report: &StressReport, deny_warnings: bool) -> u8 {
    if !report.failures.is_empty() || (deny_warnings && !report.warnings.is_empty()) {
        FINDINGS
    } else if report.interrupted {
        INTERRUPTED
    } else if !report.ran_tests() || report.error.is_some() {
        OWN_FAILURE
    } else {
        0
    }
}

/// A reason to stop, and the status to stop with.
pub struct CliError {
    pub status: u8,
    pub message: String,
}

impl CliError {
    pub fn own(message: impl Display) -> Self {
        Self { status: OWN_FAILURE, message: message.to_string() }
    }

    /// Prints the message, and gives the status.
    pub fn report(self) -> u8 {
        // It may quote the program. With standard error gone, the status is all that can be said.
        let lines = Vec::from_iter(self.message.lines().map(|line| Inert(&line.replace('\t', "    ")).to_string()));
        let _ = writeln!(streams::stderr(), "jitsan: {}", lines.join("\n"));
        self.status
    }
}
