//! A forked child that hangs on its parent's registration lock, and children that wait for other reasons.

use crate::support::*;

fn on_each_build(test: impl Fn(&str)) {
    // Optimised, the function that registers is inlined into `main`.
    [&["-O0"][..], &["-O3", "-finline-limit=10000"]].iter().for_each(|flags| test(&build_c("fork_locked.c", flags)));
}

#[track_caller]
fn assert_names_the_holder(run: &Checked) {
    let finding = run.root_cause("fork-locked");
    assert_eq!(roles(finding), ["holder", "fork", "blocked"]);
    let events = finding["events"].as_array().unwrap();
    let [holder, forker, child] = [0, 1, 2].map(|index| events[index]["thread"].as_u64().unwrap());
    assert_eq!((holder, child), (forker + 1, forker + 2));
    assert!(has_frame(&events[0], "compile", "fork_locked.c") && has_frame(&events[2], "take", "fork_locked.c"));
    assert!(
        run.stderr.contains(&format!("thread {holder} held at the fork")) && !run.stderr.contains("LLVM"),
        "{}",
        run.stderr
    );
}

#[test]
fn the_thread_that_held_the_lock_is_named() {
    on_each_build(|program| {
        for variant in [&[][..], &["early"], &["rwlock"], &["handler"]] {
            assert_names_the_holder(&check(program, variant));
        }
    });
}

#[test]
fn a_child_that_hangs_on_is_reported_at_the_time_limit_or_as_it_is_let_go() {
    let orphan = command(build_c("fork_locked.c", &["-O0"]), &["orphan"]);
    let limited = |seconds: u32| check_with(&["--wait-for-children", "--timeout", &seconds.to_string()], &orphan);
    // It prints the child's id once the child is waiting.
    assert_names_the_holder(&patiently(limited, |run| !run.stdout.is_empty()));

    // The child must not keep our pipes open.
    let script = r#""$0" orphan >child 2>&1"#;
    let folder = tempfile::tempdir().unwrap();
    let run = check_with(&[], command("sh", &["-c", script]).arg(orphan.get_program()).current_dir(&folder));
    stdout(command("sh", &["-c", "kill -KILL $(cat child)"]).current_dir(&folder));
    assert_names_the_holder(&run);
}

#[test]
fn both_cures_are_clean_and_so_is_any_other_wait() {
    on_each_build(|program| {
        for word in ["reset", "atfork"] {
            check(program, &[word]).assert_clean();
        }
        // Nothing shows that the lock is the JIT's, or its holder lives on in the child.
        for word in ["other-lock", "handover"] {
            check(program, &[word]).assert_clean_but_for(&["fork-wait"]);
        }
    });
    // A semaphore could be the JIT's lock.
    let idle = check(&build_c("fork_locked.c", &["-O0"]), &["idle"]);
    idle.assert_only_unchecked(&["fork-wait"]);
    assert_eq!(idle.unchecked().len(), 1, "{}", idle.stderr);
}
