//! `jitsan gdb`, held to what plain gdb prints.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::{assert_in_order, clang, example};

/// What `gdb` prints through `jitsan gdb`, which finds it in PATH.
fn on_demand(gdb: &str, script: &str, program: &Command) -> String {
    let mut jitsan = command(JITSAN, &["gdb", "-batch", "-nx", "-ex", "set width 0"]);
    let folder = Path::new(gdb).parent().unwrap().display();
    jitsan.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    jitsan.args(script.lines().flat_map(|line| ["-ex", line]));
    let output = output(jitsan.arg("--").arg(program.get_program()).args(program.get_args()));
    let printed = text(&output.stdout) + &text(&output.stderr);
    assert!(!printed.contains("Python") && !printed.contains("internal"), "{printed}");
    printed
}

/// Stops, frames, source lines and values, without the addresses.
fn gist(printed: &str) -> Vec<String> {
    let tells = |line: &&str| line.starts_with(['#', '$']) || line.contains(") at ") || line.contains(['\t']);
    let plain = |line: &str| Vec::from_iter(line.split([' ', '=']).filter(|word| !word.starts_with("0x"))).join(" ");
    printed.lines().filter(tells).map(plain).collect()
}

#[track_caller]
fn assert_as_plain_gdb(script: &str, program: &Command, parts: &[&str]) {
    for gdb in gdbs() {
        let printed = on_demand(gdb, script, program);
        assert_in_order(&printed, parts);
        assert_eq!(gist(&printed), gist(&gdb_at(gdb, script, program)), "{gdb}");
    }
}

fn three_objects() -> Command {
    let [first, second, third] = [1, 2, 3].map(|part| clang("two_parts.c", &["-g", "-c", &format!("-DPART={part}")]));
    command(JITSAN, &["run", &first, "--extra-object", &second, "--extra-object", &third])
}

#[test]
fn a_crash_is_named_at_once_and_so_are_its_callers_in_each_run() {
    let parts = ["SIGILL", "by_pointer (argument=2) at", "#1 ", "in main (argc=2", "$1 = 21", "SIGILL", "#0 "];
    assert_as_plain_gdb("run\nbacktrace 2\nup\nprint total\nrun\nbacktrace 2", three_objects().arg("crash"), &parts);
}

#[test]
fn a_step_enters_code_that_gdb_has_not_read() {
    // A breakpoint by file would have all three objects read.
    let script = "break by_name\nrun\nfinish\nnext\nstep\nbacktrace 2";
    assert_as_plain_gdb(script, &three_objects(), &["$1 = 21", "by_pointer (argument=1) at", "in main (argc=1"]);
    // On AArch64 the call by name goes through a PLT stub, which plain gdb steps over too.
    let script = format!("break main if $pc > {}\nrun\nstep\nbacktrace 2", by_cpu("0x700000000000", "0xf00000000000"));
    let stop = by_cpu("by_name (argument=1) at", "pointer(argc)");
    assert_as_plain_gdb(&script, &three_objects(), &[stop, "main (argc=1"]);
}

#[test]
fn breakpoints_are_found_in_code_that_is_loaded_already_and_in_code_to_come() {
    let script = "break by_name\nrun\nbreak by_pointer\ncontinue\nbreak two_parts.c:12\ncontinue\nprint total";
    assert_as_plain_gdb(script, &three_objects(), &["1, by_name (", "2, by_pointer (", "3, main (", "$1 = 322"]);
}

#[test]
fn cpp_functions_are_found_by_the_names_that_gdb_gives_them() {
    let names = ["_ZN12_GLOBAL__N_15firstEv", "_Z6secondB5cxx11v", "_ZN5ThirdclEv"];
    let functions = names.map(|name| format!("define void @{name}() {{ ret void }}\n")).concat();
    let calls = names.map(|name| format!("call void @{name}()\n")).concat();
    let folder = tempfile::tempdir().unwrap();
    write_files(&folder, &[("names.ll", &format!("{functions} define i32 @main() {{ {calls} ret i32 0 }}"))]);
    let program = command(JITSAN, &["run", "--lazy", &folder.path().join("names.ll").display().to_string()]);
    for name in ["(anonymous namespace)::first", "second[abi:cxx11]", "Third::operator()"] {
        let printed = on_demand("gdb", &format!("set language c++\nbreak {name}\nrun"), &program);
        assert_in_order(&printed, &["Breakpoint 1, ", name]);
    }
}

