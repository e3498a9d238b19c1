//! Other people's JITs run as they do alone, with no error, and with the counts that gdb sees.

use std::fs;
use std::process::Command;

use crate::support::*;

/// The calls of the hook, and those of libgcc's two functions, as registrations and withdrawals.
fn counts_under_gdb(program: &Command) -> [(u64, u64); 2] {
    let script = "dprintf __register_frame,\"\\nframes=1\\n\"
        dprintf __deregister_frame,\"\\nframes=2\\n\"
        break __jit_debug_register_code
        commands
        silent
        printf \"\\naction=%d\\n\", ((int *)&__jit_debug_descriptor)[1]
        continue
        end
        run";
    let printed = gdb(script, program);
    assert!(printed.contains("exited normally"), "{printed}");
    let count = |wanted: String| printed.lines().filter(|line| *line == wanted).count() as u64;
    ["action", "frames"].map(|kind| (count(format!("{kind}=1")), count(format!("{kind}=2"))))
}

#[track_caller]
fn compare(program: &mut Command) -> Checked {
    let run = check_with(&[], program);
    assert_eq!(run.status, 0, "{}", run.stderr);
    assert_eq!(run.stdout, stdout(program));
    assert!(!run.stdout.is_empty());
    assert_eq!([run.counts(), run.unwind_counts()], counts_under_gdb(program));
    run
}

fn lli(flags: &[&str]) -> Checked {
    compare(command(format!("lli-{}", llvms()[0]), flags).arg(build("clang-19", "hello.c", &["-S", "-emit-llvm"])))
}

fn python(script: &str) -> Command {
    command(python_tool("python"), &[&subject(script)])
}

#[test]
fn lli_on_jitlink_leaves_stale_entries_at_exit() {
    let run = lli(&[]);
    assert_eq!(run.labels(), ["warning[stale-entry]"]);
    assert_eq!((run.counts(), &run.findings()[0]["count"]), ((3, 0), &3.into()));
}

#[test]
fn lli_on_runtimedyld() {
    // The lli of LLVM 20 and 21 takes JITLink whatever it is told.
    let on_orc = Some(("--jit-linker=rtdyld", 3)).filter(|_| !(20..22).contains(&llvms()[0]));
    for (flag, count) in on_orc.into_iter().chain([("--jit-kind=mcjit", 1)]) {
        let run = lli(&[flag]);
        run.assert_clean();
        assert_eq!(run.counts(), (count, count));
    }
}

#[test]
fn stock_mcjit_interleaves_the_code_of_its_tables() {
    let run = check(&python_tool("python"), &[&subject("llvmlite_hot_and_cold.py")]);
    assert!(run.root_cause("frames-overlap")["fix"].as_str().unwrap().contains("ReserveAlloc"), "{}", run.stderr);
}

#[test]
fn mlir_runner() {
    let folder = tempfile::tempdir().unwrap();
    let lowered = folder.path().join("lowered.mlir");
    let passes =
        ["--convert-linalg-to-loops", "--convert-scf-to-cf", "--convert-to-llvm", "--reconcile-unrealized-casts"];
    fs::write(&lowered, stdout(command("mlir-opt-22", &passes).arg(subject("matmul.mlir")))).unwrap();
    let mut runner = command("mlir-runner-22", &["--entry-point-result=i32"]);
    let run = compare(runner.arg(lowered).env("JITDUMPDIR", folder.path()));
    run.assert_clean();
    assert_eq!((run.stdout.as_str(), run.counts()), ("32\n", (3, 3)));
}

#[test]
fn numba() {
    let run = compare(&mut python("numba_ten.py"));
    run.assert_clean();
    assert_eq!(run.counts(), (12, 12));
}

#[test]
fn wasmtimes_symbols_are_offsets_where_gdb_takes_addresses() {
    let run = compare(&mut python("wasmtime_twenty.py"));
    assert!(run.labels() == WASMTIMES_FAULTS && run.counts() == (20, 20), "{}", run.stderr);
    let printed = gdb("break __jit_debug_register_code\nrun\nup\nmaint print msymbols", &python("wasmtime_twenty.py"));
    assert!(printed.lines().any(|line| line.contains(" 0x0 wasm[0]::function[0]")));
}

