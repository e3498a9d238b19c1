//! Says what a run could not show, so that silence is not taken for success.

use super::words::{counted, signal_name, some_of};
use crate::detector::check::{Counts, Suppression, Verdict};
use crate::detector::trace::{BlindSpot, Exit, Manner, Omission, Run, Unchecked, Watchpoints};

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
    if verdict.counts.saw_gdb {
        notes.push(races(run));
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

/// All that the checker and the watcher could not decide about `program`.
pub(super) fn blind_spots(program: &str, verdict: &Verdict, run: Result<&Run, &String>) -> Unchecked {
    let mut unchecked = verdict.unchecked.clone();
    let run = match run {
        Ok(run) => run,
        Err(why) => {
            unchecked.within(&program).add_because(BlindSpot::TraceCut, 1, why);
            return unchecked;
        }
    };
    unchecked.merge(&run.unchecked);
    let mut in_program = unchecked.within(&program);
    in_program.add(BlindSpot::Attached, u64::from(run.manner == Manner::Attached));
    in_program.add(BlindSpot::FewWatchpoints, run.races.unwatched as u64);
    if let Some(why) = &run.incomplete {
        in_program.add_because(BlindSpot::CoreCut, 1, why);
    }
    for line in &run.unsearched {
        let (file, why) = line.split_once(": ").unwrap_or((line, "it could not be read"));
        unchecked.within(&file).add_because(BlindSpot::Unreadable, 1, why);
    }
    // A process that is just ending has no name any more.
    let names = if run.outliving.is_empty() { format!("a child of {program}") } else { some_of(run.outliving.iter()) };
    unchecked.within(&names).add(BlindSpot::Outlived, run.left_running as u64);
    for file in run.stripped.iter().filter(|_| !verdict.counts.saw_gdb) {
        unchecked.within(file).add(BlindSpot::Stripped, 1);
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

fn races(run: &Run) -> String {
    let races = &run.races;
    if run.manner == Manner::Inspected {
        return "one look shows no races, keys or samples; check --pid watches for those".to_owned();
    } else if races.threads <= 1 && races.wanted {
        return "races were not exercised: no list was used by more than one thread".to_owned();
    } else if races.threads <= 1 {
        return "races were not looked for, because --race-budget is 0".to_owned();
    }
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

/// A note for each blind spot.
pub(super) fn unchecked(unchecked: &Unchecked) -> impl Iterator<Item = String> {
    unchecked.iter().map(|Omission { id, what, count, why, subjects }| {
        let place = if subjects.is_empty() { String::new() } else { format!(" in {}", some_of(subjects.iter())) };
        let times = if *count > subjects.len().max(1) as u64 { format!(" ({count} times)") } else { String::new() };
        let advice = BlindSpot::with_id(id).map(|spot| format!(". {}", spot.advice())).unwrap_or_default();
        format!("not checked: {what}{place}{times}, because {why}{advice} [{id}]")
    })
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
