//! `jitsan run`.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::support::*;
use crate::{LLVM, assert_in_order, clang};

fn result(command: &mut Command) -> (Option<i32>, String, String) {
    let output = output(command);
    (output.status.code(), text(&output.stdout), text(&output.stderr))
}

/// Runs IR from a file called `in.ll`, in a folder of its own.
fn run_text(text: impl AsRef<[u8]>, flags: &[&str]) -> ((Option<i32>, String, String), tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.ll"), text).unwrap();
    (result(command(JITSAN, &["run", "in.ll"]).args(flags).current_dir(&folder)), folder)
}

#[test]
fn a_c_program_runs_as_it_does_natively_and_under_lli() {
    let native = build("gcc", "arguments.c", &["-lm"]);
    for arguments in [&[][..], &["one", "two words", "-x", "\u{e9}"], &["exit"]] {
        let expected = result(&mut command(&native, arguments));
        for flags in [&["-S", "-emit-llvm"][..], &["-c", "-emit-llvm"], &["-c", "-fPIC"]] {
            let file = clang("arguments.c", flags);
            assert_eq!(result(command(JITSAN, &["run", &file, "--"]).args(arguments)), expected);
            let from_input =
                result(command(JITSAN, &["run", "-", "-O2", "--"]).args(arguments).stdin(File::open(&file).unwrap()));
            assert_eq!(from_input, expected);
        }
        let lli =
            result(command(format!("lli-{LLVM}"), &[&clang("arguments.c", &["-c", "-emit-llvm"])]).args(arguments));
        assert!(lli.0 == expected.0 && lli.1.starts_with(expected.1.split("environment").next().unwrap()), "{lli:?}");
    }
}

#[test]
fn it_is_clean_under_the_detector() {
    let run = check(JITSAN, &["run", &clang("hello.c", &["-c", "-emit-llvm"])]);
    run.assert_clean();
    assert_eq!((run.stdout.as_str(), run.counts()), ("hello from the JIT\n", (1, 1)));
}

#[test]
fn results_are_printed_as_mlir_runner_prints_them() {
    let folder = tempfile::tempdir().unwrap();
    let (mlir, ll) = (folder.path().join("in.mlir"), folder.path().join("in.ll"));
    let floats = ["42.0", "-0.0", "1.5e-20", "3.0e38", "0x7F800000", "0xFF800000", "0x7FC00000"].map(|it| ("f32", it));
    for (kind, value) in [("i32", "-7"), ("i64", "-9000000000")].into_iter().chain(floats) {
        let body = format!("%0 = llvm.mlir.constant({value} : {kind}) : {kind}\n llvm.return %0 : {kind}");
        fs::write(&mlir, format!("llvm.func @entry() -> {kind} {{ {body} }}")).unwrap();
        stdout(
            command(format!("mlir-translate-{}", LLVM.max(22)), &["--mlir-to-llvmir"]).arg(&mlir).arg("-o").arg(&ll),
        );
        let flags = ["-e", "entry", &format!("-entry-point-result={kind}")];
        let expected = stdout(
            command(format!("mlir-runner-{}", LLVM.max(22)), &flags).arg(&mlir).env("JITDUMPDIR", folder.path()),
        );
        assert_eq!(stdout(command(JITSAN, &["run"]).args(flags).arg(&ll)), expected);
    }
}

#[test]
fn flags_take_one_dash_or_two() {
    let library = build_c("stepping.c", &["-shared", "-fPIC"]);
    let text = "declare i32 @middle(i32)  define i32 @entry() { %n = call i32 @middle(i32 6)  ret i32 %n }";
    for dashes in ["-", "--"] {
        let flags = format!(
            "~e=entry ~entry-point-result i32 ~shared-libs=libm.so.6,{library} ~O3 ~march=x86-64 ~mattr=-avx,+sse2 \
             ~dump-object-file ~object-filename=out.o ~link-nested-modules"
        );
        let (outcome, folder) = run_text(text, &flags.replace('~', dashes).split(' ').collect::<Vec<_>>());
        assert_eq!(outcome, (Some(0), "7\n".into(), String::new()));
        assert!(fs::read(folder.path().join("out.o")).unwrap().starts_with(b"\x7fELF"));
        assert_eq!(stdout(&mut command(JITSAN, &["run", &format!("{dashes}host-supports-jit")])), "true\n");
    }
    let (outcome, folder) = run_text("define void @main() { ret void }", &["-dump-object-file"]);
    assert!(outcome.0 == Some(0) && folder.path().join("in.ll.o").exists());
}

