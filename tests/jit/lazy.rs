//! Functions that are compiled when they are first called.

use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Barrier, Mutex, OnceLock};
use std::thread;

use jitsan::jit::{AfterFailure, Cache, Jit, Namespace, OptLevel};

use crate::support::{text, wait_until};
use crate::{call, call_f, constant, forwarding, in_own_process, ir, jit_with, listed, namespace_with};

#[test]
fn a_function_is_compiled_once_at_its_first_call_whichever_threads_call_it() {
    let cache = Cache::in_memory(1 << 20);
    let (namespace, registry) = namespace_with(Jit::builder().cache(cache.clone()));
    let text = "define internal i32 @helper() { ret i32 3 }  define i32 @unused() { ret i32 0 }
        define i32 @f() { %n = call i32 @helper()  ret i32 %n }";
    let module = namespace.add_lazy(ir(text)).unwrap();
    let f = module.function::<unsafe extern "C" fn() -> i32>("f").unwrap();
    let size = module.memory_size().unwrap();
    assert_eq!((cache.stats().misses, registry.len()), (1, 1));

    let start = Barrier::new(8);
    let call_at_once = || assert_eq!((start.wait(), unsafe { f.call() }).1, 3);
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(call_at_once))));
    assert_eq!((cache.stats().misses, cache.stats().hits, registry.len()), (3, 0, 3));
    assert!(module.memory_size().unwrap() > size && namespace.address("helper").is_err());
    drop((namespace, module, f));
    assert_eq!(registry.len(), 0);
}

#[test]
fn every_argument_and_errno_survive_the_compilation() {
    let (namespace, _) = namespace_with(Jit::builder().opt_level(OptLevel::O0));
    let text = "declare ptr @__errno_location()
        define double @take(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g, ptr nest %h, <16 x double> %v,
            double %w) {
          %errno = call ptr @__errno_location()  %code = load i32, ptr %errno  %i = zext i32 %code to i64
          %n = ptrtoint ptr %h to i64  %1 = add i64 %a, %b  %2 = add i64 %1, %c  %3 = add i64 %2, %d
              %4 = add i64 %3, %e
          %5 = add i64 %4, %f  %6 = add i64 %5, %g  %7 = add i64 %6, %n  %8 = add i64 %7, %i
              %whole = sitofp i64 %8 to double
          %start = fadd double %whole, %w
          %sum = call double @llvm.vector.reduce.fadd.v16f64(double %start, <16 x double> %v)
          ret double %sum
        }
        define i32 @f() {
          %errno = call ptr @__errno_location()  store i32 256, ptr %errno
          %sum = call double @take(i64 1, i64 2, i64 4, i64 8, i64 16, i64 32, i64 64,
              ptr nest inttoptr (i64 128 to ptr),
            <16 x double> splat (double 64.0), double 512.0)
          %n = fptosi double %sum to i32  ret i32 %n
        }";
    assert_eq!(call_f(&namespace.add_lazy(ir(text)).unwrap()), 2047);
}

