//! Code that starts unoptimised, and is swapped once it is hot.

use std::cell::RefCell;
use std::process::Command;
use std::time::{Duration, Instant};

use jitsan::Registry;
use jitsan::jit::{Builder, Cache, Isolation, Jit, Module, Namespace, Source};

use crate::support::perf::Recording;
use crate::support::*;
use crate::{call, clang, forwarding, ir, namespace_with, reclaim_all};

thread_local! {
    /// The JIT frames of this thread's latest call of `observe`, innermost first. An optimised one has a star.
    static STACK: RefCell<String> = RefCell::default();
}

/// Whether its caller is optimised code.
extern "C" fn observe() -> bool {
    let mut frames = Vec::new();
    backtrace::trace(|frame| {
        if let Some(symbol) = jitsan::symbolize(frame.ip().addr().wrapping_sub(1)) {
            let is_optimised = symbol.frames[0].module.as_ref().is_some_and(|it| it.starts_with("optimised"));
            frames.push(format!("{}{}", symbol.frames[0].function, if is_optimised { "*" } else { "" }));
        }
        true
    });
    STACK.set(frames.join(" "));
    frames[0].ends_with('*')
}

fn observed(builder: Builder) -> (Namespace, Registry) {
    let (namespace, registry) = namespace_with(builder);
    unsafe { namespace.define("observe", observe as *const _) };
    (namespace, registry)
}

/// Calls `f` until `observe` has seen this stack, and gives the number of calls.
#[track_caller]
fn call_until(namespace: &Namespace, stack: &str) -> i32 {
    let (f, started) = (namespace.function::<unsafe extern "C" fn() -> i32>("f").unwrap(), Instant::now());
    let is_there = |_: &i32| {
        unsafe { f.call() };
        STACK.with_borrow(|seen| {
            assert!(started.elapsed() < Duration::from_secs(120), "the stack stays `{seen}`");
            seen == stack
        })
    };
    (1..).find(is_there).unwrap()
}

type Add = fn(&Namespace, Source) -> Module;
const WAYS: [Add; 2] = [|to, source| to.add(source).unwrap(), |to, source| to.add_lazy(source).unwrap()];

/// `f` counts its calls by way of `step`.
const COUNTING: &str = "declare i1 @observe()
    @count = internal global i32 0
    define i32 @step() { call i1 @observe()  ret i32 1 }
    define i32 @f() {
      %old = load i32, ptr @count
      %step = call i32 @step()
      %new = add i32 %old, %step
      store i32 %new, ptr @count
      ret i32 %new
    }";

#[test]
fn a_hot_function_inlines_its_callee_and_keeps_its_variables_and_its_address() {
    let builders = [
        Jit::builder().tiered(true),
        Jit::builder().tier_after(5).cache(Cache::in_memory(1 << 20)),
        Jit::builder().tier_after(5).isolate(Isolation::new(JITSAN)),
    ];
    for (builder, add) in builders.iter().flat_map(|builder| WAYS.map(|add| (builder.clone(), add))) {
        let (namespace, _) = observed(builder);
        add(&namespace, ir(&format!("{COUNTING} define ptr @address() {{ ret ptr @f }}")));
        let address = || unsafe { namespace.function::<unsafe extern "C" fn() -> usize>("address").unwrap().call() };
        let (before, calls) = (address(), call_until(&namespace, "step f") + call_until(&namespace, "f*"));
        assert_eq!(call(&namespace, "f"), calls + 1);
        assert!((0..10).all(|_| address() == before) && namespace.address("f").unwrap().addr().get() == before);
    }
}

