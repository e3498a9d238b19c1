//! Each row of the table of runtimes, held against the runtime itself.

use std::fs;
use std::process::Command;

use jitsan::detector::runtimes::{RUNTIMES, Runtime, Support};

use crate::support::*;

/// Where a JSON report counts what each column of the table is about.
fn columns(runtime: &Runtime) -> [(Support, &'static str); 4] {
    [
        (runtime.debuggers, "/registered"),
        (runtime.unwinder, "/unwind/registered"),
        (runtime.perf_map, "/perf/lines"),
        (runtime.jitdump, "/perf/records"),
    ]
}

/// Runs `program` plainly, and then with each of the row's switches. It leaves out the switches that have a word of
/// `absent`, and the columns whose counts are in that.
///
/// A switch is the first piece of code in its text. `program` gets its words, unless they set variables.
#[track_caller]
fn assert_row(name: &str, absent: &[&str], program: impl Fn(&[&str]) -> Command) {
    let run = |switch: &str| {
        let (variables, words): (Vec<_>, Vec<_>) = switch
            .split_whitespace()
            .partition(|word| word.starts_with(|letter: char| letter.is_uppercase()) && word.contains('='));
        let (folder, mut program) = (tempfile::tempdir().unwrap(), program(&words));
        program.envs(variables.iter().map(|variable| variable.split_once('=').unwrap()));
        program.current_dir(&folder).env("JITDUMPDIR", folder.path());
        check_with(&["--wait-for-children"], &program)
    };
    let plain = run("");
    assert_eq!(plain.json["runtime"], name, "{}", plain.stderr);
    for (support, count) in columns(Runtime::named(name).unwrap()).into_iter().filter(|it| !absent.contains(&it.1)) {
        let is_seen = |run: &Checked| run.json.pointer(count).unwrap() != 0;
        let Support::Switch(switch) = support else {
            assert_eq!(is_seen(&plain), support == Support::Always, "{count}: {}", plain.stderr);
            continue;
        };
        assert!(is_seen(&plain) || plain.stderr.contains(switch), "{switch}: {}", plain.stderr);
        if !absent.iter().any(|word| switch.contains(word)) {
            let switched = run(switch.split('`').nth(1).unwrap());
            assert!(is_seen(&switched), "{switch}: {}", switched.stderr);
        }
    }
}

/// A program that takes its switches ahead of `arguments`.
fn taking_switches(program: &str, arguments: &[&str]) -> impl Fn(&[&str]) -> Command {
    move |switches| command(program, &[switches, arguments].concat())
}

fn from_conda(path: &str) -> String {
    format!("{ROOT}/target/{path}")
}

#[test]
fn debians_runtimes() {
    assert_row("node", &["gdbjit"], taking_switches("node", &["-e", "1"]));
    assert_row("Mono", &[], taking_switches("mono", &["/usr/lib/mono/4.5/gacutil.exe", "-l", "absent"]));
    assert_row("Erlang", &[], taking_switches("erl", &["-noshell", "-eval", "halt()."]));
    assert_row("Java", &["agentpath"], taking_switches("java", &["-version"]));
    // QEMU 7 has no options for perf. Debian's build of 10 has no symbols, so its dump is found only once it is sampled.
    let absent = by_debian(&["perfmap", "jitdump"][..], &["/registered"]);
    assert_row("QEMU", absent, taking_switches("qemu-x86_64", &["/bin/bash", "-c", "for i in {1..30000}; do :; done"]));
    assert_row("LuaJIT", &["build flag"], taking_switches("luajit", &["-e", "for i = 1, 1e6 do end"]));
    let settings = ["enable_cli=1", "jit_buffer_size=16M", "jit=function"].map(|it| format!("-dopcache.{it}"));
    assert_row("PHP", &[], taking_switches("php", &[&settings[0], &settings[1], &settings[2], &subject("loop.php")]));
}

#[test]
fn runtimes_in_python() {
    let python = python_tool("python");
    assert_row("numba", &[], taking_switches(&python, &["-c", "import numba; numba.njit(lambda: 1)()"]));
    assert_row("wasmtime", &[], |switch| {
        let setting = match switch {
            [] => String::new(),
            ["-D", "debug-info"] => "config.debug_info = True".to_owned(),
            _ => format!("config.profiler = '{}'", switch.concat()),
        };
        let script = format!(
            "import wasmtime\nconfig = wasmtime.Config()\n{setting}\n\
             wasmtime.Module(wasmtime.Engine(config), '(module (func (export \"f\")))')"
        );
        command(&python, &["-c", &script])
    });
}

#[test]
fn llvm_and_mlir() {
    // Each of these two programs makes the calls in its row by itself.
    let module = build("clang-19", "hello.c", &["-S", "-emit-llvm"]);
    assert_row("LLVM", &[], |_| command("lli-22", &["--jit-linker=rtdyld", &module]));
    let lowered = tempfile::NamedTempFile::new().unwrap();
    fs::write(&lowered, "llvm.func @main() { llvm.return }").unwrap();
    assert_row("MLIR", &[], |_| {
        command("mlir-runner-22", &["--entry-point-result=void", lowered.path().to_str().unwrap()])
    });
}

#[test]
fn postgresql() {
    let folder = public_folder();
    let jitsan = folder.path().join("jitsan");
    stdout(command("cp", &[JITSAN]).arg(&jitsan));
    let run = |name: &str, settings: &str| {
        let place = folder.path().join(name);
        stdout(command("mkdir", &["--mode=777"]).arg(&place));
        let mut server = with_postgresql(settings, "ask -c 'select sum(n + 1) from generate_series(1, 10) as n'");
        server.env("JITDUMPDIR", &place).current_dir(place);
        check_through(unprivileged(Command::new(&jitsan)), &["--wait-for-children"], &server)
    };
    let row = Runtime::named("PostgreSQL").unwrap();
    let off = run("off", "-c jit_debugging_support=off");
    assert!([row.for_debuggers(), row.for_perf()].iter().all(|advice| off.stderr.contains(advice)), "{}", off.stderr);
    assert!(off.unwind_counts().0 > 0, "{}", off.stderr);

    let [Support::Switch(debuggers), Support::Switch(perf)] = [row.debuggers, row.jitdump] else { panic!("{row:?}") };
    let on = run("on", &[debuggers, perf].map(|switch| format!("-c {}", switch.replace([' ', '`'], ""))).join(" "));
    assert!(on.counts().0 > 0 && on.json["perf"]["records"] != 0, "{}", on.stderr);
}

#[test]
#[ignore = "`scripts/test wide conda` runs it"]
fn conda_forges_runtimes() {
    assert_row("Julia", &[], taking_switches(&from_conda("julia-1.12.5/bin/julia"), &["-e", "f(x) = x + 1; f(2)"]));
    assert_row("cling", &[], taking_switches(&from_conda("cling-1.2/bin/cling"), &["--nologo", "int x = 1; x + 1"]));
    assert_row("node", &[], taking_switches(&from_conda("nodejs-26.10.0/bin/node"), &["-e", "1"]));
    assert_row("Ruby", &[], taking_switches(&from_conda("ruby-4.0.6/bin/ruby"), &[&subject("hot.rb")]));
    assert_row("CPython", &[], taking_switches(&from_conda("python-3.13/bin/python"), &["-c", "pass"]));
    assert_row(".NET", &[], taking_switches(&from_conda("dotnet-sdk-10.0.401/lib/dotnet/dotnet"), &["--version"]));
    let product = [subject("onednn_product.py"), from_conda("onednn-3.13.4/lib/libdnnl.so")];
    assert_row("oneDNN", &[], taking_switches(&python_tool("python"), &[&product[0], &product[1]]));

    let doctor = output(&mut command(JITSAN, &["doctor", &from_conda("julia-1.12.5/bin/julia")]));
    let said = text(&doctor.stdout);
    assert!(doctor.status.success() && said.contains("ENABLE_GDBLISTENER") && !said.contains("will not"), "{said}");
}

#[test]
fn doctor_knows_that_nodes_jit_is_its_own() {
    let said = text(&output(&mut command(JITSAN, &["doctor", "node"])).stdout);
    assert!(
        said.contains("this is node") && said.contains("--gdbjit-full") && !said.contains("opens libraries"),
        "{said}"
    );
}

#[test]
fn the_manual_has_the_same_table() {
    let cell = |support| match support {
        Support::Always => "always",
        Support::Switch(switch) => switch,
        Support::Never => "never",
    };
    let row = |runtime: &Runtime| {
        let (files, cells) = (runtime.files.join("`, `"), columns(runtime).map(|(support, _)| cell(support)));
        format!("| {} | `{files}` | {} | {} |\n", runtime.name, cells.join(" | "), runtime.limits)
    };
    let rows: String = RUNTIMES.iter().map(row).collect();
    let page = fs::read_to_string(format!("{ROOT}/docs/runtimes.md")).unwrap();
    assert!(page.contains(&format!("---|\n{rows}\n")), "docs/runtimes.md must have these rows:\n{rows}");
}
