//! Our jitdumps, under the real perf and under the detector.

use std::process::Command;
use std::{env, fs, thread};

use jitsan::jit::{Jit, OptLevel, Source};

use crate::support::perf::Recording;
use crate::support::*;

fn profiled(options: &[&str], arguments: &[&str]) -> (Command, tempfile::TempDir) {
    let module = build("clang++-19", "profiled.cpp", &["-g", "-O1", "-S", "-emit-llvm"]);
    let (mut run, folder) = (command(JITSAN, &["run", "--shared-libs=libstdc++.so.6"]), tempfile::tempdir().unwrap());
    run.args(options).arg(module).args(arguments).env("JITDUMPDIR", folder.path());
    (run, folder)
}

fn stacks_of_spin(recording: &Recording) -> Vec<String> {
    recording.stacks().into_iter().filter(|stack| stack.starts_with("spin ")).collect()
}

#[test]
fn perf_has_names_lines_instructions_and_callers_in_every_mode_and_across_a_fork() {
    for mode in [&["-O0"][..], &["-O2"], &["--lazy"], &["--isolate"]] {
        let (program, _folder) = profiled(&[mode, &["--jitdump"]].concat(), &["fork"]);
        check_with(&["--require=gdb=99,unwind=99,perf=99"], &program).assert_clean();

        let recording = Recording::of(&program, &["--call-graph=dwarf,2048", "--freq=300"]);
        assert!(recording.inject());
        let stacks = stacks_of_spin(&recording);
        for start in ["spin in_child main ", "spin in_parent main "] {
            assert!(stacks.iter().any(|stack| stack.starts_with(start)), "{mode:?}: {stacks:?}");
        }
        assert!(stacks.iter().all(|stack| stack.contains(" main ")), "{mode:?}: {stacks:?}");
        assert!(recording.source_lines("spin").contains("profiled.cpp:19"), "{mode:?}");
        let listing = recording.annotate("spin");
        assert!(listing.contains("for (*turns = 0") && listing.contains("cmp "), "{mode:?}: {listing}");
    }
}

#[test]
fn frame_pointers_give_callers_without_frame_rules() {
    let has_callers = |options: &[&str]| {
        let (program, _folder) = profiled(options, &[]);
        let recording = Recording::of(&program, &["-g", "--freq=300"]);
        recording.inject() && stacks_of_spin(&recording).iter().any(|stack| stack.starts_with("spin in_parent main "))
    };
    assert_eq!([has_callers(&["--jitdump"]), has_callers(&["--jitdump", "--frame-pointers"])], [false, true]);
}

#[test]
fn a_dump_that_cannot_be_written_ends_with_a_warning_and_with_whole_records() {
    let (program, folder) = profiled(&["--jitdump", "--lazy"], &[]);
    let mut limited = command("prlimit", &["--fsize=17000"]);
    let run = check_with(&[], same_environment(limited.arg(program.get_program()).args(program.get_args()), &program));
    assert!(run.status == 0 && run.stderr.matches("the jitdump ends here").count() == 1, "{}", run.stderr);
    assert!(!run.has("bad-dump") && fs::read_dir(folder.path()).unwrap().count() == 1, "{}", run.stderr);
}

#[test]
fn a_program_keeps_its_descriptors_and_its_sections_and_its_private_functions_have_names() {
    let text = r#"
        @path = constant [4 x i8] c"out\00"
        @__start_own = external global i8
        declare i32 @close_range(i32, i32, i32)
        declare i32 @creat(ptr, i32)
        define void @placed() section "own" { ret void }
        define private i32 @late() noinline {
          %is_moved = icmp ne ptr @placed, @__start_own
          %status = zext i1 %is_moved to i32
          ret i32 %status
        }
        define i32 @main() {
          call i32 @close_range(i32 3, i32 63, i32 0)
          call i32 @creat(ptr @path, i32 384)
          %status = call i32 @late()
          ret i32 %status
        }"#;
    for mode in ["--lazy", "-O0"] {
        let folder = tempfile::tempdir().unwrap();
        write_files(&folder, &[("daemon.ll", text)]);
        stdout(command(JITSAN, &["run", "--jitdump", mode, "daemon.ll"]).current_dir(&folder).env_remove("JITDUMPDIR"));
        assert_eq!(fs::metadata(folder.path().join("out")).unwrap().len(), 0);
        stdout(command("sh", &["-c", "grep -q late jit-*.dump"]).current_dir(&folder));
    }
}

/// Each thread makes engines back to back, so that addresses recur. Each module has a function `query`.
#[expect(unsafe_code, reason = "calls JIT code")]
fn run_queries() {
    const TEXT: &str = "define void @query() {
        start:
          br label %again
        again:
          %n = phi i64 [ 0, %start ], [ %next, %again ]
          %next = add i64 %n, 1
          %more = icmp ult i64 %next, 20000000
          br i1 %more, label %again, label %done
        done:
          ret void
        }";
    let run = |name: String| {
        let namespace = Jit::builder().opt_level(OptLevel::O0).jitdump(true).build().unwrap().namespace("queries");
        namespace.add(Source::ir(name, TEXT)).unwrap();
        // SAFETY: it has this type, and only counts.
        unsafe { namespace.function::<unsafe extern "C" fn()>("query").unwrap().call() };
    };
    run("first".into());
    thread::scope(|scope| {
        for owner in ["a", "b"] {
            scope.spawn(move || (0..4).for_each(|round| run(format!("{owner}{round}.ll"))));
        }
    });
}

#[test]
fn engines_share_one_dump_and_their_modules_functions_are_told_apart() {
    if env::var_os("JITSAN_TEST_IS_WATCHED").is_some() {
        return run_queries();
    }
    let name = "jitdump::engines_share_one_dump_and_their_modules_functions_are_told_apart";
    let (mut itself, folder) = (command(env::current_exe().unwrap(), &["--exact", name]), tempfile::tempdir().unwrap());
    itself.env("JITSAN_TEST_IS_WATCHED", "1").env("JITDUMPDIR", folder.path());
    check_with(&["--require=perf=100"], &itself).assert_clean();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    let recording = Recording::of(&itself, &[]);
    assert!(recording.inject());
    let others = ["a0", "a1", "a2", "a3", "b0", "b1", "b2", "b3"].map(|module| format!("query.{module}_ll"));
    assert_eq!(
        Vec::from_iter(recording.names_in_jit_code().into_keys()),
        [&["query".to_owned()], &others[..]].concat()
    );
}