#[test]
fn crlf_utf16_and_a_byte_order_mark_make_no_difference() {
    let text = "@s = constant [4 x i8] c\"a\nb\\00\"\ndeclare i32 @puts(ptr)\n\
                define i32 @main() {\n call i32 @puts(ptr @s)\n ret i32 3\n}\n";
    for saved in ways_to_save(text) {
        assert_eq!(run_text(saved, &[]).0, (Some(3), "a\nb\n".into(), String::new()));
    }
}

#[test]
fn comments_and_strings_may_have_bytes_that_are_not_utf8() {
    let text = b"; caf\xe9\n@s = constant [1 x i8] c\"\xe9\"\n\
                 define i32 @main() { %b = load i8, ptr @s  %n = zext i8 %b to i32  ret i32 %n }";
    for mark in ["", "\u{feff}"] {
        assert_eq!(run_text([mark.as_bytes(), text].concat(), &[]).0.0, Some(0xe9));
    }
}

#[test]
fn failures_name_their_cause() {
    let main = "define i32 @main() { ret i32 0 }";
    let cases = [
        ("\n\nnonsense", &[][..], "in.ll:3:1"),
        ("", &[], "does not export `main`"),
        ("declare void @gone()  define void @main() { call void @gone()  ret void }", &[], "missing gone"),
        ("define double @main() { ret double 0.0 }", &[], "not a C-style main"),
        (main, &["-entry-point-result=f32"], "has type i32 ()"),
        (main, &["-shared-libs=absent.so"], "absent.so"),
        (main, &["-mattr=+warp"], "warp"),
        (main, &["--extra-object=in.ll"], "not recognized as a valid object file"),
        (main, &["--extra-archive=in.ll"], "not a whole archive"),
        ("define void @main(target(\"a\") %a) { ret void }", &["--lazy"], "not a C-style main"),
        (
            "define void @main(ptr %p) { %t = load x86_amx, ptr %p  store x86_amx %t, ptr null  ret void }",
            &[],
            "LLVM crashed",
        ),
    ];
    for (text, flags, cause) in cases {
        let (status, printed, message) = run_text(text, flags).0;
        assert!(status == Some(1) && printed.is_empty() && message.contains(cause), "{status:?} {message}");
    }
    assert!(result(&mut command(JITSAN, &["run", "absent.ll"])).2.contains("cannot read absent.ll"));
}

#[test]
fn a_cpp_program_ends_as_it_does_natively() {
    let (native, file) = (build("g++", "endings.cpp", &[]), clang("endings.cpp", &["-c", "-emit-llvm"]));
    for ending in ["return", "exit", "throw", "pthread_exit"] {
        let expected = result(&mut command(&native, &[ending]));
        for flags in [&[][..], &["--lazy"]] {
            let (status, printed, complaint) = result(command(JITSAN, &["run", &file, ending]).args(flags));
            let before_the_stack = complaint.split("jitsan: the program crashed with SIGABRT").next().unwrap();
            assert_eq!((status, printed, before_the_stack.to_owned()), expected, "{ending} {flags:?}");
        }
    }
}

#[test]
fn two_files_run_as_one_program_in_every_mode_and_are_clean_under_the_detector() {
    let compile = |name: &str, flag| clang(&format!("one_definition_{name}.cpp"), &["-c", "-std=c++17", flag]);
    let (main, module, object) = (compile("b", "-emit-llvm"), compile("a", "-emit-llvm"), compile("a", "-fPIC"));
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("lib.a").display().to_string();
    stdout(&mut command("ar", &["rc", &archive, &object]));
    let cache = format!("-object-cache-dir={}", folder.path().join("cache").display());
    let modes = [
        &[&main, "--extra-module", &module, "-O2"][..],
        &[&module, "-extra-module", &main, "--lazy", &cache],
        &[&main, "--extra-object", &object, "-jit-kind=orc-lazy", "-relocation-model", "pic", &cache],
        &[&main, "--extra-archive", &archive, "--isolate"],
        &[&compile("b", "-fPIC"), "--extra-object", &object],
    ];
    for mode in modes {
        let run = check_with(&["--deny-unchecked"], command(JITSAN, &["run"]).args(mode));
        run.assert_clean();
        assert_eq!(run.stdout, "counter=2 hook=2 once=1 caught=7\n", "{mode:?}");
        assert!(run.counts().0 >= 2 && run.counts().0 == run.counts().1, "{mode:?}");
    }
    assert!(fs::read_dir(folder.path().join("cache")).unwrap().count() > 2);
    let twice = result(&mut command(JITSAN, &["run", &main, "--extra-module", &module, "--extra-object", &object]));
    assert!(twice.0 == Some(1) && twice.2.contains(&format!("is defined in both {module} and {object}")), "{twice:?}");
}

