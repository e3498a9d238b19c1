//! The options that keep a run from passing when it has seen too little.

use std::io::Write;

use clap::ValueEnum;
use jitsan::detector::report::{Interface, Report, Seen};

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
    pub fn complain(&self, seen: &Seen) -> Option<String> {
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

    /// Exit with 68 if there is no error and something could not be checked.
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
        let missing = self.required.complain(&report.seen()).map(|why| Refusal { status: exit::NO_JIT, why });
        let unchecked = || Refusal { status: exit::UNCHECKED, why: "not everything was checked".to_owned() };
        missing.or((self.deny_unchecked && !report.unchecked.is_empty()).then(unchecked))
    }
}