fn php(debug_flags: u32, script: &str) -> Command {
    let settings = ["enable_cli=1", "jit_buffer_size=16M", "jit=function", &format!("jit_debug={debug_flags}")];
    let mut php = Command::new("php");
    php.args(settings.map(|setting| format!("-dopcache.{setting}"))).arg(subject(script));
    php
}

#[test]
fn phps_images_have_a_section_at_zero_or_else_no_rules_for_a_push() {
    let run = compare(&mut php(256, "loop.php"));
    let (label, count) = by_debian(("warning[bad-image]", run.counts().0), ("warning[wrong-frames]", 7));
    assert!(run.labels() == [label] && run.findings()[0]["count"] == count, "{}", run.stderr);
    let (commands, shown) = by_debian(
        (
            "break __jit_debug_register_code\nrun\ncontinue\nmaint info sections -all-objects ALLOC",
            [" 0x00000000->", ".eh_frame"],
        ),
        ("break zend_execute\nrun\ndisassemble 'JIT$$new_array'", ["<+0>:", "push"]),
    );
    let printed = gdb(commands, &php(256, "loop.php"));
    assert!(printed.lines().any(|line| shown.iter().all(|part| line.contains(part))), "{printed}");
}

/// jitsan's share of the samples that perf names, which must be near that of perf itself.
#[track_caller]
fn assert_coverage_is_perfs(program: &Command, tolerance: f64) -> Checked {
    let (run, recording) = (check_with(&["--wait-for-children"], program), perf::Recording::of(program, &[]));
    let shares = [run.coverage("perf"), recording.coverage()];
    println!("{program:?}: {shares:?}");
    perf::remove_maps(&[run.stdout.as_str(), &recording.stdout].concat());
    assert!((shares[0] - shares[1]).abs() <= tolerance, "{shares:?}\n{}", run.stderr);
    run
}

