//! `jitsan run` on MLIR, beside mlir-runner.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::{Program, library};

type Outcome = (Option<i32>, String, String);

fn outcome(command: &mut Command) -> Outcome {
    let output = output(command);
    (output.status.code(), without_addresses(&text(&output.stdout)), text(&output.stderr))
}

fn without_addresses(text: &str) -> String {
    text.split(' ').filter(|word| !word.starts_with("0x")).collect::<Vec<_>>().join(" ")
}

/// What mlir-runner and jitsan each make of a file that they get on standard input.
fn both(file: &Path, flags: &[&str]) -> [Outcome; 2] {
    let folder = file.parent().unwrap();
    [command(format!("mlir-runner-{LLVM}"), &[]), command(JITSAN, &["run"])].map(|mut runner| {
        outcome(runner.args(flags).stdin(File::open(file).unwrap()).env("JITDUMPDIR", folder).current_dir(folder))
    })
}

fn both_on(text: &str, flags: &str) -> [Outcome; 2] {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), text).unwrap();
    both(&folder.path().join("in"), &flags.split_whitespace().collect::<Vec<_>>())
}

#[test]
fn programs_print_what_they_do_under_mlir_runner_and_are_clean() {
    let libraries = ["mlir_runner_utils", "mlir_c_runner_utils", "mlir_async_runtime", "omp"].map(library).join(",");
    let names = fs::read_dir(format!("{ROOT}/tests/subjects/mlir"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let programs: Vec<_> = names.filter(|name| name.ends_with(".mlir")).map(|name| Program::named(&name)).collect();
    assert!(programs.len() >= 15);
    for program in programs {
        let (folder, pipeline) = (tempfile::tempdir().unwrap(), format!("--pass-pipeline={}", program.pipeline()));
        let lowered = folder.path().join("lowered");
        stdout(command(format!("mlir-opt-{LLVM}"), &[&program.path, &pipeline, "-o"]).arg(&lowered));
        let result = format!("-entry-point-result={}", program.comment("RESULT").unwrap());
        let flags = ["-e", "main", "-enable-matrix", &result, &format!("-shared-libs={libraries}")];

        let [expected, _] = ["-O0", "--O3"].map(|level| {
            let [theirs, ours] = both(&lowered, &[&flags[..], &[level]].concat());
            assert_eq!(ours, theirs, "{} at {level}", program.path);
            assert!(ours.0 == Some(0) && ours.1.contains(program.comment("EXPECT").unwrap()), "{ours:?}");
            ours.1
        });
        let mut tiered = command(JITSAN, &["run", "--tier-after=2"]);
        let (status, printed, complaints) = outcome(tiered.arg(&lowered).args(flags));
        assert_eq!((status, &printed, &*complaints), (Some(0), &expected, ""), "{} in tiers", program.path);

        let run = check(JITSAN, &[&["run", &program.path, &pipeline], &flags[..]].concat());
        run.assert_clean();
        assert_eq!((without_addresses(&run.stdout), run.counts()), (expected, (1, 1)), "{}", program.path);
    }
}

const THREE: &str = "llvm.func @main() -> i32 { %0 = llvm.mlir.constant(3 : i32) : i32  llvm.return %0 : i32 }";

#[test]
fn failures_are_mlir_runners() {
    let to_the_letter = [
        (THREE, ""),
        (THREE, "-entry-point-result=void"),
        (THREE, "-entry-point-result=i64"),
        (THREE, "-entry-point-result=f64"),
        (THREE, "-e other"),
        ("", ""),
        ("llvm.func @main()", "-entry-point-result=void"),
        ("llvm.func @main(%a: i32) { llvm.return }", "-entry-point-result=void"),
        ("llvm.func @main() {\n llvm.return %gone : i32 }", ""),
        ("llvm.func @main() -> f32 {\n llvm.return }", ""),
    ];
    for (text, flags) in to_the_letter {
        let [theirs, ours] = both_on(text, flags);
        assert_eq!((ours.0, &ours.1), (Some(1), &theirs.1), "{text} {flags}");
        assert!(theirs.0 == Some(1) && ours.2.lines().all(|line| theirs.2.contains(line)), "{ours:?} {theirs:?}");
    }
    let missing = "llvm.func @g()  llvm.func @main() { llvm.call @g() : () -> ()  llvm.return }";
    for (text, flags, part) in [
        (missing, "-entry-point-result=void", "JIT session error: Symbols not found: [ g ]\n"),
        (THREE, "-entry-point-result=i32 -march=aarch64", "Failed to create a TargetMachine"),
        (THREE, "-entry-point-result=i32 -link-nested-modules", "must contain exactly one nested module"),
        ("llvm.func internal @main() { llvm.return }", "-entry-point-result=void", "main"),
    ] {
        for run in both_on(text, flags) {
            assert!(run.0 == Some(1) && run.2.contains(part), "{run:?}");
        }
    }
}

#[test]
fn what_mlir_runner_forgives_is_forgiven() {
    for (flags, warning) in [
        ("-shared-libs=absent.so", "absent.so"),
        ("-dump-object-file -object-filename=/absent/o", "/absent/o"),
        ("-mattr=+sse2,+warp", "'+warp' is not a"),
    ] {
        for run in both_on(THREE, &format!("-entry-point-result=i32 -march=x86_64 -O3 -O1 {flags}")) {
            assert!(run.0 == Some(0) && run.1 == "3\n" && run.2.contains(warning), "{run:?}");
        }
    }
    for flags in ["--shared-libs= --object-filename= --march= --O3=1", "--host-supports-jit=false -dump-object-file=0"]
    {
        let [theirs, ours] = both_on(THREE, &format!("-entry-point-result=i32 {flags}"));
        assert_eq!([(ours.0, &*ours.1), (theirs.0, &*theirs.1)], [(Some(0), "3\n"); 2]);
    }
    let [theirs, ours] = both_on("", "--host-supports-jit");
    assert_eq!(ours, theirs);
}

#[test]
fn small_modules_are_compiled_as_mlir_runner_does() {
    // Code generation at O0 would not fuse these.
    let fusable = "llvm.func @fuse(%a: f32, %b: f32, %c: f32) -> f32 {
          %0 = llvm.fmul %a, %b {fastmathFlags = #llvm.fastmath<contract>} : f32
          %1 = llvm.fadd %0, %c {fastmathFlags = #llvm.fastmath<contract>} : f32
          llvm.return %1 : f32 }
        llvm.func @main() -> f32 {
          %a = llvm.mlir.constant(0.1 : f32) : f32  %b = llvm.mlir.constant(10.0 : f32) : f32
          %c = llvm.mlir.constant(-1.0 : f32) : f32
          %0 = llvm.call @fuse(%a, %b, %c) : (f32, f32, f32) -> f32  llvm.return %0 : f32 }";
    let [theirs, ours] = both_on(fusable, "-O0");
    assert_eq!(ours, theirs);
    assert_eq!(ours.1, "1.490116e-08\n", "unfused, the result is 0; this test needs a CPU with FMA");

    let body_is_dropped = format!("llvm.func available_externally @elsewhere() {{ llvm.return }}  {THREE}");
    let [theirs, ours] = both_on(&body_is_dropped, "-O2 -entry-point-result=i32");
    assert_eq!((&ours, ours.0), (&theirs, Some(0)));
}

#[test]
fn a_response_file_may_follow_any_word() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("lit.tmp"), THREE).unwrap();
    fs::write(folder.path().join("flags"), "-entry-point-result=i32\r\n").unwrap();
    for words in [&["lit.tmp", "@flags"][..], &["-shared-libs", &library("omp"), "@flags", "lit.tmp"]] {
        let [theirs, ours] = both(&folder.path().join("lit.tmp"), words);
        assert_eq!((&ours, ours.1.as_str()), (&theirs, "3\n"));
    }
}

#[test]
fn a_program_and_its_response_file_may_be_saved_by_any_editor() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ways_to_save("-e main\n-entry-point-result=i32\n");
    for (program, flags) in ways_to_save(&format!("// é\n{THREE}\n")).iter().zip(flags) {
        fs::write(folder.path().join("flags"), flags).unwrap();
        // Without an extension, the first token says that it is MLIR.
        for name in ["three.mlir", "three"] {
            fs::write(folder.path().join(name), program).unwrap();
            let ours = outcome(command(JITSAN, &["run", name, "@flags"]).current_dir(&folder));
            assert_eq!(ours, (Some(0), "3\n".into(), String::new()));
        }
    }
}

