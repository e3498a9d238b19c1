//! What compiled C and C++ expect of a loader.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, panic, thread};

use jitsan::Registry;
use jitsan::jit::{Jit, Module, OptLevel, Source};

use crate::{call_f, clang, ir, jit_with};

/// Each event, and how many entries were registered when it happened.
type Log = Arc<(Mutex<Vec<(i32, usize)>>, Registry)>;

thread_local!(static LOG: RefCell<Option<Log>> = const { RefCell::new(None) });

extern "C" fn note(event: i32) {
    LOG.with_borrow(|log| log.iter().for_each(|log| log.0.lock().unwrap().push((event, log.1.len()))));
}

/// The events since the last call. The code must have been registered at each.
#[track_caller]
fn events(log: &Log) -> Vec<i32> {
    let events = std::mem::take(&mut *log.0.lock().unwrap());
    assert!(events.iter().all(|&(_, registered)| registered == 1), "{events:?}");
    events.into_iter().map(|(event, _)| event).collect()
}

/// Runs `test` on runtime.cpp as IR, optimised and not, position-independent and not, and as an object.
fn on_each_build(test: impl Fn(Module, &Log)) {
    let as_ir = clang("runtime.cpp", &["-c", "-emit-llvm", "-O1", "-g"]);
    let as_object = clang("runtime.cpp", &["-c", "-g", "-fPIC", "-femulated-tls"]);
    let builds = [(&as_ir, OptLevel::O0, true), (&as_ir, OptLevel::O2, false), (&as_object, OptLevel::O0, true)];
    for (file, level, pic) in builds {
        let (jit, registry) = jit_with(Jit::builder().opt_level(level).pic(pic));
        let log = Arc::new((Mutex::default(), registry));
        LOG.set(Some(Arc::clone(&log)));
        unsafe { jit.define("note", note as *const _) };
        test(jit.add(Source::detect(file, fs::read(file).unwrap())).unwrap(), &log);
        assert_eq!(log.1.len(), 0);
    }
}

fn call(module: &Module, name: &str) -> i32 {
    unsafe { module.function::<unsafe extern "C" fn() -> i32>(name).unwrap().call() }
}

fn call_void(module: &Module, name: &str) {
    unsafe { module.function::<unsafe extern "C" fn()>(name).unwrap().call() }
}

#[test]
fn constructors_run_by_priority_and_destructors_in_reverse_while_still_registered() {
    on_each_build(|module, log| {
        module.link().unwrap();
        assert!(events(log).is_empty());
        call_void(&module, "add_handler");
        unsafe { module.initialize().unwrap() };
        assert_eq!(events(log), [1, 2, 3, 4]);
        drop(module);
        assert_eq!(events(log), [-5, -4, -3, -2, -1]);
    });
}

#[test]
fn destructors_run_once_and_only_after_constructors() {
    on_each_build(|module, log| {
        module.link().unwrap();
        drop(module);
        assert!(events(log).is_empty());
    });
    on_each_build(|module, log| {
        unsafe { module.initialize().map(|()| module.finalize()).unwrap() };
        assert_eq!(events(log), [1, 2, 3, 4, -4, -3, -2, -1]);
        drop(module);
        assert!(events(log).is_empty());
    });
}

#[test]
fn each_thread_has_its_own_variables() {
    on_each_build(|module, _| {
        assert_eq!([call(&module, "count_per_thread"), call(&module, "count_per_thread")], [101, 102]);
        thread::scope(|scope| assert_eq!(scope.spawn(|| call(&module, "count_per_thread")).join().unwrap(), 101));
    });
}

#[test]
fn a_thread_local_destructor_keeps_its_module_until_the_thread_ends() {
    on_each_build(|module, log| {
        let ((dropped, has_dropped), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::spawn({
            let log = Arc::clone(log);
            move || {
                LOG.set(Some(log));
                call_void(&module, "touch_thread_object");
                drop(module);
                dropped.send(()).unwrap();
                may_finish.recv().unwrap()
            }
        });
        has_dropped.recv().unwrap();
        assert_eq!((events(log), log.1.len()), (vec![1, 2, 3, 4, 6], 1));
        finish.send(()).unwrap();
        thread.join().unwrap();
        assert_eq!(events(log), [-6, -4, -3, -2, -1]);
    });
}

#[test]
fn exceptions_and_panics_unwind_through_jit_frames() {
    extern "C-unwind" fn panics() {
        panic::resume_unwind(Box::new(17));
    }
    on_each_build(|module, log| {
        assert_eq!(call(&module, "throw_and_catch"), i32::from(b'x'));
        let call_back = module.function::<unsafe extern "C-unwind" fn(extern "C-unwind" fn())>("call_back").unwrap();
        let caught = panic::catch_unwind(panic::AssertUnwindSafe(|| unsafe { call_back.call(panics) }));
        assert_eq!(caught.unwrap_err().downcast_ref(), Some(&17));
        assert_eq!(events(log), [1, 2, 3, 4, 7, -7, 8, -8]);
    });
}

#[test]
fn inline_assembly() {
    let text = r#"
        module asm ".text; .globl five; five: movl $5, %eax; ret"
        declare i32 @five()
        define i32 @f() {
          %five = call i32 @five()
          %sum = call i32 asm "leal 37($1), $0", "=r,r"(i32 %five)
          ret i32 %sum
        }"#;
    assert_eq!(call_f(&Jit::new().unwrap().add(ir(text)).unwrap()), 42);
}

#[test]
fn a_new_module_starts_with_fresh_thread_local_variables() {
    let jit = Jit::new().unwrap();
    for initial in [5, 0, 9] {
        let text = format!(
            "@n = thread_local global i32 {initial}
             define i32 @f() {{ %old = atomicrmw add ptr @n, i32 1 monotonic  ret i32 %old }}"
        );
        let module = jit.add(ir(&text)).unwrap();
        assert_eq!([call_f(&module), call_f(&module)], [initial, initial + 1]);
    }
}

#[test]
fn a_constructor_that_unwinds_poisons_its_module() {
    extern "C-unwind" fn panics() {
        panic::resume_unwind(Box::new(()));
    }
    let jit = Jit::new().unwrap();
    let text = "declare void @panics()  define i32 @f() { ret i32 1 }
        @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @panics, ptr null }]";
    let module = jit.add(ir(text)).unwrap();
    unsafe { jit.define("panics", panics as *const _) };
    let attempt = || panic::catch_unwind(panic::AssertUnwindSafe(|| call_f(&module))).unwrap_err();
    assert!(attempt().is::<()>());
    assert!(attempt().downcast_ref::<&str>().unwrap().contains("has unwound"));
}