/// `f` is entered once. Its inner loop runs until it is optimised, and it returns 0 if the loops' state is still right.
const NESTED_LOOPS: &str = "declare i1 @observe()
    define i32 @f() {
    start:
      %visits = alloca i64
      store volatile i64 0, ptr %visits
      br label %outer
    outer:
      %row = phi i64 [ 1, %start ], [ %next_row, %end_of_row ]
      %earlier = phi i64 [ 0, %start ], [ %sum, %end_of_row ]
      %weight = mul i64 %row, 1000000000
      br label %inner
    inner:
      %column = phi i64 [ 0, %outer ], [ %next_column, %inner ]
      %next_column = add i64 %column, 1
      %seen = load volatile i64, ptr %visits
      %more = add i64 %seen, 1
      store volatile i64 %more, ptr %visits
      %is_optimised = call i1 @observe()
      br i1 %is_optimised, label %end_of_row, label %inner
    end_of_row:
      %of_row = add i64 %weight, %next_column
      %sum = add i64 %earlier, %of_row
      %next_row = add i64 %row, 1
      %is_last = icmp eq i64 %row, 3
      br i1 %is_last, label %done, label %outer
    done:
      %expected = add i64 %more, 6000000000
      %is_wrong = icmp ne i64 %sum, %expected
      %result = zext i1 %is_wrong to i32
      ret i32 %result
    }";

#[test]
fn a_call_that_stays_in_a_loop_moves_to_optimised_code() {
    for (builder, add) in [Jit::builder().tiered(true), Jit::builder().tier_after(9)].into_iter().zip(WAYS) {
        let (namespace, _) = observed(builder);
        add(&namespace, ir(NESTED_LOOPS));
        assert_eq!((call(&namespace, "f"), STACK.take()), (0, "f.loop2* f".to_owned()));
    }
}

#[test]
fn a_whole_module_of_awkward_loops_gives_its_native_result() {
    let module = std::fs::read(clang(
        "hot_loops.c",
        &["-c", "-emit-llvm", "-g", "-O1", "-Xclang", "-disable-llvm-passes", "-DPORTABLE"],
    ));
    let native = stdout(&mut Command::new(clang("hot_loops.c", &["-DPORTABLE"])));
    for visits in [1, 2, 7] {
        let jit = Jit::builder().tier_after(visits).build().unwrap();
        let module = jit.add(Source::bitcode("hot_loops.bc", module.as_ref().unwrap().clone())).unwrap();
        let checksum = module.function::<unsafe extern "C" fn() -> u64>("checksum").unwrap();
        let before = module.memory_size();
        assert_eq!(format!("{}\n", unsafe { checksum.call() }), native);
        assert!(module.memory_size() > before);
    }
}

#[test]
fn a_lazy_baseline_is_freed_unless_a_call_that_we_cannot_see_may_be_in_it() {
    let entries = |more: &str, prepare: fn(&Namespace)| {
        let (namespace, registry) = observed(Jit::builder().tier_after(3));
        namespace
            .add_lazy(ir(&format!("declare i1 @observe()  define i32 @f() {{ call i1 @observe()  ret i32 0 }} {more}")))
            .unwrap();
        prepare(&namespace);
        call_until(&namespace, "f*");
        reclaim_all(&namespace);
        let count = registry.len();
        drop(namespace);
        (count, registry.len())
    };
    // The module's own object is one entry.
    assert_eq!(entries("", |_| ()), (2, 0));
    assert_eq!(entries("@pointer = global ptr @f", |_| ()), (3, 0));
    assert_eq!(entries("", |namespace| _ = namespace.address("f")), (3, 0));
    let user =
        |namespace: &Namespace| namespace.add(ir("declare i32 @f()  @p = global ptr @f")).unwrap().link().unwrap();
    assert_eq!(entries("", user), (4, 0));
    let after_a_failed_redefinition = |namespace: &Namespace| {
        unsafe { namespace.redefine(forwarding("f", "absent")).unwrap_err() };
        namespace.add(ir("declare i32 @f()  @p = global ptr @f")).unwrap().link().unwrap();
    };
    assert_eq!(entries("", after_a_failed_redefinition), (4, 0));
}

#[test]
fn a_callee_is_inlined_also_if_its_code_is_elsewhere_or_it_has_yet_to_run() {
    let step = "i32 @step() comdat { call i1 @observe()  ret i32 1 }  $step = comdat any";
    let elsewhere = format!("declare i1 @observe()  define linkonce_odr {step}");
    let f = |step: &str, first_call: i32| {
        ir(&format!(
            "declare i1 @observe()  @calls = global i32 0  define {step}
             define i32 @f() {{
               %calls = atomicrmw add ptr @calls, i32 1 monotonic
               %is_due = icmp uge i32 %calls, {first_call}
               br i1 %is_due, label %due, label %done
             due:
               call i32 @step()
               br label %done
             done:
               ret i32 0
             }}"
        ))
    };
    let external = "available_externally i32 @step() { call i1 @observe()  ret i32 1 }";
    let idle = "i32 @step() { call i1 @observe()  ret i32 1 }";
    for (other, source) in
        [(&*elsewhere, f(&format!("linkonce_odr {step}"), 0)), (&elsewhere, f(external, 0)), ("", f(idle, 9))]
    {
        let (namespace, _) = observed(Jit::builder().tier_after(3));
        namespace.add(ir(other)).unwrap();
        namespace.add_lazy(source).unwrap();
        STACK.take();
        assert!(call_until(&namespace, "f*") <= 10);
    }
}

