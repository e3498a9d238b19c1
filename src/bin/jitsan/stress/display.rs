//! Shows how a stress run is going: a bar on a terminal, and plain lines anywhere else.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jitsan::detector::report::{Inert, counted};
use jitsan::detector::stress::{Plan, Update};

pub struct Display {
    bar: Option<ProgressBar>,
    seed: u64,
    /// The cause that the last plain line was about.
    cause: RefCell<String>,
}

impl Display {
    /// A replay has no plan.
    pub fn new(plan: Option<&Plan>) -> Self {
        let rounds = plan.filter(|plan| plan.rounds != u64::MAX);
        let rounds = rounds.map(|plan| plan.rounds.saturating_sub(plan.shard.number - 1).div_ceil(plan.shard.of));
        let is_watched = io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|name| name != "dumb");
        let bar = is_watched.then(|| {
            let count = if rounds.is_some() { "[{bar:24}] {pos}/{len}" } else { "{spinner} {pos}" };
            let style = ProgressStyle::with_template(&format!("{count} rounds, {{elapsed}} {{wide_msg}}"));
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
            rounds.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
        });
        Self { bar, seed: plan.map_or(0, |plan| plan.shard.seed), cause: RefCell::default() }
    }

    fn line(&self, text: &str) {
        let print = || drop(writeln!(io::stderr(), "jitsan: {}", Inert(text)));
        self.bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
    }

    pub fn show(&self, update: Update<'_>) {
        match (update, &self.bar) {
            (Update::Listed { suites, tests }, bar) => {
                let tests = if tests == 0 { "a command".to_owned() } else { counted(tests, "test") };
                let suites = if suites == 1 { String::new() } else { format!(" in {suites} programs") };
                self.line(&format!("stressing {tests}{suites} with seed {}", self.seed));
                // Not before now, since cargo may have been printing.
                bar.iter().for_each(|bar| bar.enable_steady_tick(Duration::from_millis(200)));
            }
            (Update::Round { .. }, Some(bar)) => bar.inc(1),
            (Update::Round { number, failed }, None) => {
                self.line(&format!("round {number} {}", if failed { "failed" } else { "passed" }));
            }
            (Update::Shrinking { cause, tests }, Some(bar)) => {
                bar.set_message(format!("rerunning {} for {}", counted(tests, "test"), Inert(cause)));
            }
            (Update::Shrinking { cause, .. }, None) => {
                if self.cause.replace(cause.to_owned()) != cause {
                    self.line(&format!("rerunning for {cause}"));
                }
            }
            (Update::Shrunk(failure), bar) => {
                bar.iter().for_each(|bar| bar.set_message(""));
                self.line(&failure.headline());
            }
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
