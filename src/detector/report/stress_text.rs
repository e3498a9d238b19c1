//! A stress report as a person reads it.

use std::collections::HashSet;
use std::io::{self, Write};

use super::consumers::{self, ConsumerLine};
use super::notes;
use super::stress::{Kind, StressReport, TestFailure, Unshrunk};
use super::styles::{BOLD, DIM, style};
use super::terminal::{write_findings, write_notes};
use super::words::{Inert, counted, some_of};
use crate::detector::check::Severity;
use crate::detector::trace::Manner;

/// Of a longer order, only the last tests are shown.
const SHOWN_TESTS: usize = 12;

impl TestFailure {
    pub fn headline(&self) -> String {
        let (message, others) = (&self.message, self.polluters());
        let after = if self.settings.threads > 1 { "with" } else { "after" };
        match others[..] {
            _ if self.kind == Kind::Finding && !self.alone => message.clone(),
            _ if self.reproduced == 0 && self.tried > 0 => format!("{message} in a round, and not when that was rerun"),
            _ if self.alone && self.test.is_none() => format!("{message}, with {} alone", self.order.concat()),
            _ if self.alone && !self.needs.is_empty() => {
                format!("{message}: it fails alone, and passes after {}", some_of(self.needs.iter()))
            }
            _ if self.alone => format!("{message}, and it fails alone"),
            [] => message.clone(),
            [_] | [_, _] | [_, _, _] => format!("{message} {after} {}", some_of(others.into_iter())),
            _ => format!("{message} {after} {}", counted(others.len(), "test")),
        }
    }

    /// Labelled lines that say how to get it again.
    pub(super) fn details(&self) -> Vec<(&'static str, String)> {
        let skipped = self.order.len().saturating_sub(SHOWN_TESTS);
        let mut lines =
            Vec::from_iter((skipped > 0).then(|| ("order", format!("({} first)", counted(skipped, "test")))));
        lines.extend(
            self.order.iter().zip(1..).skip(skipped).map(|(test, place)| ("order", format!("{place}. {test}"))),
        );
        lines.extend(self.needs.iter().map(|test| ("needs", test.clone())));
        let caveat = match self {
            Self { tried: 0, .. } => "; it was not run again",
            Self { reproduced: 0, .. } => "; it is rare, or rounds that run at once disturb each other (try --jobs 1)",
            Self { minimal: false, .. } => "; a smaller order may exist",
            _ => "",
        };
        let seen = counted(self.rounds_failed, "round");
        lines.push(("result", format!("reproduced {} of {}, seen in {seen}{caveat}", self.reproduced, self.tried)));
        if let Some(command) = &self.command {
            let hint = "the fault is silent there, so put `jitsan check --` before the program to see it";
            lines.push(("command", command.clone()));
            lines.extend((self.kind == Kind::Finding).then(|| ("note", hint.to_owned())));
        }
        if self.command.is_none() && self.minimal {
            let why = "no plain command shows it, as when the harm is done by importing some other test file, or \
                       the suite reorders its tests; use jitsan replay";
            lines.push(("note", why.to_owned()));
        }
        lines.extend(self.also.iter().map(|other| ("also", other.headline())));
        lines
    }

    pub(super) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let red = style(Severity::Error);
        writeln!(out, "\n{red}failure{red:#} in {}: {}", Inert(&self.suite), Inert(&self.headline()))?;
        let mut above = "";
        for (label, text) in self.details() {
            let shown = if std::mem::replace(&mut above, label) == label { String::new() } else { format!("{label}:") };
            writeln!(out, "  {BOLD}{shown:8}{BOLD:#} {}", Inert(&text))?;
        }
        self.output.lines().try_for_each(|line| writeln!(out, "  {DIM}|{DIM:#} {}", Inert(line)))?;
        write_findings(&self.findings, out)
    }
}

impl Unshrunk {
    pub(super) fn headline(&self) -> String {
        format!("{}, and was not shrunk", self.message)
    }
}

impl StressReport {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        self.failures.iter().try_for_each(|failure| failure.write_text(out))?;
        let shown: HashSet<_> =
            self.failures.iter().flat_map(|it| &it.findings).map(|it| (it.rule, it.tests())).collect();
        let warnings = self.warnings.iter().filter(|warning| !shown.contains(&(warning.rule, warning.tests())));
        write_findings(&warnings.cloned().collect::<Vec<_>>(), out)?;
        writeln!(out, "\n{BOLD}jitsan:{BOLD:#} {}", self.summary())?;
        consumers::write(&self.consumers(), out)?;
        write_notes(&self.all_notes(), out)?;
        // The first line is the last of the notes, and the rest is what the tests printed.
        let mut printed = self.error.iter().flat_map(|error| error.lines().skip(1));
        printed.try_for_each(|line| writeln!(out, "  {DIM}|{DIM:#} {}", Inert(line)))
    }

    pub(super) fn summary(&self) -> String {
        let all: usize = self.suites.iter().map(|suite| suite.cases().len()).sum();
        let ran = all.saturating_sub(self.suites.iter().map(|suite| suite.not_run.len()).sum());
        if !self.ran_tests() && (ran == 0 || self.error.is_none()) {
            return "no test ran".to_owned();
        }
        let failures = match self.failures.len() + self.unshrunk.len() {
            0 if self.error.is_some() => "no verdict".to_owned(),
            0 => "no failure".to_owned(),
            count => counted(count, "failure"),
        };
        if self.replayed {
            return format!("{} of {} failed again", self.failures.len(), counted(self.rounds, "order"));
        }
        let (tests, ran) = match &self.suites[..] {
            [only] if only.tests.is_empty() => ("the whole command".to_owned(), String::new()),
            _ => (counted(all, "test"), format!("{ran} of {all} ran, ")),
        };
        let (rounds, warnings) = (counted(self.rounds, "round"), counted(self.warnings.len(), "warning"));
        let (caveat, runs) = (notes::caveat(&self.unchecked), counted(self.runs, "run"));
        format!("{failures} and {warnings} in {rounds} of {tests}{caveat} ({ran}seed {}, {runs})", self.seed)
    }

    /// There are none until a round has ended.
    pub(super) fn consumers(&self) -> Vec<ConsumerLine> {
        if self.rounds == 0 { Vec::new() } else { consumers::lines(&self.counts, &self.setup, Manner::Started).into() }
    }

    pub(super) fn all_notes(&self) -> Vec<String> {
        let mut notes =
            Vec::from_iter(self.interrupted.then(|| "interrupted: this is the best result so far".to_owned()));
        if !self.unexamined.is_empty() {
            notes.push(format!("these failed too, and were not shrunk: {}", some_of(self.unexamined.iter())));
        }
        notes.extend(self.partial_shards().map(|(present, of)| format!("this covers {present} of {of} shards")));
        let not_run: Vec<_> = self.suites.iter().flat_map(|suite| &suite.not_run).collect();
        if !not_run.is_empty() && self.rounds > 0 && !self.replayed {
            notes.push(format!("{} skipped or never reached: {}", not_run.len(), some_of(not_run.into_iter())));
        }
        if self.counts.is_nothing() && self.rounds > 0 {
            notes.push(format!("{}, so only the tests' own results count", notes::no_descriptions(&self.counts)));
        }
        notes.extend(notes::unchecked(&self.unchecked));
        notes.extend(notes::suppressions(self.suppressed, &self.suppressions));
        notes.extend(self.notes.clone());
        notes.extend(self.error.iter().flat_map(|it| it.lines().next()).map(|why| format!("stopped early: {why}")));
        notes
    }
}
