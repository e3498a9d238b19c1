//! The libraries for C and C++, as `capi/install` installs them.

#[path = "../support/mod.rs"]
mod support;

mod describing;

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::LazyLock;

use support::*;

fn install(name: &str, profile: &str, options: &[&str]) -> String {
    let prefix = format!("{SCRATCH}/{name}");
    let mut install = command(format!("{ROOT}/capi/install"), options);
    stdout(install.arg(&prefix).env("PROFILE", profile));
    prefix
}

/// With MLIR, and without. The second is a release build, in which link-time optimisation might drop a hook or an
/// export.
static PREFIXES: LazyLock<[String; 2]> =
    LazyLock::new(|| [install("with-mlir", "dev", &[]), install("without-mlir", "release", &["--without-mlir"])]);

/// Cargo puts its own folder, with whichever libjitsan.so was built last, on the library path. This outranks that.
const RPATH_FIRST: &str = "-Wl,--disable-new-dtags";

fn flags(prefix: &str, options: &[&str]) -> String {
    let mut query = command("pkg-config", &["--cflags", "--libs", "jitsan"]);
    let flags = stdout(query.args(options).env("PKG_CONFIG_PATH", format!("{prefix}/lib/pkgconfig")));
    // Subjects are rebuilt when their flags change, and so when the headers do.
    let mut hasher = DefaultHasher::new();
    let headers = ["execution_engine", "listener", "memory_manager", "plugin"].map(|name| format!("jitsan/{name}.hpp"));
    for header in headers.iter().map(String::as_str).chain(["jitsan.h", "jitsan.hpp", "jitsan/orc.h"]) {
        fs::read(format!("{prefix}/include/{header}")).unwrap().hash(&mut hasher);
    }
    format!("{flags} -Wl,-rpath,{prefix}/lib {RPATH_FIRST} -DHEADERS={}", hasher.finish())
}

/// A subject with the swap made.
fn swapped(name: &str, llvm: u32) -> String {
    let flags = flags(&PREFIXES[usize::from(llvm != 22)], &[]) + " -DON_JITSAN";
    build_on_llvm_with(name, llvm, &flags.split_whitespace().collect::<Vec<_>>())
}

/// The name that gdb gives to each JIT function as it calls `probe`.
fn frames(program: &Command) -> Vec<String> {
    let printed = gdb("break probe\ncommands\nsilent\nframe 1\ncontinue\nend\nrun", program);
    assert!(printed.contains("exited normally"), "{printed}");
    let name = |line: &str| Some(line.strip_prefix("#1 ")?.split(" in ").nth(1)?.split(' ').next()?.to_owned());
    printed.lines().filter_map(name).collect()
}

fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{stem}_{number}")).collect()
}

const WARNING: &str = "notifyFreeingObject is missing or late";

#[test]
fn the_swap_cures_every_faulty_program() {
    let cases = [
        ("missing_free", &["40"][..], numbered("test", 40), 1),
        ("missing_free", &["40", "vary"], numbered("test", 40), 1),
        ("missing_free", &["40", "fixed"], numbered("test", 40), 0),
        ("late_free", &[], vec!["code_b".to_owned()], 1),
        ("jitlink_stale", &["vary"], numbered("gen", 10), 0),
        ("jitlink_stale", &["destroy"], numbered("gen", 10), 0),
        ("two_locks", &["50"], vec!["f".to_owned(); 100], 0),
        ("unlocked_notify", &["100"], numbered("fn", 200), 0),
    ];
    for (name, arguments, expected, warnings) in cases {
        let program = command(swapped(name, 22), arguments);
        let run = check_with(&[], &program);
        run.assert_clean();
        assert_eq!(run.stderr.matches(WARNING).count(), warnings, "{name}: {}", run.stderr);
        assert_eq!(frames(&program), expected, "{name} {arguments:?}");
    }
    check(&swapped("unlocked_notify", 22), &["--pool"]).assert_clean();
}

#[test]
fn a_tracker_may_be_removed_while_its_code_is_being_emitted() {
    let program = swapped("remove_during_emit", 22);
    // The listener alone is never told, so it keeps a dead entry until other code is loaded there. Nor can it do
    // anything for the unwind tables.
    let unwrapped = check(&program, &[]);
    unwrapped.root_cause("stale-frames");
    assert!(unwrapped.labels().iter().all(|label| label.contains("frames")), "{}", unwrapped.stderr);
    assert_ne!(unwrapped.stdout, "0 left\n");
    for arguments in [
        &["wrapped", "unwind"][..],
        &["wrapped", "unwind", "stock"],
        &["wrapped", "fixed"],
        &["jitlink", "unwind", "50"],
    ] {
        let run = check(&program, arguments);
        run.assert_clean();
        assert!(
            run.stdout == "0 left\n" && !run.stderr.contains(WARNING),
            "{arguments:?}: {}{}",
            run.stdout,
            run.stderr
        );
    }
}