#[test]
fn a_lazy_program_fails_only_when_it_calls_what_is_missing() {
    let text = "declare void @gone()  declare i32 @putchar(i32)  define void @rare() { call void @gone()  ret void }
        define i32 @fine() { ret i32 4 }  define void @main() { call i32 @putchar(i32 33)  call void @rare()
            ret void }";
    assert_eq!(run_text(text, &["--lazy", "-e", "fine"]).0, (Some(4), String::new(), String::new()));
    let (status, printed, message) = run_text(text, &["--lazy"]).0;
    assert!(status == Some(1) && printed == "!" && message.contains("`rare` in in.ll: missing gone"), "{message}");
}

#[test]
fn the_address_sanitizer_knows_a_lazy_programs_globals() {
    let (folder, runtime) =
        (tempfile::tempdir().unwrap(), stdout(&mut command("gcc", &["-print-file-name=libasan.so"])));
    write_files(&folder, &[("in.c", "int table[4]; int main(int count, char **words) { return table[count + 3]; }")]);
    stdout(command(crate::CLANG, &["-fsanitize=address", "-c", "-emit-llvm", "in.c"]).current_dir(&folder));
    let mut run = command(JITSAN, &["run", "--lazy", "in.bc"]);
    let (_, _, report) = result(run.env("LD_PRELOAD", runtime.trim()).current_dir(&folder));
    assert!(report.contains("global-buffer-overflow"), "{report}");
}

#[test]
fn llvms_own_options_reach_llvm() {
    let text = "define i32 @main() {
          %t = call <6 x i32> @llvm.matrix.transpose.v6i32(<6 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5>,
              i32 2, i32 3)
          %n = extractelement <6 x i32> %t, i32 1  ret i32 %n
        }";
    let (joined, apart) = (["-matrix-default-layout=row-major"], ["--matrix-default-layout", "row-major"]);
    assert_eq!([&[][..], &joined, &apart].map(|flags| run_text(text, flags).0.0), [Some(2), Some(3), Some(3)]);
    for (flag, cause) in [("-matrix-default-layout=diagonal", "diagonal"), ("-made-up", "'--made-up'")] {
        let (status, _, message) = run_text(text, &[flag]).0;
        assert!(status == Some(125) && message.contains(cause), "{message}");
    }
}

#[test]
fn a_crash_prints_its_stack_and_ends_by_its_signal() {
    let ways = [("raise", libc::SIGSEGV), ("abort", libc::SIGABRT), ("call", libc::SIGSEGV), ("divide", libc::SIGFPE)];
    let (plain, with_lines) = (["-c", "-emit-llvm", "-fno-asynchronous-unwind-tables"], ["-c", "-emit-llvm", "-g"]);
    let crash = |flags: &[&str], arguments: &[&str]| {
        let output = output(command(JITSAN, &["run", &clang("crash.c", flags)]).args(arguments));
        (output.status.signal(), text(&output.stderr))
    };
    for (way, signal) in ways {
        let (ending, stack) = crash(&plain, &[way]);
        assert_in_order(&stack, &["crashed with SIG", "in innermost (JIT code)", "in middle (JIT", "in main (JIT"]);
        assert_eq!(ending, Some(signal));
    }
    assert_in_order(
        &crash(&with_lines, &["--lazy", "divide"]).1,
        &["#0 ", "in innermost at ", "crash.c:19", "in middle"],
    );
    let (ending, stack) = crash(&plain, &["recurse"]);
    assert!(ending == Some(libc::SIGSEGV) && stack.contains("in innermost") && stack.contains("left out"), "{stack}");
}

#[test]
fn printing_a_crash_never_allocates() {
    let module = clang("crash.c", &["-c", "-emit-llvm", "-g"]);
    for mode in ["-O0", "--lazy"] {
        let script = "run\nbreak malloc\nbreak calloc\nbreak realloc\ncontinue\ncontinue";
        let printed = gdb(script, &command(JITSAN, &["run", mode, &module, "divide"]));
        assert!(
            printed.contains("Program terminated with signal SIGFPE") && printed.contains("in main at "),
            "{printed}"
        );
    }
}

