//! What this machine allows, and what is installed on it.

use std::fs;
use std::process::{Command, Stdio};

use super::Level::{Fine, Note, Problem};
use super::Remark;
use crate::detector::trace::{Exit, Run, Watchpoints};

/// The version of the LLVM whose headers this was built with.
const BUILT_FOR: Option<&str> = option_env!("JITSAN_LLVM_VERSION");

/// The first line that a program prints.
fn first_line(program: &str, argument: &str) -> Option<String> {
    let output = Command::new(program).arg(argument).stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.to_owned()).filter(|_| output.status.success())
}

/// The programs on the path that are called `name` or `name-NUMBER`, in that order and newest first.
fn versions_of(name: &str) -> Vec<String> {
    let numbered = (1..100).rev().map(|number| format!("{name}-{number}"));
    [name.to_owned()].into_iter().chain(numbered).filter(|program| which::which(program).is_ok()).collect()
}

/// An lldb that does not say is taken to have it.
pub(super) fn lldb_lacks_lzma() -> bool {
    let ask = |lldb: &String| Command::new(lldb).args(["--batch", "--no-lldbinit", "-o", "version -v"]).output().ok();
    versions_of("lldb").iter().find_map(ask).is_some_and(|it| String::from_utf8_lossy(&it.stdout).contains("lzma: no"))
}

/// What each debugger says its version is.
pub struct Debuggers {
    gdb: Option<String>,
    lldb: Option<String>,
}

impl Debuggers {
    pub fn find() -> Self {
        let lldb = versions_of("lldb").into_iter().find_map(|program| first_line(&program, "--version"));
        Self { gdb: first_line("gdb", "--version"), lldb }
    }

    /// The number comes last, after a distribution's own in brackets.
    pub(super) fn gdb_version(&self) -> Option<u32> {
        self.gdb.as_ref()?.rsplit(' ').next()?.split('.').next()?.parse().ok()
    }
}

/// `probe` is a watched run that registers on a second thread, or why there could be none.
pub fn machine(probe: Result<Run, String>, debuggers: &Debuggers) -> Vec<Remark> {
    let mut remarks = tracing(probe);
    remarks.push(match &debuggers.gdb {
        Some(version) => Fine.remark(version),
        None => Note.remark("gdb is not installed; jitsan does not need it"),
    });
    remarks.extend(match debuggers.gdb_version() {
        Some(13) => Some(
            Note.remark("gdb 13 loses a breakpoint when code is unloaded and loaded again at the same address")
                .fix("set the breakpoint again, or register through jitsan, which works around it"),
        ),
        Some(15) => Some(Note.remark("gdb 15 ignores a descriptor that is a local symbol").fix("use gdb 14 or 16")),
        _ => None,
    });
    remarks.push(match &debuggers.lldb {
        Some(version) => {
            Fine.remark(format!("{version}; it reads one descriptor in a process, the first that it finds"))
        }
        None => Note.remark("lldb is not installed; jitsan does not need it"),
    });
    remarks.push(llvm());
    remarks
}

fn tracing(probe: Result<Run, String>) -> Vec<Remark> {
    let run = match probe {
        Ok(run) if run.exit == Some(Exit::Code(0)) => run,
        Ok(run) => return vec![Problem.remark(format!("ptrace: a test program failed: {:?}", run.exit))],
        Err(why) => {
            let (what, remedy) = why.split_once('\n').map_or((&*why, None), |(what, remedy)| (what, Some(remedy)));
            return vec![Remark { fix: remedy.map(str::to_owned), ..Problem.remark(what) }];
        }
    };
    let mut remarks = vec![Fine.remark("ptrace works")];
    if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0") {
        let text = "without root, a debugger can start a program but cannot attach to one that is running";
        remarks.push(Note.remark(text).fix("sudo sysctl kernel.yama.ptrace_scope=0"));
    }
    remarks.push(match run.races.watchpoints {
        Watchpoints::Working => Fine.remark("hardware watchpoints work"),
        _ => Note.remark("hardware watchpoints do not work, so a list-race can show only as a notify-race"),
    });
    remarks
}

fn llvm() -> Remark {
    let mut installed: Vec<_> =
        versions_of("llvm-config").iter().filter_map(|it| first_line(it, "--version")).collect();
    installed.sort();
    installed.dedup();
    let found =
        if installed.is_empty() { "no llvm-config".to_owned() } else { format!("LLVM {}", installed.join(", ")) };
    let major = |version: &str| version.split('.').next().map(str::to_owned);
    match BUILT_FOR {
        None => {
            Fine.remark(format!("jitsan was built without LLVM, which only `jitsan run` needs; the path has {found}"))
        }
        Some(built) if installed.iter().any(|version| version == built) => {
            Fine.remark(format!("jitsan was built for LLVM {built}; the path has {found}"))
        }
        Some(built) if installed.iter().any(|version| major(version) == major(built)) => Note
            .remark(format!("jitsan was built for LLVM {built}, and the path has {found}"))
            .fix("install jitsan again, so that it matches"),
        Some(built) => Note
            .remark(format!("jitsan was built for LLVM {built}, and the path has {found}"))
            .fix("to run what your own tools write, install that LLVM, or jitsan with the feature for yours"),
    }
}
