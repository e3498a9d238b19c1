//! Processes that exit, or are scanned by a collector, while LLVM is at work.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, thread};

use jitsan::jit::{Jit, Source};

use crate::support::DEADLINE_SECONDS;
use crate::{assert_passes_alone, call, call_f, constant, ir};

fn counting_loop() -> Source {
    ir("define i32 @f() {
        entry: br label %again
        again: %i = phi i32 [0, %entry], [%next, %again]  %next = add i32 %i, 3  %is_less = icmp slt i32 %next, 100
          br i1 %is_less, label %again, label %done
        done: ret i32 %next
        }")
}

/// Exits at a moment that differs from run to run, while two threads repeat `work`.
fn assert_exits_cleanly(work: fn(&Jit)) {
    for _ in 0..40 {
        assert_passes_alone(&[], || {
            let jit = Jit::new().unwrap();
            for jit in [jit.clone(), jit] {
                thread::spawn(move || {
                    loop {
                        work(&jit)
                    }
                });
            }
            thread::sleep(Duration::from_micros(u64::from(std::process::id()) * 7919 % 40_000));
        });
    }
}

#[test]
fn a_process_exits_while_other_threads_compile() {
    assert_exits_cleanly(|jit| drop(jit.add(counting_loop()).unwrap()));
}

#[test]
fn a_process_exits_while_other_threads_make_first_calls() {
    assert_exits_cleanly(|jit| assert_eq!(call_f(&jit.namespace("lazy").add_lazy(counting_loop()).unwrap()), 102));
}

#[test]
fn a_process_exits_while_one_thread_links_and_another_waits_for_the_same_namespace() {
    let functions: String = (0..3000).map(|number| format!("define i32 @f{number}() {{ ret i32 0 }}\n")).collect();
    for _ in 0..5 {
        assert_passes_alone(&["timeout", DEADLINE_SECONDS], || {
            let (jit, functions) = (Jit::new().unwrap(), ir(&functions));
            let (calling, object) =
                (jit.namespace("test"), Source::object("f.o", jit.add(constant(1)).unwrap().object()));
            let linking = calling.clone();
            calling.add_lazy(functions).unwrap().link().unwrap();
            thread::spawn(move || (0..3000).for_each(|number| _ = call(&calling, &format!("f{number}"))));
            thread::spawn(move || {
                loop {
                    let module = linking.add(object.clone()).unwrap();
                    assert!(module.link().is_ok() && linking.remove(&module));
                }
            });
            thread::sleep(Duration::from_millis(100));
        });
    }
}

#[test]
fn an_exit_handler_may_wait_for_a_thread_that_compiles() {
    extern "C" fn drain() {
        thread::spawn(|| assert_eq!(call_f(&Jit::new().unwrap().add(constant(2)).unwrap()), 2)).join().unwrap();
    }
    assert_passes_alone(&[], || {
        let jit = Jit::new().unwrap();
        jit.add(constant(1)).unwrap();
        unsafe { libc::atexit(drain) };
        jit.add(constant(1)).unwrap();
    });
}

#[test]
fn a_collector_scans_a_thread_that_compiles() {
    fn call_collector(name: &CStr, argument: *mut c_void) {
        unsafe {
            let function = libc::dlsym(libc::dlopen(c"libgc.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
            assert!(!function.is_null(), "scripts/test installs libgc");
            mem::transmute::<*mut c_void, extern "C" fn(*mut c_void)>(function)(argument);
        }
    }
    assert_passes_alone(&[], || {
        [c"GC_init", c"GC_allow_register_threads"]
            .into_iter()
            .for_each(|name| call_collector(name, std::ptr::null_mut()));
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut stack = [0_usize; 2];
                let stack = stack.as_mut_ptr().cast();
                [c"GC_get_stack_base", c"GC_register_my_thread"]
                    .into_iter()
                    .for_each(|name| call_collector(name, stack));
                while !is_done.load(Ordering::Relaxed) {
                    call_collector(c"GC_gcollect", stack);
                }
                call_collector(c"GC_unregister_my_thread", stack);
            });
            let jit = Jit::new().unwrap();
            let are_right = (0..20).all(|_| call_f(&jit.add(counting_loop()).unwrap()) == 102);
            let is_refused = jit.add(ir("define void @f() gc \"unheard-of\" { ret void }")).is_err();
            is_done.store(true, Ordering::Relaxed);
            assert!(are_right && is_refused);
        });
    });
}
