//! Reports as SARIF 2.1.0, for code scanning.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::event::NamedEvent;
use super::finding::Finding;
use super::repository::Repository;
use super::run::Report;
use super::stack;
use super::stress::{Kind, StressReport, TestFailure, Unshrunk};
use super::words::{Inert, file_name};
use crate::detector::trace::Location;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The rule of a failing order that has no finding.
const FAILING_ORDER: &str = "failing-order";

/// A message is plain text in which `[text](target)` is a link.
fn message(text: &str) -> Value {
    json!({ "text": Inert(text).to_string().replace("](", "] (") })
}

fn in_file(path: &str, line: Option<u32>) -> Value {
    let uri = utf8_percent_encode(path, ESCAPED).to_string();
    let region = json!({ "startLine": line.filter(|&line| line > 0).unwrap_or(1) });
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri, "uriBaseId": "%SRCROOT%" }, "region": region } })
}

struct Log<'a> {
    repository: &'a Repository,
    results: Vec<Value>,
    /// How many results have had each identity.
    identities: HashMap<String, u32>,
}

impl<'a> Log<'a> {
    fn new(repository: &'a Repository) -> Self {
        Self { repository, results: Vec::new(), identities: HashMap::new() }
    }

    fn source(&self, at: &Location) -> Option<Value> {
        Some(in_file(&self.repository.path_of(at.file.as_ref()?)?, at.line))
    }

    /// The innermost line of the repository's own. Vendored code counts only if there is no other.
    fn place(&self, event: &NamedEvent) -> Option<Value> {
        stack::own_frames(&event.stack).chain(&event.stack).find_map(|at| self.source(at))
    }

    /// Code scanning drops a result without a place, so any file that the test or the command names will do.
    fn stand_in(&self, test: Option<&String>, command: &[String]) -> Value {
        let tests = test.and_then(|test| test.split("::").next());
        let mut paths = tests.into_iter().chain(command.iter().rev().map(String::as_str));
        let found =
            paths.find_map(|path| self.repository.path_of(path).filter(|_| std::path::Path::new(path).is_file()));
        in_file(&found.unwrap_or_else(|| command.first().map_or("unknown", |it| file_name(it)).to_owned()), None)
    }

    fn stack(&self, event: &NamedEvent) -> Value {
        let frame = |at: &Location| {
            let mut location = self.source(at).unwrap_or(json!({}));
            location["message"] = message(at.function.as_deref().unwrap_or("??"));
            let module = at.module.as_deref().map_or("", file_name);
            json!({ "location": location, "module": module, "threadId": event.thread })
        };
        json!({ "message": message(&event.title()), "frames": Vec::from_iter(event.stack.iter().map(frame)) })
    }

    /// `identity` has nothing that changes from run to run, or when lines move.
    fn add(&mut self, mut result: Value, identity: String) {
        let hash = xxh3_128(identity.as_bytes());
        let number = self.identities.entry(identity).and_modify(|count| *count += 1).or_insert(1);
        let fingerprint = format!("{hash:032x}:{number}");
        result["fingerprints"] = json!({ "jitsan/v1": fingerprint });
        // GitHub reads only the second.
        result["partialFingerprints"] = json!({ "jitsan/v1": fingerprint, "primaryLocationLineHash": fingerprint });
        self.results.push(result);
    }

    fn add_finding(&mut self, finding: &Finding, command: &[String]) {
        let Finding { rule, severity, count, effect, fix, events, .. } = finding;
        let related = events.iter().filter_map(|event| Some((event, self.place(event)?))).zip(1..);
        let related = Vec::from_iter(related.map(|((event, mut place), id)| {
            (place["id"], place["message"]) = (id.into(), message(&event.title()));
            place
        }));
        let first = events.first();
        let stand_in = || self.stand_in(first.and_then(|it| it.test.as_ref()), first.map_or(command, |it| &it.command));
        let result = json!({
            "ruleId": rule,
            "level": severity,
            "message": message(&format!("{}. Effect: {effect}. Fix: {fix}.", finding.message)),
            "occurrenceCount": count,
            "locations": [events.iter().find_map(|event| self.place(event)).unwrap_or_else(stand_in)],
            "relatedLocations": related,
            "stacks": Vec::from_iter(events.iter().take(1).map(|event| self.stack(event))),
            "properties": { "guiltyTests": finding.guilty_tests },
        });
        self.add(result, finding.identity());
    }

    fn add_failure(&mut self, failure: &TestFailure, command: &[String]) {
        let details = failure.details().into_iter().map(|(label, text)| format!("; {label}: {text}"));
        let result = json!({
            "ruleId": FAILING_ORDER,
            "level": "error",
            "message": message(&(failure.headline() + &String::from_iter(details))),
            "locations": [self.stand_in(failure.test.as_ref(), command)],
        });
        self.add(result, format!("{FAILING_ORDER} {}", failure.cause));
    }

    fn write(self, notes: &[String], has_finished: bool, out: &mut dyn Write) -> io::Result<()> {
        let rules = BTreeSet::from_iter(self.results.iter().filter_map(|result| result["ruleId"].as_str()));
        let rules = Vec::from_iter(rules.into_iter().map(|id| json!({ "id": id, "shortDescription": message(id) })));
        let notes = Vec::from_iter(notes.iter().map(|note| json!({ "level": "note", "message": message(note) })));
        let log = json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": { "name": "jitsan", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
                "invocations": [{ "executionSuccessful": has_finished, "toolExecutionNotifications": notes }],
                "results": self.results,
            }],
        });
        serde_json::to_writer_pretty(&mut *out, &log)?;
        writeln!(out)
    }
}

impl Report {
    pub fn write_sarif(&self, repository: &Repository, out: &mut dyn Write) -> io::Result<()> {
        let mut log = Log::new(repository);
        self.findings.iter().for_each(|finding| log.add_finding(finding, &self.command));
        log.write(&self.summary_lines(), self.incomplete.is_none(), out)
    }
}

impl StressReport {
    pub fn write_sarif(&self, repository: &Repository, out: &mut dyn Write) -> io::Result<()> {
        let mut log = Log::new(repository);
        self.all_findings().for_each(|finding| log.add_finding(finding, &self.command));
        self.all_failures().filter(|it| it.kind != Kind::Finding).for_each(|it| log.add_failure(it, &self.command));
        for unshrunk @ Unshrunk { cause, test, .. } in &self.unshrunk {
            let (text, place) = (message(&unshrunk.headline()), log.stand_in(test.as_ref(), &self.command));
            let result = json!({ "ruleId": FAILING_ORDER, "level": "error", "message": text, "locations": [place] });
            log.add(result, format!("{FAILING_ORDER} {cause}"));
        }
        let consumers = self.consumers().iter().map(ToString::to_string).collect();
        log.write(
            &[vec![self.summary()], consumers, self.all_notes()].concat(),
            self.error.is_none() && !self.interrupted,
            out,
        )
    }
}