#[test]
fn code_at_a_reused_address_has_its_own_name_and_breakpoints() {
    let folder = tempfile::tempdir().unwrap();
    let mut program = Command::new(example("reload"));
    for name in ["gen_a", "gen_b", "gen_a", "gen_c"] {
        let (file, trap) = (folder.path().join(name), if name == "gen_c" { "call void @llvm.trap()" } else { "" });
        fs::write(&file, format!("declare void @llvm.trap()  define void @{name}() {{ {trap}  ret void }}")).unwrap();
        program.arg(file).arg(name);
    }
    let parts = ["in gen_a ()", "in gen_a ()", "SIGILL", "in gen_c ()"];
    assert_as_plain_gdb("break gen_a\nrun\ncontinue\ncontinue\nbacktrace 1", &program, &parts);
}

#[test]
fn the_code_of_an_earlier_program_goes_at_an_exec() {
    let (folder, next) = (tempfile::tempdir().unwrap(), three_objects());
    let before = "declare i32 @execv(ptr, ptr)
        define i32 @main(i32 %count, ptr %words) {
          %rest = getelementptr ptr, ptr %words, i32 1  %path = load ptr, ptr %rest
          %failed = call i32 @execv(ptr %path, ptr %rest)  ret i32 %failed
        }";
    write_files(&folder, &[("before.ll", before)]);
    let mut program = command(JITSAN, &["run", &folder.path().join("before.ll").display().to_string(), "--", JITSAN]);
    let script = "break execv\nrun\nup\ncontinue\nbacktrace 2
                  python print(sum('/entry-' in it.filename for it in gdb.objfiles()), 'files')";
    program.args(next.get_args()).arg("crash");
    for gdb in gdbs() {
        let printed = on_demand(gdb, script, &program);
        assert_in_order(&printed, &["in main ()", "SIGILL", "#0  by_pointer (", "in main (argc=", "\n2 files"]);
    }
}

#[test]
fn gdb_reads_only_what_it_needs_also_when_the_extension_is_sourced_by_hand() {
    let function = |number| format!("define void @part_{number}() {{ ret void }}\n");
    let calls: String = (0..300).map(|number| format!("call void @part_{number}()\n")).collect();
    let main = format!("declare void @llvm.trap()  define i32 @main() {{ {calls} call void @llvm.trap() ret i32 0 }}");
    let folder = tempfile::tempdir().unwrap();
    let extension = stdout(&mut command(JITSAN, &["gdb", "--print-extension"]));
    write_files(
        &folder,
        &[("many.ll", &((0..300).map(function).collect::<String>() + &main)), ("ours.py", &extension)],
    );
    let mut program = command(JITSAN, &["run", "--lazy", "many.ll"]);

    let script = "source ours.py\nsource ours.py\nrun\njitsan-load part_17\ninfo address part_17\ninfo address part_18";
    let printed = gdb(script, program.current_dir(&folder));
    assert_in_order(
        &printed,
        &["in main ()", "Read 1 more of the 303 entries", "\"part_17\" is at", "No symbol \"part_18\""],
    );
}

#[test]
fn a_missing_program_or_gdb_is_an_error() {
    let (status, printed) = jitsan(ROOT, &["gdb", "-batch", "./program"]);
    assert!(status == 125 && printed.contains("name the program after --"), "{printed}");
    let without = output(command(JITSAN, &["gdb", "--", "true"]).env("PATH", "/nonexistent"));
    assert!(without.status.code() == Some(127) && text(&without.stderr).contains("cannot run gdb"));
}
