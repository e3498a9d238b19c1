//! Frame rules that are absent or wrong, each with its corrected twin. The unwinder says whether jitsan is right.

use std::process::Command;

use crate::support::*;

fn throws_with(flags: &[&str], arguments: &[&str]) -> Command {
    command(build("g++", "throws.cpp", &[&["-g", "-Wall", "-Werror"], flags].concat()), arguments)
}

fn throws(arguments: &[&str]) -> Command {
    throws_with(&[], arguments)
}

#[track_caller]
fn assert_caught(program: &Command) {
    let run = check_with(&["--deny-warnings", "--deny-unchecked"], program);
    assert_eq!((run.status, run.stdout.as_str()), (0, "caught 42\n"), "{}", run.stderr);
}

#[test]
fn each_fault_spoils_the_throw_and_its_twin_is_clean() {
    for (scenario, labels, words) in [
        ("no_table", &["error[missing-frames]"][..], "for which the unwinder in libgcc_s.so.1 has no rules"),
        ("stub_without_rules", &["error[missing-frames]"], by_cpu("015, for which", "017, for which")),
        ("handler_that_exits", &["error[missing-frames]"], "a throw failed"),
        ("saved_register_wrong", &["error[wrong-frames]"], " is saved at CFA-24, but it is saved at CFA-16"),
        (
            "empty_rules",
            &["error[wrong-frames]"],
            by_cpu("CFA is rsp+8, but it is rsp+16", "CFA is sp+0, but it is sp+16"),
        ),
        ("wrong_after_an_indirect_jump", &["error[wrong-frames]"], "for its return address, where there is no code"),
        ("offset_overflows", &["error[missing-frames]", "warning[misplaced-code]"], "where nothing is mapped"),
        (
            "relative_table_copied",
            &["error[missing-frames]", "warning[misplaced-code]"],
            "where no code is ever written",
        ),
    ] {
        // On AArch64, empty rules make a frame its own caller, and the unwinder never ends.
        let run = check_with(&["--timeout=20"], &throws(&[scenario]));
        assert!(run.labels() == labels && run.stderr.contains(words), "{scenario}: {}", run.stderr);
        assert_ne!(run.stdout, "caught 42\n");
        assert_caught(&throws(&[scenario, "fixed"]));
    }
}

#[test]
fn arenas_may_be_described_before_they_have_code() {
    assert_caught(&throws(&["arenas"]));
}

#[test]
fn a_failed_throw_leads_to_its_frame_under_each_unwinder() {
    let preloaded = |library: &str, arguments: &[&str]| {
        let mut program = command("env", &[&format!("LD_PRELOAD={library}")]);
        program.arg(throws(&[]).get_program()).args(arguments);
        program
    };
    for arguments in [&["no_table"][..], &["no_table", "fixed"]] {
        let programs = [throws(arguments), throws_with(&["-static"], arguments), preloaded(LIBUNWIND, arguments)];
        for program in and_condas(programs, [preloaded(NEW_LIBGCC, arguments)]) {
            if arguments.contains(&"fixed") {
                assert_caught(&program);
            } else {
                let run = check_with(&[], &program);
                assert!(
                    has_frame(&run.root_cause("missing-frames")["events"][0], "fail", "throws.cpp"),
                    "{}",
                    run.stderr
                );
                assert_eq!(run.json["exit_signal"], libc::SIGABRT);
            }
        }
    }
}

/// Only for this CPU does Debian's libunwind.so.8 handle exceptions.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_table_that_goes_to_another_unwinder_is_named() {
    let run = check_with(&[], &throws_with(&["-Wl,--no-as-needed", "-l:libunwind.so.8"], &["no_table", "fixed"]));
    assert_eq!(roles(run.root_cause("missing-frames")), ["throw", "register-frames"]);
    assert!(
        run.stderr.contains("its table was registered with libgcc_s.so.1") && run.stdout.is_empty(),
        "{}",
        run.stderr
    );
}

#[test]
fn an_abort_for_another_reason_is_no_finding() {
    for scenario in ["no_handler", "stopped_by_noexcept", "plain_abort"] {
        let run = check_with(&[], &throws(&[scenario]));
        assert!(run.findings().is_empty() && run.status == 128 + libc::SIGABRT, "{scenario}: {}", run.stderr);
    }
}

#[test]
fn the_rules_that_compilers_have_written_for_whole_libraries_are_right() {
    let llvm = format!("{}/libLLVM.so", llvm_config(22, &["--libdir"]));
    for library in [&format!("{LIBRARIES}/libstdc++.so.6"), &llvm] {
        let run = check(&build_c("copied_library.c", &[]), &[library]);
        assert!(run.findings().is_empty() && run.unwind_counts() == (1, 0), "{}", run.stderr);
    }
}
