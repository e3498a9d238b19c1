//! Threads, forks, exits and panics, alone and under the detector.

use crate::host::{Llvm, host};
use crate::support::*;

#[test]
fn four_threads_beside_llvms_listener_corrupt_nothing() {
    for llvm in [Llvm::Shared, Llvm::Static] {
        stdout(&mut command(host(llvm), &["beside-llvm", "200000"]));
        let run = check(host(llvm), &["beside-llvm", "500"]);
        assert_eq!(run.labels(), ["warning[split-descriptor]"], "{}", run.stderr);
        assert_eq!((run.status, run.counts()), (0, (5 * 500 + 2, 5 * 500 + 2)));
    }
}

#[test]
fn the_child_of_a_fork_can_go_on_registering() {
    stdout(&mut command(host(Llvm::Shared), &["fork", "500"]));
    check(host(Llvm::Shared), &["fork", "20"]).assert_clean_but_for(&["custom-format"]);
}

#[test]
fn it_works_at_exit_while_another_thread_registers() {
    for _ in 0..20 {
        let printed = stdout(&mut command(host(Llvm::Shared), &["exit"]));
        assert_eq!(printed, "atexit: Ok(())\nstatic destructor: false\n");
    }
    (0..5).for_each(|_| check(host(Llvm::Shared), &["exit"]).assert_clean_but_for(&["custom-format", "cut-short"]));
}

#[test]
fn a_panic_unregisters_and_poisons_nothing() {
    let run = check(host(Llvm::Shared), &["panic"]);
    run.assert_clean_but_for(&["custom-format"]);
    assert_eq!(run.counts(), (11, 11));
}

#[test]
fn threads_that_race_to_the_first_use_leave_one_descriptor() {
    (0..20).for_each(|_| drop(stdout(&mut command(host(Llvm::Shared), &["first-use"]))));
    check(host(Llvm::Shared), &["first-use"]).assert_clean_but_for(&["custom-format"]);
}
