//! Constructors that wait for other threads, and destructors of several modules.

use std::cell::RefCell;
use std::sync::{Barrier, OnceLock, mpsc};
use std::thread;

use jitsan::jit::{Jit, Namespace, Source};

use crate::{call, ir, jit_with, listed};

/// A module whose constructor calls the host's `during`, and whose function `name` then returns 1.
fn constructed(name: &str, during: &str) -> Source {
    let text = format!(
        "@n = internal global i32 0  declare void @{during}()
         define internal void @start() {{ call void @{during}()  store volatile i32 1, ptr @n  ret void }}
         define i32 @{name}() {{ %n = load volatile i32, ptr @n  ret i32 %n }}"
    );
    ir(&(listed("ctors", 1, "start") + &text))
}

#[test]
fn a_constructor_may_wait_for_a_thread_that_calls_other_modules() {
    static HOME: OnceLock<Namespace> = OnceLock::new();
    extern "C" fn on_a_pool() {
        let results = thread::spawn(|| ["plain", "earlier", "later"].map(|name| call(HOME.get().unwrap(), name)));
        assert_eq!(results.join().unwrap(), [2, 1, 1]);
    }
    let namespace = HOME.get_or_init(|| Jit::new().unwrap().namespace("test"));
    let plain = ir("define i32 @plain() { ret i32 2 }");
    for source in
        [plain, constructed("earlier", "getpid"), constructed("f", "on_a_pool"), constructed("later", "getpid")]
    {
        namespace.add(source).unwrap();
    }
    unsafe { namespace.define("on_a_pool", on_a_pool as *const _) };
    unsafe { namespace.initialize().unwrap() };
    assert_eq!(call(namespace, "f"), 1);
}

#[test]
fn two_constructors_that_need_each_others_modules_both_finish() {
    static HOME: OnceLock<Namespace> = OnceLock::new();
    static BOTH_RUNNING: Barrier = Barrier::new(2);
    extern "C" fn call_both() {
        BOTH_RUNNING.wait();
        ["a", "b"].into_iter().for_each(|name| _ = call(HOME.get().unwrap(), name));
    }
    let namespace = HOME.get_or_init(|| Jit::new().unwrap().namespace("test"));
    unsafe { namespace.define("call_both", call_both as *const _) };
    let threads = ["a", "b"].map(|name| namespace.add(constructed(name, "call_both")).map(|_| name).unwrap());
    let threads = threads.map(|name| thread::spawn(move || call(namespace, name)));
    assert_eq!(threads.map(|thread| thread.join().unwrap()), [1, 1]);
}

#[test]
fn exit_handlers_run_newest_first_whichever_modules_have_added_them() {
    thread_local!(static RUN: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
    extern "C" fn note(number: usize) {
        RUN.with_borrow_mut(|run| run.push(number));
    }
    let namespace = Jit::new().unwrap().namespace("test");
    unsafe { namespace.define("note", note as *const _) };
    for name in ["a", "b"] {
        let text = format!(
            "@__dso_handle = external hidden global i8  declare void @note(ptr)  declare i32 @__cxa_atexit(ptr, ptr, ptr)
             define void @{name}(ptr %n) {{ call i32 @__cxa_atexit(ptr @note, ptr %n, ptr @__dso_handle)  ret void }}"
        );
        namespace.add(ir(&text)).unwrap();
    }
    for (number, name) in ["a", "b", "a", "b", "b", "a"].into_iter().enumerate() {
        unsafe { namespace.function::<unsafe extern "C" fn(usize)>(name).unwrap().call(number) };
    }
    drop(namespace);
    assert_eq!(RUN.take(), [5, 4, 3, 2, 1, 0]);
}

#[test]
fn a_destructor_that_a_runtime_has_registered_keeps_the_module_that_it_is_in() {
    let (jit, registry) = jit_with(Jit::builder());
    let namespace = jit.namespace("test");
    let runtime = "declare i32 @__cxa_thread_atexit_impl(ptr, ptr, ptr)
        define i32 @later(ptr %f) { %n = call i32 @__cxa_thread_atexit_impl(ptr %f, ptr null, ptr %f)  ret i32 %n }";
    let user = "declare i32 @later(ptr)  define internal void @end() { ret void }
        define i32 @f() { %n = call i32 @later(ptr @end)  ret i32 %n }";
    let [_runtime, user] = [runtime, user].map(|text| namespace.add(ir(text)).unwrap());
    let ((called, has_called), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    let thread = thread::spawn({
        let namespace = namespace.clone();
        move || called.send(call(&namespace, "f")).map(|()| may_finish.recv().unwrap()).unwrap()
    });
    assert_eq!(has_called.recv().unwrap(), 0);
    assert!(namespace.remove(&{ user }));
    assert_eq!(registry.len(), 2);
    finish.send(()).unwrap();
    thread.join().unwrap();
    assert_eq!(registry.len(), 1);
}

#[test]
fn a_handler_runs_in_time_although_the_host_has_offered_the_c_librarys_own_function() {
    let namespace = Jit::new().unwrap().namespace("test");
    unsafe { namespace.define("__cxa_atexit", libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_atexit".as_ptr())) };
    let text = "@__dso_handle = external hidden global i8  @n = global i32 0  declare i32 @__cxa_atexit(ptr, ptr, ptr)
        define internal void @end() { store i32 1, ptr @n  ret void }
        define i32 @f() { %n = call i32 @__cxa_atexit(ptr @end, ptr null, ptr @__dso_handle)  ret i32 %n }";
    let module = namespace.add_lazy(ir(text)).unwrap();
    assert_eq!(call(&namespace, "f"), 0);
    unsafe { module.finalize() };
    assert_eq!(unsafe { module.address("n").unwrap().cast::<i32>().read() }, 1);
}
