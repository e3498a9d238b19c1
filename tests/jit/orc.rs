//! An ORC stack of the user's own, built through llvm-sys.

use std::ffi::{CString, c_char, c_void};
use std::{env, mem, ptr, thread};

use jitsan::Registry;
use jitsan::jit::inkwell::targets::Target;
use jitsan::jit::{Jit, OptLevel, Source};
use jitsan::orc::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use jitsan::orc::llvm_sys::orc2::ee::LLVMOrcRTDyldObjectLinkingLayerRegisterJITEventListener;
use jitsan::orc::llvm_sys::orc2::lljit::*;
use jitsan::orc::llvm_sys::orc2::*;
use jitsan::orc::{create_rtdyld_layer, enable_debugger_support, gdb_listener};

use crate::support::*;

struct Lljit(LLVMOrcLLJITRef);

unsafe impl Sync for Lljit {}

extern "C" fn rtdyld(
    listens: *mut c_void,
    session: LLVMOrcExecutionSessionRef,
    _: *const c_char,
) -> LLVMOrcObjectLayerRef {
    let layer = unsafe { create_rtdyld_layer(session) };
    if !listens.is_null() {
        unsafe { LLVMOrcRTDyldObjectLinkingLayerRegisterJITEventListener(layer, gdb_listener()) };
    }
    layer
}

impl Lljit {
    fn new(way: &str) -> Self {
        let (builder, mut jit) = (unsafe { LLVMOrcCreateLLJITBuilder() }, ptr::null_mut());
        if way != "jitlink" {
            let listens = ptr::without_provenance_mut((way == "listener").into());
            unsafe { LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, rtdyld, listens) };
        }
        assert!(unsafe { LLVMOrcCreateLLJIT(&raw mut jit, builder) }.is_null());
        if way != "listener" {
            unsafe { enable_debugger_support(jit) }.unwrap();
        }
        Self(jit)
    }

    /// Links, runs and removes a function that counts to `turns`.
    fn run(&self, compiler: &Jit, name: &str, turns: u64) {
        let text = format!(
            "define void @{name}() {{
            start:
              br label %again
            again:
              %n = phi i64 [ 0, %start ], [ %next, %again ]
              %next = add i64 %n, 1
              %more = icmp ult i64 %next, {turns}
              br i1 %more, label %again, label %done
            done:
              ret void
            }}
            define internal void @dead_stripped() section \".text.dead\" {{ ret void }}"
        );
        let (module, symbol) = (compiler.add(Source::ir(name, text)).unwrap(), CString::new(name).unwrap());
        let (object, mut address) = (module.object(), 0);
        unsafe {
            let tracker = LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(self.0));
            let buffer =
                LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), symbol.as_ptr());
            assert!(LLVMOrcLLJITAddObjectFileWithRT(self.0, tracker, buffer).is_null());
            assert!(LLVMOrcLLJITLookup(self.0, &raw mut address, symbol.as_ptr()).is_null());
            assert_eq!(jitsan::symbolize(address as usize).unwrap().frames[0].function, name);
            mem::transmute::<u64, extern "C" fn()>(address)();
            assert!(LLVMOrcResourceTrackerRemove(tracker).is_null());
            LLVMOrcReleaseResourceTracker(tracker);
        }
    }
}

fn run_on_threads(way: &str) {
    let compiler = Jit::builder().opt_level(OptLevel::O0).build().unwrap();
    Target::initialize_native(&Default::default()).unwrap();
    let (compiler, jit) = (&compiler, &Lljit::new(way));
    thread::scope(|scope| {
        for owner in ["a", "b", "c"] {
            scope.spawn(move || (0..10).for_each(|round| jit.run(compiler, &format!("query_{owner}{round}"), 1000)));
        }
    });
    // The threads are mostly in the kernel or being held, and get no samples.
    jit.run(compiler, "long_query", 200_000_000);
    assert!(Registry::global().is_empty());
    assert!(unsafe { LLVMOrcDisposeLLJIT(jit.0) }.is_null());
}

#[test]
fn threads_link_and_remove_code_on_either_linker() {
    if let Ok(way) = env::var("JITSAN_TEST_WAY") {
        return run_on_threads(&way);
    }
    for way in ["jitlink", "rtdyld", "listener"] {
        let mut itself = command(env::current_exe().unwrap(), &["--exact", thread::current().name().unwrap()]);
        let run = check_with(&["--deny-warnings", "--require=gdb=99,unwind=99"], itself.env("JITSAN_TEST_WAY", way));
        run.assert_clean();
        assert_eq!(run.counts(), (31, 31), "{way}");
        assert!(gdb("break query_b7\nrun", &itself).contains(" in query_b7 ()"), "{way}");
    }
}

#[test]
fn a_null_jit_is_an_error() {
    assert_eq!(unsafe { enable_debugger_support(ptr::null_mut()) }.unwrap_err().to_string(), "jitsan: the JIT is null");
}