#[test]
fn a_lazy_function_that_needs_the_optimiser_gets_it_at_once() {
    let (namespace, _) = namespace_with(Jit::builder().tiered(true));
    let text = r#"declare void @absent()
        define i32 @rotated() { %n = add i32 1, 2  %r = call i32 asm "roll $2, $0", "=r,0,i"(i32 1, i32 %n)  ret i32 %r }
        define i32 @checked() {
          %is_wrong = icmp eq i32 1, 2
          br i1 %is_wrong, label %wrong, label %right
        wrong:
          call void @absent()
          ret i32 0
        right:
          ret i32 1
        }"#;
    namespace.add_lazy(ir(text)).unwrap();
    assert_eq!([call(&namespace, "rotated"), call(&namespace, "checked")], [8, 1]);
}

#[test]
fn redefining_a_function_takes_its_copies_out_of_optimised_callers() {
    for add in WAYS {
        let (namespace, _) = observed(Jit::builder().tier_after(3));
        add(&namespace, ir(COUNTING));
        let calls = call_until(&namespace, "f*");
        reclaim_all(&namespace);
        let hundred = "declare i1 @observe()  define i32 @step() { call i1 @observe()  ret i32 100 }";
        unsafe { namespace.redefine(ir(hundred)).unwrap() };
        assert_eq!(call(&namespace, "f"), calls + 100);
        let later = call_until(&namespace, "step f*");
        assert_eq!(call(&namespace, "f"), calls + 100 * (later + 2));
    }
}

fn tiered_program(options: &[&str], how: &str) -> Command {
    let module = clang("tiered.c", &["-c", "-emit-llvm", "-g", "-O1", "-Xclang", "-disable-llvm-passes"]);
    let mut run = command(JITSAN, &["run", "--tiered"]);
    run.args(options).args([&module, how]);
    run
}

#[test]
fn the_background_thread_does_the_program_no_harm() {
    for how in ["fork", "signals", "last-thread", "exit"] {
        let program = tiered_program(&[], how);
        let mut limited = command("timeout", &[DEADLINE_SECONDS]);
        let ended = output(limited.arg(program.get_program()).args(program.get_args()));
        assert_eq!(
            (ended.status.code(), text(&ended.stdout), text(&ended.stderr)),
            (Some(0), "done\n".into(), "".into()),
            "{how}"
        );
        check_with(&["--deny-warnings"], &program).assert_clean();
    }
}

#[test]
fn a_breakpoint_survives_the_swap_and_each_version_has_its_callers() {
    let script = "break churn\nbreak take_turn\ncommands\nsilent\nbacktrace 3\ninfo symbol $pc\ncontinue\nend\nrun";
    let printed = gdb(script, &tiered_program(&[], "loop"));
    let stop = ["#0  take_turn (", "tiered.c:", " until_optimised (", "tiered.c:"];
    let symbols = [&stop[..], &["take_turn + "], &stop, &["until_optimised.loop1", "churn (count=100000)"]].concat();
    assert_in_order(&printed, &symbols);
}

#[test]
fn perf_and_the_detector_know_each_version() {
    let (mut program, folder) = (tiered_program(&["--jitdump"], "profile"), tempfile::tempdir().unwrap());
    program.env("JITDUMPDIR", folder.path());
    check_with(&["--deny-warnings", "--require=gdb=99,unwind=99,perf=99"], &program).assert_clean();
    let recording = Recording::of(&program, &[]);
    assert!(recording.inject() && recording.coverage() >= 99.0);
    let names = recording.names_in_jit_code();
    assert!(names.contains_key("churn.loop1"), "{names:?}");
}
