//! The file that `--write-suppressions` makes.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::finding::Finding;
use super::run::Report;
use super::stress::StressReport;
use super::words::Inert;
use crate::detector::check::{Suppression, Suppressions};

impl Report {
    pub fn write_suppressions(&self, out: &mut dyn Write) -> io::Result<()> {
        write(&Vec::from_iter(&self.findings), &BTreeSet::new(), &self.suppressions, out)
    }
}

impl StressReport {
    pub fn write_suppressions(&self, out: &mut dyn Write) -> io::Result<()> {
        write(&Vec::from_iter(self.all_findings()), &self.suggested, &self.suppressions, out)
    }
}

/// The file has those of the `given` lines that have matched too, so that it can take the place of theirs.
fn write(findings: &[&Finding], more: &BTreeSet<String>, given: &[Suppression], out: &mut dyn Write) -> io::Result<()> {
    let used = given.iter().filter(|line| line.matched > 0).map(|line| &line.text);
    for line in Suppressions::distinct(used.chain(findings.iter().flat_map(|it| &it.suppressions)).chain(more)) {
        if let Some(finding) = findings.iter().find(|finding| finding.suppressions.first() == Some(line)) {
            writeln!(out, "# {}", Inert(&finding.message))?;
        }
        writeln!(out, "{line}")?;
    }
    Ok(())
}