#[test]
fn an_orc_stack_on_the_c_api_is_cured_on_both_linkers() {
    let flags = flags(&PREFIXES[0], &[]) + " -ljitsan_orc";
    let program = build_on_llvm_with("orc_c_api", 22, &Vec::from_iter(flags.split_whitespace()));
    for (linker, stock_fault) in [("jitlink", "stale-entry"), ("rtdyld", "key-freed")] {
        assert!(check(&program, &[linker, "stock"]).has(stock_fault), "{linker}");
        let run = check_with(&["--deny-warnings"], &command(&program, &[linker]));
        run.assert_clean();
        assert_eq!(run.counts(), (5, 5), "{linker}");
    }
    assert_eq!(frames(&command(&program, &["jitlink"])), numbered("query", 5));
}

#[test]
fn the_header_serves_llvm_19_too() {
    let program = command(swapped("two_locks", 19), &["10"]);
    check_with(&[], &program).assert_clean();
    assert_eq!(frames(&program), ["f"; 20]);
}

#[test]
fn the_plugin_follows_failure_transfer_removal_and_sections_of_one_name() {
    let folder = tempfile::tempdir().unwrap();
    for object in with_function_sections(&folder) {
        let program = command(swapped("plugin_life", 22), &[&object]);
        let run = check_with(&[], &program);
        run.assert_clean();
        assert_eq!((run.stdout.as_str(), run.counts()), ("failed 0, transferred 1, removed 0, loaded 1, ", (2, 2)));
        for gdb in gdbs() {
            let printed = gdb_at(gdb, "break innermost\nrun\ninfo symbol middle\nbacktrace", &program);
            let parts = ["middle in section .text of", "#0  innermost (", " in middle (", "stepping.c:", " in main ("];
            assert!(parts.iter().all(|it| printed.contains(it)), "{printed}");
        }
    }
}

#[test]
fn two_backends_with_hidden_symbols_leave_each_others_code_alone() {
    let flags = flags(&PREFIXES[0], &[]) + " -DON_JITSAN -shared -fPIC -fvisibility=hidden";
    let libraries = ["kept", "dropped"].map(|name| {
        let flags = format!("{flags} -DBACKEND=\"jit_{name}\"");
        build_on_llvm_with("two_backends", 22, &flags.split_whitespace().collect::<Vec<_>>())
    });
    let program = command(build("g++", "two_backends.cpp", &[]), &[&libraries[0], &libraries[1]]);
    let printed = gdb("break done\nrun\ninfo functions ^jit_[kd]", &program);
    assert!(printed.contains("jit_kept") && !printed.contains("jit_dropped"), "{printed}");
}

#[test]
fn a_backend_on_mlirs_engine_switches_by_one_line() {
    let folder = llvm_config(22, &["--libdir"]);
    for engine in ["-lMLIRExecutionEngineShared".to_owned(), flags(&PREFIXES[0], &[]) + " -DON_JITSAN"] {
        let flags = format!("{engine} -L{folder} -Wl,-rpath,{folder} -lMLIR");
        let backend = build_on_llvm_with("mlir_backend", 22, &flags.split_whitespace().collect::<Vec<_>>());
        if engine.contains("ON_JITSAN") {
            let run = check_with(&["--deny-warnings"], &command(&backend, &["tiered"]));
            run.assert_clean();
            assert_eq!(run.stdout, "102 102\n");
        }
        let run = check(&backend, &[]);
        run.assert_clean();
        assert_eq!(run.stdout, "102 100 1 1\n104 100 2 1\n106 100 3 1\n");
        // MLIR's engine registers two objects of its own beside each module.
        assert_eq!(run.counts() == (3, 3), engine.contains("ON_JITSAN"), "{:?}", run.counts());
    }
}

fn preloading(program: &Command) -> Command {
    let mut preloaded = command("env", &[&format!("LD_PRELOAD={}/lib/libjitsan_preload.so", PREFIXES[1])]);
    preloaded.arg(format!("JITDUMPDIR={SCRATCH}")).arg(program.get_program()).args(program.get_args());
    preloaded
}

#[test]
fn preloading_cures_a_missing_free_with_no_rebuild() {
    let program = preloading(&command(build_on_llvm("missing_free", 22), &["40", "vary"]));
    let run = check_with(&[], &program);
    run.assert_clean();
    assert_eq!(run.stderr.matches(WARNING).count(), 1, "{}", run.stderr);
    assert_eq!(frames(&program), numbered("test", 40));
}

#[test]
fn preloading_reaches_stock_mlir_runner() {
    let program = preloading(&command("mlir-runner-22", &[&subject("thread_local.mlir"), "-entry-point-result=i32"]));
    let run = check_with(&[], &program);
    run.assert_clean();
    assert_eq!((run.stdout.as_str(), run.counts()), ("9\n", (3, 3)));
    let printed = gdb("break _mlir_main\nrun\ninfo sharedlibrary", &program);
    assert!(printed.contains("in _mlir_main ()") && printed.contains("/jitsan-"), "{printed}");
}

#[test]
fn preloading_leaves_other_programs_as_they_are() {
    assert_eq!(stdout(preloading(&command("echo", &["fine"])).env("LD_BIND_NOW", "1")), "fine\n");
    let run = check_with(&[], &preloading(&command(build_on_llvm("missing_free", 19), &["fixed", "3"])));
    run.assert_clean();
    assert!(run.stderr.contains("is for LLVM 22, so this program keeps LLVM's own"), "{}", run.stderr);
}

