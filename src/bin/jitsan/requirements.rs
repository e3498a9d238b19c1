//! The options that keep a run from passing when it has seen too little.

use std::io::Write;

use clap::ValueEnum;
use jitsan::detector::check::{Counts, Interface};
use jitsan::detector::report::Report;

use crate::{exit, streams};

#[derive(Clone, Copy)]
struct Requirement {
    interface: Interface,
    percent: Option<f64>,
}

impl Requirement {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (kind, percent) = text.split_once('=').map_or((text, None), |(kind, percent)| (kind, Some(percent)));
        let interface = Interface::from_str(kind.trim(), true).map_err(|_| "the kind must be gdb, unwind or perf")?;
        let number =
            |text: &str| text.trim().trim_end_matches('%').parse().ok().filter(|it| (0.0..=100.0).contains(it));
        let percent = percent.map(|text| number(text).ok_or("the percentage must be a number from 0 to 100"));
        Ok(Self { interface, percent: percent.transpose()? })
    }

    fn complaint(self, seen: &Counts) -> Option<String> {
        let kind = self.interface.to_possible_value()?;
        let kind = kind.get_name();
        if !seen.has(self.interface) {
            return Some(format!("{kind} was required, and was not seen"));
        }
        let wanted = self.percent.filter(|&wanted| wanted > 0.0)?;
        let shortfall = match seen.coverage.percent(self.interface) {
            Some(percent) if percent >= wanted => return None,
            Some(percent) => format!("it explains {}%", (percent * 10.0).floor() / 10.0),
            None => "there were none; the code must run for some milliseconds, with sampling on".to_owned(),
        };
        Some(format!("{kind} was required to explain {wanted}% of the samples in JIT code, and {shortfall}"))
    }
}

#[derive(clap::Args)]
pub struct Requirements {
    /// Exit with 67 unless each of gdb, unwind and perf that is named was seen. With a percentage, it must also explain
    /// that share of the samples in JIT code.
    #[arg(long, value_name = "KIND[=PERCENT]", value_delimiter = ',', value_parser = Requirement::parse)]
    require: Vec<Requirement>,

    /// The same as --require gdb.
    #[arg(long)]
    require_jit: bool,
}

impl Requirements {
    /// Says on standard error what was not seen, and returns the last of that.
    pub fn complain(&self, seen: &Counts) -> Option<String> {
        let jit = self.require_jit.then_some(Requirement { interface: Interface::Gdb, percent: None });
        let mut complaints =
            Vec::from_iter(self.require.iter().copied().chain(jit).filter_map(|it| it.complaint(seen)));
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
