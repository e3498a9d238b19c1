//! Our layer under the detector's rules for unwind tables and perf maps.

use std::collections::HashSet;
use std::{env, fs, process, thread};

use jitsan::jit::{Jit, OptLevel, Source};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::support::*;

const ROUNDS: usize = 100;

fn load_and_unload(jit: &Jit, owner: &str) {
    for round in 0..ROUNDS {
        let text = format!(
            "define void @{owner}_{round}() uwtable {{ {} ret void }}",
            "fence seq_cst ".repeat(round % 3 * 2000)
        );
        jit.add(Source::ir("profiled.ll", text))
            .unwrap()
            .function::<unsafe extern "C" fn()>(&format!("{owner}_{round}"))
            .unwrap();
    }
}

/// Asserts that the map has this many functions, each at an address of its own, and removes it.
fn finish_map(functions: usize) {
    let path = format!("/tmp/perf-{}.map", process::id());
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    assert_eq!(map.lines().map(|line| line.split(' ').next()).collect::<HashSet<_>>().len(), functions);
}

#[expect(unsafe_code, reason = "forks")]
fn unload_on_threads_and_fork() {
    let jit = &Jit::builder().opt_level(OptLevel::O0).perf_map(true).build().unwrap();
    thread::scope(|scope| {
        ["a", "b", "c"].into_iter().for_each(|owner| drop(scope.spawn(|| load_and_unload(jit, owner))))
    });
    // SAFETY: the process's only other thread is the harness's, which is waiting for this one and holds no lock.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        load_and_unload(jit, "child");
        finish_map(ROUNDS);
        process::exit(0);
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    finish_map(3 * ROUNDS);
    assert!(fs::read_to_string("/proc/self/maps").unwrap().lines().count() < 2 * ROUNDS, "reservations do not merge");
}

#[test]
fn unloading_and_forking_break_no_rule() {
    const INSIDE: &str = "JITSAN_TEST_IS_WATCHED";
    if env::var_os(INSIDE).is_some() {
        return unload_on_threads_and_fork();
    }
    let mut itself =
        command(env::current_exe().unwrap(), &["--exact", "profiling::unloading_and_forking_break_no_rule"]);
    let run = check_with(&["--deny-unchecked"], itself.env(INSIDE, "1"));
    run.assert_clean();
    assert!(run.json["perf"]["lines"] == 4 * ROUNDS && run.unwind_counts().0 >= 4 * ROUNDS as u64, "{}", run.stderr);
}
