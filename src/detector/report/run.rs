//! The report on one watched run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::consumers::Setup;
use super::finding::Finding;
use super::notes;
use super::threads::ThreadStack;
use super::words::{file_name, some_of};
use crate::detector::check::{Counts, Severity, Suppression, Suppressions, Verdict};
use crate::detector::trace::{BlindSpot, Exit, Manner, Names, Run, Unchecked, Watchpoints};

/// A run's verdict with its stacks named. Its serialised form is the `--json` file, which `docs/formats.md` describes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    schema: u32,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub(super) manner: Manner,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub(super) setup: Setup,
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub unchecked: Unchecked,
    pub suppressed: u64,
    pub suppressions: Vec<Suppression>,
    pub exit_code: Option<i32>,
    pub exit_signal: Option<i32>,
    pub timed_out: bool,
    /// Why the report covers only part of the run.
    pub incomplete: Option<String>,
    pub(super) races: Races,
    pub notes: Vec<String>,
    #[serde(default)]
    pub threads: Vec<ThreadStack>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Races {
    threads: usize,
    stops: u64,
    holds: u64,
    held_ms: u64,
    sites: usize,
    sites_held: usize,
    watchpoints: bool,
}

impl Races {
    pub fn merge(&mut self, other: &Self) {
        self.threads = self.threads.max(other.threads);
        self.stops = self.stops.saturating_add(other.stops);
        self.holds = self.holds.saturating_add(other.holds);
        self.held_ms = self.held_ms.saturating_add(other.held_ms);
        self.sites = self.sites.saturating_add(other.sites);
        self.sites_held = self.sites_held.saturating_add(other.sites_held);
        self.watchpoints |= other.watchpoints;
    }
}

impl Report {
    /// `run` is how it ended, or why that is not known.
    pub fn new(command: Vec<String>, verdict: &Verdict, run: Result<&Run, &String>, names: &mut dyn Names) -> Self {
        let (exit_code, exit_signal) = match run.map(|run| run.exit) {
            Ok(Some(Exit::Code(code))) => (Some(code), None),
            Ok(Some(Exit::Signal(signal))) => (None, Some(signal)),
            Ok(None) | Err(_) => (None, None),
        };
        let races = run.map(|Run { races, .. }| Races {
            threads: races.threads,
            stops: races.chances,
            holds: races.holds,
            held_ms: races.held_for.as_millis() as u64,
            sites: races.sites,
            sites_held: races.sites_held,
            watchpoints: races.watchpoints == Watchpoints::Working,
        });
        let mut unchecked = notes::blind_spots(program(&command), verdict, run);
        let mut suppressions = verdict.suppressions.clone();
        let accepted = Suppressions::accept(&mut suppressions, &mut unchecked);
        let mut counts = verdict.counts;
        counts.coverage.samples = counts.coverage.jit.max(run.map_or(0, |run| run.samples));
        Self {
            schema: 1,
            command,
            manner: run.map(|run| run.manner).unwrap_or_default(),
            counts,
            setup: run.map(Setup::of).unwrap_or_default(),
            findings: Finding::all(&verdict.findings, run.is_ok_and(|run| run.has_jit_loader), names),
            unchecked,
            suppressed: verdict.suppressed.saturating_add(accepted),
            suppressions,
            exit_code,
            exit_signal,
            timed_out: run.is_ok_and(|run| run.timed_out),
            incomplete: notes::incomplete(run),
            races: races.unwrap_or_default(),
            notes: run
                .into_iter()
                .flat_map(|run| notes::notes(verdict, run))
                .chain(verdict.notes.iter().cloned())
                .collect(),
            threads: verdict.threads.iter().map(|thread| ThreadStack::new(thread, names)).collect(),
        }
    }

    /// Says that the trace had events of these kinds, which only a later release can check.
    pub fn note_skipped(&mut self, kinds: &BTreeSet<String>) {
        if !kinds.is_empty() {
            let why = format!("the trace has {} records, which only a newer jitsan can check", some_of(kinds.iter()));
            self.unchecked.within(&program(&self.command)).add_because(
                BlindSpot::NewerRecords,
                kinds.len() as u64,
                &why,
            );
            self.incomplete = Some(self.incomplete.take().map_or(why.clone(), |other| format!("{other}; {why}")));
        }
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

fn program(command: &[String]) -> &str {
    command.first().map_or("the program", |path| file_name(path))
}
