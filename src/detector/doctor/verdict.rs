//! Which descriptor each JIT writes and which hook it calls, against those that each debugger pairs.
//!
//! gdb takes one hook and one descriptor from every file. lldb takes one pair for the whole process: the executable's
//! if it has both, and otherwise the first of each among the libraries.

use super::Level::{Fine, Note, Problem};
use super::Remark;
use super::files::{ProgramFile, SymbolLinkage};
use crate::detector::protocol::gdb::{DESCRIPTOR, HOOK};
use crate::detector::runtimes::{Runtime, Support};
use crate::detector::symbolize::Debugger;

const KEEP_SYMBOLS: &str = "do not strip the file, or strip it with --keep-symbol=__jit_debug_register_code \
                            --keep-symbol=__jit_debug_descriptor, or export both, or install its debug symbols";

type Pick = fn(&ProgramFile) -> &SymbolLinkage;
const THE_HOOK: Pick = |file| &file.hook;
const THE_DESCRIPTOR: Pick = |file| &file.descriptor;

/// The file whose definition the code in file `user` ends up with.
fn bound(files: &[ProgramFile], user: usize, pick: Pick) -> Option<usize> {
    let own = pick(&files[user]);
    if !own.looked_up {
        return (!own.definitions.is_empty()).then_some(user);
    }
    let suits =
        |other: &SymbolLinkage| own.version.is_none() || other.version.is_none() || own.version == other.version;
    files[user].scope.iter().copied().find(|&index| pick(&files[index]).exported && suits(pick(&files[index])))
}

fn describe(files: &[ProgramFile], index: usize, name: &str, pick: Pick) -> Option<Remark> {
    let (file, symbol) = (&files[index], pick(&files[index]));
    let kind = match &symbol.definitions[..] {
        [] => return None,
        [_] if symbol.copied => "a library's, moved here by a copy relocation".to_owned(),
        [_] if symbol.exported => "exported".to_owned(),
        [only] if only.global => "global but not exported, so stripping would remove it".to_owned(),
        [_] => "local, so stripping would remove it".to_owned(),
        several => format!(
            "defined {}",
            if several.len() == 2 { "twice".to_owned() } else { format!("{} times", several.len()) }
        ),
    };
    let winner = bound(files, index, pick).filter(|&winner| winner != index && !pick(&files[winner]).copied);
    let interposed = winner.map(|winner| format!(", and interposed by the one in {}", files[winner].name));
    let level = if interposed.is_some() || symbol.definitions.len() > 1 { Note } else { Fine };
    Some(level.remark(format!("{}: {name} is {kind}{}", file.name, interposed.unwrap_or_default())))
}

pub(super) fn judge(files: &[ProgramFile], gdb_version: Option<u32>) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for (index, file) in files.iter().enumerate() {
        remarks.extend(describe(files, index, HOOK, THE_HOOK));
        remarks.extend(describe(files, index, DESCRIPTOR, THE_DESCRIPTOR));
        let touches = |symbol: &SymbolLinkage| symbol.looked_up || (!symbol.definitions.is_empty() && !symbol.copied);
        if touches(&file.hook) || touches(&file.descriptor) {
            remarks.extend(judge_jit(files, index, gdb_version));
        } else if file.seems_a_jit && !file.has_our_registry {
            let text = "seems to have a JIT, but it is stripped of both symbols: gdb and lldb will not see its code";
            remarks.push(Problem.remark(format!("{} {text}", file.name)).fix(KEEP_SYMBOLS));
        }
        remarks.extend(file.has_our_registry.then(|| judge_registry(file, &files[0], gdb_version)));
    }
    remarks
}

/// The verdict on a program in which no file has either symbol.
pub(super) fn no_jit(program: &ProgramFile, runtime: Option<&Runtime>) -> Remark {
    let stripped = if program.is_stripped { format!("; {} is stripped", program.name) } else { String::new() };
    let text = format!("no file defines {HOOK} or {DESCRIPTOR}, so gdb and lldb will not see any JIT code{stripped}");
    let fix = match runtime {
        Some(Runtime { debuggers: Support::Never, name, .. }) => {
            return Problem.remark(format!("gdb and lldb will not see the JIT code of {name}, in any build"));
        }
        Some(Runtime { name, .. }) => format!("use a build of {name} that has its debugger support and its symbols"),
        None => format!(
            "build the JIT with its debugger support, and {KEEP_SYMBOLS}. If it is loaded by dlopen, name its library \
             after the program"
        ),
    };
    Problem.remark(text).fix(fix)
}

/// Names the program's own files that could hide a JIT.
pub(super) fn stripped(files: &[ProgramFile]) -> Option<Remark> {
    let is_silent = |file: &&ProgramFile| file.is_stripped && file.hook.definitions.is_empty() && !file.hook.looked_up;
    let silent = files.iter().filter(is_silent).filter(|file| !file.is_systems && !file.has_our_registry);
    let names = Vec::from_iter(silent.map(|file| file.name.as_str())).join(", ");
    let text = format!("stripped, so a JIT there with local or hidden symbols is invisible: {names}");
    (!names.is_empty()).then(|| Note.remark(text))
}

/// What the debuggers make of the code in jitsan's own registry.
fn judge_registry(file: &ProgramFile, executable: &ProgramFile, gdb_version: Option<u32>) -> Remark {
    let start = format!("{} has jitsan's registry, which loads a pair of its own at run time", file.name);
    if gdb_version == Some(15) && executable.descriptor.definitions.iter().any(|symbol| symbol.global) {
        let text = format!(
            "{start}. gdb 15 reads only the descriptor in {}, where the registry repeats its notices while gdb is \
             there",
            executable.name
        );
        return Note
            .remark(text)
            .fix("after attaching, run `call (void)jitsan_show_debugger()`; for a core, use another gdb");
    }
    Fine.remark(format!("{start}: gdb and lldb will see its code"))
}

