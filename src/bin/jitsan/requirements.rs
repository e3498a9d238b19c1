//! The options that keep a run from passing when it has seen too little.

use std::io::Write;

use clap::ValueEnum;
use jitsan::detector::check::{Counts, Interface};
use jitsan::detector::report::Report;

use crate::{exit, streams};

#[derive(clap::Args)]
pub struct Requirements {
    /// Exit with 67 unless each of these was seen.
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    require: Vec<Interface>,

    /// The same as --require gdb.
    #[arg(long)]
    require_jit: bool,
}

impl Requirements {
    /// Says on standard error what was not seen, and returns the last of that.
    pub fn complain(&self, seen: &Counts) -> Option<String> {
        let required = self.require.iter().copied().chain(self.require_jit.then_some(Interface::Gdb));
        let missing = required.filter(|&interface| !seen.has(interface)).filter_map(|it| it.to_possible_value());
        let mut complaints: Vec<_> =
            missing.map(|kind| format!("{} was required, and was not seen", kind.get_name())).collect();
        for complaint in &complaints {
            let _ = writeln!(streams::stderr(), "jitsan: {complaint}");
        }
        complaints.pop()
    }
}

/// What `check` and `inspect` may be told to demand of a run.
#[derive(clap::Args)]
pub struct Demands {
    #[command(flatten)]
    required: Requirements,

    /// Exit with 68 if there is no error and something could not be checked, or no JIT was seen.
    #[arg(long)]
    deny_unchecked: bool,
}

/// Why a run fails though it may have no finding.
pub struct Refusal {
    pub status: u8,
    pub why: String,
}

impl Demands {
    pub fn judge(&self, report: &Report) -> Option<Refusal> {
        if let Some(why) = self.required.complain(&report.counts) {
            return Some(Refusal { status: exit::NO_JIT, why });
        }
        // A program that has failed keeps its own status, which says more than that it got to no JIT.
        let has_failed = report.exit_signal.is_some() || report.exit_code.is_some_and(|code| code != 0);
        let why = if !report.unchecked.is_empty() {
            "not everything was checked"
        } else if report.counts.is_nothing() && report.findings.is_empty() && !has_failed {
            "nothing was checked"
        } else {
            return None;
        };
        self.deny_unchecked.then(|| Refusal { status: exit::UNCHECKED, why: why.to_owned() })
    }
}
