//! What gdb and lldb see under each placement: the table in docs/registry.md.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::host::{Llvm, host, static_executable};
use crate::support::*;

const OURS: &str = "ours_fn";
const LLVMS: &str = "llvm_fn";

fn seen(printed: &str, pattern: impl Fn(&str) -> String) -> Vec<&'static str> {
    [OURS, LLVMS].into_iter().filter(|name| printed.contains(&pattern(name))).collect()
}

/// What all of these agree on.
#[track_caller]
fn unanimous(answers: impl Iterator<Item = Vec<&'static str>>) -> Vec<&'static str> {
    let answers = Vec::from_iter(answers);
    assert!(answers.iter().all(|answer| *answer == answers[0]), "the versions of gdb differ: {answers:?}");
    answers[0].clone()
}

/// The functions in which every gdb and lldb stop, given breakpoints by name before the program starts.
fn from_launch(program: &Command) -> [Vec<&'static str>; 2] {
    let by_gdb = gdbs().into_iter().map(|gdb| {
        let printed = gdb_at(gdb, "break ours_fn\nbreak llvm_fn\nrun\ninfo breakpoints\ncontinue\ncontinue", program);
        assert!(!printed.contains("<MULTIPLE>"), "{gdb} has some code twice:\n{printed}");
        seen(&printed, |name| format!("in {name} ()"))
    });
    let lldb = lldb(&["b ours_fn", "b llvm_fn", "run", "continue", "continue"], program);
    [unanimous(by_gdb), seen(&lldb, |name| format!("`{name}\n"))]
}

/// The functions that a gdb knows, once it has its `target` and has run any commands among those arguments.
fn known_to_gdb(gdb: &str, target: &[&str]) -> Vec<&'static str> {
    let questions = ["-ex", "info address ours_fn", "-ex", "info address llvm_fn"];
    let printed = text(&output(command(gdb, &["-batch", "-nx"]).args(target).args(questions)).stdout);
    seen(&printed, |name| format!("Symbol \"{name}\" is"))
}

fn known_to_lldb(target: &[&str]) -> Vec<&'static str> {
    let questions = ["-o", "b ours_fn", "-o", "b llvm_fn"];
    let printed = text(&output(command("lldb-22", &["--batch", "--no-lldbinit"]).args(target).args(questions)).stdout);
    seen(&printed, |name| format!("`{name},"))
}