/// What each debugger makes of the code that file `index` registers.
fn judge_jit(files: &[ProgramFile], index: usize, gdb_version: Option<u32>) -> Vec<Remark> {
    let (file, name) = (&files[index], |index: usize| &files[index].name);
    let blind = |who: &str, why: String, fix: &str| {
        Problem.remark(format!("{who} will not see the JIT code of {}: {why}", file.name)).fix(fix)
    };
    let sees = |who: &str| Fine.remark(format!("{who} will see the JIT code of {}", file.name));

    // A file with only one of the two may define it for the others to use.
    let is_shared_out = |pick: Pick| (0..files.len()).any(|it| it != index && bound(files, it, pick) == Some(index));
    let (hook, descriptor) = match (bound(files, index, THE_HOOK), bound(files, index, THE_DESCRIPTOR)) {
        (Some(hook), Some(descriptor)) => (hook, descriptor),
        _ if is_shared_out(THE_HOOK) || is_shared_out(THE_DESCRIPTOR) => return Vec::new(),
        // A stripped hook of its own cannot be told from a mere look at another's descriptor, which is commoner.
        (None, Some(descriptor)) if descriptor != index => {
            let text = format!("{} refers to the descriptor in {}, and to no hook", file.name, name(descriptor));
            return vec![Note.remark(text)];
        }
        (hook, _) => {
            let missing = if hook.is_none() { HOOK } else { DESCRIPTOR };
            let why =
                if file.is_stripped { format!("{missing} has been stripped") } else { format!("it has no {missing}") };
            return vec![blind("gdb and lldb", why, &format!("define both, and {KEEP_SYMBOLS}"))];
        }
    };
    if file.hook_is_idle && !is_shared_out(THE_HOOK) && !is_shared_out(THE_DESCRIPTOR) {
        let why = "nothing calls its hook, which has probably been inlined".to_owned();
        return vec![blind(
            "gdb and lldb",
            why,
            "mark the hook noinline, and give it a body such as asm volatile(\"\")",
        )];
    }
    if file.hook.definitions.len() > 1 || file.descriptor.definitions.len() > 1 {
        let text = format!(
            "gdb and lldb will see at most one of the JITs in {}, since they take one pair from a file",
            file.name
        );
        return vec![
            Problem.remark(text).fix("have them share one pair under one lock, or put each in a library of its own"),
        ];
    }

    // gdb takes a library's global data to have been moved into the executable if that has a global of the same name.
    let is_global = |index: usize| files[index].descriptor.definitions.iter().any(|symbol| symbol.global);
    let gdb_reads = if files[hook].descriptor.definitions.is_empty() {
        None
    } else if is_global(hook) && is_global(0) {
        Some(0)
    } else {
        Some(hook)
    };
    let hidden_from = |debugger, who: &str| {
        let pair = [(HOOK, &files[hook].hook), (DESCRIPTOR, &files[descriptor].descriptor)];
        let (name, why) = pair.into_iter().find_map(|(name, it)| Some((name, it.why_hidden_from(debugger)?)))?;
        Some(blind(who, format!("it does not find {name}, since {why}"), KEEP_SYMBOLS))
    };
    let gdb = match gdb_reads {
        Some(read) if read == descriptor && !is_global(descriptor) && gdb_version == Some(15) => {
            blind("gdb", "version 15 ignores a local descriptor".to_owned(), "use gdb 14 or 16, or make it global")
        }
        Some(read) if read == descriptor => sees("gdb"),
        _ => {
            let reads = gdb_reads.map_or("none".to_owned(), |read| format!("the one in {}", name(read)));
            let why = format!(
                "it writes the descriptor in {} and calls the hook in {}, where gdb reads {reads}",
                name(descriptor),
                name(hook)
            );
            blind("gdb", why, "let one file define both symbols for all, or give each file's pair hidden visibility")
        }
    };

    let defines = |index: usize, pick: Pick| pick(&files[index]).is_found_by(Debugger::Lldb);
    let start = usize::from(!(defines(0, THE_HOOK) && defines(0, THE_DESCRIPTOR)));
    let first = |pick: Pick| (start..files.len()).find(|&index| defines(index, pick));
    let lldb = match (first(THE_HOOK), first(THE_DESCRIPTOR)) {
        watched if watched == (Some(hook), Some(descriptor)) => sees("lldb"),
        (watched, _) if watched == Some(hook) && start > descriptor => {
            let why = format!("the descriptor in use is in {}, and it reads the one beside the hook", name(descriptor));
            blind("lldb", why, "compile the executable with -fPIC, so that the descriptor stays in its library")
        }
        (watched, read) => {
            let rival = name(watched.filter(|&it| it != hook).or(read).unwrap_or(index));
            let why = format!("it takes one pair from a process, and finds the symbol in {rival} first");
            blind("lldb", why, "debug with gdb, or have the JITs share one hook and one descriptor under one lock")
        }
    };
    let gdb = hidden_from(Debugger::Gdb, "gdb").unwrap_or(gdb);
    let lldb = hidden_from(Debugger::Lldb, "lldb").unwrap_or(lldb);
    let is_rival = |&it: &usize| it != hook && (defines(it, THE_HOOK) || defines(it, THE_DESCRIPTOR));
    let rival = (1..files.len()).find(is_rival).filter(|_| start == 1 && lldb.level == Fine);
    let chance = rival.map(|rival| {
        let text = format!("now and then it will not: it loads libraries in parallel, and {} may win", name(rival));
        Note.remark(text).fix("put `settings set target.parallel-module-load false` in ~/.lldbinit")
    });
    [gdb, lldb].into_iter().chain(chance).collect()
}
