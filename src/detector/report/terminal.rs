//! The report as a person reads it.

use std::io::{self, Write};

use super::consumers::{self, ConsumerLine};
use super::event::NamedEvent;
use super::finding::{FaultyProcess, Finding, Relation};
use super::run::Report;
use super::styles::{BOLD, DIM, style};
use super::words::{Inert, command_line, counted, some_of};
use super::{notes, stack, threads};
use crate::detector::check::{Role, Severity};
use crate::detector::trace::Site;

/// Each root cause in full, with its consequences under it.
pub(super) fn write_findings(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    for (index, root) in findings.iter().enumerate().filter(|(_, finding)| finding.follows.is_none()) {
        writeln!(out)?;
        root.write_in_full(out)?;
        for (place, other) in findings.iter().enumerate().filter(|(_, finding)| finding.follows == Some(index)) {
            let relation = Relation::of(findings, place);
            let is_earlier = relation == Some(Relation::BeganWith);
            write!(out, "  {BOLD}{}{BOLD:#} ", relation.map_or("", Relation::words))?;
            other.write_headline(out)?;
            for freed in other.events.iter().filter(|event| is_earlier && event.role == Role::Freed) {
                stack::lines(&other.events, freed)
                    .iter()
                    .try_for_each(|line| writeln!(out, "      {}", Inert(line)))?;
            }
        }
    }
    Ok(())
}

pub(super) fn write_notes(notes: &[String], out: &mut dyn Write) -> io::Result<()> {
    notes.iter().try_for_each(|note| writeln!(out, "  {BOLD}note:{BOLD:#} {}", Inert(note)))
}

impl Report {
    /// Writes the report with colours. `anstream` takes them out again where they are not wanted.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        threads::write(&self.threads, out)?;
        write_findings(&self.findings, out)?;
        if !self.findings.is_empty() || !self.threads.is_empty() {
            writeln!(out)?;
        }
        writeln!(out, "{BOLD}jitsan:{BOLD:#} {}", self.summary())?;
        if let Some(why) = &self.incomplete {
            writeln!(out, "  {0}warning:{0:#} {1}", style(Severity::Warning), Inert(why))?;
        }
        consumers::write(&self.consumers(), out)?;
        write_notes(&self.all_notes(), out)?;
        let unchecked = self.unchecked.iter().map(|omission| omission.id.clone());
        match self.findings.iter().map(|finding| finding.rule.to_string()).chain(unchecked).next() {
            Some(name) => writeln!(out, "  {BOLD}help:{BOLD:#} `jitsan explain {}` says more", Inert(&name)),
            None => Ok(()),
        }
    }

    pub(super) fn summary(&self) -> String {
        let findings = match (self.count(Severity::Error), self.count(Severity::Warning)) {
            (0, 0) => "no findings".to_owned(),
            (errors, warnings) => format!("{}, {}", counted(errors, "error"), counted(warnings, "warning")),
        };
        let caveat = notes::caveat(&self.unchecked);
        if self.counts.is_nothing() && self.findings.is_empty() {
            return format!("{}, so nothing was checked", notes::no_descriptions(&self.counts));
        }
        format!("{findings}{caveat}")
    }

    pub(super) fn consumers(&self) -> [ConsumerLine; 3] {
        consumers::lines(&self.counts, &self.setup, self.manner)
    }

    /// The summary as lines of text, for the formats that have no place of its own for each part.
    pub(super) fn summary_lines(&self) -> Vec<String> {
        let mut lines = vec![self.summary()];
        lines.extend(self.incomplete.clone());
        lines.extend(self.consumers().map(|line| line.to_string()));
        lines.extend(self.all_notes());
        lines
    }

    pub(super) fn all_notes(&self) -> Vec<String> {
        let suppressions = notes::suppressions(self.suppressed, &self.suppressions);
        notes::unchecked(&self.unchecked).chain(suppressions).chain(self.notes.clone()).collect()
    }
}

impl Finding {
    pub(super) fn write_headline(&self, out: &mut dyn Write) -> io::Result<()> {
        let style = style(self.severity);
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        writeln!(out, "{style}{}[{}]{style:#}: {}{times}", self.severity, self.rule, Inert(&self.message))
    }

    /// What is certain of a finding that has just been made. The advice waits for the report, when its cause is known.
    pub fn write_as_news(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_headline(out)?;
        self.write_events(out)?;
        writeln!(out)
    }