#[test]
fn a_split_module_means_what_the_whole_one_does() {
    let cases = [
        // A function has one address, inside itself too.
        "@kept = global ptr @g  define internal ptr @g() { ret ptr @g }
         define i32 @f() { %a = call ptr @g()  %b = load ptr, ptr @kept  %is = icmp eq ptr %a, %b
             %n = zext i1 %is to i32  ret i32 %n }",
        "define internal i32 @abs(i32 %n) { ret i32 1 }  define i32 @f() { %n = call i32 @abs(i32 -5)  ret i32 %n }",
        "@0 = private constant i32 1  @.Lone = private global ptr @0
         define private i32 @1() { %p = load ptr, ptr @.Lone  %n = load i32, ptr %p  ret i32 %n }
         define i32 @f() { %n = call i32 @1()  ret i32 %n }",
        "@other = internal alias i32 (), ptr @g  define internal i32 @g() { ret i32 1 }
         define i32 @f() { %n = call i32 @other()  ret i32 %n }",
        "@label = internal global ptr blockaddress(@f, %there)
         define i32 @f() { %to = load volatile ptr, ptr @label  indirectbr ptr %to, [label %there]  there: ret i32 1 }",
        "@n = internal thread_local global i32 3  define internal void @set() { store i32 1, ptr @n  ret void }
         define i32 @f() { call void @set()  %n = load i32, ptr @n  ret i32 %n }",
        "define available_externally i32 @helper() alwaysinline { ret i32 1 }
         define i32 @f() { %n = call i32 @helper()  ret i32 %n }",
        // Metadata may name a value that the function's own module lacks.
        "@table = internal global [2 x i32] zeroinitializer  define i32 @f() { ret i32 1, !note !0 }
         !0 = !{ptr @table, ptr getelementptr (i8, ptr @table, i64 4)}
         !llvm.module.flags = !{!1}  !1 = !{i32 5, !\"CG Profile\", !{!{ptr @f, ptr @f, i64 1}}}",
        "define available_externally i32 @toupper(i32 %n) { ret i32 %n }  declare extern_weak void @absent()
         define i32 @f() { %p = ptrtoint ptr @absent to i32  %a = call i32 @toupper(i32 1)  %n = add i32 %a, %p
             ret i32 %n }",
    ];
    for (text, level) in cases.into_iter().flat_map(|text| [(text, OptLevel::O0), (text, OptLevel::O2)]) {
        let (namespace, _) = namespace_with(Jit::builder().opt_level(level));
        // The local names of two modules do not meet.
        namespace.add_lazy(ir(&text.replace("@f", "@twin").replace("@kept", "@twins"))).unwrap();
        assert_eq!([call_f(&namespace.add_lazy(ir(text)).unwrap()), call(&namespace, "twin")], [1, 1], "{text}");
    }
}

#[test]
fn a_function_finds_a_module_that_was_added_after_its_own_was_linked() {
    let (namespace, _) = namespace_with(Jit::builder());
    namespace.add_lazy(forwarding("early", "late")).unwrap().link().unwrap();
    let text = "@n = internal global i32 0  define internal void @set() { store volatile i32 8, ptr @n  ret void }
        define i32 @late() { %n = load i32, ptr @n  ret i32 %n }";
    namespace.add(ir(&(listed("ctors", 1, "set") + text))).unwrap();
    assert_eq!(call(&namespace, "early"), 8);
}

#[test]
fn a_constructor_may_wait_for_a_thread_that_makes_a_first_call() {
    extern "C" fn on_a_thread(work: extern "C" fn()) {
        thread::spawn(move || work()).join().unwrap();
    }
    let (jit, _) = jit_with(Jit::builder());
    unsafe { jit.define("on_a_thread", on_a_thread as *const _) };
    let text =
        "@n = global i32 0  declare void @on_a_thread(ptr)  define void @work() { store i32 4, ptr @n  ret void }
        define void @start() { call void @on_a_thread(ptr @work)  ret void }
        define i32 @f() { %n = load i32, ptr @n  ret i32 %n }";
    assert_eq!(call_f(&jit.namespace("test").add_lazy(ir(&(listed("ctors", 1, "start") + text))).unwrap()), 4);
}

#[test]
fn the_handler_can_mend_a_failure() {
    let (home, errors) = (Arc::new(OnceLock::<Namespace>::new()), Arc::new(Mutex::new(Vec::new())));
    let (namespace, _) = namespace_with(Jit::builder().on_lazy_failure({
        let (home, errors) = (Arc::downgrade(&home), Arc::clone(&errors));
        move |error| {
            errors.lock().unwrap().push(error.to_string());
            home.upgrade().unwrap().get().unwrap().add(constant(6)).unwrap();
            AfterFailure::Retry
        }
    }));
    home.get_or_init(|| namespace.clone()).add_lazy(forwarding("outer", "f")).unwrap();
    assert_eq!([call(&namespace, "outer"), call(&namespace, "outer")], [6, 6]);
    let errors = errors.lock().unwrap();
    assert!(
        matches!(&errors[..], [only] if only.starts_with("cannot link `outer` in outer.ll: missing f")),
        "{errors:?}"
    );
}

#[test]
fn the_handler_can_unwind_to_the_caller() {
    let (namespace, _) =
        namespace_with(Jit::builder().on_lazy_failure(|error| panic::resume_unwind(Box::new(error.to_string()))));
    let text = "define void @bad() { call void asm sideeffect \"bogus\", \"\"()  ret void }
        define i32 @outer() { call void @bad()  ret i32 1 }  define i32 @f() { ret i32 2 }";
    let module = namespace.add_lazy(ir(text)).unwrap();
    let outer = module.function::<unsafe extern "C-unwind" fn() -> i32>("outer").unwrap();
    for _ in 0..2 {
        let caught = panic::catch_unwind(AssertUnwindSafe(|| unsafe { outer.call() })).unwrap_err();
        assert!(caught.downcast_ref::<String>().unwrap().starts_with("cannot compile `bad` in test.ll"));
    }
    assert_eq!(call_f(&module), 2);
}

#[test]
fn a_panic_of_the_handler_aborts_a_call_that_may_not_unwind() {
    let output = in_own_process(&["prlimit", "--core=0"], || {
        let (namespace, _) = namespace_with(Jit::builder().on_lazy_failure(|_| panic!("given up")));
        let module = namespace.add_lazy(forwarding("f", "absent")).unwrap();
        drop(panic::catch_unwind(AssertUnwindSafe(|| call_f(&module))));
    });
    assert!(output.status.signal() == Some(libc::SIGABRT) && text(&output.stderr).contains("cannot unwind"));
}

#[test]
fn a_spare_thread_compiles_the_callees_of_a_large_module_and_links_none() {
    let cache = Cache::in_memory(1 << 20);
    let (namespace, registry) = namespace_with(Jit::builder().threads(2).cache(cache.clone()));
    let filler = String::from_iter((0..200).map(|n| format!("define i32 @unused{n}() {{ ret i32 {n} }}\n")));
    let text = r#"define i32 @good() { ret i32 7 }  define void @bad() { call void asm sideeffect "bogus", ""()  ret void }
        define i32 @f() { br i1 true, label %done, label %never
            never: call i32 @good()  call void @bad()  br label %done
            done: ret i32 1 }"#;
    let module = namespace.add_lazy(ir(&(filler + text))).unwrap();
    assert_eq!(call_f(&module), 1);
    // The rest of the module, `f`, and the callee that can be compiled, which is tried last.
    wait_until(|| cache.stats().misses == 3);
    assert_eq!(registry.len(), 2);
    assert_eq!((call(&namespace, "good"), cache.stats().misses, cache.stats().hits, registry.len()), (7, 3, 0, 3));
}
