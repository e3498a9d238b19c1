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

/// Nearly all of its time goes into calls: of a lazy function through its stub, and of the host through the PLT.
const CALLS: &str = "
declare i64 @far_away(i64)
@alias = alias i64 (i64), ptr @g
define i64 @g(i64 %n) { ret i64 %n }
define i64 @f(i64 %n) { ret i64 %n }
define void @calls() nounwind {
start:
  br label %again
again:
  %n = phi i64 [ 0, %start ], [ %next, %again ]
  %own = call i64 @f(i64 %n)
  %next = call i64 @far_away(i64 %own)
  %more = icmp ult i64 %next, 100000000
  br i1 %more, label %again, label %done
done:
  ret void
}";

#[expect(unsafe_code, reason = "calls JIT code")]
fn call_through_stubs() {
    extern "C" fn far_away(n: i64) -> i64 {
        n + 1
    }
    let jit = Jit::builder().opt_level(OptLevel::O0).perf_map(true).build().unwrap();
    // SAFETY: the module declares it with this type.
    unsafe { jit.define("far_away", far_away as *const _) };
    let namespace = jit.namespace("calls");
    namespace.add_lazy(Source::ir("calls.ll", CALLS)).unwrap();
    // SAFETY: it has this type, and only counts.
    unsafe { namespace.function::<unsafe extern "C" fn()>("calls").unwrap().call() };
    println!("\n/tmp/perf-{}.map", process::id());
}

#[test]
fn stubs_and_the_plt_have_names() {
    const INSIDE: &str = "JITSAN_TEST_IS_WATCHED";
    if env::var_os(INSIDE).is_some() {
        return call_through_stubs();
    }
    let mut itself =
        command(env::current_exe().unwrap(), &["--exact", "profiling::stubs_and_the_plt_have_names", "--nocapture"]);
    let run = check_with(&["--deny-unchecked", "--require=gdb=100,perf=100"], itself.env(INSIDE, "1"));
    perf::remove_maps(&run.stdout);
    run.assert_clean();

    let recording = perf::Recording::of(&itself, &[]);
    let names = recording.names_in_jit_code();
    perf::remove_maps(&recording.stdout);
    assert!(names.contains_key("calls") && !names.contains_key("[unknown]"), "{names:?}");

    let script = "break calls
        run
        python
for _ in range(20):
    gdb.execute('stepi', to_string=True)
    frame = gdb.newest_frame()
    print('in', frame.name(), 'from', frame.older().name())
    # The first call goes on into the compiler.
    if frame.name() == 'jitsan_stub' and frame.pc() % 32 == 12:
        gdb.execute(f'advance *{frame.older().pc()}', to_string=True)
end";
    let printed = gdb(script, &itself);
    let stubs = printed.matches("in jitsan_stub from calls").count();
    assert!(stubs >= 3 && stubs == printed.matches("in jitsan_stub from").count(), "{printed}");
    assert!(printed.contains("in jitsan_plt from calls"), "{printed}");
}
