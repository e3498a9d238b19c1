//! Findings that a team has chosen to live with.

use serde::{Deserialize, Serialize};

use super::findings::Evidence;
use super::rule::Rule;
use crate::detector::trace::{Location, Names};

/// One line of the file, and how many occurrences it has matched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suppression {
    pub line: usize,
    pub text: String,
    pub matched: u64,
}

#[derive(Clone, Default)]
pub struct Suppressions(Vec<(Option<Rule>, Pattern, Suppression)>);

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
            let (rule, pattern) = parse_line(text).map_err(|why| BadLine { line, why, text: text.to_owned() })?;
            Ok((rule, pattern, Suppression { line, text: text.to_owned(), matched: 0 }))
        };
        lines.filter(|(text, _)| !text.is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Counts these occurrences for every line that matches a frame of theirs, and says whether any does.
    pub(super) fn apply(&mut self, rule: Rule, evidence: &[Evidence], count: u64, names: &mut dyn Names) -> bool {
        // Whoever registered or unwound next has no part in the fault. That stack counts only if there is no other.
        let is_bystander = |&(index, it): &(usize, &Evidence)| {
            index > 0 && matches!(it.role, "noticed" | "register-next" | "unwind" | "crash")
        };
        let (parties, mut any) = (evidence.iter().enumerate().filter(|it| !is_bystander(it)), false);
        for (_, pattern, counted) in self.0.iter_mut().filter(|(wanted, ..)| wanted.is_none_or(|it| it == rule)) {
            let mut frames = parties.clone().flat_map(|(_, evidence)| evidence.site.stack.iter());
            if pattern.is_everything() || frames.any(|frame| names.frame(frame).iter().any(|at| pattern.fits(at))) {
                counted.matched += count;
                any = true;
            }
        }
        any
    }

    pub(super) fn into_counts(self) -> Vec<Suppression> {
        self.0.into_iter().map(|(.., counted)| counted).collect()
    }
}

/// A `#` inside a word is part of it, as in `{lambda()#1}`.
fn without_comment(line: &str) -> &str {
    let starts_word = |&(at, _): &(usize, &str)| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').find(starts_word).map_or(line.len(), |(at, _)| at)].trim()
}

fn parse_line(text: &str) -> Result<(Option<Rule>, Pattern), String> {
    let (rule, pattern) = text.split_once(':').ok_or("expected RULE:PATTERN")?;
    let rule = match rule.trim() {
        "*" => None,
        name => Some(*Rule::ALL.iter().find(|rule| rule.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let rules: Vec<_> = Rule::ALL.iter().map(Rule::to_string).collect();
            format!("the rule must be * or one of {}", rules.join(", "))
        })?),
    };
    Ok((rule, Pattern::new(pattern.trim()).ok_or("the pattern is empty; * matches everything")?))
}

/// As in the sanitizers: any part of a name, with `*` for any text, and `^` and `$` for the name's ends.
#[derive(Clone)]
struct Pattern {
    /// What lies between the stars, of which there is one at each end that is not anchored.
    parts: Vec<String>,
}

impl Pattern {
    fn new(text: &str) -> Option<Self> {
        let (start, text) = text.strip_prefix('^').map_or(("*", text), |rest| ("", rest));
        let (text, end) = text.strip_suffix('$').map_or((text, "*"), |rest| (rest, ""));
        let parts = format!("{start}{text}{end}").split('*').map(str::to_owned).collect();
        (!text.is_empty()).then_some(Self { parts })
    }

    fn is_everything(&self) -> bool {
        self.parts.iter().all(String::is_empty)
    }

    fn matches(&self, name: &str) -> bool {
        let [first, middle @ .., last] = &self.parts[..] else { return self.parts == [name] };
        let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        between.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    }

    /// A function counts with its parameters and without, and a path whole and by its last part.
    fn fits(&self, at: &Location) -> bool {
        let functions = at.function.iter().flat_map(|name| [Some(name.as_str()), name.split('(').next()]);
        let paths = at.module.iter().chain(&at.file).flat_map(|path| [Some(path.as_str()), path.rsplit('/').next()]);
        functions.chain(paths).flatten().any(|name| self.matches(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_work_as_the_sanitizers_do() {
        let matches = |pattern: &str| Pattern::new(pattern).unwrap().matches("llvm::orc::link");
        assert!(["orc", "^llvm", "link$", "^llvm::orc::link$", "ll*orc*k", "*", "^l*k$"].into_iter().all(matches));
        assert!(!["^orc", "orc$", "^llvm$", "orc*llvm", "Orc", "^llvm::orc*orc::link$"].into_iter().any(matches));
    }

    #[test]
    fn a_hash_starts_a_comment_only_between_words() {
        assert_eq!(without_comment(" *:{lambda()#1}\t# why"), "*:{lambda()#1}");
        assert_eq!(without_comment("#*:x"), "");
    }
}
