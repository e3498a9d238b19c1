//! What gdb and lldb see under each placement: the table in docs/registry.md.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::host::{Llvm, host, static_executable};
use crate::support::*;

const OURS: &str = "ours_fn";
const LLVMS: &str = "llvm_fn";

fn seen(printed: &str, pattern: impl Fn(&str) -> String) -> Vec<&'static str> {
    [OURS, LLVMS].into_iter().filter(|name| printed.contains(&pattern(name))).collect()
}

/// The functions in which gdb and lldb stop, given breakpoints by name before the program starts.
fn from_launch(program: &Command) -> [Vec<&'static str>; 2] {
    let gdb = gdb("break ours_fn\nbreak llvm_fn\nrun\ninfo breakpoints\ncontinue\ncontinue", program);
    assert!(!gdb.contains("<MULTIPLE>"), "gdb has some code twice:\n{gdb}");
    let lldb = lldb(&["b ours_fn", "b llvm_fn", "run", "continue", "continue"], program);
    [seen(&gdb, |name| format!("in {name} ()")), seen(&lldb, |name| format!("`{name}\n"))]
}

/// The functions that gdb and lldb know when they attach afterwards. lldb is given `lldb_first` to run.
fn on_attach(program: &Command, lldb_first: &str) -> [Vec<&'static str>; 2] {
    let mut waiting = Command::new(program.get_program());
    waiting.args(program.get_args()).arg("wait").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = waiting.spawn().unwrap();
    let (input, mut line) = (child.stdin.take(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    if program.get_args().any(|word| word == "daemon") {
        child.wait().unwrap();
    }
    let pid = line.split_whitespace().last().unwrap();

    let gdb = ["-batch", "-nx", "-p", pid, "-ex", "info address ours_fn", "-ex", "info address llvm_fn"];
    let gdb = text(&output(&mut command("gdb", &gdb)).stdout);
    let lldb = ["--batch", "--no-lldbinit", "-p", pid, "-o", lldb_first, "-o", "b ours_fn", "-o", "b llvm_fn"];
    let lldb = text(&output(&mut command("lldb-22", &lldb)).stdout);
    drop(input);
    assert!(child.wait().unwrap().success());
    [seen(&gdb, |name| format!("Symbol \"{name}\" is")), seen(&lldb, |name| format!("`{name},"))]
}

const BOTH: &[&str] = &[OURS, LLVMS];
const NOTHING: &str = "version";
const SHOW_LLDB: &str = "expression (void)jitsan_show_lldb()";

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
    assert_eq!(on_attach(&command(host(Llvm::Static), &["debug"]), NOTHING), [BOTH, &[OURS]]);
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
    assert_attaching_shows_ours_beside_a_shared_llvm(&command(host(Llvm::Shared), &["debug", "daemon"]));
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