    fn write_events(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut shown: Option<(u32, Vec<String>)> = None;
        for event in &self.events {
            if event.thread == Site::UNSEEN_THREAD {
                writeln!(out, "\n  {BOLD}before jitsan came{BOLD:#}, the program {}", Inert(&event.title()))?;
                continue;
            }
            writeln!(out, "\n  {BOLD}thread {}{BOLD:#}  {}", event.thread, Inert(&event.title()))?;
            let lines = stack::lines(&self.events, event);
            if shown.is_some_and(|(thread, above)| thread == event.thread && above == lines) {
                writeln!(out, "      {DIM}(the same stack){DIM:#}")?;
            } else {
                lines.iter().try_for_each(|line| writeln!(out, "      {}", Inert(line)))?;
            }
            shown = Some((event.thread, lines));
        }
        Ok(())
    }

    fn write_processes(&self, out: &mut dyn Write) -> io::Result<()> {
        for (index, FaultyProcess { process, command, test }) in self.processes.iter().enumerate() {
            let test = test.as_ref().filter(|_| self.process_count > 1).map(|test| format!(" in test {test}"));
            let about = format!("{}: {}", test.unwrap_or_default(), command_line(command));
            writeln!(out, "{}  {BOLD}process {process}{BOLD:#}{}", if index == 0 { "\n" } else { "" }, Inert(&about))?;
        }
        let (listed, all) = (self.processes.len(), self.process_count);
        if listed < all {
            writeln!(out, "  and {} more: only the first {listed} of {all} processes are listed", all - listed)?;
        }
        let is_shown = |test: &String| {
            let in_processes = self.processes.iter().filter(|_| all > 1).map(|process| &process.test);
            self.events.iter().map(|event| &event.test).take(1).chain(in_processes).flatten().any(|it| it == test)
        };
        if !self.guilty_tests.iter().all(is_shown) {
            writeln!(out, "  {BOLD}tests at fault:{BOLD:#} {}", Inert(&some_of(self.guilty_tests.iter())))?;
        }
        Ok(())
    }

    pub(super) fn write_in_full(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_headline(out)?;
        if let Some((cause, reason)) = self.cause.zip(self.reason.as_ref()) {
            writeln!(out, "  {BOLD}cause:{BOLD:#} {cause}: {}", Inert(reason))?;
        }
        self.write_events(out)?;
        self.write_processes(out)?;
        writeln!(out, "\n  {BOLD}effect:{BOLD:#} {}", Inert(&self.effect))?;
        writeln!(out, "  {BOLD}fix:{BOLD:#} {}", Inert(&self.fix))?;
        self.known.iter().try_for_each(|known| writeln!(out, "  {BOLD}known fault in LLVM:{BOLD:#} {}", Inert(known)))
    }
}

impl NamedEvent {
    pub(super) fn title(&self) -> String {
        let (verb, remark) = self.role.words();
        let (verb, remark) = match self.role {
            Role::Freed if self.key.is_some() => return format!("frees the key's memory  <- {remark}"),
            Role::Register | Role::RegisterElsewhere if self.thread == Site::UNSEEN_THREAD => ("registered", remark),
            Role::RegisterFrames if self.code.is_some() => ("registers the unwind table of", remark),
            Role::RegisterOver | Role::RegisterAmid if self.code.is_none() => ("registers another table", remark),
            Role::Throw if self.code.is_none() => ("throws", remark),
            Role::Noticed if self.code.is_some() => ("calls the hook, which has not been told of", ""),
            _ => (verb, remark),
        };
        let remark = if remark.is_empty() { String::new() } else { format!("  <- {remark}") };
        let code = self.code.as_ref().map(|code| format!(" {code}")).unwrap_or_default();
        let key = self.key.as_ref().map(|key| format!(" under key {key}")).unwrap_or_default();
        let test = self.test.as_ref().map(|test| format!(" in test {test}")).unwrap_or_default();
        format!("{verb}{code}{key}{test}{remark}")
    }
}

/// What `write` prints, without its colours.
pub(super) fn plain(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut text = anstream::StripStream::new(Vec::new());
    // Writing to memory does not fail.
    let _ = write(&mut text);
    String::from_utf8_lossy(&text.into_inner()).into_owned()
}