#[test]
fn runtimes_that_write_maps_have_the_coverage_that_perf_finds() {
    let folder = tempfile::tempdir().unwrap();
    let sorts = "lists:foreach(fun(_) -> lists:sort(lists:seq(100000, 1, -1) ++ lists:seq(1, 100000)) end, lists:seq(1, 200)), halt().";
    let erlang = command("erl", &["+JPperf", "map", "-noshell", "-eval", sorts]);
    for mut program in [command("node", &["--perf-basic-prof", &subject("hot.js")]), php(16, "hot.php"), erlang] {
        let run = assert_coverage_is_perfs(program.current_dir(&folder), 3.0);
        assert!(
            !run.has("undescribed-code") && !run.has("misplaced-code") && !run.has("bad-perf-map"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn bytecode_aliases_snapshots_and_inherited_descriptors_are_no_faults_of_a_map() {
    let folder = tempfile::tempdir().unwrap();
    stdout(command("javac", &["-d", ".", &subject("Snapshots.java")]).current_dir(&folder));
    let only_bytecode = ["--no-sparkplug", "--no-opt", "--regexp-interpret-all", &subject("bytecode.js")];
    for mut program in [
        command("node", &[&["--perf-basic-prof", "--expose-gc"][..], &only_bytecode].concat()),
        command("node", &["--perf-basic-prof", &subject("hot.js"), "fork"]),
        command("mono", &["--jitmap", "/usr/lib/mono/4.5/gacutil.exe", "-l", "absent"]),
        command("java", &["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "Snapshots"]),
    ] {
        let run = check_with(&["--require=perf"], program.current_dir(&folder));
        let is_about_maps = |id: &str| id.contains("perf") || id.contains("map");
        assert!(run.status == 0 && !run.labels().iter().any(|label| is_about_maps(label)), "{}", run.stderr);
        assert!(!run.unchecked_ids().into_iter().any(is_about_maps), "{}", run.stderr);
    }
}

#[test]
fn an_overlap_names_its_runtimes_way_out() {
    let script =
        "for (let k = 0; k < 60; k++, gc()) new Function(`for (let i = 0; i < 3e6; i++) globalThis.s = i * ${k}`)()";
    let folder = tempfile::tempdir().unwrap();
    let run =
        check_with(&[], command("node", &["--perf-basic-prof", "--expose-gc", "-e", script]).current_dir(&folder));
    assert!(run.finding("perf-overlap")["fix"].as_str().unwrap().contains("--perf-prof"), "{}", run.stderr);
}

#[test]
fn javas_map_lacks_the_code_that_has_been_unloaded() {
    let folder = tempfile::tempdir().unwrap();
    stdout(command("javac", &["-d", ".", &subject("Unloading.java")]).current_dir(&folder));
    let mut java = command("java", &["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "Unloading"]);
    // Each half runs for a second of the clock, and a busy machine gives them unequal shares of that.
    let run = assert_coverage_is_perfs(java.current_dir(&folder), 30.0);
    assert_eq!(run.labels(), ["warning[undescribed-code]"], "{}", run.stderr);
}

#[test]
fn erlang_reuses_the_addresses_of_purged_code_under_listed_entries() {
    let load = |times: u32| {
        let script = format!(
            "{{ok, _, Code}} = compile:forms([{{attribute, 1, module, reloaded}}]),
             Load = fun(_) -> code:purge(reloaded), {{module, _}} = code:load_binary(reloaded, \"\", Code) end,
             lists:foreach(Load, lists:seq(1, {times})),
             halt()."
        );
        check_with(&["--wait-for-children"], &command("erl", &["-noshell", "-eval", &script]))
    };
    // OTP 25 also leaves a new entry's `prev_entry` unset, which is a `list-corrupt` if the heap holds no zero there.
    let (often, once) = (load(20), load(1));
    // OTP 27 withdraws purged code.
    let overlap = often.has("code-overlap").then(|| &often.finding("code-overlap")["events"][0]["functions"][0]);
    assert_eq!(overlap.and_then(|name| name.as_str()), by_debian(Some("reloaded"), None), "{}", often.stderr);
    assert!(once.counts().0 > 100 && !once.has("code-overlap") && once.unchecked().is_empty(), "{}", once.stderr);
}

#[test]
fn monos_code_is_found_in_its_dwarf() {
    // Mono writes a listing of its own into the current folder.
    let folder = tempfile::tempdir().unwrap();
    let mut mono = command("mono", &["/usr/lib/mono/4.5/gacutil.exe", "-l", "absent"]);
    let run = check_with(&["--trace", "trace"], mono.env("MONO_XDEBUG", "gdb").current_dir(&folder));
    // Mono's rules put its epilogue's restores just after its prologue.
    assert!(
        run.labels().iter().all(|label| label == "warning[wrong-frames]")
            && run.stderr.contains(" is unchanged, but it is saved at"),
        "{}",
        run.stderr
    );
    let records = fs::read_to_string(folder.path().join("trace")).unwrap();
    let records = records.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let images = records.map(|record| record["event"]["what"]["hook"]["notice"]["register"]["image"].clone());
    let with_code = images.filter(|image| image["code"][0].is_object() && image["function_count"] != 0);
    assert_eq!(with_code.count() as u64, run.counts().0);
}

#[test]
fn a_jit_that_registers_nothing_is_not_called_clean() {
    let run = check("node", &[&subject("hot.js")]);
    assert!(
        run.stderr.contains("JIT code ran, and no tool can name it") && run.findings().is_empty(),
        "{}",
        run.stderr
    );
    assert_eq!(["gdb", "unwind", "perf"].map(|consumer| run.coverage(consumer)), [0.0; 3]);
}

#[test]
fn symengine_halide_and_luajit_are_seen_by_their_unwind_tables_alone() {
    let luajit = command("luajit", &["-e", "local s = 0 for i = 1, 1e6 do s = s + i end print(s)"]);
    for mut program in [python("symengine_lambdify.py"), python("halide_ramp.py"), luajit] {
        let run = compare(&mut program);
        assert!(run.counts() == (0, 0) && run.unwind_counts().0 > 0 && run.findings().is_empty(), "{}", run.stderr);
        assert!(run.stderr.contains("debuggers: nothing was registered") && !run.stderr.contains("no JIT was seen"));
    }
}
