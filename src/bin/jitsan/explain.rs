//! `jitsan explain`.

use std::io::{self, Write};

use jitsan::detector::check::Rule;
use jitsan::detector::trace::BlindSpot;

use crate::exit::CliError;

/// The pages of the manual that have a section for each rule and for each blind spot.
const PAGES: [(&str, &str); 2] = [
    ("docs/rules.md", include_str!("../../../docs/rules.md")),
    ("docs/unchecked.md", include_str!("../../../docs/unchecked.md")),
];

/// Print the manual's section on a rule, or on something that was not checked.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan explain key-reused
  jitsan explain custom-format
  jitsan explain                   list the names")]
pub struct Arguments {
    /// The name in square brackets in a report.
    #[arg(value_name = "RULE|ID")]
    name: Option<String>,
}

pub fn run(Arguments { name }: Arguments) -> Result<u8, CliError> {
    let text = match name {
        None => names(),
        Some(name) => section(&bare(&name)).ok_or_else(|| {
            CliError::own(format!(
                "there is no rule or id called `{}`; `jitsan explain` lists them",
                name.escape_debug()
            ))
        })?,
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => Err(CliError::own(why)),
        _ => Ok(0),
    }
}

fn all_names() -> [Vec<String>; 2] {
    let rules = Rule::ALL.iter().map(Rule::to_string);
    [rules.collect(), BlindSpot::ALL.iter().map(|spot| spot.id().to_owned()).collect()]
}

fn names() -> String {
    let [rules, ids] = all_names().map(|mut names| {
        names.sort();
        names.join("\n  ")
    });
    format!("Rules:\n  {rules}\n\nWhat may go unchecked:\n  {ids}\n")
}

/// A name may be pasted as a report or a suppression file has it: `error[key-reused]:` or `unchecked:frees`.
fn bare(name: &str) -> String {
    let name = name.trim().trim_end_matches([']', ':']);
    name.rsplit(['[', ':']).next().unwrap_or(name).to_lowercase().replace('_', "-")
}

fn section(name: &str) -> Option<String> {
    let ((path, page), _) = PAGES.iter().zip(all_names()).find(|(_, names)| names.iter().any(|known| known == name))?;
    let (_, rest) = page.split_once(&format!("\n## {name}\n"))?;
    let body = rest.split("\n## ").next()?.trim();
    Some(format!(
        "## {name}\n\n{body}\n\nThis is from {path} in jitsan's source, whose start says how to build any example.\ndocs/glossary.md explains the terms.\n"
    ))
}
