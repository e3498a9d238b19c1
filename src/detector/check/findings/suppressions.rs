//! Findings that a team has chosen to live with.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::pattern::Pattern;
use super::tally::Tally;
use crate::detector::check::role::Role;
use crate::detector::check::rule::Rule;
use crate::detector::trace::{BlindSpot, Location, Module, Names, Unchecked};

/// What joins the patterns of a line that has several.
const AND: &str = " && ";

/// One line of the file, and how many occurrences it has matched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suppression {
    pub line: usize,
    pub text: String,
    pub matched: u64,
}

#[derive(Clone, Default)]
pub struct Suppressions(Vec<Line>);

#[derive(Clone)]
struct Line {
    subject: Subject,
    counted: Suppression,
}

#[derive(Clone)]
enum Subject {
    /// `rule` is `None` for every rule.
    Findings { rule: Option<Rule>, patterns: Vec<Pattern> },
    /// `None` stands for every blind spot.
    Unchecked(Option<BlindSpot>),
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {why}: {text:?}")]
pub struct BadLine {
    line: usize,
    why: String,
    text: String,
}

impl Suppressions {
    pub fn parse(text: &str) -> Result<Self, BadLine> {
        let text = text.replace("\r\n", "\n");
        let lines = text.split(['\n', '\r']).map(without_comment).zip(1..);
        let parse = |(text, line): (&str, usize)| {
            let subject = parse_line(text).map_err(|why| BadLine { line, why, text: text.to_owned() })?;
            Ok(Line { subject, counted: Suppression { line, text: text.to_owned(), matched: 0 } })
        };
        lines.filter(|(text, _)| !text.is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// The line that asks for all of these whole names.
    pub fn line_for<'a>(rule: Rule, names: impl IntoIterator<Item = &'a str>) -> String {
        format!("{rule}:{}", Vec::from_iter(names.into_iter().map(Pattern::text_for)).join(AND))
    }

    /// Those of `lines` that do not match just what an earlier one does.
    pub fn distinct<'a>(lines: impl IntoIterator<Item = &'a String>) -> Vec<&'a String> {
        let meaning = |line: &'a str| match (parse_line(line), line.split_once(':')) {
            (Ok(Subject::Findings { rule: Some(rule), patterns: all }), Some((_, patterns)))
                if rule.may_follow_a_leak() && all.len() > 1 =>
            {
                patterns
            }
            _ => line,
        };
        let mut seen = HashSet::new();
        lines.into_iter().filter(|line| seen.insert(meaning(line))).collect()
    }

    /// Counts a tally's occurrences for every line that matches them, and says whether any does.
    pub fn apply(&mut self, tally: &Tally, names: &mut dyn Names) -> bool {
        let matching = self.0.iter_mut().filter(|line| line.matches(tally, names));
        matching.map(|line| line.counted.matched += tally.count).count() > 0
    }

    /// Takes the blind spots that are accepted out of `unchecked`, and counts them.
    pub fn accept(lines: &mut [Suppression], unchecked: &mut Unchecked) -> u64 {
        let mut accepted = 0_u64;
        unchecked.retain(|omission| {
            let accepts = |line: &&mut Suppression| match parse_line(&line.text) {
                Ok(Subject::Unchecked(spot)) => spot.is_none_or(|spot| spot.id() == omission.id),
                _ => false,
            };
            let mut is_accepted = false;
            for line in lines.iter_mut().filter(accepts) {
                line.matched = line.matched.saturating_add(omission.count);
                is_accepted = true;
            }
            accepted = accepted.saturating_add(if is_accepted { omission.count } else { 0 });
            !is_accepted
        });
        accepted
    }

    pub fn into_counts(self) -> Vec<Suppression> {
        self.0.into_iter().map(|line| line.counted).collect()
    }
}