#[test]
fn bytecode_is_not_decoded_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!(r#"llvm.mlir.global constant @line("a\0D\0Ab\FF") {THREE}"#);
    fs::write(folder.path().join("in.mlir"), text).unwrap();
    stdout(command(format!("mlir-opt-{LLVM}"), &["in.mlir", "--emit-bytecode", "-o", "bytecode"]).current_dir(&folder));
    let ours = outcome(command(JITSAN, &["run", "bytecode", "-entry-point-result=i32"]).current_dir(&folder));
    assert_eq!(ours, (Some(0), "3\n".into(), String::new()));
}

#[test]
fn a_nested_module_is_linked_on_request() {
    let text = format!(
        "module {{ {} }} llvm.func @kernel() -> i32
         llvm.func @main() -> i32 {{ %0 = llvm.call @kernel() : () -> i32  llvm.return %0 : i32 }}",
        THREE.replace("main", "kernel")
    );
    let [theirs, ours] = both_on(&format!("// nested\n{text}"), "-entry-point-result=i32 -link-nested-modules");
    assert_eq!((&ours, ours.1.as_str()), (&theirs, "3\n"));
    assert_eq!(both_on(&format!("// nested\n{text}"), "-entry-point-result=i32").map(|run| run.0), [Some(1); 2]);
}

