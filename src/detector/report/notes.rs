//! Says what a run could not show, so that silence is not taken for success.

use super::words::{counted, in_thousands, signal_name, some_of};
use crate::detector::check::{Counts, Coverage, Interface, Suppression, Verdict};
use crate::detector::trace::{BlindSpot, Exit, Manner, Run, Unchecked, Watchpoints};

/// How to turn registration on, by part of the name of a loaded file. Hosts come before the LLVM that they load.
const SWITCHES: [(&str, &str); 9] = [
    ("postgres", "PostgreSQL registers its code with `jit_debugging_support = on`"),
    ("opcache", "PHP registers its code with `-d opcache.jit_debug=256`, once opcache.jit is on"),
    ("wasmtime", "wasmtime registers its code with `Config::debug_info(true)` or `-D debug-info`"),
    ("llvmlite", "numba and llvmlite register a function when they first compile it"),
    ("julia", "Julia registers its code with ENABLE_GDBLISTENER=1"),
    ("node", "V8 registers its code with `--gdbjit`, in a build with v8_enable_gdbjit and its symbols"),
    ("luajit", "LuaJIT registers its code only in a build with -DLUAJIT_USE_GDBJIT and its symbols"),
    ("mono", "Mono registers its code with MONO_XDEBUG=gdb"),
    (
        "LLVM",
        "LLVM's ORC registers its code after enableDebuggerSupport(jit), or on RuntimeDyld after \
         registerJITEventListener(*createGDBRegistrationListener())",
    ),
];

const ANY_SWITCH: &str = "Most JITs have a switch for it, named after gdb or debug info";

pub(super) fn notes(verdict: &Verdict, run: &Run) -> Vec<String> {
    let mut notes = Vec::new();
    match run.exit {
        _ if run.timed_out => notes.push("the time limit ran out, so the program was killed".to_owned()),
        Some(Exit::Signal(signal)) => notes.push(format!("the program was killed by {}", signal_name(signal))),
        Some(Exit::Code(code)) if run.manner == Manner::Attached => {
            notes.push(format!("the program ended by itself, with status {code}"));
        }
        _ => {}
    }
    if verdict.counts.is_nothing() && verdict.findings.is_empty() {
        notes.push(why_no_jit(run));
    } else if !verdict.counts.saw_gdb {
        notes.push(format!("debuggers were told of no code: {}", why_no_jit(run)));
    } else if run.manner == Manner::Inspected {
        notes.push("one look shows no races, keys, unwind tables or samples; check --pid watches for those".to_owned());
    } else if run.races.threads > 1 {
        notes.push(races(run));
    } else if !run.races.wanted {
        notes.push("races were not looked for, because --race-budget is 0".to_owned());
    } else {
        notes.push("races were not exercised: no list was used by more than one thread".to_owned());
    }
    if !run.left_to_leak_sanitizer.is_empty() {
        let programs = some_of(run.left_to_leak_sanitizer.iter());
        notes.push(format!(
            "jitsan audited {programs} at exit and stepped aside, since LeakSanitizer needs ptrace itself"
        ));
    }
    if !run.skipped.is_empty() {
        notes.push(format!("not watched, because of --skip-children: {}", some_of(run.skipped.iter())));
    }
    notes
}

/// All that the checker and the watcher could not decide.
pub(super) fn blind_spots(verdict: &Verdict, run: Result<&Run, &String>) -> Unchecked {
    let mut unchecked = verdict.unchecked.clone();
    let run = match run {
        Ok(run) => run,
        Err(why) => {
            unchecked.add_because(BlindSpot::TraceCut, 1, why);
            return unchecked;
        }
    };
    unchecked.merge(&run.unchecked);
    unchecked.add(BlindSpot::Attached, u64::from(run.manner == Manner::Attached));
    if let Some(why) = &run.incomplete {
        unchecked.add_because(BlindSpot::CoreCut, 1, why);
    }
    let why = format!("these could not be looked into: {}", some_of(run.unsearched.iter()));
    unchecked.add_because(BlindSpot::Unreadable, run.unsearched.len() as u64, &why);
    let processes =
        if run.left_running == 1 { "1 process".to_owned() } else { format!("{} processes", run.left_running) };
    let why = format!("{processes} outlived the program and went on unwatched; --wait-for-children watches to the end");
    unchecked.add_because(BlindSpot::Outlived, run.left_running as u64, &why);
    unchecked.add(BlindSpot::FewWatchpoints, run.races.unwatched as u64);
    if !verdict.counts.saw_gdb {
        let why = format!("a JIT in these has no symbols to be found by: {}", some_of(run.stripped.iter()));
        unchecked.add_because(BlindSpot::Stripped, run.stripped.len() as u64, &why);
    }
    unchecked
}

