//! The summary's line for each of debuggers, the unwinder and perf: what it was told, or how to have it told.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::styles::BOLD;
use super::words::{Inert, in_thousands, some_of};
use crate::detector::check::{Counts, Interface};
use crate::detector::runtimes::{RUNTIMES, Runtime, Support};
use crate::detector::trace::{Manner, Run};

/// What a run's files show of its JIT. The fields are those of JSON reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// Its name in the table of runtimes.
    runtime: Option<String>,
    /// The files that define `__jit_debug_register_code`. It is `None` if that is not known.
    hook_files: Option<BTreeSet<String>>,
}

impl Setup {
    pub(super) fn of(run: &Run) -> Self {
        let files = if run.loaded_with_jit.is_empty() { &run.loaded } else { &run.loaded_with_jit };
        let hook_files = files & &run.with_hook;
        let static_llvm = (run.has_jit_loader && hook_files == run.with_hook).then_some("libLLVM.so");
        let runtime = Runtime::among(files.iter().map(String::as_str).chain(static_llvm));
        Self { runtime: runtime.map(|runtime| runtime.name.to_owned()), hook_files: Some(hook_files) }
    }

    /// The counts are those of the two runs. One that has seen no JIT says nothing of one that has.
    pub(super) fn merge(&mut self, counts: &Counts, other: &Self, other_counts: &Counts) {
        match (counts.is_nothing(), other_counts.is_nothing()) {
            (true, false) => *self = other.clone(),
            (false, true) => {}
            _ => {
                let names = [self.runtime.take(), other.runtime.clone()];
                let first = RUNTIMES.iter().find(|runtime| names.iter().flatten().any(|name| name == runtime.name));
                self.runtime = first.map(|runtime| runtime.name.to_owned());
                if let Some(files) = &other.hook_files {
                    self.hook_files.get_or_insert_default().extend(files.iter().cloned());
                }
            }
        }
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Runtime::named(self.runtime.as_ref()?)
    }
}

/// One line of the summary.
#[derive(Serialize)]
pub(super) struct ConsumerLine {
    pub consumer: &'static str,
    pub text: String,
    /// How much of the running JIT code it can explain, if any ran.
    pub percent: Option<f64>,
}

pub(super) fn lines(counts: &Counts, setup: &Setup, manner: Manner) -> [ConsumerLine; 3] {
    let line = |consumer, interface, told: Option<String>, verb: &str, untold: String| {
        let percent = counts.coverage.percent(interface).map(f64::floor);
        let share = percent.map(|it| format!("{verb} {it}% of {} in JIT code", many(counts.coverage.jit, "sample")));
        let text = Vec::from_iter([told.unwrap_or(untold)].into_iter().chain(share)).join("; ");
        ConsumerLine { consumer, text, percent }
    };
    let advice = |own: fn(&Runtime) -> String, otherwise: &str| setup.runtime().map_or(otherwise.to_owned(), own);
    let no_tables = match manner {
        Manner::Inspected => "one look does not show its tables; `jitsan check --pid` watches for them".to_owned(),
        _ => format!("no table was seen; {}", advice(Runtime::for_unwinder, "a JIT passes one to __register_frame")),
    };
    let for_perf = advice(Runtime::for_perf, "a JIT lists its code in /tmp/perf-PID.map");
    let no_map = format!("no map line or jitdump record was seen; {for_perf}");
    [
        line("debuggers", Interface::Gdb, entries(counts, manner), "gdb names", no_entries(setup, manner)),
        line("unwinder", Interface::Unwind, tables(counts), "the unwinder has rules for", no_tables),
        line("perf", Interface::Perf, perf_files(counts), "perf names", no_map),
    ]
}

/// "1 table", "12,725 tables".
fn many(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", in_thousands(count), if count == 1 { "" } else { "s" })
}

fn entries(counts: &Counts, manner: Manner) -> Option<String> {
    let [found, registered, unregistered] = [counts.found, counts.registered, counts.unregistered].map(in_thousands);
    let calls = format!("{registered} registered, {unregistered} unregistered");
    counts.has(Interface::Gdb).then(|| match manner {
        Manner::Started if counts.found == 0 => calls,
        Manner::Inspected => format!("{found} listed"),
        _ => format!("{found} listed before, {calls}"),
    })
}

fn no_entries(setup: &Setup, manner: Manner) -> String {
    let nothing = if manner == Manner::Started { "nothing was registered" } else { "nothing is registered" };
    let Some(files) = &setup.hook_files else { return nothing.to_owned() };
    match setup.runtime() {
        runtime if !files.is_empty() => {
            let runtime = runtime.filter(|runtime| runtime.debuggers != Support::Never);
            let switch = runtime.map_or("it is probably switched off".to_owned(), Runtime::for_debuggers);
            format!("{nothing}, though {} can do that; {switch}", some_of(files.iter()))
        }
        Some(runtime) if runtime.loads_hook_later || runtime.debuggers == Support::Never => {
            format!("{nothing}; {}", runtime.for_debuggers())
        }
        Some(runtime) => {
            format!("{nothing}, and no file has the symbols for it; with those, {}", runtime.for_debuggers())
        }
        None => format!("{nothing}; a JIT needs the symbol __jit_debug_register_code for that"),
    }
}

fn tables(counts: &Counts) -> Option<String> {
    let (registered, deregistered) =
        (many(counts.unwind.registered, "table"), in_thousands(counts.unwind.unregistered));
    counts.has(Interface::Unwind).then(|| format!("{registered} registered, {deregistered} deregistered"))
}

fn perf_files(counts: &Counts) -> Option<String> {
    let files = [(counts.perf.lines, "map line"), (counts.perf.records, "jitdump record")];
    let parts = files.into_iter().filter(|&(count, _)| count > 0).map(|(count, unit)| many(count, unit));
    counts.has(Interface::Perf).then(|| Vec::from_iter(parts).join(", "))
}

impl std::fmt::Display for ConsumerLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.consumer, self.text)
    }
}

pub(super) fn write(lines: &[ConsumerLine], out: &mut dyn Write) -> io::Result<()> {
    for ConsumerLine { consumer, text, .. } in lines {
        writeln!(out, "  {BOLD}{:10}{BOLD:#} {}", format!("{consumer}:"), Inert(text))?;
    }
    Ok(())
}