#[test]
fn a_library_adds_only_its_own_symbols_and_may_use_anothers() {
    let library = |flags: &[&str]| build_c("stepping.c", &[&["-shared", "-fPIC"], flags].concat());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("in.ll");
    fs::write(&file, "declare i32 @rand(i32)  define i32 @main() { %n = call i32 @rand(i32 6)  ret i32 %n }").unwrap();
    let mut preloaded = command(JITSAN, &["run", "-shared-libs=libm.so.6"]);
    assert_eq!(result(preloaded.arg(file).env("LD_PRELOAD", library(&["-Dmiddle=rand"]))).0, Some(7));

    let user = build_c("hello.c", &["-shared", "-fPIC", "-Dmain=uses_other", "-Dputs=other"]);
    let flag = format!("-shared-libs={user},{}", library(&["-Dmiddle=other"]));
    let text = "declare i32 @uses_other()  define i32 @main() { %n = call i32 @uses_other()  ret i32 %n }";
    assert_eq!(run_text(text, &[&flag]).0, (Some(0), String::new(), String::new()));
}

#[test]
fn doctor_names_the_llvm_that_it_was_built_for() {
    let said = stdout(&mut command(JITSAN, &["doctor"]));
    assert!(said.contains(&format!("ok      jitsan was built for LLVM {}.", crate::LLVM)), "{said}");
}

#[test]
fn a_lazy_program_reads_only_the_bodies_that_it_calls() {
    let folder = tempfile::tempdir().unwrap();
    let text = "define i32 @broken() { %n = add i32 %n, 1  ret i32 %n }  define i32 @main() { ret i32 3 }";
    write_files(folder.path(), &[("in.ll", text)]);
    stdout(command(format!("llvm-as-{LLVM}"), &["--disable-verify", "in.ll"]).current_dir(&folder));
    let run = |flags: &[&str]| result(command(JITSAN, &["run", "in.bc"]).args(flags).current_dir(&folder));
    assert_eq!([run(&["--lazy"]).0, run(&["--tiered"]).0], [Some(3); 2]);
    for flags in [&[][..], &["--lazy", "-e", "broken"], &["--tiered", "-e", "broken"]] {
        let (status, _, message) = run(flags);
        assert!(status == Some(1) && message.contains("in.bc is not valid input: Only PHI"), "{message}");
    }
}

/// A folder in which `in.bc` has been assembled from `text`.
fn assembled(text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path(), &[("in.ll", text)]);
    stdout(command(format!("llvm-as-{LLVM}"), &["in.ll"]).current_dir(&folder));
    folder
}

#[test]
fn damaged_bitcode_gets_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    // The bytes must not depend on where the checkout is, since some damage makes the reader spin until its limit.
    let mut compile = command(crate::CLANG, &["-c", "-emit-llvm", "-O1", "-xc", "-", "-o", "in.bc"]);
    stdout(compile.stdin(fs::File::open(subject("hot_loops.c")).unwrap()).current_dir(&folder));
    let sound = fs::read(folder.path().join("in.bc")).unwrap();
    let mut refusals = 0;
    for place in (4..sound.len()).step_by(sound.len() / 40) {
        let mut damaged = sound.clone();
        damaged[place] ^= 0x55;
        fs::write(folder.path().join("damaged.bc"), damaged).unwrap();
        // Some damage leaves another valid program, which must not run.
        let (status, _, message) = result(command(JITSAN, &["run", "damaged.bc", "-e", "absent"]).current_dir(&folder));
        assert!(status == Some(1) && message.contains("damaged.bc"), "byte {place}: {status:?} {message}");
        refusals += usize::from(!message.contains("does not export"));
    }
    assert!(refusals > 10);
}

#[test]
fn damaged_bitcode_does_not_fill_the_memory() {
    let folder = assembled("define i32 @main() nounwind { ret i32 0 }");
    let mut bytes = fs::read(folder.path().join("in.bc")).unwrap();
    // A function's own attributes have the index `u32::MAX`, which is written as 38 ones. Without the last three it is
    // the index of a parameter, and the reader makes a list of 4 GiB.
    let bits = Vec::from_iter(bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1)));
    let index = bits.windows(39).position(|run| run[..38] == [1; 38] && run[38] == 0).unwrap();
    for bit in [index + 34, index + 36, index + 37] {
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
    fs::write(folder.path().join("in.bc"), bytes).unwrap();
    let (status, _, message) = result(command(JITSAN, &["run", "in.bc"]).current_dir(&folder));
    assert!(status == Some(1) && message.contains("out of memory") && message.contains("in.bc"), "{message}");
}

#[test]
fn a_program_in_bitcode_runs_under_the_limits_that_it_was_started_with() {
    let folder = assembled(
        r#"@command = constant [21 x i8] c"ulimit -d; ulimit -t\00"  declare i32 @system(ptr)
        define i32 @main() { %status = call i32 @system(ptr @command)  ret i32 %status }"#,
    );
    let limits = stdout(command(JITSAN, &["run", "in.bc"]).current_dir(&folder));
    assert_eq!(limits, stdout(&mut command("sh", &["-c", "ulimit -d; ulimit -t"])));
}
