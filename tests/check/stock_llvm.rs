//! The faults that reproduce on stock LLVM, and their corrected twins.

use crate::support::*;

fn on_each_llvm(name: &str, test: impl Fn(&str)) {
    llvms().into_iter().for_each(|version| test(&build_on_llvm(name, version)));
}

#[test]
fn a_free_that_never_comes() {
    on_each_llvm("missing_free", |program| {
        let run = check(program, &["300"]);
        let finding = run.root_cause("key-reused");
        assert_eq!(finding["cause"], "missing-free");
        assert_eq!((run.stdout.as_str(), run.counts().0), ("300 tests passed\n", 300));

        let [first, second] = finding["events"].as_array().unwrap().as_slice() else { panic!("{finding}") };
        assert_eq!(first["key"], second["key"]);
        assert_ne!(first["functions"], second["functions"]);
        for event in [first, second] {
            assert_eq!(event["thread"], 1);
            assert!(has_frame(event, "main", "missing_free.cpp"), "{event}");
            assert!(has_frame(event, "llvm::orc::LLJIT::lookup", "LLJIT.h"), "{event}");
            assert!(run.stderr.contains(&format!("loads {}", event["functions"][0].as_str().unwrap())));
        }
        let source = std::fs::read_to_string(subject("missing_free.cpp")).unwrap();
        let line = source.lines().position(|line| line.contains("Gdb->notifyObjectLoaded")).unwrap() + 1;
        let place = format!("missing_free.cpp:{line}");
        for part in ["Second attempt to perform debug registration", &place, "effect:", "fix:"] {
            assert!(run.stderr.contains(part), "no {part} in {}", run.stderr);
        }
        check(program, &["fixed", "300"]).assert_clean();
    });
}

#[test]
fn a_leak_is_caught_before_any_key_recurs() {
    on_each_llvm("missing_free", |program| {
        let run = check(program, &["3"]);
        assert!(run.status == 66 && (run.has("code-overlap") || run.has("stale-entry")), "{}", run.stderr);
        assert_eq!(check(program, &["1"]).labels(), ["warning[key-freed]", "warning[stale-entry]"]);
    });
}

#[test]
fn a_free_that_comes_late() {
    on_each_llvm("late_free", |program| {
        for mode in ["two-threads", "one-thread", "keep"] {
            let run = check(program, &[mode]);
            let finding = run.root_cause("key-reused");
            assert_eq!((&finding["cause"], &finding["count"]), (&"late-free".into(), &1.into()), "{mode}");
            let events = finding["events"].as_array().unwrap();
            assert_eq!(events.iter().map(|it| &it["role"]).collect::<Vec<_>>(), ["load", "load-again", "late-free"]);
            assert_eq!((&events[0]["functions"][0], &events[1]["functions"][0]), (&"code_a".into(), &"code_b".into()));
            assert_eq!(events[0]["thread"], events[2]["thread"]);
            assert!(run.finding("key-freed")["follows"] == 0 && run.stderr.contains("began with"), "{}", run.stderr);
        }
        check(program, &["fixed"]).assert_clean();
        check(program, &["fixed", "one-thread"]).assert_clean();
    });
}

#[test]
fn jitlink_never_unregisters() {
    on_each_llvm("jitlink_stale", |program| {
        for mode in ["plain", "destroy", "vary"] {
            let run = check(program, &[mode]);
            let finding = run.root_cause("stale-entry");
            assert_eq!(finding["events"][0]["functions"][0], "gen_0");
            assert!(has_frame(&finding["events"][0], "main", "jitlink_stale.cpp"));
            let fixed = check(program, &[mode, "fixed"]);
            fixed.assert_clean();
            assert_eq!(fixed.counts(), (10, 10));
        }
    });
}

#[test]
fn a_stripped_program_gets_the_same_verdict() {
    let stripped = tempfile::tempdir().unwrap();
    let stripped = format!("{}/late_free", stripped.path().display());
    stdout(&mut command("strip", &["-o", &stripped, &build_on_llvm("late_free", llvms()[0])]));
    assert_eq!(check(&stripped, &[]).root_cause("key-reused")["cause"], "late-free");
}

#[test]
fn a_leak_is_an_error_even_if_every_test_compiles_the_same_code() {
    assert_eq!(check(&build_on_llvm("missing_free", llvms()[0]), &["identical", "3"]).status, 66);
    check(&build_on_llvm("jitlink_stale", llvms()[0]), &["identical"]).root_cause("stale-entry");
    check(&build_on_llvm("jitlink_stale", llvms()[0]), &["identical", "fixed"]).assert_clean();
}

#[test]
fn an_engine_that_outlives_the_listener() {
    let program = build_on_llvm("listener_dies_first", llvms()[0]);
    let library = build_on_llvm_with("listener_dies_first", *llvms().last().unwrap(), &["-shared", "-fPIC"]);
    let host = build_c("plugin_host.c", &["-DTOY_LINKAGE=static"]);
    for (program, arguments) in [(&program, &[][..]), (&program, &["orc"]), (&host, &[&library])] {
        let run = check_with(&["--timeout", DEADLINE_SECONDS], &command(program, arguments));
        let finding = run.root_cause("listener-destroyed");
        assert_eq!(roles(finding), ["destroyed", "late-call"]);
        assert!(finding["events"][0]["stack"].to_string().contains("exit"), "{finding}");
        assert!(has_frame(&finding["events"][1], "~Engines", "listener_dies_first.cpp"), "{finding}");
    }
    check(&program, &["fixed"]).assert_clean();
    check(&program, &["fixed", "orc"]).assert_clean();
}

#[test]
fn a_tracker_that_is_removed_while_its_code_is_being_emitted() {
    on_each_llvm("remove_during_emit", |program| {
        let run = check(program, &[]);
        assert!(run.status == 66 && run.finding("key-freed")["cause"] == "missing-free", "{}", run.stderr);
        assert!(run.findings()[0]["known"].as_str().unwrap().contains("compile threads"), "{}", run.stderr);
        let roots = run.findings().iter().filter(|finding| finding["follows"].is_null()).count();
        assert!(run.has("stale-frames") && roots == 1, "{}", run.stderr);
        check(program, &["fixed"]).assert_clean();
    });
}

#[test]
fn one_call_of_the_hook_for_a_batch() {
    let program = build_on_llvm("batch_one_notice", llvms()[0]);
    let run = check(&program, &[]);
    let finding = run.root_cause("missed-notify");
    let message = finding["message"].as_str().unwrap();
    assert!(message.contains("first") && message.contains("second") && !message.contains("third"), "{message}");
    assert!(finding["count"] == 2 && finding["fix"].as_str().unwrap().contains("AutoRegisterCode"), "{finding}");
    check(&program, &["fixed"]).assert_clean();
}