#[test]
fn bytecode_runs_and_its_object_is_dumped_for_the_features_asked() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Program::named("result_f32.mlir"));
    let pipeline = format!("--pass-pipeline={}", program.pipeline());
    stdout(
        command(format!("mlir-opt-{LLVM}"), &[&program.path, &pipeline, "--emit-bytecode", "-o", "in"])
            .current_dir(&folder),
    );
    let run = |flags: &[&str], object: &str| {
        let printed = stdout(command(JITSAN, &["run", "in", "-dump-object-file"]).args(flags).current_dir(&folder));
        assert_eq!(printed, "2.500000e+00\n");
        stdout(command("objdump", &["-d", object]).current_dir(&folder))
    };
    assert!(run(&["-mattr=+avx"], "in.o").contains("\tvmovss"));
    let without = run(&["--mattr=-avx", "-object-filename=other.o"], "other.o");
    assert!(without.contains("\tmovss") && without.contains("<_mlir_main>:"), "{without}");
}

#[test]
fn an_unlowered_operation_is_named_with_its_line() {
    let matmul = Program::named("matmul.mlir").path;
    for (passes, culprit) in [
        ("canonicalize", "1:1: `func.func`"),
        ("any(cse)", "1:1: `func.func`"),
        ("convert-func-to-llvm", "2:3: `linalg.matmul`"),
    ] {
        let run = outcome(&mut command(JITSAN, &["run", &matmul, "-g", "--pass-pipeline", passes]));
        assert!(run.0 == Some(1) && run.2.contains(&format!("matmul.mlir:{culprit} has not been lowered")), "{run:?}");
    }
    let run = outcome(&mut command(JITSAN, &["run", &matmul, "--pass-pipeline=no-such-pass"]));
    assert!(run.0 == Some(1) && run.2.contains("'no-such-pass' does not refer to a registered pass"), "{run:?}");
}

