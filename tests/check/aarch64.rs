//! What only AArch64 has: exclusive pairs, signed return addresses and checked branch targets.

use crate::races::assert_never_accuses;
use crate::support::*;

#[test]
fn a_race_is_proved_when_the_head_is_stored_by_an_exclusive_pair() {
    for store in [
        "(void)__atomic_exchange_n(slot, entry, __ATOMIC_SEQ_CST)",
        "while (!__sync_bool_compare_and_swap(slot, *(void *volatile *)slot, entry))",
    ] {
        let program = build_c("threads.c", &["-mno-outline-atomics", &format!("-DTOY_STORE(slot, entry)={store}")]);
        assert!(stdout(&mut command("objdump", &["-d", &program])).contains("stlxr"));
        let racing = check_with(&[AMPLE_RACE_BUDGET], &command(&program, &["two-locks", "2", "100", "8000"]));
        assert!(racing.has("list-race"), "{}", racing.stderr);
        assert_never_accuses(&command(&program, &["mutex", "2", "50", "0"]));
    }
}

#[test]
fn a_weak_compare_and_swap_gets_past_a_watchpoint() {
    let store = "-DTOY_STORE(slot, entry)=for (__auto_type old = *slot; \
                 !__atomic_compare_exchange_n(slot, &old, entry, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED); sched_yield())";
    let program = build_c("threads.c", &["-mno-outline-atomics", "-Wno-implicit-function-declaration", store]);
    check_with(&["--timeout", DEADLINE_SECONDS], &command(program, &["mutex", "2", "50", "0"])).assert_clean();
}

#[test]
fn functions_that_sign_and_check_their_branches_are_patched_and_unwound() {
    let features = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    assert!(features.contains(" paca") && features.contains(" bti"), "this test needs a CPU that has both");
    let flags = ["-shared", "-fPIC", "-nostartfiles", "-mno-outline-atomics", "-mbranch-protection=standard"];
    let library = build_c("branch_protection.c", &flags);
    assert!(stdout(&mut command("readelf", &["--notes", &library])).contains("BTI, PAC"));
    let program = build_c("branch_protection.c", &["-DHOST", &library]);

    let run = check(&program, &[]);
    for event in run.root_cause("stale-entry")["events"].as_array().unwrap() {
        assert!(has_frame(event, "main", "branch_protection.c"), "{}", run.stderr);
        assert!(event["stack"].to_string().contains("__libc_start"), "{}", run.stderr);
    }
    assert!(run.json["exit_code"] == 0 && run.stderr.contains("its image was freed"), "{}", run.stderr);
    let fixed = check(&program, &["fixed"]);
    assert!(fixed.findings().is_empty() && fixed.status == 0 && fixed.counts() == (2, 2), "{}", fixed.stderr);
}
