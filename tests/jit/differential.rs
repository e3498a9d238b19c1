//! Every program in `tests/subjects/differential` must do in every mode what its native build does.
//!
//! A new program needs only its file, and a new mode only its test. `NAME.2.EXT` is a second module of `NAME.EXT`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::{LLVM, clang};

const ARGUMENTS: [&str; 2] = ["one", "two words"];

/// The exit status, standard output and standard error.
type Outcome = (Option<i32>, String, String);

struct Program {
    name: String,
    modules: Vec<String>,
    libraries: String,
    native: Outcome,
}

fn outcome(program: &mut Command) -> Outcome {
    let mut timed = command("timeout", &[DEADLINE_SECONDS]);
    let output = output(
        same_environment(&mut timed, program).arg(program.get_program()).args(program.get_args()).args(ARGUMENTS),
    );
    (output.status.code(), text(&output.stdout), text(&output.stderr))
}

fn from_clang(name: &str, files: &[String], flags: &[&str]) -> Program {
    let to_ir = |file: &String| clang(file, &[&["-c", "-emit-llvm"], flags].concat());
    let others: Vec<_> = files[1..].iter().map(|file| subject(file)).collect();
    let flags: Vec<_> = others.iter().map(String::as_str).chain(["-O1", "-lm", "-lstdc++", "-lgc"]).collect();
    let native = outcome(&mut Command::new(clang(name, &flags)));
    let libraries = "libm.so.6,libstdc++.so.6,libgc.so.1".to_owned();
    Program { name: name.to_owned(), modules: files.iter().map(to_ir).collect(), libraries, native }
}

fn from_rustc(name: &str) -> Program {
    let rustc = |flags: &[&str]| build("clippy-driver", name, &[&["--edition=2024", "-Dwarnings"], flags].concat());
    let folder = stdout(&mut command("rustc", &["--print", "target-libdir"]));
    let mut files = fs::read_dir(folder.trim()).unwrap().map(|file| file.unwrap().path().display().to_string());
    let libraries = files.find(|file| file.contains("/libstd-") && file.ends_with(".so")).unwrap();
    let modules = vec![rustc(&["--emit=llvm-bc", "-Copt-level=1", "-Ccodegen-units=1", "-Cprefer-dynamic"])];
    Program { name: name.to_owned(), modules, libraries, native: outcome(&mut Command::new(rustc(&[]))) }
}

fn programs(flags: &[&str]) -> Vec<Program> {
    let files = fs::read_dir(format!("{ROOT}/tests/subjects/differential")).unwrap();
    let files: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    let program = |name: &String| match name.split_once('.').unwrap() {
        (stem, ending @ ("c" | "cpp")) => {
            let modules = [name.clone(), format!("{stem}.2.{ending}")];
            Some(from_clang(name, &Vec::from_iter(modules.into_iter().filter(|it| files.contains(it))), flags))
        }
        // Older versions cannot read the IR of today's rustc, and the emulated machine has no rustc.
        (_, "rs") if LLVM >= 22 && cfg!(target_arch = "x86_64") => Some(from_rustc(name)),
        _ => None,
    };
    let programs: Vec<_> = files.iter().filter_map(program).collect();
    assert!(programs.len() >= 28 && programs.iter().all(|it| it.native.0.is_some_and(|status| status < 100)));
    programs
}

/// `mode` is given a program's first module and a new folder, and gives the first arguments of `jitsan run`.
fn assert_as_native(runs: usize, mode: impl Fn(&str, &Path) -> Vec<String>) {
    assert_as_native_from(&["-O1", "-Xclang", "-disable-llvm-passes"], runs, mode);
}

fn assert_as_native_from(clangs_flags: &[&str], runs: usize, mode: impl Fn(&str, &Path) -> Vec<String>) {
    let mut differences = Vec::new();
    for Program { name, modules, libraries, native } in programs(clangs_flags) {
        let folder = tempfile::tempdir().unwrap();
        let arguments = mode(&modules[0], folder.path());
        for level in ["-O0", "-O2"].repeat(runs) {
            let mut run = command(JITSAN, &["run", level, "--dlopen", &libraries]);
            run.args(&arguments).args(modules[1..].iter().flat_map(|module| ["--extra-module", module]));
            let ours = outcome(run.arg("--").current_dir(&folder));
            differences.extend((ours != native).then(|| format!("{name} {level}\n  {ours:?}\n  {native:?} natively")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn with_flags(flags: &[&str]) -> impl Fn(&str, &Path) -> Vec<String> {
    move |module, _| [&[module], flags].concat().into_iter().map(str::to_owned).collect()
}

#[test]
fn eager() {
    assert_as_native(1, with_flags(&[]));
}

#[test]
fn lazy() {
    assert_as_native(1, with_flags(&["--lazy"]));
}

#[test]
fn tiered() {
    assert_as_native(1, with_flags(&["--tiered"]));
}

/// Most of the programs end before anything is hot, so here each function and each loop moves at its second visit.
#[test]
fn tiered_at_once() {
    assert_as_native(1, with_flags(&["--tier-after=2"]));
}

/// At `-O0` this is the lazy mode.
#[test]
fn tiered_from_optimised_bitcode_with_debug_information() {
    assert_as_native_from(&["-O2", "-g"], 1, with_flags(&["--tier-after=3"]));
}

#[test]
fn isolated() {
    assert_as_native(1, with_flags(&["--isolate"]));
}

#[test]
fn cached() {
    assert_as_native(2, with_flags(&["--object-cache-dir=cache"]));
}

/// With a large function on either side of the program, the cut between two threads' shares falls inside it.
#[test]
fn split() {
    let stores = "store i32 0, ptr %room\n".repeat(20_000);
    let padding = |name: &str| format!("define void @{name}() {{ %room = alloca i32  {stores} ret void }}");
    assert_as_native(1, |module, folder| {
        write_files(folder, &[("before.ll", &padding("padding.before")), ("after.ll", &padding("padding.after"))]);
        let files = ["before.ll", module, "after.ll", "-o", "padded.bc"];
        stdout(command(format!("llvm-link-{LLVM}"), &files).current_dir(folder));
        vec!["padded.bc".to_owned(), "--compile-threads=2".to_owned()]
    });
}