#[test]
fn gdb_breaks_on_a_line_of_mlir() {
    let program = Program::named("matmul.mlir");
    let pipeline = format!("--pass-pipeline={}", program.pipeline());
    for (file, folder) in [(&*program.path, ROOT.to_owned()), ("matmul.mlir", format!("{ROOT}/tests/subjects/mlir"))] {
        let mut run = command(JITSAN, &["run", file, "-g", &pipeline, "-entry-point-result=i32"]);
        let printed = gdb("break matmul.mlir:3\nrun\nbacktrace 2\ncontinue", run.current_dir(folder));
        for part in
            ["Breakpoint 1, matmul () at ", "matmul.mlir:3\n3\t  return", " main () at ", "matmul.mlir:14", "\n32\n"]
        {
            assert!(printed.contains(part), "no {part} in {printed}");
        }
    }
}

#[test]
fn it_serves_in_a_lit_run_line() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    let config = "import lit.formats\nconfig.name = 'mlir'\nconfig.suffixes = ['.mlir']\n";
    write("lit.cfg.py", format!("{config}config.test_format = lit.formats.ShTest()\n"));
    let run = format!(
        "mlir-opt-{LLVM} %s -convert-to-llvm | {JITSAN} run -e main -entry-point-result=f32 | FileCheck-{LLVM} %s"
    );
    write("f32.mlir", format!("// RUN: {run}\n// CHECK: 2.5\n{}", Program::named("result_f32.mlir").text));
    assert!(stdout(command(python_tool("lit"), &[]).arg(folder.path())).contains("Passed: 1"));
}

#[test]
fn a_library_may_use_the_async_runtime() {
    let text = "llvm.func @main() -> i32 { %0 = llvm.call @middle() : () -> i32  llvm.return %0 : i32 }  llvm.func @middle() -> i32";
    let runtime = library("mlir_async_runtime");
    let user = build_c("hello.c", &["-shared", "-fPIC", "-Dmain=middle", "-Dputs=mlirAsyncRuntimGetNumWorkerThreads"]);
    let [theirs, ours] = both_on(text, &format!("-entry-point-result=i32 -shared-libs={runtime},{user}"));
    assert_eq!((&ours, ours.0), (&theirs, Some(0)));
}

#[test]
fn without_an_implicit_module_the_outcome_is_mlir_runners() {
    for text in [THREE.to_owned(), format!("module {{ {THREE} }}"), "module {}  module {}".to_owned()] {
        let [theirs, ours] = both_on(&text, "--no-implicit-module -entry-point-result=i32");
        assert_eq!(ours, theirs, "{text}");
    }
}

#[test]
fn extra_modules_in_either_language_are_linked_and_may_be_lazy() {
    let folder = tempfile::tempdir().unwrap();
    let forwarding = |caller: &str, callee: &str| {
        format!(
            "llvm.func @{callee}() -> i32
             llvm.func @{caller}() -> i32 {{ %0 = llvm.call @{callee}() : () -> i32  llvm.return %0 : i32 }}"
        )
    };
    let leaf = "define i32 @leaf() { ret i32 9 }".to_owned();
    for (name, text) in
        [("a.mlir", forwarding("main", "branch")), ("b.mlir", forwarding("branch", "leaf")), ("c.ll", leaf)]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for mode in ["-O2", "--lazy", "--isolate"] {
        let flags = ["run", "a.mlir", "-extra-module=b.mlir", "-extra-module=c.ll", "-entry-point-result=i32", mode];
        let run = check_with(&[], command(JITSAN, &flags).current_dir(&folder));
        run.assert_clean();
        assert!(run.stdout == "9\n" && run.counts().0 == run.counts().1, "{}", run.stderr);
    }
}

#[test]
fn a_crash_names_its_functions_and_ends_as_under_mlir_runner() {
    let text = "llvm.func @raise(i32) -> i32
        llvm.func @main() { %0 = llvm.mlir.constant(11 : i32) : i32  llvm.call @raise(%0) : (i32) -> i32
            llvm.return }";
    let [theirs, ours] = both_on(text, "-entry-point-result=void");
    assert!(ours.0 == theirs.0 && ours.2.contains("SIGSEGV") && ours.2.contains("in main (JIT code)"), "{ours:?}");
}
