//! Cuts a stack down to the lines that a reader needs. The JSON report keeps all of it.

use std::collections::HashMap;
use std::path::Path;

use super::event::NamedEvent;
use super::words::{counted, file_name};
use crate::detector::trace::Location;

/// Source files here belong to the compiler, the C library or a dependency, not to the reader.
const FOREIGN_SOURCES: [&str; 6] = ["/usr/include/", "/usr/lib/", "/include/c++/", "/rustc/", "/.cargo/", "/sysdeps/"];

/// Everything from these outwards is the same in every program.
const OUTERMOST: [&str; 5] = ["__libc_start", "start_thread", "_start", "std::rt::lang_start", "std::sys::backtrace"];

/// A function's name loses its arguments when it is longer than this.
const NAME_WIDTH: usize = 80;

/// Functions in these namespaces are a library's, even when they are compiled into the reader's file.
const FOREIGN_NAMESPACES: [&str; 6] = ["llvm::", "std::", "__gnu_cxx::", "core::", "alloc::", "testing::"];

/// The C and C++ runtimes, and LLVM, by the starts of their files' names.
const FOREIGN_FILES: [&str; 6] = ["libc.so", "libstdc++", "libc++", "libgcc_s", "ld-linux", "libLLVM"];

/// How many frames are shown of the first file outside the JIT, and of each later one, such as an interpreter.
const FIRST_FILE_FRAMES: usize = 8;
const LATER_FILE_FRAMES: usize = 3;

/// One line for each frame shown of one of a finding's `events`, and one for each run of frames left out.
pub(super) fn lines(events: &[NamedEvent], event: &NamedEvent) -> Vec<String> {
    let stack = between_hook_and_runtime(&event.stack);
    // The first event of every finding is inside the JIT.
    let jit = events.first().and_then(|event| event.stack.first()?.module.as_ref());
    let shown = choose(stack, jit.filter(|path| file_name(path).contains(".so")));

    let nameless = |index| if index == 0 && event.is_in_listener() { "(LLVM's GDB listener)" } else { "??" };
    let frames: Vec<_> = stack.iter().enumerate().collect();
    let runs = frames.chunk_by(|&(first, _), &(second, _)| !shown[first] && !shown[second]);
    let lines = runs.map(|run| match run {
        // A fold would take as much room as its one frame.
        &[(index, at)] => line(at, nameless(index)),
        folded => format!("... {}", counted(folded.len(), "frame")),
    });
    lines.collect()
}

fn between_hook_and_runtime(stack: &[Location]) -> &[Location] {
    let is_outermost = |at: &Location| OUTERMOST.iter().any(|name| function(at).starts_with(name));
    let stack = &stack[..stack.iter().position(is_outermost).unwrap_or(stack.len())];
    // Without the C library's debug symbols, its outermost functions have no names.
    let is_in_libc = |at: &Location| at.module.as_ref().is_some_and(|path| file_name(path).starts_with("libc.so"));
    let last = stack.iter().rposition(|at| at.function.is_some() || !is_in_libc(at));
    let stack = last.map_or(stack, |last| &stack[..=last]);
    if stack.first().is_some_and(|at| function(at) == "__jit_debug_register_code") { &stack[1..] } else { stack }
}

/// The frames that are the reader's, and not LLVM's or a runtime's.
pub(super) fn own_frames(stack: &[Location]) -> impl Iterator<Item = &Location> {
    between_hook_and_runtime(stack).iter().filter(|at| !is_foreign(at))
}

/// Says of each frame whether to show it. `jit` is the JIT's library, if it is not in the executable.
fn choose(stack: &[Location], jit: Option<&String>) -> Vec<bool> {
    let is_outside =
        |at: &Location| has_users_source(at) || !(is_foreign(at) || (jit.is_some() && at.module.as_ref() == jit));
    if !stack.iter().any(is_outside) {
        return (0..stack.len()).map(|index| index < FIRST_FILE_FRAMES).collect();
    }
    let (mut shown, mut left) = (vec![false; stack.len()], HashMap::new());
    for (index, at) in stack.iter().enumerate().filter(|(_, at)| is_outside(at)) {
        let allowance = if left.is_empty() { FIRST_FILE_FRAMES } else { LATER_FILE_FRAMES };
        let left = left.entry(&at.module).or_insert(allowance);
        if *left > 0 || function(at).contains("::TestBody") {
            (shown[index], *left) = (true, left.saturating_sub(1));
            // The call that this frame has made says what it was asking for.
            let callee = index.saturating_sub(1);
            shown[callee] |= !is_outside(&stack[callee]) && stack[callee].function.is_some();
        }
    }
    shown[0] = true;
    shown
}

pub(super) fn all_lines(stack: &[Location]) -> Vec<String> {
    stack.iter().map(|at| line(at, "??")).collect()
}

fn function(at: &Location) -> &str {
    at.function.as_deref().unwrap_or_default()
}

fn is_in_foreign_file(at: &Location) -> bool {
    at.module.as_ref().is_some_and(|module| FOREIGN_FILES.iter().any(|start| file_name(module).starts_with(start)))
}

fn has_users_source(at: &Location) -> bool {
    at.file.is_some() && !is_foreign(at)
}

fn is_foreign(at: &Location) -> bool {
    // A template's name begins with its result's type.
    let name = without_arguments(function(at));
    let name = name.split('(').next().and_then(|start| start.rsplit(' ').next()).unwrap_or_default();
    is_in_foreign_file(at)
        || FOREIGN_NAMESPACES.iter().any(|namespace| name.starts_with(namespace))
        || at.file.as_ref().is_some_and(|file| FOREIGN_SOURCES.iter().any(|part| file.contains(part)))
}

pub(super) fn line(at: &Location, nameless: &str) -> String {
    let name = at.function.as_deref().map_or_else(|| nameless.to_owned(), shorten);
    match (&at.file, &at.module) {
        (Some(file), _) => {
            let here = std::env::current_dir().unwrap_or_default();
            let near = Path::new(file).strip_prefix(here).ok().and_then(Path::to_str);
            let file = near.unwrap_or(if has_users_source(at) { file } else { file_name(file) });
            format!("{name}  at {file}{}", at.line.map(|line| format!(":{line}")).unwrap_or_default())
        }
        (None, Some(module)) => format!("{name}  in {}+{:#x}", file_name(module), at.address),
        (None, None) => format!("{name}  at {:#x}", at.address),
    }
}

fn shorten(name: &str) -> String {
    if name.len() <= NAME_WIDTH { name.to_owned() } else { without_arguments(name) }
}

/// Empties the brackets of a name: `f<…>(…)`.
fn without_arguments(name: &str) -> String {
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
