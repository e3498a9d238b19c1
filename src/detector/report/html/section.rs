//! The data for one part of the page: a run's findings and its timeline. `data.js` declares the same shapes.

use serde::Serialize;
use serde_json::{Value, json};

use super::evidence::{self, VouchedLinks};
use super::legend;
use crate::detector::report::finding::{Finding, Relation};
use crate::detector::report::stack;
use crate::detector::report::stress::TestFailure;
use crate::detector::report::timeline::{Band, Life, Link, Timeline};
use crate::detector::report::words::{counted, some_of};

#[derive(Default, Serialize)]
pub(super) struct Section<'a> {
    /// Names the tests to blame, if this is a stress failure.
    guilty: Option<String>,
    heading: Option<String>,
    details: Vec<(&'static str, String)>,
    output: Vec<&'a str>,
    /// The tests of a stress failure's order, if it has been shrunk.
    guilty_tests: &'a [String],
    findings: Vec<Value>,
    timeline: Option<DrawnTimeline<'a>>,
}

#[derive(Serialize)]
struct DrawnTimeline<'a> {
    entries: &'a [Life],
    tests: &'a [Band],
    links: Vec<Link>,
    end: u64,
    legend: Vec<legend::Row>,
}

impl<'a> Section<'a> {
    /// `has_suppressed` says that some occurrences were left out of `findings`.
    pub fn of_run(findings: &[Finding], timeline: &'a Timeline, has_suppressed: bool) -> Self {
        let links = VouchedLinks::all(timeline, findings, has_suppressed);
        let drawn = (!timeline.entries.is_empty()).then(|| DrawnTimeline {
            entries: &timeline.entries,
            tests: &timeline.tests,
            legend: legend::rows(timeline, &links),
            links: links.into_iter().flat_map(|vouched| vouched.links).collect(),
            end: timeline.end,
        });
        Self { findings: shown(findings, timeline), timeline: drawn, ..Self::default() }
    }

    pub fn of_failure(failure: &'a TestFailure, has_suppressed: bool) -> Self {
        Self {
            guilty: Some(guilty(failure)),
            heading: Some(failure.headline()),
            details: failure.details(),
            guilty_tests: if failure.minimal { &failure.order } else { &[] },
            output: failure.output.lines().collect(),
            ..Self::of_run(&failure.findings, &failure.timeline, has_suppressed)
        }
    }

    pub fn of_warnings(warnings: &[Finding]) -> Self {
        Self {
            heading: Some("Warnings".to_owned()),
            findings: shown(warnings, &Timeline::default()),
            ..Self::default()
        }
    }
}

/// Blames the other tests of the order only if shrinking has shown that each of them is needed.
fn guilty(failure: &TestFailure) -> String {
    let others = failure.polluters();
    let Some(test) = &failure.test else {
        return if others.is_empty() { failure.suite.clone() } else { some_of(others.into_iter()) };
    };
    match others.len() {
        _ if failure.alone && !failure.needs.is_empty() => format!("{test} needs {}", some_of(failure.needs.iter())),
        _ if failure.alone => format!("{test} fails alone"),
        0 => format!("{test} fails"),
        count if !failure.minimal || failure.reproduced == 0 => {
            format!("{test} fails in a run with {}", counted(count, "other test"))
        }
        _ if failure.settings.threads > 1 => format!("{test} fails beside {}", some_of(others.into_iter())),
        1 => format!("{} breaks {test}", others[0]),
        _ => format!("{} together break {test}", some_of(others.into_iter())),
    }
}

fn shown(findings: &[Finding], timeline: &Timeline) -> Vec<Value> {
    findings.iter().enumerate().map(|(index, it)| finding(it, Relation::of(findings, index), timeline)).collect()
}

fn finding(finding: &Finding, relation: Option<Relation>, timeline: &Timeline) -> Value {
    let events = finding.events.iter().map(|event| {
        let (brief, full) = (stack::lines(&finding.events, event), stack::all_lines(&event.stack));
        json!({ "title": event.title(), "thread": event.thread, "time": event.time_ns, "brief": brief, "full": full })
    });
    let Finding { rule, severity, count, message, reason, effect, fix, known, guilty_tests, .. } = finding;
    let advice = [
        ("cause", reason.as_ref()),
        ("effect", Some(effect)),
        ("fix", Some(fix)),
        ("known fault in LLVM", known.as_ref()),
    ];
    json!({
        "rule": rule, "severity": severity, "count": count, "message": message,
        "relation": relation.map(Relation::words), "guilty_tests": guilty_tests,
        "advice": advice.into_iter().filter_map(|(label, text)| Some((label, text?))).collect::<Vec<_>>(),
        "events": events.collect::<Vec<_>>(),
        "entries": evidence::entries_of(finding, timeline),
    })
}
