//! One self-contained page. All that comes from the program travels as JSON, and the script shows it only as text.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::finding::Finding;
use super::run::Report;
use super::stack;
use super::stress::StressReport;
use super::timeline::Timeline;
use super::words::Inert;

/// A browser needs some ten seconds for a page of this many entries.
pub const ENTRY_LIMIT: usize = 500_000;

fn finding(finding: &Finding) -> Value {
    let events = finding.events.iter().map(|event| {
        let (brief, full) = (stack::lines(finding, event), stack::all_lines(&event.stack));
        json!({ "title": event.title(), "thread": event.thread, "time": event.time_ns, "brief": brief, "full": full })
    });
    let Finding { rule, severity, count, message, reason, effect, fix, known, follows, .. } = finding;
    let advice = [
        ("cause", reason.as_ref()),
        ("effect", Some(effect)),
        ("fix", Some(fix)),
        ("known fault in LLVM", known.as_ref()),
    ];
    json!({
        "rule": rule, "severity": severity, "count": count, "message": message, "follows": follows.is_some(),
        "advice": advice.into_iter().filter_map(|(label, text)| Some((label, text?))).collect::<Vec<_>>(),
        "events": events.collect::<Vec<_>>(),
    })
}

fn section(heading: &str, details: Value, output: &str, findings: &[Finding], timeline: Option<&Timeline>) -> Value {
    let findings: Vec<_> = findings.iter().map(finding).collect();
    let output: Vec<_> = output.lines().collect();
    json!({ "heading": heading, "details": details, "output": output, "findings": findings, "timeline": timeline })
}

/// Spells out control characters and those that turn text around.
fn make_inert(value: &mut Value) {
    match value {
        Value::String(text) => *text = Inert(text).to_string(),
        Value::Array(values) => values.iter_mut().for_each(make_inert),
        Value::Object(fields) => fields.values_mut().for_each(make_inert),
        _ => {}
    }
}

fn write_page(
    command: &[String],
    summary: String,
    notes: Vec<String>,
    sections: Vec<Value>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut data = json!({ "command": command.join(" "), "summary": summary, "notes": notes });
    data["sections"] = sections.into();
    make_inert(&mut data);
    write!(
        out,
        include_str!("page.html"),
        style = include_str!("page.css"),
        // Without a `<`, nothing can end the element or begin a comment.
        data = data.to_string().replace('<', "\\u003c"),
        script = [include_str!("timeline.js"), include_str!("page.js")].concat(),
    )
}

impl Report {
    pub fn write_html(&self, command: &[String], timeline: &Timeline, out: &mut dyn Write) -> io::Result<()> {
        let notes = self.incomplete.iter().cloned().chain(self.all_notes()).collect();
        write_page(
            command,
            self.summary(),
            notes,
            vec![section("", json!([]), "", &self.findings, Some(timeline))],
            out,
        )
    }
}

impl StressReport {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let failures = self
            .all_failures()
            .map(|it| section(&it.headline(), json!(it.details()), &it.output, &it.findings, Some(&it.timeline)));
        let warnings = (!self.warnings.is_empty()).then(|| section("Warnings", json!([]), "", &self.warnings, None));
        write_page(&self.command, self.summary(), self.all_notes(), failures.chain(warnings).collect(), out)
    }
}
