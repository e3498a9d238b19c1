//! Exit statuses, options and messages.

use crate::support::*;

#[test]
fn the_programs_own_status_comes_through() {
    assert_eq!(check("sh", &["-c", "exit 7"]).status, 7);
    let killed = check("sh", &["-c", "kill -TERM $$"]);
    assert_eq!((killed.status, &killed.json["exit_signal"]), (128 + 15, &15.into()));
}

#[test]
fn a_program_that_cannot_start_is_as_in_a_shell() {
    let (status, message) = jitsan(ROOT, &["check", "--", "no-such-program"]);
    assert!(status == 127 && message.contains("no-such-program"), "{status} {message}");
    assert_eq!(jitsan(ROOT, &["check", "--", &subject("hello.c")]).0, 126);
}

#[test]
fn misuse_is_not_mistaken_for_the_programs_status() {
    assert_eq!(jitsan(ROOT, &["check"]).0, 125);
    assert_eq!(jitsan(ROOT, &["check", "--no-such-option", "--", "true"]).0, 125);
    for timeout in ["--timeout=soon", "--timeout=-1", "--timeout=0", "--timeout=1e99"] {
        assert_eq!(jitsan(ROOT, &["check", timeout, "--", "true"]).0, 125);
    }
    let (status, message) = jitsan(ROOT, &["check", "--json", "/no/such/folder/x.json", "--", "true"]);
    assert!(status == 125 && message.contains("/no/such/folder/x.json"), "{status} {message}");
    assert_eq!(jitsan(ROOT, &["check", "--help"]).0, 0);
}

#[test]
fn no_jit_is_said_plainly_with_the_reason_and_the_switch() {
    let none = check("true", &[]);
    assert!(
        none.stderr.contains("no JIT was seen") && none.stderr.contains("__jit_debug_register_code"),
        "{}",
        none.stderr
    );
    assert_eq!((none.status, &none.json["schema"]), (0, &1.into()));

    let off = check_with(&["--require-jit"], &command("php", &[&subject("loop.php")]));
    assert!(off.stderr.contains("though php") && off.stderr.contains("jit_debug=256"), "{}", off.stderr);
    assert_eq!(off.status, 67);
}

#[test]
fn warnings_fail_only_on_request() {
    let program = command(build_on_llvm("jitlink_stale", 22), &["1"]);
    assert_eq!(check_with(&["--require-jit"], &program).status, 0);
    assert_eq!(check_with(&["--deny-warnings"], &program).status, 66);
}

#[test]
#[cfg(not(feature = "_jit"))]
fn run_says_how_to_get_it() {
    let (status, message) = jitsan(ROOT, &["run", "hello.ll", "-O2"]);
    assert!(status == 125 && message.contains("--features llvm22"), "{status} {message}");
}
