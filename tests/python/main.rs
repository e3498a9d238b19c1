//! The wheel, installed outside the checkout, under the Python bindings of MLIR 22 and of MLIR 19.

#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use support::perf::Recording;
use support::*;

/// Has pip install the package, and gives the folder that it is in.
fn install(name: &str, settings: &[(&str, &str)]) -> String {
    let folder = format!("{SCRATCH}/{name}");
    let options = ["install", "--quiet", "--upgrade", "--no-build-isolation", "--target", &folder, "./python"];
    let mut pip = command(python_tool("pip"), &options);
    stdout(pip.env("JITSAN_PROFILE", "dev").envs(settings.iter().copied()).current_dir(ROOT));
    folder
}

static PACKAGE: LazyLock<String> = LazyLock::new(|| install("wheel", &[]));

/// A copy of the package, and of nothing else, in a folder that is outside the checkout.
fn moved(package: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    stdout(command("cp", &["-r", &format!("{package}/.")]).arg(folder.path()));
    folder
}

/// Runs `engines.py` under the bindings of one version of MLIR, with the runtime libraries of that version.
fn engines(version: u32, arguments: &[&str], package: &Path) -> Command {
    let (python, libraries) = match version {
        19 => (format!("{BINDINGS_19}/bin/python"), format!("{BINDINGS_19}/lib")),
        _ => (python_tool("python"), llvm_config(22, &["--libdir"])),
    };
    let mut program = command(python, &["-B", &subject("engines.py")]);
    program.args(arguments).env("PYTHONPATH", package).env("MLIR_LIBRARIES", libraries);
    program.env("MLIR_VERSION", version.to_string()).env("JITDUMPDIR", package).current_dir(package);
    program
}

#[test]
fn it_gives_the_stock_engines_results_and_the_wheels_command_finds_it_clean() {
    let package = moved(&PACKAGE);
    for version in and_condas([22], [19]) {
        let expected = stdout(&mut engines(version, &["stock"], package.path()));
        let jitsan = Command::new(package.path().join("bin/jitsan"));
        let run = check_through(jitsan, &["--deny-warnings"], &engines(version, &["jitsan"], package.path()));
        run.assert_clean();
        assert!(run.stdout == expected && expected.contains("workers [0, 3, 6, 9"), "{}\n{expected}", run.stdout);
    }
}

#[test]
fn it_has_what_the_stock_engine_lacks() {
    let package = moved(&PACKAGE);
    for version in and_condas([22], [19]) {
        let program = engines(version, &["extras"], package.path());
        let mut limited = command("timeout", &[DEADLINE_SECONDS]);
        limited.arg(program.get_program()).args(program.get_args());
        assert_eq!(stdout(same_environment(&mut limited, &program)), "done\n");
    }
}

#[test]
fn gdb_the_unwinder_and_perf_know_its_code() {
    let package = moved(&PACKAGE);
    let program = engines(22, &["hot"], package.path());
    check_with(&["--deny-warnings", "--require=gdb=99,unwind=99,perf=99"], &program).assert_clean();
    assert_in_order(&gdb("break spin\nrun\nbacktrace", &program), &["#0 ", " in spin ()", "ffi_call"]);
    let recording = Recording::of(&program, &[]);
    assert!(recording.inject() && recording.names_in_jit_code().contains_key("spin") && recording.coverage() >= 99.0);
}

#[test]
fn without_mlir_it_has_the_command_and_says_how_to_get_the_engine() {
    let package = moved(&install("wheel-without-mlir", &[("MLIR_SYS_220_PREFIX", "/nonexistent")]));
    let jitsan = Command::new(package.path().join("bin/jitsan"));
    check_through(jitsan, &[], &command(build_c("faults.c", &[]), &["overlap"])).root_cause("code-overlap");
    let mut python =
        command(python_tool("python"), &["-c", "import jitsan; print(1); from jitsan import ExecutionEngine"]);
    let output = output(python.current_dir(&package));
    assert!(output.stdout == b"1\n" && text(&output.stderr).contains("ImportError: jitsan was built without MLIR"));
}

#[test]
fn a_type_checker_knows_it() {
    let package = moved(&PACKAGE);
    let user = "from jitsan import ExecutionEngine\ndef f(engine: ExecutionEngine) -> None:\n    engine.invoke(1)\n";
    let folder = tempfile::tempdir().unwrap();
    let mut mypy = command(python_tool("mypy"), &["--strict", "--cache-dir=/dev/null", "-c", user]);
    let said = text(&output(mypy.env("PYTHONPATH", package.path()).current_dir(&folder)).stdout);
    assert!(said.contains(r#"incompatible type "int"; expected "str""#) && said.contains("Found 1 error"), "{said}");
}