impl Line {
    fn matches(&self, tally: &Tally, names: &mut dyn Names) -> bool {
        let Subject::Findings { rule: own_rule, patterns } = &self.subject else { return false };
        let rule = tally.first.fault.rule();
        // Several patterns name one place, whose leak shows by one rule or another as the order of the tests changes.
        let is_same_leak = |own: Rule| {
            own.may_follow_a_leak() && rule.may_follow_a_leak() && (rule == Rule::TestLeak || patterns.len() > 1)
        };
        let (culprit, others) = tally.first.evidence.split_first().unzip();
        // Whoever registered or unwound next has no part in the fault.
        let is_party = |it: &&Evidence| {
            !matches!(it.role, Role::Noticed | Role::RegisterNext | Role::Unwind | Role::Crash | Role::RunMisnamed)
        };
        let others = others.filter(|_| patterns.len() == 1).unwrap_or_default().iter().filter(is_party);
        let mut fits = |pattern: &Pattern| {
            let mut frames = culprit.into_iter().chain(others.clone()).flat_map(|event| event.site.stack.iter());
            pattern.is_everything()
                || tally.first.fault.subject().is_some_and(|subject| pattern.matches(subject))
                || is_named(pattern, culprit, &tally.place.owner)
                || frames.any(|frame| names.frame(frame).iter().any(|at| pattern.fits(at)))
        };
        own_rule.is_none_or(|own| own == rule || is_same_leak(own)) && patterns.iter().all(&mut fits)
    }
}

/// Whether the pattern matches the test at fault. For want of a stack, or of any but a sample's, the JIT code and the
/// owner's file count too.
fn is_named(pattern: &Pattern, culprit: Option<&Evidence>, owner: &Module) -> bool {
    let owner = || Location { module: Some(owner.path.display().to_string()), ..Location::default() };
    let mut functions = culprit.iter().flat_map(|event| &event.image).flat_map(|image| &image.functions);
    culprit.and_then(|event| event.site.test.as_ref()).is_some_and(|test| pattern.matches(test))
        || culprit.is_none_or(|event| event.site.stack.is_empty() || event.role == Role::Run)
            && (pattern.fits(&owner()) || functions.any(|name| pattern.matches(name)))
}

/// A `#` inside a word is part of it, as in `{lambda()#1}`.
fn without_comment(line: &str) -> &str {
    let starts_word = |&(at, _): &(usize, &str)| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').find(starts_word).map_or(line.len(), |(at, _)| at)].trim()
}

fn parse_line(text: &str) -> Result<Subject, String> {
    let (rule, patterns) = text.split_once(':').ok_or("expected RULE:PATTERN or unchecked:ID")?;
    if rule.trim().eq_ignore_ascii_case("unchecked") {
        return parse_blind_spot(patterns.trim()).map(Subject::Unchecked);
    }
    let rule = match rule.trim() {
        "*" => None,
        name => Some(*Rule::ALL.iter().find(|rule| rule.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let rules: Vec<_> = Rule::ALL.iter().map(Rule::to_string).collect();
            format!("the rule must be *, unchecked or one of {}", rules.join(", "))
        })?),
    };
    let patterns: Option<_> = patterns.split(AND).map(|pattern| Pattern::new(pattern.trim())).collect();
    Ok(Subject::Findings { rule, patterns: patterns.ok_or("the pattern is empty; * matches everything")? })
}

fn parse_blind_spot(id: &str) -> Result<Option<BlindSpot>, String> {
    match BlindSpot::ALL.iter().find(|spot| spot.id().eq_ignore_ascii_case(id)) {
        None if id != "*" => {
            let ids = Vec::from_iter(BlindSpot::ALL.iter().map(|spot| spot.id()));
            Err(format!("the id must be * or one of {}", ids.join(", ")))
        }
        spot => Ok(spot.copied()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_line_matches_any_name_that_it_is_written_for() {
        for name in ["f(T &&, U && u)", "test[a #1]", "two\nlines\u{a0}#", "^ends$", "a && b", &"é".repeat(300)] {
            let written = Suppressions::parse(&Suppressions::line_for(Rule::StaleEntry, [name, name])).unwrap();
            let [Line { subject: Subject::Findings { patterns, .. }, .. }] = &written.0[..] else { panic!("{name}") };
            assert!(patterns.len() == 2 && patterns.iter().all(|it| it.matches(name) && !it.matches("x")), "{name}");
        }
    }

    #[test]
    fn a_hash_starts_a_comment_only_between_words() {
        assert_eq!(without_comment(" *:{lambda()#1}\t# why"), "*:{lambda()#1}");
        assert_eq!(without_comment("#*:x"), "");
    }
}