/// Why the report covers only part of its subject, if it does.
pub(super) fn incomplete(run: Result<&Run, &String>) -> Option<String> {
    match run {
        Err(why) => Some(format!("{why}, so this is only what had happened by then")),
        Ok(run) if run.is_write_refused => Some(
            "the kernel or a sandbox lets jitsan write no breakpoint, so nothing could be watched; it needs \
             /proc/PID/mem or PTRACE_POKEDATA"
                .to_owned(),
        ),
        Ok(run) if run.manner == Manner::Inspected && run.with_hook.is_empty() && !run.unsearched.is_empty() => {
            let files = format!("the list may be in a file that could not be used: {}", some_of(run.unsearched.iter()));
            Some(run.incomplete.clone().unwrap_or(files))
        }
        Ok(run) => run.incomplete.clone(),
    }
}

fn why_no_jit(run: &Run) -> String {
    let reason = if run.with_hook.is_empty() {
        "no file that was loaded defines __jit_debug_register_code. If the program has a JIT, it was built without \
         debugger support or its symbols were stripped; keep them, or install its debug symbols"
            .to_owned()
    } else if run.manner == Manner::Started {
        format!("the hook in {} was never called, so registration is probably off", some_of(run.with_hook.iter()))
    } else {
        let files = some_of(run.with_hook.iter());
        format!("the list in {files} stayed empty, so nothing has been compiled, or registration is off")
    };
    let reason = if run.unsearched.is_empty() { reason } else { format!("as far as could be seen, {reason}") };
    let switch = SWITCHES.iter().find(|(part, _)| run.loaded.iter().any(|name| name.contains(part)));
    format!("{reason}. {}", switch.map_or(ANY_SWITCH, |(_, switch)| switch))
}

pub(super) fn is_about_no_jit(note: &str) -> bool {
    SWITCHES.iter().map(|&(_, switch)| switch).chain([ANY_SWITCH]).any(|switch| note.ends_with(switch))
}

fn races(run: &Run) -> String {
    let races = &run.races;
    let exercised = format!(
        "races were exercised among {} threads: {} at {} of {}, {} ms in all; --race-budget allows more",
        races.threads,
        counted(races.holds, "hold"),
        races.sites_held,
        counted(races.sites, "call site"),
        races.held_for.as_millis(),
    );
    let why = match races.watchpoints {
        Watchpoints::Working => return exercised,
        Watchpoints::TurnedOff => "are turned off",
        Watchpoints::Refused => "were refused by the kernel",
        Watchpoints::Silent => "never fired",
    };
    format!("{exercised}. Hardware watchpoints {why}, so a list-race could show only as a notify-race")
}

/// What there is to say of a run in which no code was described.
pub(super) fn no_descriptions(counts: &Counts) -> &'static str {
    if counts.coverage.jit > 0 {
        "JIT code ran, and no tool can name it: nothing described it"
    } else {
        "no JIT was seen"
    }
}

/// Says what was checked besides the debuggers' lists.
pub(super) fn also_checked(counts: &Counts) -> Option<String> {
    let mut parts = Vec::new();
    if counts.has(Interface::Unwind) {
        let registered = counted(counts.unwind.registered, "unwind table");
        parts.push(format!("{registered} registered and {} deregistered", counts.unwind.unregistered));
    }
    for (count, unit, files) in [(counts.perf.lines, "line", "perf maps"), (counts.perf.records, "record", "jitdumps")]
    {
        parts.extend((count > 0).then(|| format!("{} in {files}", counted(count, unit))));
    }
    (!parts.is_empty()).then(|| format!("also checked: {}", parts.join("; ")))
}

/// A line for each consumer, on how much of the running JIT code it can explain.
pub(super) fn coverage(coverage: &Coverage) -> impl Iterator<Item = String> {
    let consumers = [
        (Interface::Gdb, "gdb names"),
        (Interface::Unwind, "the unwinder has rules for"),
        (Interface::Perf, "perf names"),
    ];
    consumers.into_iter().filter_map(|(interface, verb)| {
        let (percent, plural) = (coverage.percent(interface)?.floor(), if coverage.jit == 1 { "" } else { "s" });
        Some(format!("{verb} {percent}% of {} sample{plural} in JIT code", in_thousands(coverage.jit)))
    })
}

/// A note for each blind spot.
pub(super) fn unchecked(unchecked: &Unchecked) -> impl Iterator<Item = String> {
    unchecked.iter().map(|it| format!("not checked: {} ({}), because {} [{}]", it.what, it.count, it.why, it.id))
}

/// Ends a summary, so that "no findings" stands alone only when nothing went unchecked.
pub(super) fn caveat(unchecked: &Unchecked) -> &'static str {
    if unchecked.is_empty() { "" } else { ", but not everything was checked" }
}

/// What the suppressions did, if there are any.
pub(super) fn suppressions(suppressed: u64, lines: &[Suppression]) -> Option<String> {
    let unused = lines.iter().filter(|line| line.matched == 0);
    let unused: Vec<_> = unused.map(|it| format!("line {} ({})", it.line, it.text)).collect();
    let which = if unused.is_empty() { String::new() } else { format!(": {}", some_of(unused.iter())) };
    let (suppressed, all) = (counted(suppressed, "occurrence"), counted(lines.len(), "suppression"));
    (!lines.is_empty()).then(|| format!("{suppressed} suppressed; {} of {all} unused{which}", unused.len()))
}
