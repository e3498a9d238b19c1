//! IR that would take the process down, were it compiled there.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jitsan::jit::{Cache, Error, Isolation, Jit, OptLevel, Source};

use crate::support::*;
use crate::{call_f, clang, constant, ir};

/// As an allocator whose lock another thread held at the fork: in a forked child, it is of no use.
struct UnusableAfterFork;

static IS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_WATCHED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

unsafe impl GlobalAlloc for UnusableAfterFork {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_FORKED.load(Ordering::Relaxed) { unsafe { libc::_exit(1) } } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: UnusableAfterFork = UnusableAfterFork;

fn isolated(isolation: Isolation) -> Jit {
    Jit::builder().opt_level(OptLevel::O0).isolate(isolation).build().unwrap()
}

/// `x IN (p[1], ..., p[count])`, which the optimiser recurses into.
fn long_chain(count: usize) -> Source {
    let step = |n: usize| {
        format!(
            "%q{n} = getelementptr i64, ptr %p, i64 {n}  %l{n} = load i64, ptr %q{n}
             %c{n} = icmp eq i64 %x, %l{n}  %v{n} = or i1 %v{}, %c{n}\n",
            n - 1
        )
    };
    let steps: String = (1..=count).map(step).collect();
    ir(&format!("define i1 @f(i64 %x, ptr %p) {{ %v0 = icmp eq i64 %x, 0\n{steps} ret i1 %v{count} }}"))
}

#[test]
fn the_callers_stack_does_not_limit_llvm() {
    let small = std::thread::Builder::new().stack_size(128 << 10);
    small.spawn(|| Jit::new().unwrap().add(long_chain(2000)).unwrap().link().unwrap()).unwrap().join().unwrap();
}

#[test]
fn a_crash_a_hang_and_a_lack_of_memory_in_the_worker_are_errors() {
    let amx = "define void @f(ptr %p, ptr %q) { %t = load x86_amx, ptr %p  store x86_amx %t, ptr %q  ret void }";
    let worker = Isolation::new(JITSAN);
    let cases = [
        (worker.clone(), ir(amx), "LLVM crashed on it: the worker ended with signal"),
        (worker.clone().memory_limit(64 << 20), ir("module asm \".zero 8000000000\""), "the limit of 64 MiB"),
        (worker.time_limit(Duration::from_millis(300)), long_chain(100_000).opt_level(OptLevel::O3), "limit of 300ms"),
        (Isolation::new("true"), constant(1), "must call serve_if_worker"),
        (Isolation::new("/absent"), constant(1), "cannot start the worker /absent"),
    ];
    for (isolation, source, cause) in cases {
        let error = isolated(isolation).add(source).unwrap_err();
        assert!(matches!(error, Error::Compile { .. }) && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_worker_gives_the_objects_and_the_errors_that_this_process_would() {
    let bitcode = fs::read(clang("stepping.c", &["-c", "-emit-llvm"])).unwrap();
    let (here, there) = (Jit::builder().opt_level(OptLevel::O0).build().unwrap(), isolated(Isolation::new(JITSAN)));
    for source in [
        constant(1).opt_level(OptLevel::O3),
        constant(1).passes("wrong"),
        ir("\n nonsense"),
        ir("module asm \"bogus\""),
    ] {
        let outcome = |jit: &Jit| jit.add(source.clone()).map(|it| it.object().to_vec()).map_err(|why| why.to_string());
        assert_eq!(outcome(&there), outcome(&here));
    }
    there.add(Source::bitcode("whole", &bitcode[..])).unwrap().address("middle").unwrap();
    assert!(matches!(there.add(Source::bitcode("cut", &bitcode[..100])), Err(Error::Invalid { .. })));

    let cache = Cache::in_memory(1 << 20);
    let jit =
        Jit::builder().isolate(Isolation::new(JITSAN)).cache(cache.clone()).transform(|_| Ok(())).build().unwrap();
    assert_eq!([2, 2].map(|number| call_f(&jit.namespace("test").add_lazy(constant(number)).unwrap())), [2, 2]);
    assert_eq!((cache.stats().misses, cache.stats().hits), (2, 2));
}

#[test]
fn the_child_that_reads_bitcode_makes_no_use_of_rusts_allocator() {
    extern "C" fn in_child() {
        IS_FORKED.store(IS_WATCHED.get(), Ordering::Relaxed);
    }
    let (jit, bitcode) = (Jit::new().unwrap(), fs::read(clang("stepping.c", &["-c", "-emit-llvm"])).unwrap());
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    IS_WATCHED.set(true);
    jit.add(Source::bitcode("whole", &bitcode[..])).unwrap();
    let error = jit.add(Source::bitcode("cut", &bitcode[..100])).unwrap_err().to_string();
    assert!(!error.contains("crashes or hangs"), "{error}");
}
