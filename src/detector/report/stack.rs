//! Cuts a stack down to the lines that a reader needs. The JSON report keeps all of it.

use std::path::Path;

use super::words::{counted, file_name};
use crate::detector::trace::Location;

/// Source files here belong to the compiler, the C library or a dependency, not to the reader.
const FOREIGN_SOURCES: [&str; 6] = ["/usr/include/", "/usr/lib/", "/include/c++/", "/rustc/", "/.cargo/", "/sysdeps/"];

/// Everything from these outwards is the same in every program.
const OUTERMOST: [&str; 5] = ["__libc_start", "start_thread", "_start", "std::rt::lang_start", "std::sys::backtrace"];

/// A function's name loses its arguments when it is longer than this.
const NAME_WIDTH: usize = 80;

/// How many frames with names but no source are shown, innermost first, in a stack that has no source at all.
const BARE_FRAMES: usize = 8;

/// One line per frame shown, and one for each run of frames left out. `in_listener` says that the stack begins in
/// LLVM's listener, which a stripped LLVM has no name for.
pub(super) fn lines(stack: &[Location], in_listener: bool) -> Vec<String> {
    let is_outermost = |at: &Location| OUTERMOST.iter().any(|name| function(at).starts_with(name));
    let stack = &stack[..stack.iter().position(is_outermost).unwrap_or(stack.len())];
    let stack =
        if stack.first().is_some_and(|at| function(at) == "__jit_debug_register_code") { &stack[1..] } else { stack };
    let has_source = stack.iter().any(is_users);

    let (mut lines, mut skipped) = (Vec::new(), 0);
    for (index, at) in stack.iter().enumerate() {
        // The call that the user's code made says what it was asking for.
        let is_called_by_user = stack.get(index + 1).is_some_and(is_users) && at.function.is_some();
        if index == 0 || is_users(at) || is_called_by_user || (!has_source && lines.len() < BARE_FRAMES) {
            if skipped > 0 {
                lines.push(format!("... {}", counted(skipped, "frame")));
            }
            lines.push(line(at, if index == 0 && in_listener { "(LLVM's GDB listener)" } else { "??" }));
            skipped = 0;
        } else {
            skipped += 1;
        }
    }
    lines
}

pub(super) fn all_lines(stack: &[Location]) -> Vec<String> {
    stack.iter().map(|at| line(at, "??")).collect()
}

fn function(at: &Location) -> &str {
    at.function.as_deref().unwrap_or_default()
}

fn is_users(at: &Location) -> bool {
    let in_libc = at.module.as_ref().is_some_and(|module| file_name(module).starts_with("libc.so"));
    !in_libc && at.file.as_ref().is_some_and(|file| !FOREIGN_SOURCES.iter().any(|part| file.contains(part)))
}

fn line(at: &Location, nameless: &str) -> String {
    let name = at.function.as_deref().map_or_else(|| nameless.to_owned(), shorten);
    match (&at.file, &at.module) {
        (Some(file), _) => {
            let here = std::env::current_dir().unwrap_or_default();
            let near = Path::new(file).strip_prefix(here).ok().and_then(Path::to_str);
            let file = near.unwrap_or(if is_users(at) { file } else { file_name(file) });
            format!("{name}  at {file}{}", at.line.map(|line| format!(":{line}")).unwrap_or_default())
        }
        (None, Some(module)) => format!("{name}  in {}+{:#x}", file_name(module), at.address),
        (None, None) => format!("{name}  at {:#x}", at.address),
    }
}

/// Empties the brackets of a long name: `f<…>(…)`.
fn shorten(name: &str) -> String {
    if name.len() <= NAME_WIDTH {
        return name.to_owned();
    }
    let (mut short, mut depth) = (String::new(), 0_usize);
    for letter in name.replace("(anonymous namespace)::", "").chars() {
        let opens = matches!(letter, '<' | '(');
        if matches!(letter, '>' | ')') {
            depth = depth.saturating_sub(1);
        }
        if depth == 0 {
            short.push(letter);
        } else if short.ends_with(['<', '(']) {
            short.push('…');
        }
        depth += usize::from(opens);
    }
    short
}
