//! Small pieces of text that every report needs.

use std::fmt::{self, Write};

/// Text that may come from the program, and so must not be able to drive the terminal.
pub struct Inert<'a>(pub &'a str);

impl fmt::Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            // These turn text around or break lines, and XML has no place for the last two.
            '\u{61c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{fffe}'
            | '\u{ffff}' => write!(f, "{}", letter.escape_unicode()),
            _ if letter.is_control() => write!(f, "{}", letter.escape_default()),
            _ => f.write_char(letter),
        })
    }
}

/// "1 error", "2 errors".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// "2,720".
pub fn in_thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", in_thousands(number / 1000), number % 1000) }
}

/// "signal 6 (SIGABRT)".
pub fn signal_name(signal: i32) -> String {
    let name = nix::sys::signal::Signal::try_from(signal).map_or("a real-time signal", |it| it.as_str());
    format!("signal {signal} ({name})")
}

/// The first few of `names`, and how many more there are.
pub fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    const NAMED: usize = 5;
    let more = names.len().saturating_sub(NAMED);
    let named = names.take(NAMED).map(String::as_str).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{named} and {more} more") } else { named }
}

/// The last part of a path that is held as text.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A command as a shell would take it, cut short if it is long.
pub fn command_line(words: &[String]) -> String {
    const WIDTH: usize = 200;
    let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "));
    let cut = line.floor_char_boundary(WIDTH);
    if cut < line.len() { format!("{}…", &line[..cut]) } else { line }
}
