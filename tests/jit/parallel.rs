//! One module on several threads, and the levels of code generation.

use std::fs;

use jitsan::jit::{Jit, OptLevel, Source};

use crate::support::*;
use crate::{assert_in_order, clang, ir};

fn large(flags: &[&str]) -> String {
    clang("large.cpp", &[&["-c", "-emit-llvm", "-fPIC"], flags].concat())
}

#[test]
fn a_module_that_threads_have_shared_is_one_object_that_works_as_ever() {
    let (folder, module) = (tempfile::tempdir().unwrap(), large(&["-O1", "-Xclang", "-disable-llvm-passes"]));
    let expected = stdout(&mut command(build("c++", "large.cpp", &[]), &[]));
    let mut run = command(JITSAN, &["run", &module, "-O1", "--compile-threads=2", "--dump-object-file"]);
    assert_eq!(stdout(run.args(["--object-filename", "large.o"]).current_dir(&folder)), expected);

    // Each share has a symbol for the source file, and what was `static` still is.
    let symbols = stdout(command("readelf", &["--wide", "--symbols", "large.o"]).current_dir(&folder));
    assert_eq!(symbols.matches(" FILE ").count(), 2);
    assert!(symbols.lines().any(|line| line.ends_with(" _ZL5Calls") && line.contains(" LOCAL ")), "{symbols}");
    assert!(!symbols.contains("jitsan"));
    // The C++ library has the emulation of thread-local storage.
    stdout(command("clang++-22", &["large.o", "-o", "large"]).current_dir(&folder));
    assert_eq!(stdout(&mut command(folder.path().join("large"), &[])), expected);
}

#[test]
fn gdb_finds_the_lines_and_variables_of_each_share() {
    let program = command(JITSAN, &["run", &large(&["-g"]), "--compile-threads=2"]);
    let stop = |number| format!("tbreak step<{number}U>\ncontinue\nprint Own\nprint Calls\nbacktrace 3\n");
    let printed = gdb(&format!("break jump\nrun\ndelete\n{}{}continue", stop(1), stop(449)), &program);
    let parts = ["$1 = 1\n", "$2 = 1\n", "in main () at", "$3 = 449", "$4 = 449", "in main () at", "exited normally"];
    assert_in_order(&printed, &parts);
}

#[test]
fn the_level_of_code_generation_is_independent_of_the_optimisers() {
    let text = fs::read(clang("stepping.c", &["-S", "-emit-llvm", "-Xclang", "-disable-O0-optnone"])).unwrap();
    let object =
        |builder: jitsan::jit::Builder, source: Source| builder.build().unwrap().add(source).unwrap().object().to_vec();
    let (source, at) = (Source::ir("stepping.ll", text), |level| Jit::builder().opt_level(level));

    let mixed = object(at(OptLevel::O0).codegen_level(OptLevel::O2), source.clone());
    assert_eq!(mixed, object(at(OptLevel::O2).passes(""), source.clone()));
    assert_eq!(mixed, object(Jit::builder().codegen_level(OptLevel::O2), source.clone().opt_level(OptLevel::O0)));
    assert_ne!(mixed, object(at(OptLevel::O0), source));
    assert_eq!(jitsan(ROOT, &["run", "--codegen-level=4"]).0, 125);
}

#[test]
fn each_share_reaches_unnamed_variables_and_what_an_inlined_body_uses() {
    let function = |name: &str, variable: u32| {
        let padding = "store i32 0, ptr %room\n".repeat(20_000);
        format!(
            "define i32 @{name}() noinline {{
               %room = alloca i32  {padding}
               %own = load i32, ptr @{variable}  %other = call i32 @elsewhere()  %sum = add i32 %own, %other  ret i32 %sum
             }}"
        )
    };
    let rest = "@0 = global i32 1  @1 = global i32 2  @kept = private global i32 40
        define available_externally i32 @elsewhere() { %n = load volatile i32, ptr @kept  ret i32 %n }";
    let text = [rest, &function("first", 0), &function("second", 1)].join("\n");
    let module = Jit::builder().opt_level(OptLevel::O1).threads(2).build().unwrap().add(ir(&text)).unwrap();
    let call = |name| unsafe { module.function::<unsafe extern "C" fn() -> i32>(name).unwrap().call() };
    assert_eq!(["first", "second"].map(call), [41, 42]);
}
