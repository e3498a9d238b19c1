//! Races are proved, told apart, and never invented.

use std::process::Command;

use crate::support::*;

/// How often each test runs its program. `JITSAN_RACE_RUNS=100` gives the figures in docs/evidence.md.
fn runs() -> usize {
    std::env::var("JITSAN_RACE_RUNS").map_or(5, |runs| runs.parse().unwrap())
}

/// jitsan, with its program, on all cores and then on one.
fn on_all_cores_and_one() -> [fn() -> Command; 2] {
    [
        || Command::new(JITSAN),
        || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let allowed = status.split("Cpus_allowed_list:").nth(1).unwrap().trim_start();
            command("taskset", &["-c", allowed.split(|it: char| !it.is_ascii_digit()).next().unwrap(), JITSAN])
        },
    ]
}

/// A hold can time out on a busy machine, so one run in twenty may miss the race. None may report anything else.
///
/// Each miss is therefore made up for by further runs, up to 60 in all.
#[track_caller]
fn assert_rate(rule: &str, program: &Command, is_proof: impl Fn(&Checked) -> bool) {
    for jitsan in on_all_cores_and_one() {
        let (mut proved, mut tried) = (0, 0);
        while tried < runs().max(20 * (tried - proved)) {
            assert!(tried - proved <= 3.max(runs() / 20), "{rule} in only {proved} of {tried} runs of {program:?}");
            tried += 1;
            proved += usize::from(is_proof(&check_through(jitsan(), &[], program)));
        }
        println!("{rule} in {proved} of {tried} runs of {program:?} under {:?}", jitsan().get_program());
    }
}

#[track_caller]
fn assert_proves(rule: &str, program: &Command) {
    assert_rate(rule, program, |run| {
        if rule == "notify-race" {
            assert!(!run.has("list-race") && !run.has("list-corrupt"), "{}", run.stderr);
        }
        if run.has(rule) {
            let events = run.root_cause(rule)["events"].as_array().unwrap();
            assert!(events.len() == 2 && events[0]["thread"] != events[1]["thread"], "{}", run.stderr);
            assert!(events.iter().all(|event| event["stack"].as_array().unwrap().len() > 2), "{}", run.stderr);
        }
        run.has(rule)
    });
}

#[track_caller]
pub fn assert_never_accuses(program: &Command) {
    for jitsan in on_all_cores_and_one().into_iter().cycle().take(runs()) {
        check_through(jitsan(), &[], program).assert_clean();
    }
}

fn threads(arguments: &str) -> Command {
    command(build_c("threads.c", &[]), &arguments.split(' ').collect::<Vec<_>>())
}

#[test]
fn llvms_two_locks() {
    let program = build_on_llvm("two_locks", llvms()[0]);
    assert_proves("list-race", &command(&program, &["50"]));
    assert_never_accuses(&command(&program, &["50", "fixed"]));
}

#[test]
fn llvms_unlocked_hook() {
    let program = build_on_llvm("unlocked_notify", llvms()[0]);
    // Before LLVM 22, the plugin of one JIT has a lock of its own around the call.
    for &mode in &["--two-jits", "--pool"][..if llvms()[0] < 22 { 1 } else { 2 }] {
        assert_proves("notify-race", &command(&program, &["20", mode]));
        assert_never_accuses(&command(&program, &["20", mode, "fixed"]));
    }
}

#[test]
fn a_late_free_with_no_forced_schedule() {
    let program = build_on_llvm("late_free", llvms()[0]);
    for size in ["64", "400", "1048576"] {
        // Now and then the allocator does hand one address to both threads, and `key-reused` comes first.
        let is_proof = |run: &Checked| run.labels().contains(&"error[key-freed]".to_owned());
        assert_rate("key-freed", &command(&program, &["natural", size]), |run| {
            let finding = run.finding("key-freed");
            assert!(finding["cause"] == "late-free" && has_frame(&finding["events"][1], "operator()", "late_free.cpp"));
            is_proof(run) && roles(finding) == ["load", "freed", "load-meanwhile", "late-free"]
        });
    }
    assert_never_accuses(&command(&program, &["natural", "64", "fixed"]));
}

#[test]
fn threads_that_register_only_every_few_milliseconds() {
    assert_proves("list-race", &threads("two-locks 2 10 8000"));
    assert_proves("notify-race", &threads("unlocked-hook 2 10 8000"));
}

#[test]
fn a_race_that_starts_late_at_a_familiar_site() {
    assert_proves("list-race", &threads("two-locks 2 100 3000 2000"));
    assert_proves("notify-race", &threads("unlocked-hook 2 100 3000 2000"));
}

#[test]
fn any_real_lock_is_clean() {
    for locking in ["mutex", "spin", "semaphore", "turns"] {
        assert_never_accuses(&threads(&format!("{locking} 3 20 0")));
    }
    let wasmtime = command(python_tool("python"), &[&subject("wasmtime_threads.py")]);
    for jitsan in on_all_cores_and_one().into_iter().cycle().take(runs()) {
        assert_eq!(check_through(jitsan(), &[], &wasmtime).labels(), WASMTIMES_FAULTS);
    }
}

#[test]
fn the_report_shows_the_interleaving() {
    let run = check_with(&[AMPLE_RACE_BUDGET], &threads("two-locks 2 200 1000"));
    run.root_cause("list-race");
    let (held, arrived) = run.stderr.split_once("<- meanwhile").unwrap();
    assert!(held.contains("writes first_entry, and is held there") && held.contains("threads.c:"), "{}", run.stderr);
    assert!(arrived.contains("threads.c:") && arrived.contains("races were exercised among 2 threads"));
}

#[test]
fn holds_keep_to_their_budget_and_cost_a_lone_thread_nothing() {
    let held = |budget: &str| {
        let run = check_with(&["--race-budget", budget], &threads("mutex 2 100 0"));
        run.json["races"]["held_ms"].as_u64().unwrap()
    };
    assert_eq!(held("0"), 0);
    // A site's first two holds, of 4 and 20 ms, depend on nothing but the budget.
    assert!(held("3000") >= 24);
    assert_eq!(check(&build_c("habits.c", &[]), &["action_never_reset"]).json["races"]["stops"], 0);
}

#[test]
fn without_watchpoints_it_proves_what_it_can_and_says_the_rest() {
    for locking in ["two-locks", "unlocked-hook"] {
        let program = threads(&format!("{locking} 2 200 1000"));
        let run = check_with(&["--no-watchpoints", AMPLE_RACE_BUDGET], &program);
        assert!(run.has("notify-race") && !run.has("list-race"), "{}", run.stderr);
        assert!(run.stderr.contains("a list-race could show only as a notify-race"));
    }
    check_with(&["--no-watchpoints"], &threads("mutex 3 20 0")).assert_clean();
}
