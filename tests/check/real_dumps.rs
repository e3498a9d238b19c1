//! The jitdumps of other people's JITs get the findings that `perf inject --jit` bears out, with and without a fork.

use std::fs;
use std::process::Command;

use crate::support::perf::Recording;
use crate::support::*;

/// The rules of the root causes that concern dumps, and perf's recording with the dumps put in.
fn examine(program: &mut Command, options: &[&str]) -> (Vec<String>, Recording, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    program.current_dir(&folder).env("JITDUMPDIR", folder.path());
    let run = check_with(&["--require=perf"], program);
    assert!(run.json["perf"]["records"] != 0 && run.status != 67, "{}", run.stderr);
    let recording = Recording::of(program, options);
    assert!(recording.inject());
    let is_about_profiles =
        |rule: &&str| rule.contains("dump") || ["misplaced-code", "undescribed-code"].contains(rule);
    let roots = run.findings().iter().filter(|finding| finding["follows"].is_null());
    let rules = roots.map(|finding| finding["rule"].as_str().unwrap()).filter(is_about_profiles).map(str::to_owned);
    (rules.collect(), recording, folder)
}

/// perf names its JIT code, some of it with `name`, and jitsan has nothing to say.
#[track_caller]
fn assert_sound(mut program: Command, name: &str) {
    let (rules, recording, _folder) = examine(&mut program, &["--freq=500"]);
    let names = recording.names_in_jit_code();
    assert!(rules.is_empty(), "{program:?}: {rules:?}");
    assert!(names.keys().any(|it| it.contains(name)) && recording.coverage() > 97.0, "{names:?}");
}

#[test]
fn node() {
    assert_sound(command("node", &["--perf-prof", &subject("hot.js")]), "fibonacci");
    assert_sound(command("node", &["--perf-prof", &subject("hot.js"), "fork"]), "fibonacci");
}

#[test]
fn php() {
    let php = |arguments| {
        let settings =
            ["enable_cli=1", "jit_buffer_size=16M", "jit=tracing", "jit_debug=32", "file_update_protection=0"];
        let mut php = Command::new("php");
        php.args(settings.map(|setting| format!("-dopcache.{setting}"))).arg(subject("hot.php")).args(arguments);
        php
    };
    assert_sound(php(None), "fibonacci");
    // The child has its loads in its parent's dump, and none of its own.
    assert_eq!(examine(&mut php(Some("fork")), &["--freq=100"]).0, ["dump-lost"]);
}

#[test]
fn erlang() {
    let sorts = "os:cmd(\"true\"), [lists:sort(lists:seq(100000, 1, -1) ++ lists:seq(1, 100000)) || _ <- lists:seq(1, 50)], halt().";
    assert_sound(command("erl", &["+JPperf", "dump", "-noshell", "-eval", sorts]), "lists:");
}

#[test]
fn lli() {
    let program = build("clang-22", "forks_and_loops.c", &["-g", "-O1", "-S", "-emit-llvm"]);
    for linker in ["--jit-kind=mcjit", "--jit-linker=rtdyld"] {
        assert_sound(command("lli-22", &[linker, &program]), "in_parent");
        assert_sound(command("lli-22", &[linker, &program, "fork"]), "in_child");
    }
}

#[test]
fn jitlinks_plugin_does_not_pair_its_lines() {
    let object = build("clang-22", "forks_and_loops.c", &["-g", "-O1", "-fPIC", "-c"]);
    let (rules, recording, _folder) = examine(&mut command("llvm-jitlink-22", &["-perf-support", &object]), &[]);
    assert!(!rules.is_empty() && rules.iter().all(|rule| rule == "bad-dump"), "{rules:?}");
    let samples = recording.script("ip,sym,srcline");
    assert!(samples.contains("in_parent") && !samples.contains("forks_and_loops.c"), "{samples}");
}

#[test]
fn mlir_runner() {
    let lowered = tempfile::NamedTempFile::new().unwrap();
    let passes = ["--convert-scf-to-cf", "--convert-to-llvm", "--reconcile-unrealized-casts", &subject("counts.mlir")];
    fs::write(&lowered, stdout(&mut command("mlir-opt-22", &passes))).unwrap();
    assert_sound(command("mlir-runner-22", &["--entry-point-result=i64", lowered.path().to_str().unwrap()]), "main");
}

#[test]
fn wasmtime() {
    let python =
        |arguments: &[&str]| command(python_tool("python"), &[&[&*subject("wasmtime_hot.py")], arguments].concat());
    assert_sound(python(&[]), "in_parent");
    let (rules, recording, _folder) = examine(&mut python(&["fork"]), &[]);
    assert_eq!(rules, ["dump-lost"]);
    assert!(!recording.names_in_jit_code().contains_key("in_child"));
}

#[test]
#[ignore = "`scripts/test wide conda` runs it"]
fn cpython() {
    let has_callers = |arguments: &[&str], expected: &[&str]| {
        let mut python =
            command(format!("{ROOT}/target/python-3.13/bin/python"), &["-X", "perf_jit", &subject("hot.py")]);
        let (rules, recording, _folder) = examine(python.args(arguments), &["--call-graph=dwarf,32768", "--freq=100"]);
        assert_eq!(rules, expected);
        recording.script("ip,sym").contains("py::in_parent")
    };
    assert_eq!([has_callers(&[], &[]), has_callers(&["fork"], &["dump-lost"])], [true, false]);
}

#[test]
fn postgresql_with_its_forked_backends() {
    let script = "ask -c 'select sum(n * n % 7 + n % 3) from generate_series(1::bigint, 2000000) as n' -c 'select 1'
        ask -c 'select count(*) from generate_series(1, 10)'";
    let folder = public_folder();
    let jitsan = folder.path().join("jitsan");
    stdout(command("cp", &[JITSAN]).arg(&jitsan));
    let server = |name: &str| {
        let place = folder.path().join(name);
        stdout(command("mkdir", &["--mode=777"]).arg(&place));
        let mut server = with_postgresql("-c jit_profiling_support=on", script);
        server.env("JITDUMPDIR", &place).current_dir(place);
        server
    };
    let run = check_through(unprivileged(Command::new(jitsan)), &["--require=perf=100"], &server("checked"));
    run.assert_clean();
    let server = server("recorded");
    let mut as_nobody =
        command("sh", &["-c", r#"[ "$(id -u)" != 0 ] || set -- setpriv --reuid=65534 "$@"; exec "$@""#, "sh"]);
    let recording = Recording::of(
        same_environment(as_nobody.arg(server.get_program()).args(server.get_args()), &server),
        &["--freq=500"],
    );
    assert!(recording.inject());
    let names = recording.names_in_jit_code();
    assert!(names.keys().any(|name| name.starts_with("evalexpr")), "{names:?}");
}
