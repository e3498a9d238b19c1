//! Follows the XML reporter of Catch2, or doctest's, which descends from it. Both flush each tag on a line of its own.

use nix::sys::signal::Signal;

use super::Reader;
use super::xml::{self, Tag};
use crate::detector::stress::progress::{End, Line, Progress};

/// The reporter's file in a run's folder. No test's output, nor that of a test's child, can garble it there.
pub const EVENTS: &str = "events.xml";

/// No more than this is kept of what the reporter says about one test.
const CAPTURE_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub struct XmlEvents {
    /// The start of a tag that has a line break in an attribute.
    unfinished: String,
    captured: String,
    /// The harness's signal handler is naming the signal, and will end the report as if the test had only failed.
    has_crashed: bool,
}

impl Reader for XmlEvents {
    fn file(&self) -> &'static str {
        EVENTS
    }

    fn read_line(&mut self, line: &Line<'_>, progress: &mut Progress) {
        let text = std::mem::take(&mut self.unfinished) + &String::from_utf8_lossy(line.text);
        if self.has_crashed {
            let signal = text.split_whitespace().next().and_then(|name| name.parse::<Signal>().ok());
            progress.caught_signal = progress.caught_signal.or(signal.map(|signal| signal as i32));
        } else if !text.trim_start().starts_with('<') {
            self.capture(&xml::unescape(text.trim_start()));
        } else if text.matches('"').count() % 2 == 1 {
            self.unfinished = text + "\n";
        } else if let Some(tag) = xml::tags(&text).next() {
            self.read_tag(&tag, line, progress);
        }
    }
}

impl XmlEvents {
    fn read_tag(&mut self, tag: &Tag, line: &Line<'_>, progress: &mut Progress) {
        match tag.name.as_str() {
            "TestCase" if tag.get("skipped") == "true" => {}
            "TestCase" => {
                self.captured.clear();
                progress.start(tag.get("name"), line);
            }
            "OverallResult" | "OverallResultsAsserts" => {
                let (end, captured) = match tag.get("skips") {
                    _ if tag.get("success") == "false" || tag.get("test_case_success") == "false" => {
                        (End::Failed, std::mem::take(&mut self.captured))
                    }
                    "" | "0" => (End::Passed, String::new()),
                    _ => (End::Skipped, String::new()),
                };
                if let Some(test) = progress.current() {
                    progress.end(&test, end, captured, line);
                }
            }
            "OverallResultsCases" | "OverallResultsTestCases" => progress.finished = true,
            name if name == "FatalErrorCondition" || tag.get("crash") == "true" => self.has_crashed = true,
            name if !tag.get("filename").is_empty() => {
                let what = [tag.get("type"), tag.get("name")].into_iter().find(|it| !it.is_empty()).unwrap_or(name);
                self.capture(&format!("{}:{}: {what}", tag.get("filename"), tag.get("line")));
            }
            _ => {}
        }
    }

    fn capture(&mut self, line: &str) {
        if self.captured.len() > CAPTURE_LIMIT {
            self.captured.drain(..self.captured.ceil_char_boundary(CAPTURE_LIMIT / 2));
        }
        self.captured.extend([line, "\n"]);
    }
}