#[test]
fn python_refuses_mlirs_bindings_beside_a_preloaded_engine_and_nothing_else() {
    for python in and_condas([python_tool("python")], [format!("{BINDINGS_19}/bin/python")]) {
        let mut program = command(python, &["-c", "import json; print(json.dumps(1)); import mlir.ir"]);
        let output = output(program.env("LD_PRELOAD", format!("{}/lib/libjitsan.so", PREFIXES[0])));
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), "1\n".to_owned()));
        assert!(
            text(&output.stderr).contains("ImportError: libjitsan.so is in LD_PRELOAD"),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn every_c_function_works_from_the_shared_and_the_static_library() {
    let (folder, llvm) = (tempfile::tempdir().unwrap(), llvm_config(22, &["--prefix"]));
    let mlir = format!(
        "-I{llvm}/include -L{llvm}/lib -Wl,-rpath,{llvm}/lib -lMLIRCAPIRegisterEverything -lMLIRCAPIIR -lMLIR -lLLVM -lstdc++"
    );
    let shared = format!("{} {mlir}", flags(&PREFIXES[0], &[]));
    let archive =
        format!("-I{llvm}/include {}", flags(&PREFIXES[0], &["--static"]).replace("-ljitsan", "-l:libjitsan.a"));
    for flags in [shared, archive] {
        let mut compile = command("gcc", &["-Wall", "-Wextra", "-Werror", &subject("c_api.c"), "-o", "c_api"]);
        stdout(compile.args(flags.split_whitespace()).current_dir(&folder));
        let mut program = command("./c_api", &[&format!("{llvm}/lib/libmlir_c_runner_utils.soX")]);
        let run = check_with(&[], program.current_dir(&folder));
        run.assert_clean_but_for(&["custom-format"]);
        assert_eq!(run.stdout, "1 done\n");
        assert!(fs::read(folder.path().join("dumped.o")).unwrap().starts_with(b"\x7fELF"));
    }
}

#[test]
fn the_library_exports_what_the_two_headers_declare() {
    let mlir = format!("{}/mlir-c/ExecutionEngine.h", llvm_config(22, &["--includedir"]));
    let headers =
        [mlir, format!("{ROOT}/capi/include/jitsan.h")].map(|path| fs::read_to_string(path).unwrap()).concat();
    let before_brackets = headers.split('(').filter_map(|text| text.rsplit([' ', '*', '\n']).next());
    let is_ours = |name: &&str| name.starts_with("jitsan_") || name.starts_with("mlirExecutionEngine");
    let declared: BTreeSet<_> =
        before_brackets.filter(is_ours).filter(|name| !name.ends_with("IsNull") && *name != "jitsan_visitor").collect();
    let exported = stdout(&mut command("nm", &["-Dj", "--defined-only", &format!("{}/lib/libjitsan.so", PREFIXES[0])]));
    assert_eq!(exported.lines().filter(is_ours).collect::<BTreeSet<_>>(), declared);
}

#[test]
fn the_library_stays_loaded_after_dlclose() {
    let script = "import ctypes, _ctypes, sys
_ctypes.dlclose(ctypes.CDLL(sys.argv[1])._handle)
print(sys.argv[1] in open('/proc/self/maps').read())";
    for prefix in PREFIXES.iter() {
        let library = fs::canonicalize(format!("{prefix}/lib/libjitsan.so")).unwrap();
        assert_eq!(stdout(command(python_tool("python"), &["-c", script]).arg(library)), "True\n");
    }
}

#[test]
fn the_cmake_example_builds_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let search = format!("-DCMAKE_PREFIX_PATH={};{}", PREFIXES[0], llvm_config(22, &["--prefix"]));
    stdout(
        command("cmake", &["-S", &format!("{ROOT}/capi/example"), "-B", ".", &search])
            .env("LDFLAGS", RPATH_FIRST)
            .current_dir(&folder),
    );
    stdout(command("cmake", &["--build", "."]).current_dir(&folder));
    let run = check(&format!("{}/backend", folder.path().display()), &[]);
    run.assert_clean();
    assert_eq!(run.stdout, "answer 42, registered 1, then 0\n");
}

#[test]
fn released_files_and_symbols_are_still_installed() {
    let mut today = Vec::new();
    for (prefix, flavour) in PREFIXES.iter().zip(["with-mlir", "without-mlir"]) {
        let files = stdout(command("find", &["-type", "f", "-printf", "%P\n"]).current_dir(prefix));
        for file in files.lines() {
            today.push(format!("{flavour} {file}"));
            if file.ends_with(".so") {
                let symbols = stdout(command("nm", &["-Dj", "--defined-only", file]).current_dir(prefix));
                today.extend(symbols.lines().map(|symbol| format!("{flavour} {file} {symbol}")));
            }
        }
    }
    assert_still_has("symbols.txt", today);
}

#[test]
fn released_declarations_keep_their_types() {
    stdout(&mut command(swapped("released_headers", 22), &[]));
}