/// Lends `user` the id of the program, once that has registered its code.
fn while_waiting<T>(program: &Command, user: impl FnOnce(&str) -> T) -> T {
    let mut waiting = Command::new(program.get_program());
    same_environment(&mut waiting, program).args(program.get_args()).arg("wait");
    let mut child = waiting.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (input, mut line) = (child.stdin.take(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    if program.get_args().any(|word| word == "daemon") {
        child.wait().unwrap();
    }
    let result = user(line.split_whitespace().last().unwrap());
    drop(input);
    assert!(child.wait().unwrap().success());
    result
}

/// The functions that every gdb and lldb know when they attach afterwards. lldb is given `lldb_first` to run.
fn on_attach(program: &Command, lldb_first: &str) -> [Vec<&'static str>; 2] {
    while_waiting(program, |pid| {
        [
            unanimous(gdbs().into_iter().map(|gdb| known_to_gdb(gdb, &["-p", pid]))),
            known_to_lldb(&["-p", pid, "-o", lldb_first]),
        ]
    })
}

const BOTH: &[&str] = &[OURS, LLVMS];
const NOTHING: &str = "version";
const SHOW_LLDB: &str = "expression (void)jitsan_show_debugger()";

/// On attaching, lldb takes the first library with a list that it loads, and it loads them on several threads.
#[track_caller]
fn assert_attaching_shows_ours_beside_a_shared_llvm(program: &Command) {
    let [by_gdb, by_lldb] = on_attach(program, SHOW_LLDB);
    assert!(by_gdb == BOTH && by_lldb.contains(&OURS), "{by_gdb:?} {by_lldb:?}");
}

#[test]
fn a_private_list_is_seen_and_hides_nothing() {
    for llvm in [Llvm::Shared, Llvm::Static] {
        let mut program = command(host(llvm), &["debug"]);
        assert!(stdout(&mut program).starts_with("Private, 1 in LLVM's list"));
        assert_eq!(from_launch(&program), [BOTH, BOTH], "{llvm:?}");
    }
    assert_attaching_shows_ours_beside_a_shared_llvm(&command(host(Llvm::Shared), &["debug"]));
}

#[test]
#[ignore = "`scripts/test wide conda` runs it"]
fn beside_a_static_llvm_gdb_15_must_be_shown_our_code_after_attaching() {
    while_waiting(&command(host(Llvm::Static), &["debug"]), |pid| {
        assert_eq!(["gdb", GDB_15, GDB_18].map(|gdb| known_to_gdb(gdb, &["-p", pid])), [BOTH, &[LLVMS], BOTH]);
        assert_eq!(known_to_gdb(GDB_15, &["-p", pid, "-ex", "call (void)jitsan_show_debugger()"]), BOTH);
        assert_eq!(known_to_lldb(&["-p", pid]), [OURS]);
    });
}

#[test]
fn our_code_has_names_in_a_core_file() {
    for (llvm, by_gdb_15) in [(Llvm::Shared, BOTH), (Llvm::Static, &[LLVMS])] {
        let folder = tempfile::tempdir().unwrap();
        let core = format!("{}/core", folder.path().display());
        let dump = ["-batch", "-nx", "-ex", &format!("generate-core-file {core}"), "-p"];
        while_waiting(&command(host(llvm), &["debug"]), |pid| stdout(command(gdbs().pop().unwrap(), &dump).arg(pid)));
        for (gdb, expected) in gdbs().into_iter().zip([BOTH, by_gdb_15, BOTH]) {
            assert_eq!(known_to_gdb(gdb, &[host(llvm), &core]), expected, "{gdb} {llvm:?}");
        }
        // lldb reads one list, and beside a shared LLVM that is LLVM's.
        assert!(llvm == Llvm::Shared || known_to_lldb(&[host(llvm), "--core", &core]) == [OURS]);
    }
}

#[test]
fn the_library_is_never_loaded_from_where_another_user_could_change_it() {
    let (private, open) = (tempfile::tempdir().unwrap(), public_folder());
    for (cache, source) in [(&private, "/jitsan/jitsan-"), (&open, "memfd:jitsan")] {
        let mut program = command(host(Llvm::Shared), &["debug"]);
        program.env("XDG_CACHE_HOME", cache.path()).env("TMPDIR", open.path());
        let maps = while_waiting(&program, |pid| fs::read_to_string(format!("/proc/{pid}/maps")).unwrap());
        assert!(maps.contains(source) && fs::read_dir(&open).unwrap().count() == 0, "{maps}");
        assert_eq!(from_launch(&program), [BOTH, BOTH]);
    }
}

#[test]
fn a_shared_list_is_seen_whole() {
    for llvm in [Llvm::Shared, Llvm::Static] {
        let mut program = command(host(llvm), &["debug", "share"]);
        assert!(stdout(&mut program).starts_with("Shared, 2 in LLVM's list"));
        assert_eq!(from_launch(&program), [BOTH, BOTH], "{llvm:?}");
        assert_eq!(on_attach(&program, NOTHING), [BOTH, BOTH], "{llvm:?}");
        check_with(&[], &program).assert_clean();
    }
}

#[test]
fn a_daemon_can_be_attached_to_after_its_parent_has_gone() {
    let mut daemon = command(host(Llvm::Shared), &["debug", "daemon"]);
    assert_attaching_shows_ours_beside_a_shared_llvm(&daemon);
    // With nowhere to keep the library, it is in a file that only `/proc` leads to.
    assert_attaching_shows_ours_beside_a_shared_llvm(daemon.env("XDG_CACHE_HOME", "/proc").env("TMPDIR", "/proc"));
}

#[test]
fn stripping_hides_only_what_a_static_llvm_registers() {
    let folder = tempfile::tempdir().unwrap();
    for (llvm, expected) in [(Llvm::Shared, BOTH), (Llvm::Static, &[OURS])] {
        let stripped = format!("{}/{llvm:?}", folder.path().display());
        stdout(&mut command("strip", &["-o", &stripped, host(llvm)]));
        let program = command(stripped, &["debug"]);
        assert_eq!(from_launch(&program), [expected, expected], "{llvm:?}");
        match llvm {
            Llvm::Shared => assert_attaching_shows_ours_beside_a_shared_llvm(&program),
            Llvm::Static => assert_eq!(on_attach(&program, NOTHING), [expected, expected]),
        }
    }
}

#[test]
fn a_static_executable_has_the_descriptor_linked_in() {
    let program = command(static_executable(), &[]);
    let segments = stdout(command("readelf", &["--program-headers"]).arg(program.get_program()));
    assert!(segments.contains("LOAD") && !segments.contains("INTERP"), "{segments}");
    let run = check_with(&[], &program);
    run.assert_clean();
    assert_eq!(run.counts(), (1, 1));
    let printed = gdb("break probe\nrun\ninfo symbol 0x70000004", &program);
    assert!(printed.contains("ours_fn + 4"), "{printed}");
}
